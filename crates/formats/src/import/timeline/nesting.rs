//! Gives each slice its stack, and each moment of a thread to the innermost slice.
//!
//! A slice that outlasts the one around it is inside it until that ends, and then goes on by itself.
//! So every slice keeps its whole time, and a thread's `wall-time` is the union of its slices.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use emberline_capture::*;
use foldhash::HashMap;

use super::{Cause, Index, Key, Moment, Slice, Timeline};

const MOST_DEPTH: usize = 10_000;
/// A slice that outlasts more than so many others loses the rest of its `wall-time`.
const MOST_PARTS: u8 = 16;

/// For a process with backward passes, each change of the stack of the thread that waits for them.
pub(super) type Histories = HashMap<Key, (Index, Vec<(Moment, StackId)>)>;

struct Open {
    start: Moment,
    end: Moment,
    stack: StackId,
    is_backward: bool,
    /// The span to write when it ends. A later part of a slice has none.
    span: Option<Span>,
}

struct Sweep<'a> {
    timeline: &'a mut Timeline,
    thread: ThreadId,
    track: TrackId,
    event: EventId,
    open: Vec<Open>,
    /// The later parts of slices, as start, end, label and the number of the part.
    remainders: BinaryHeap<(Reverse<Moment>, Moment, Index, u8)>,
    /// The time before this has been given out.
    now: Moment,
    /// The stack and the site of each label inside each stack.
    known: HashMap<(StackId, Index), (StackId, SiteId)>,
    history: Option<Vec<(Moment, StackId)>>,
}

impl Timeline {
    pub(super) fn nest_all(&mut self) -> Result<Histories, Cause> {
        let mut histories = Histories::default();
        if self.labels.iter().any(|(label, _)| label.is_backward) {
            for (thread, index) in self.threads.iter().zip(0..) {
                let is_first_guess =
                    thread.key == thread.process && !histories.contains_key(&thread.process);
                if thread.runs_forward || is_first_guess {
                    histories.insert(thread.process, (index, Vec::new()));
                }
            }
        }
        let mut event = None;
        for index in 0..self.threads.len() as Index {
            self.write_asides(index);
            let rows = &mut self.threads[index as usize];
            let (mut slices, process) = (std::mem::take(&mut rows.slices), rows.process);
            if slices.is_empty() {
                continue;
            }
            let layer = |slice: &Slice| self.labels[slice.label as usize].0.layer;
            slices.sort_by(|a, b| {
                (a.start, b.end).cmp(&(b.start, a.end)).then_with(|| layer(a).cmp(&layer(b)))
            });
            let event = *event.get_or_insert_with(|| {
                let name = self.writer().name("slices");
                self.writer().add_event(Event {
                    name,
                    unit: Unit::Nanoseconds,
                    role: EventRole::Wall,
                })
            });
            let history = histories.get_mut(&process).filter(|history| history.0 == index);
            let (thread, track) = self.thread_track(index, "");
            let mut sweep = Sweep {
                timeline: self,
                thread,
                track,
                event,
                open: Vec::new(),
                remainders: BinaryHeap::new(),
                now: Moment::MIN,
                known: HashMap::default(),
                history: history.is_some().then(Vec::new),
            };
            sweep.run(&slices)?;
            if let Some((_, changes)) = history {
                *changes = sweep.history.unwrap_or_default();
            }
        }
        Ok(histories)
    }

    fn thread_track(&mut self, index: Index, name: &str) -> (ThreadId, TrackId) {
        let thread = self.thread_id(index);
        let process = self.process_id(self.threads[index as usize].process);
        let (kind, name) = (TrackKind::Thread(thread), self.writer().name(name));
        (thread, self.writer().add_track(Track { process, kind, name, clock_error: 0 }))
    }

    fn write_asides(&mut self, index: Index) {
        let asides = std::mem::take(&mut self.threads[index as usize].asides);
        if asides.is_empty() {
            return;
        }
        let (thread, track) = self.thread_track(index, "async");
        for slice in asides {
            let (label, operation) = self.labels[slice.label as usize];
            let (start, end) = (self.time(slice.start), self.time(slice.end));
            let writer = self.writer();
            let stack = writer.stack(StackId::ROOT, label.frame);
            let site = writer.site(Site { operation, thread, stack, depth: 0 });
            writer.span(track, Span { start, end, site, ..Span::default() });
        }
    }
}

impl Sweep<'_> {
    fn run(&mut self, slices: &[Slice]) -> Result<(), Cause> {
        for slice in slices {
            self.resume((Reverse(slice.start), slice.end));
            self.enter(slice, 0);
            if self.open.len() > MOST_DEPTH {
                return Err(Cause::invalid(format!(
                    "its slices nest deeper than the limit of {MOST_DEPTH}; are their ends missing?"
                )));
            }
        }
        self.resume((Reverse(Moment::MAX), Moment::MIN));
        while !self.open.is_empty() {
            self.leave();
        }
        Ok(())
    }

    /// Enters the remainders that begin before `next`, or with it and last as long.
    #[inline]
    fn resume(&mut self, next: (Reverse<Moment>, Moment)) {
        while let Some(&(start, end, label, part)) =
            self.remainders.peek().filter(|first| (first.0, first.1) >= next)
        {
            self.remainders.pop();
            self.enter(&Slice { start: start.0, end, label, call: super::NO_CALL }, part);
        }
    }

    #[inline]
    fn enter(&mut self, slice: &Slice, part: u8) {
        // With a coarse clock, a call that takes no time may stand at the very end of its caller.
        let holds = |open: &Open| {
            open.end > slice.start || (open.end == slice.end && open.start < open.end)
        };
        while self.open.last().is_some_and(|open| !holds(open)) {
            self.leave();
        }
        self.give_time(slice.start);
        let (timeline, depth) = (&mut *self.timeline, self.open.len() as u16);
        let (label, operation) = timeline.labels[slice.label as usize];
        let outer = self.open.last_mut();
        let (parent, end, is_backward) =
            outer.as_ref().map_or((StackId::ROOT, slice.end, false), |outer| {
                (outer.stack, outer.end.min(slice.end), outer.is_backward)
            });
        if let Some(span) = outer.and_then(|outer| outer.span.as_mut()) {
            span.nested += end.abs_diff(slice.start);
        }
        let (writer, is_backward) = (&mut timeline.import.writer, is_backward || label.is_backward);
        if end < slice.end && part < MOST_PARTS {
            self.remainders.push((Reverse(end), slice.end, slice.label, part + 1));
        } else if end < slice.end {
            writer.loss("shortened-slices", 1);
        }
        let (stack, site) = *self.known.entry((parent, slice.label)).or_insert_with(|| {
            let stack = writer.stack(parent, label.frame);
            (stack, writer.site(Site { operation, thread: self.thread, stack, depth }))
        });
        if let Some(call) = timeline.calls.get_mut(slice.call as usize) {
            let is_listed = call.stack != StackId::ROOT;
            call.stack = if is_listed { writer.join_stacks(parent, call.stack) } else { stack };
            call.is_backward = is_backward;
        }
        let times = (timeline.time(slice.start), timeline.time(slice.end));
        let span =
            (part == 0).then(|| Span { start: times.0, end: times.1, site, ..Span::default() });
        self.open.push(Open { start: slice.start, end, stack, is_backward, span });
        self.remember(slice.start);
    }

    #[inline]
    fn leave(&mut self) {
        let Some(&Open { end, span, .. }) = self.open.last() else { return };
        self.give_time(end);
        self.open.pop();
        self.remember(end);
        if let Some(span) = span {
            self.timeline.writer().span(self.track, span);
        }
    }

    /// Gives the time up to `until` to the innermost slice.
    #[inline]
    fn give_time(&mut self, until: Moment) {
        if let Some(open) = self.open.last().filter(|_| until > self.now) {
            let (time, weight) = (self.timeline.time(self.now), until.abs_diff(self.now));
            let (thread, event, stack) = (self.thread, self.event, open.stack);
            self.timeline.writer().sample(Sample { time, thread, event, stack, count: 0, weight });
        }
        self.now = self.now.max(until);
    }

    #[inline]
    fn remember(&mut self, time: Moment) {
        if let Some(history) = &mut self.history {
            history.push((time, self.open.last().map_or(StackId::ROOT, |open| open.stack)));
        }
    }
}
