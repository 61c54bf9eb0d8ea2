//! The results of one frame. All times are nanoseconds, and moments are on `CLOCK_MONOTONIC`.

use std::fmt;

use ash::vk;

use crate::Name;
use crate::engine::Finished;

/// A command buffer or a scope.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    /// Its name.
    pub name: Name,
    /// 0 for a command buffer, 1 for a scope in it, and so on.
    pub depth: u32,
    /// The queue that ran it.
    pub queue: vk::Queue,
    /// When it began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
}

/// The result of a [`mark`](crate::Commands::mark).
#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    /// Its name.
    pub name: Name,
    /// The GPU's own count of ticks.
    pub raw: u64,
    /// When it was taken.
    pub time: u64,
    /// The time since the frame's first stamp. Stamps of different stages can come in any order.
    pub since_first: i64,
    /// The time since the stamp before it.
    pub since_previous: i64,
}

/// The time between two stamps, named by those that end it.
#[derive(Clone, Debug, PartialEq)]
pub struct Interval<'a> {
    /// When it began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// The stamp that ends it, and those after that one which are no later.
    pub names: Vec<&'a str>,
}

/// All that was submitted between two calls of [`end_frame`](crate::GpuTimer::end_frame).
///
/// It prints as a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    /// Its number, from 0.
    pub number: u64,
    /// Its command buffers and scopes, each followed by those inside it.
    pub ranges: Vec<Range>,
    /// Its marks, in the order of their submission.
    pub stamps: Vec<Stamp>,
    /// The most by which its moments may differ from the host's clock.
    pub clock_error: u64,
    /// Ranges and marks that are missing because the device gave a zero or a reversed stamp.
    pub invalid: u64,
    /// Command buffers, ranges and marks that are missing because their queue cannot time them.
    pub untimed: u64,
}

impl Frame {
    pub(crate) fn add(&mut self, submit: Finished<Name>) {
        let mut depths = Vec::with_capacity(submit.ranges.len());
        self.ranges.reserve(submit.ranges.len());
        for range in submit.ranges {
            let depth = range.parent.map_or(0, |parent| depths[parent] + 1);
            depths.push(depth);
            self.ranges.extend(range.times.map(|(start, end)| Range {
                name: range.tag,
                depth,
                queue: submit.queue,
                start,
                end,
            }));
        }
        submit.marks.into_iter().for_each(|mark| self.add_stamp(mark.tag, mark.ticks, mark.time));
        self.clock_error = self.clock_error.max(submit.clock_error);
        (self.invalid, self.untimed) =
            (self.invalid + submit.invalid, self.untimed + submit.untimed);
    }

    fn add_stamp(&mut self, name: Name, raw: u64, time: u64) {
        let [since_first, since_previous] = [self.stamps.first(), self.stamps.last()]
            .map(|other| other.map_or(0, |other| time.wrapping_sub(other.time) as i64));
        self.stamps.push(Stamp { name, raw, time, since_first, since_previous });
    }

    /// Its earliest and its latest stamp, if it has any.
    pub fn extent(&self) -> Option<(u64, u64)> {
        let all = self
            .ranges
            .iter()
            .map(|range| (range.start, range.end))
            .chain(self.stamps.iter().map(|stamp| (stamp.time, stamp.time)));
        all.reduce(|extent, one| (extent.0.min(one.0), extent.1.max(one.1)))
    }

    /// The time from its earliest stamp to its latest.
    pub fn span(&self) -> u64 {
        self.extent().map_or(0, |(start, end)| end - start)
    }

    /// The time in which any of its command buffers ran.
    pub fn busy(&self) -> u64 {
        let mut buffers: Vec<_> = self
            .ranges
            .iter()
            .filter(|range| range.depth == 0)
            .map(|range| (range.start, range.end))
            .collect();
        buffers.sort_unstable();
        buffers
            .into_iter()
            .fold((0, 0), |(busy, reached), (start, end)| {
                (busy + end.saturating_sub(start.max(reached)), end.max(reached))
            })
            .0
    }

    /// The intervals between its stamps. A stamp names the work that ends at it.
    pub fn intervals(&self) -> Vec<Interval<'_>> {
        let mut intervals: Vec<Interval> = Vec::new();
        for stamp in self.stamps.iter().skip(1) {
            let start = intervals.last().map_or(self.stamps[0].time, |current| current.end);
            match intervals.last_mut() {
                Some(current) if stamp.time <= start => current.names.push(&stamp.name),
                _ => intervals.push(Interval {
                    start,
                    end: stamp.time.max(start),
                    names: vec![&stamp.name],
                }),
            }
        }
        intervals
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let micro = |nanoseconds: i64| nanoseconds as f64 / 1e3;
        writeln!(
            formatter,
            "frame {}: span {:.3} µs, busy {:.3} µs",
            self.number,
            micro(self.span() as i64),
            micro(self.busy() as i64)
        )?;
        if self.invalid + self.untimed > 0 {
            writeln!(
                formatter,
                "missing: {} with invalid stamps, {} on a queue that cannot time them",
                self.invalid, self.untimed
            )?;
        }
        if !self.stamps.is_empty() {
            writeln!(formatter, "{:>14}{:>20}  name", "total µs", "since previous µs")?;
        }
        for stamp in &self.stamps {
            writeln!(
                formatter,
                "{:14.3}{:20.3}  {}",
                micro(stamp.since_first),
                micro(stamp.since_previous),
                stamp.name.escape_debug()
            )?;
        }
        let Some((first, _)) = self.extent().filter(|_| !self.ranges.is_empty()) else {
            return Ok(());
        };
        writeln!(formatter, "{:>14}{:>20}  name", "start µs", "time µs")?;
        self.ranges.iter().try_for_each(|range| {
            let (start, time, indent) = (
                micro((range.start - first) as i64),
                micro((range.end - range.start) as i64),
                2 * range.depth as usize,
            );
            writeln!(
                formatter,
                "{start:14.3}{time:20.3}  {:indent$}{}",
                "",
                range.name.escape_debug()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamped(times: &[u64]) -> Frame {
        let mut frame = Frame::default();
        times
            .iter()
            .zip(0..)
            .for_each(|(&time, number)| frame.add_stamp(format!("s{number}").into(), time, time));
        frame
    }

    fn intervals(times: &[u64]) -> Vec<(u64, u64, String)> {
        stamped(times)
            .intervals()
            .iter()
            .map(|interval| (interval.start, interval.end, interval.names.join(" ")))
            .collect()
    }

    #[test]
    fn a_later_stamp_opens_an_interval_and_others_join_the_current_one() {
        assert_eq!(
            intervals(&[0, 1, 1, 2, 2, 2, 3]),
            [(0, 1, "s1 s2".into()), (1, 2, "s3 s4 s5".into()), (2, 3, "s6".into())]
        );
        assert_eq!(intervals(&[0, 5, 3, 6]), [(0, 5, "s1 s2".into()), (5, 6, "s3".into())]);
        assert_eq!([intervals(&[]), intervals(&[7])], [[], []]);
    }

    #[test]
    fn the_table_keeps_nanoseconds() {
        let table = stamped(&[1000, 2501, 2400]).to_string();
        let rows: Vec<_> = table
            .lines()
            .skip(2)
            .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        assert_eq!(rows, ["0.000 0.000 s0", "1.501 1.501 s1", "1.400 -0.101 s2"]);
    }

    #[test]
    fn busy_time_is_a_union_inside_the_span() {
        let range = |(start, end)| Range {
            name: "".into(),
            depth: 0,
            queue: vk::Queue::null(),
            start,
            end,
        };
        let frame = Frame {
            ranges: [(50, 60), (10, 30), (20, 40), (22, 25)].map(range).into(),
            ..Frame::default()
        };
        assert_eq!((frame.span(), frame.busy()), (50, 40));
    }
}
