//! Keeps the last few results of slow work.

use std::sync::{Arc, Mutex, OnceLock};

type Entry<V> = Arc<OnceLock<Arc<V>>>;

pub struct Cache<K, V> {
    /// The most recently used comes last.
    entries: Mutex<Vec<(K, Entry<V>)>>,
    capacity: usize,
}

impl<K: PartialEq, V> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: Mutex::default(), capacity }
    }

    /// Those who ask for the same key at once share one `make`, and hold up nobody else.
    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut entries = self.entries.lock().expect("nothing panics under this lock");
        let position = entries.iter().position(|(known, _)| *known == key);
        let entry = position.map(|position| entries.remove(position).1).unwrap_or_default();
        if entries.len() == self.capacity {
            entries.remove(0);
        }
        entries.push((key, entry.clone()));
        drop(entries);
        entry.get_or_init(|| Arc::new(make())).clone()
    }
}
