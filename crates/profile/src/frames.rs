//! Frames: what the CPU and the GPU did for each, and why the slow ones were slow.
//!
//! GPU work belongs to the first present after its submit, even if it runs once the next frame has
//! begun. In a process that presents nothing, each submit is a frame.

use std::ops::Range;

use emberline_capture::{ProcessId, Span, SpanKind, ThreadId, Time, TrackId, TrackKind};
use foldhash::HashMap;
use serde::Serialize;

use crate::Selection;
use crate::activity::Union;
use crate::kernels::{Counter, Counters, Readings, path_name};

/// What limited a frame.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    /// The CPU worked for longer than the GPU.
    Cpu,
    /// The GPU worked for longer than the CPU.
    Gpu,
    /// Both were idle for most of it, as when the display sets the pace.
    Wait,
}

/// One frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// Its process.
    pub process: ProcessId,
    /// The thread that presented it.
    pub thread: ThreadId,
    /// Its swapchain's track. `None` if it is a submit.
    pub swapchain: Option<TrackId>,
    /// Its number there, from 0.
    pub number: u64,
    /// From the end of the previous present to the end of its own.
    pub times: Range<Time>,
    /// The time that its thread spent waiting for the GPU or the display.
    pub waited: u64,
    /// Its GPU work.
    pub gpu: Union,
    /// The moments at which its work was submitted.
    pub submitted: Range<Time>,
}

impl Frame {
    /// Its length on the CPU.
    pub fn interval(&self) -> u64 {
        self.times.end - self.times.start
    }

    /// That less its waits.
    pub fn cpu_time(&self) -> u64 {
        self.interval().saturating_sub(self.waited)
    }

    /// The time of whichever side took longer.
    pub fn cost(&self) -> u64 {
        self.cpu_time().max(self.gpu.length)
    }

    /// What limited it.
    pub fn bound(&self) -> Bound {
        match self.cost() {
            cost if cost < self.interval() / 4 => Bound::Wait,
            cost if cost == self.gpu.length => Bound::Gpu,
            _ => Bound::Cpu,
        }
    }
}

impl Bound {
    /// Its name in tables.
    pub fn name(self) -> &'static str {
        ["cpu", "gpu", "wait"][self as usize]
    }
}

/// The median and the tail of some values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[expect(missing_docs, reason = "percentiles by nearest rank")]
pub struct Spread {
    pub median: u64,
    pub p95: u64,
    pub p99: u64,
    pub max: u64,
}

impl Spread {
    /// That of `values`.
    pub fn of(values: impl Iterator<Item = u64>) -> Self {
        let mut values: Vec<u64> = values.collect();
        values.sort_unstable();
        let rank = |percent: usize| {
            values.get((values.len() * percent).div_ceil(100).max(1) - 1).copied().unwrap_or(0)
        };
        Self { median: rank(50), p95: rank(95), p99: rank(99), max: rank(100) }
    }
}

/// A range that took longer in one frame than it usually does.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Growth {
    /// Its name.
    pub range: String,
    /// Its own time in that frame.
    pub time: u64,
    /// The median of that over all frames.
    pub usual: u64,
}

/// The frames that end in the selected time, by process and then by their end.
pub struct Frames {
    /// The frames.
    pub frames: Vec<Frame>,
}

impl Frames {
    /// Those of `selection`.
    pub fn new(selection: &Selection) -> Self {
        let tables = selection.tables;
        let kind = |span: &Span| tables.operations[tables.sites[span.site].operation].kind;
        let has_frames = |operation: &emberline_capture::Operation| {
            matches!(operation.kind, SpanKind::Frame | SpanKind::Submit)
        };
        if !tables.operations.rows().iter().any(has_frames) {
            return Self { frames: Vec::new() };
        }
        // A selected frame is whole, wherever its parts lie.
        let all = selection.profile.all();
        let presenting: foldhash::HashSet<ProcessId> = all
            .span_blocks(|track| track.kind == TrackKind::Frames)
            .iter()
            .map(|block| tables.tracks[block.track].process)
            .collect();
        let (mut frames, mut waits) =
            (Vec::new(), HashMap::<ThreadId, Vec<Range<Time>>>::default());
        let mut last_submits = HashMap::<ProcessId, (u64, Time)>::default();
        for (track, span) in all.spans_in_order(|track| !matches!(track.kind, TrackKind::Gpu(_))) {
            let (process, thread) = (tables.tracks[track].process, tables.sites[span.site].thread);
            let mut frame = Frame {
                process,
                thread,
                swapchain: Some(track),
                number: span.amount,
                times: span.start..span.end,
                waited: 0,
                gpu: Union::default(),
                submitted: span.start..span.end,
            };
            match kind(&span) {
                SpanKind::Frame => frames.push(frame),
                SpanKind::Submit if !presenting.contains(&process) => {
                    let previous = last_submits.insert(process, (span.amount, span.end));
                    frame.times.start = previous
                        .filter(|last| last.0 + 1 == span.amount)
                        .map_or(span.start, |last| last.1.min(span.start));
                    frames.push(Frame {
                        swapchain: None,
                        submitted: span.start..span.start + 1,
                        ..frame
                    });
                }
                SpanKind::Wait => waits.entry(thread).or_default().push(span.start..span.end),
                _ => {}
            }
        }
        frames.sort_by_key(|frame| (frame.process, frame.submitted.end));
        let mut this = Self { frames };
        this.share_out_time();
        this.frames.retain(|frame| {
            selection.times.contains(&frame.times.end) && selection.has_thread(frame.thread)
        });
        for frame in &mut this.frames {
            let waits = waits.get(&frame.thread).map_or(&[][..], Vec::as_slice);
            let inside =
                waits[waits.partition_point(|wait| wait.start < frame.times.start)..].iter();
            frame.waited = inside
                .take_while(|wait| wait.start < frame.times.end)
                .map(|wait| wait.end.min(frame.times.end) - wait.start)
                .sum();
        }
        for (track, span) in all.spans_in_order(|track| matches!(track.kind, TrackKind::Gpu(_))) {
            let owners = this.owners(tables.tracks[track].process, &span);
            this.frames[owners]
                .iter_mut()
                .for_each(|frame| _ = frame.gpu.add(span.start, span.end));
        }
        this
    }

    /// With several swapchains, a frame has only the work since the latest present of any.
    fn share_out_time(&mut self) {
        let mut previous = (ProcessId::default(), 0);
        for together in self
            .frames
            .chunk_by_mut(|a, b| (a.process, a.submitted.end) == (b.process, b.submitted.end))
        {
            let floor = if previous.0 == together[0].process { previous.1 } else { 0 };
            together
                .iter_mut()
                .for_each(|frame| frame.submitted.start = frame.submitted.start.max(floor));
            previous = (together[0].process, together[0].submitted.end);
        }
    }

    /// The positions of the frames that GPU work belongs to: several if they were presented at once.
    pub fn owners(&self, process: ProcessId, span: &Span) -> Range<usize> {
        let first = self.frames.partition_point(|frame| {
            (frame.process, frame.submitted.end) <= (process, span.issued)
        });
        let owns =
            |frame: &&Frame| frame.process == process && frame.submitted.contains(&span.issued);
        first..first + self.frames[first..].iter().take_while(owns).count()
    }

    /// The GPU work of the frame at `position`, by its start.
    pub fn work(&self, selection: &Selection, position: usize) -> Vec<(TrackId, Span)> {
        let frame = &self.frames[position];
        let mut during = selection.profile.all();
        during.times = frame.gpu.start..frame.gpu.end + 1;
        let spans = during.spans_in_order(|track| {
            track.process == frame.process && matches!(track.kind, TrackKind::Gpu(_))
        });
        spans.filter(|(_, span)| frame.submitted.contains(&span.issued)).collect()
    }

    /// For each frame's position, one reading of each counter: the sum over its work if the counter
    /// is additive, and otherwise the mean over the time of its outermost measured work.
    pub fn readings(
        &self,
        selection: &Selection,
        counters: &Counters,
    ) -> HashMap<usize, Vec<Readings>> {
        let (all, mut sums) =
            (selection.profile.all(), HashMap::<usize, Vec<(Readings, u64)>>::default());
        let by_span = counters.grouped(&all, |site, start| Some((site, start)));
        let mut measured_until = HashMap::<TrackId, Time>::default();
        for (track, span) in all
            .spans_in_order(|track| !by_span.is_empty() && matches!(track.kind, TrackKind::Gpu(_)))
        {
            let until = measured_until.entry(track).or_default();
            let Some(readings) =
                by_span.get(&(span.site, span.start)).filter(|_| span.end > *until)
            else {
                continue;
            };
            *until = span.end;
            for position in self.owners(selection.tables.tracks[track].process, &span) {
                let sums = sums
                    .entry(position)
                    .or_insert_with(|| vec![Default::default(); readings.len()]);
                for (((sum, time), one), counter) in sums
                    .iter_mut()
                    .zip(readings)
                    .zip(&counters.columns)
                    .filter(|((_, one), _)| one.count > 0)
                {
                    sum.sum +=
                        if counter.additive { one.sum } else { one.sum * span.duration() as f64 };
                    (sum.count, sum.estimated, *time) =
                        (1, sum.estimated || one.estimated, *time + span.duration());
                }
            }
        }
        let finish = |((sum, time), counter): ((Readings, u64), &Counter)| Readings {
            sum: if counter.additive { sum.sum } else { sum.sum / time.max(1) as f64 },
            ..sum
        };
        sums.into_iter()
            .map(|(position, sums)| {
                (position, sums.into_iter().zip(&counters.columns).map(finish).collect())
            })
            .collect()
    }

    /// The positions of the `count` costliest frames.
    pub fn worst(&self, count: usize) -> Vec<usize> {
        let mut positions: Vec<usize> = (0..self.frames.len()).collect();
        positions.sort_by_key(|&position| u64::MAX - self.frames[position].cost());
        positions.truncate(count);
        positions
    }

    /// For each frame at `positions`, the ranges that grew the most.
    pub fn growth(&self, selection: &Selection, positions: &[usize]) -> Vec<Vec<Growth>> {
        const SHOWN: usize = 3;
        let (tables, all) = (selection.tables, selection.profile.all());
        let mut names = HashMap::<String, usize>::default();
        let mut name_of_site = vec![usize::MAX; tables.sites.len()];
        let mut times: Vec<Vec<(u32, u64)>> = Vec::new();
        for (track, span) in all.spans_in_order(|track| matches!(track.kind, TrackKind::Gpu(_))) {
            let name = &mut name_of_site[span.site.0 as usize];
            if *name == usize::MAX {
                *name = *names.entry(path_name(selection, span.site)).or_insert(times.len());
                times.resize_with(names.len(), Vec::new);
            }
            for position in
                self.owners(tables.tracks[track].process, &span).map(|position| position as u32)
            {
                match times[*name].iter_mut().rev().take(4).find(|entry| entry.0 == position) {
                    Some(entry) => entry.1 += span.own_time(),
                    None => times[*name].push((position, span.own_time())),
                }
            }
        }
        let mut grown = vec![Vec::new(); positions.len()];
        for (range, index) in names {
            let mut sorted: Vec<u64> = times[index].iter().map(|entry| entry.1).collect();
            sorted.sort_unstable_by_key(|&time| u64::MAX - time);
            let usual = sorted.get(self.frames.len() / 2).copied().unwrap_or(0);
            for (list, &position) in grown.iter_mut().zip(positions) {
                let time: u64 = times[index]
                    .iter()
                    .filter(|entry| entry.0 as usize == position)
                    .map(|entry| entry.1)
                    .sum();
                if time > usual + usual / 10 && time - usual > self.frames[position].cost() / 50 {
                    list.push(Growth { range: range.clone(), time, usual });
                }
            }
        }
        for list in &mut grown {
            list.sort_by(|a, b| (b.time - b.usual, &a.range).cmp(&(a.time - a.usual, &b.range)));
            list.truncate(SHOWN);
        }
        grown
    }
}
