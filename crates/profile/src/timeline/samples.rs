//! When a thread ran, as its samples tell it.

use std::collections::BTreeMap;

use emberline_capture::{EventRole, StackId, ThreadId, Time, Unit};

use super::Window;
use crate::Selection;

/// The samples whose time begins in one bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Burst {
    /// The start of the time that the first stands for.
    pub start: Time,
    /// When the last was taken.
    pub end: Time,
    /// The CPU time that they stand for.
    pub busy: u64,
    /// How many there are.
    pub count: usize,
    /// The stack of the middle one.
    pub stack: StackId,
}

struct Entry {
    start: Time,
    end: Time,
    /// The CPU time of this sample and all before it.
    busy: u64,
    stack: StackId,
}

/// The samples of one thread. Each stands for the CPU time just before it.
#[derive(Default)]
pub struct SampleIndex(Vec<Entry>);

impl SampleIndex {
    /// Those of each thread: of CPU time, or of other events where that was not sampled.
    pub(super) fn of_threads(selection: &Selection) -> BTreeMap<ThreadId, Self> {
        let events = &selection.tables.events;
        let has_cpu = events.rows().iter().any(|event| event.role == EventRole::Cpu);
        let role = if has_cpu { EventRole::Cpu } else { EventRole::Other };
        let mut threads = BTreeMap::<ThreadId, Self>::new();
        for sample in selection.samples().filter(|sample| sample.count > 0) {
            let event = &events[sample.event];
            if event.role == role {
                let busy = if event.unit == Unit::Nanoseconds { sample.weight } else { 0 };
                let entry = Entry { start: 0, end: sample.time, busy, stack: sample.stack };
                threads.entry(sample.thread).or_default().0.push(entry);
            }
        }
        for Self(entries) in threads.values_mut() {
            entries.sort_by_key(|entry| entry.end);
            let (mut previous, mut busy) = (0, 0u64);
            for entry in entries {
                entry.start = entry.end.saturating_sub(entry.busy).max(previous);
                (previous, busy) = (entry.end, busy.saturating_add(entry.busy));
                entry.busy = busy;
            }
        }
        threads
    }

    /// How many samples it has.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// What `window` shows, in order of time.
    pub fn bursts(&self, window: &Window) -> Vec<Burst> {
        let entries = &self.0;
        let first = entries.partition_point(|entry| entry.start < window.start);
        let entering = first.checked_sub(1).filter(|&before| entries[before].end > window.start);
        let groups = entering.map(|before| before..first).into_iter();
        let burst = |group: std::ops::Range<usize>| {
            let before = group.start.checked_sub(1).map_or(0, |before| entries[before].busy);
            let (count, group) = (group.len(), &entries[group]);
            let (start, last, stack) = (group[0].start, &group[count - 1], group[count / 2].stack);
            Burst { start, end: last.end, busy: last.busy - before, count, stack }
        };
        groups.chain(window.buckets(entries, |entry| entry.start)).map(burst).collect()
    }
}
