//! Turns a submit's stamps into nested ranges on the host's clock.

use ash::vk;

use super::clock::{Clock, Domain};
use super::recording::{Event, StampIndex};
use super::submit::InFlight;
use super::{Class, monotonic};

/// A program that never ends its labels would otherwise nest them without limit.
const MOST_CARRIED_LABELS: usize = 64;

/// A command buffer, or a range in one. A label that spans command buffers has a range in each.
#[derive(Clone, Debug, PartialEq)]
pub struct Range<T> {
    /// What it was begun with.
    pub tag: T,
    /// The position of the range around it. A command buffer has none.
    pub parent: Option<usize>,
    /// Its start and its end on `CLOCK_MONOTONIC`, unless a stamp is missing or invalid.
    pub times: Option<(u64, u64)>,
    /// The time that the ranges inside it cover.
    pub nested: u64,
    /// The stretches of its command buffer that it covers. See [`Recording::stretch`](super::Recording::stretch).
    pub stretches: std::ops::Range<u32>,
    /// For a command buffer, the values that it was to [`fetch`](super::Recorded::fetch), if it could.
    pub statistics: Vec<u64>,
}

/// A tagged stamp.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark<T> {
    /// What it was taken with.
    pub tag: T,
    /// The GPU's own count, masked to its valid bits.
    pub ticks: u64,
    /// That on `CLOCK_MONOTONIC`.
    pub time: u64,
}

/// The results of one submit.
#[derive(Clone, Debug)]
pub struct Finished<T> {
    /// What it was submitted with.
    pub ticket: u64,
    /// Its queue.
    pub queue: vk::Queue,
    /// Its ranges, each after the one around it.
    pub ranges: Vec<Range<T>>,
    /// Its marks, in the order of their recording.
    pub marks: Vec<Mark<T>>,
    /// The most by which its times may differ from the host's clock.
    pub clock_error: u64,
    /// Ranges and marks whose stamps were zero or reversed.
    pub invalid: u64,
    /// Command buffers, ranges and marks that Vulkan gave no way to time.
    pub untimed: u64,
}

struct Open {
    class: Class,
    /// Its position among the ranges.
    range: usize,
    begin: StampIndex,
    /// A label that has ended inside a later scope lasts as long as that.
    has_ended: bool,
}

/// The labels that are open on one queue.
pub(super) struct Resolver<T> {
    of_queue: Vec<T>,
    carried: Vec<T>,
}

impl<T> Default for Resolver<T> {
    fn default() -> Self {
        Self { of_queue: Vec::new(), carried: Vec::new() }
    }
}

/// The ranges of one execution, as they are built.
struct Builder<'a, T> {
    finished: &'a mut Finished<T>,
    /// Each stamp's time, if it is valid.
    times: &'a [Option<u64>],
    open: Vec<Open>,
}

impl<T: Clone> Resolver<T> {
    pub fn resolve(
        &mut self,
        work: InFlight<T>,
        queue: vk::Queue,
        domain: Domain,
        clock: &mut Clock,
    ) -> Finished<T> {
        for label in work.labels {
            match label {
                Some(tag) if self.of_queue.len() < MOST_CARRIED_LABELS => self.of_queue.push(tag),
                _ => drop(self.of_queue.pop()),
            }
        }
        let (ranges, marks) = Default::default();
        let mut finished = Finished {
            ticket: work.ticket,
            queue,
            ranges,
            marks,
            clock_error: 0,
            invalid: 0,
            untimed: 0,
        };
        let mut valid = work
            .executions
            .iter()
            .flat_map(|execution| &execution.values)
            .copied()
            .filter(|&ticks| domain.mask(ticks) != 0);
        let (first, seen) = (valid.next().unwrap_or(0), monotonic());
        let mut mapping = (first != 0).then(|| {
            clock.mapping(domain, work.submitted, (first, valid.next_back().unwrap_or(first)), seen)
        });
        finished.clock_error = mapping.as_ref().map_or(0, |mapping| mapping.error);
        // Far outside the time in which it could have been written, a stamp is garbage.
        let slack = (2 * finished.clock_error).max(1_000_000) + (seen - work.submitted.0) / 100;
        let possible = work.submitted.0.saturating_sub(slack)..seen.saturating_add(slack);
        let mut times = Vec::new();
        for execution in work.executions {
            times.clear();
            times.extend(execution.values.iter().map(|&ticks| {
                mapping.as_mut().filter(|_| domain.mask(ticks) != 0)?.time_within(ticks, &possible)
            }));
            finished.untimed +=
                u64::from(execution.recorded.untimed) + u64::from(!execution.is_timed);
            let mut builder = Builder { finished: &mut finished, times: &times, open: Vec::new() };
            builder.begin(Class::Scope, 0, execution.tag);
            builder.finished.ranges[builder.open[0].range].statistics = execution.statistics;
            self.of_queue.iter().for_each(|tag| builder.begin(Class::Scope, 0, tag.clone()));
            self.carried.drain(..).for_each(|tag| builder.begin(Class::Label, 0, tag));
            for event in &execution.recorded.events {
                match *event {
                    Event::Begin(class, stamp, ref tag) => builder.begin(class, stamp, tag.clone()),
                    Event::End(class, stamp) => builder.end(class, stamp),
                    Event::Mark(stamp, ref tag) => match times.get(stamp as usize) {
                        Some(&Some(time)) => builder.finished.marks.push(Mark {
                            tag: tag.clone(),
                            ticks: domain.mask(execution.values[stamp as usize]),
                            time,
                        }),
                        Some(None) => builder.finished.invalid += 1,
                        None => {}
                    },
                }
            }
            self.carried = builder.close_from(0, execution.recorded.stamps.saturating_sub(1));
            self.carried.drain(..self.carried.len().saturating_sub(MOST_CARRIED_LABELS));
        }
        finished
    }
}

impl<T: Clone> Builder<'_, T> {
    #[inline]
    fn begin(&mut self, class: Class, begin: StampIndex, tag: T) {
        let (ranges, parent) = (&mut self.finished.ranges, self.open.last().map(|open| open.range));
        self.open.push(Open { class, range: ranges.len(), begin, has_ended: false });
        ranges.push(Range {
            tag,
            parent,
            times: None,
            nested: 0,
            stretches: begin..begin,
            statistics: Vec::new(),
        });
    }

    #[inline]
    fn end(&mut self, class: Class, stamp: StampIndex) {
        let Some(level) = self
            .open
            .iter()
            .rposition(|open| open.class == class && !open.has_ended)
            .filter(|&level| level > 0)
        else {
            return;
        };
        self.open[level].has_ended = true;
        let cut = if class == Class::Scope && level + 1 < self.open.len() {
            self.close_from(level, stamp)
        } else {
            Vec::new()
        };
        while self.open.last().is_some_and(|open| open.has_ended) {
            self.close(stamp);
        }
        cut.into_iter().for_each(|tag| self.begin(Class::Label, stamp, tag));
    }

    /// Closes the ranges from `level` inwards, and gives the labels among them that have not ended.
    fn close_from(&mut self, level: usize, stamp: StampIndex) -> Vec<T> {
        let unended =
            self.open[level..].iter().filter(|open| open.class == Class::Label && !open.has_ended);
        let labels = unended.map(|open| self.finished.ranges[open.range].tag.clone()).collect();
        while self.open.len() > level {
            self.close(stamp);
        }
        labels
    }

    #[inline]
    fn close(&mut self, end: StampIndex) {
        let Some(open) = self.open.pop() else { return };
        let ranges = &mut self.finished.ranges;
        // With no stamp inside it, it held no work.
        let stamps = self
            .times
            .get(open.begin as usize)
            .zip(self.times.get(end as usize))
            .filter(|_| open.begin < end);
        let times =
            stamps.and_then(|(&start, &end)| start.zip(end)).filter(|(start, end)| start <= end);
        self.finished.invalid += u64::from(stamps.is_some() && times.is_none());
        (ranges[open.range].times, ranges[open.range].stretches.end) = (times, end);
        let covered = times.map_or(ranges[open.range].nested, |(start, end)| end - start);
        if let Some(parent) = ranges[open.range].parent {
            ranges[parent].nested += covered;
        }
    }
}
