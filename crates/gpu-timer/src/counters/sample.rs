//! The ranges that the passes of a sample agree on, and the statistics of several samples.

use std::collections::HashMap;

/// One range of one sample.
#[derive(Clone, Debug, PartialEq)]
pub struct Measured {
    /// Its position among the ranges of its pass.
    pub slot: usize,
    /// Its name, after those of the ranges around it, joined by `/`.
    pub name: String,
    /// A value for each counter, where one is known.
    pub values: Vec<Option<f64>>,
}

/// All passes over some ranges.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// The ranges that ended before any pass differed from the first.
    pub ranges: Vec<Measured>,
    /// Whether all passes saw the same ranges.
    pub is_even: bool,
}

/// A counter's values for one range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// How many there are.
    pub count: u64,
    /// Their mean.
    pub mean: f64,
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
}

/// All ranges of one name.
#[derive(Clone, Debug, PartialEq)]
pub struct RangeResult {
    /// Its name, after those of the ranges around it, joined by `/`.
    pub name: String,
    /// An entry for each counter, in the order of the request.
    pub counters: Vec<Option<Spread>>,
}

/// What a request has found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Results {
    /// The number that it got when it was queued.
    pub request: u64,
    /// Its ranges, in the order in which they first began.
    pub ranges: Vec<RangeResult>,
    /// Samples whose passes saw different ranges. Those from the first difference on are left out.
    pub uneven_samples: u32,
    /// Ranges past the limit of a pass.
    pub dropped_ranges: u64,
    /// Passes that counted nothing, because too many were waiting to be decoded.
    pub skipped_passes: u64,
}

impl Results {
    pub(super) fn add(&mut self, shape: Shape) -> Sample {
        let ranges = shape.measured.unwrap_or_default();
        self.uneven_samples += u32::from(shape.parted_at.is_some());
        self.dropped_ranges += shape.dropped;
        let mut positions: HashMap<String, usize> =
            self.ranges.iter().map(|range| range.name.clone()).zip(0..).collect();
        for range in &ranges {
            let position = *positions.entry(range.name.clone()).or_insert_with_key(|name| {
                self.ranges.push(RangeResult {
                    name: name.clone(),
                    counters: vec![None; range.values.len()],
                });
                self.ranges.len() - 1
            });
            for (all, &value) in self.ranges[position].counters.iter_mut().zip(&range.values) {
                let Some(value) = value else { continue };
                let all = all.get_or_insert(Spread { count: 0, mean: 0.0, min: value, max: value });
                all.count += 1;
                all.mean += (value - all.mean) / all.count as f64;
                (all.min, all.max) = (all.min.min(value), all.max.max(value));
            }
        }
        Sample { ranges, is_even: shape.parted_at.is_none() }
    }
}

/// A range as the first pass saw it. Each push and each pop of a pass is one *step*.
struct Seen {
    name: String,
    /// Where its own part of `name` begins.
    own: usize,
    steps: std::ops::Range<usize>,
}

/// The ranges of a sample's first pass, against which the others are checked.
pub(super) struct Shape {
    most: usize,
    ranges: Vec<Seen>,
    dropped: u64,
    is_first_pass: bool,
    /// The earliest step at which a pass has differed from the first.
    parted_at: Option<usize>,
    /// The current pass's next step and next slot, and its open ranges.
    step: usize,
    next: usize,
    open: Vec<Option<usize>>,
    measured: Option<Vec<Measured>>,
}

impl Shape {
    pub fn new(most: usize) -> Self {
        let (ranges, dropped, parted_at, step, next, open, measured) = Default::default();
        Self { most, ranges, dropped, is_first_pass: true, parted_at, step, next, open, measured }
    }

    /// Takes a step that is or is not the first pass's, and tells whether all so far have been.
    fn take_step(&mut self, is_same: bool) -> bool {
        if !is_same {
            self.parted_at = Some(self.parted_at.map_or(self.step, |at| at.min(self.step)));
        }
        self.step += 1;
        self.parted_at.is_none_or(|at| self.step <= at)
    }

    pub fn push(&mut self, name: &str) -> Option<usize> {
        if self.next == self.most {
            self.dropped += u64::from(self.is_first_pass);
            self.open.push(None);
            return None;
        }
        if self.is_first_pass {
            let parent = self.open.last().copied().flatten();
            let before =
                parent.map_or(String::new(), |parent| self.ranges[parent].name.clone() + "/");
            self.ranges.push(Seen { own: before.len(), name: before + name, steps: self.step..0 });
        }
        let (slot, seen) = (self.next, self.ranges.get(self.next));
        let is_same = seen
            .is_some_and(|seen| seen.steps.start == self.step && seen.name[seen.own..] == *name);
        self.next += 1;
        self.open.push(Some(slot));
        self.take_step(is_same).then_some(slot)
    }

    pub fn pop(&mut self) {
        let Some(slot) = self.open.pop().flatten() else { return };
        if self.is_first_pass {
            self.ranges[slot].steps.end = self.step + 1;
        }
        self.take_step(self.ranges.get(slot).is_some_and(|seen| seen.steps.end == self.step + 1));
    }

    pub fn end_pass(&mut self) {
        if self.next < self.ranges.len() {
            self.take_step(false);
        }
        (self.is_first_pass, self.step, self.next) = (false, 0, 0);
    }

    /// The ranges that are the same in all passes so far.
    pub fn agreed(&mut self, counters: usize) -> &mut [Measured] {
        let unknown = |(slot, seen): (usize, &Seen)| Measured {
            slot,
            name: seen.name.clone(),
            values: vec![None; counters],
        };
        let measured = self
            .measured
            .get_or_insert_with(|| self.ranges.iter().enumerate().map(unknown).collect());
        if let Some(at) = self.parted_at {
            measured.retain(|range| self.ranges[range.slot].steps.end <= at);
        }
        measured
    }
}
