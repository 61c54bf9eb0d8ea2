//! A map that forgets what has not been used for long, so that its memory is bounded.

use std::hash::Hash;

use foldhash::HashMap;

const MOST_RECENT: usize = 1 << 17;

pub struct Recent<K, V> {
    new: HashMap<K, V>,
    old: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { new: HashMap::default(), old: HashMap::default() }
    }
}

impl<K: Eq + Hash + Copy, V> Recent<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        if self.new.len() >= MOST_RECENT {
            std::mem::swap(&mut self.new, &mut self.old);
            self.new.clear();
        }
        self.new.insert(key, value);
    }

    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        if let Some(value) = self.old.remove(key) {
            self.insert(*key, value);
        }
        self.new.get_mut(key)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.new.remove(key).or_else(|| self.old.remove(key))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.new.values().chain(self.old.values())
    }
}
