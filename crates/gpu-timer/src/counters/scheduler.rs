//! Spreads the passes of counter sets over repeats of the same work. It is a pure state machine.
//!
//! Hardware counts only some things at once, so one *sample* of a set takes several *passes*. A
//! *request* asks for some samples. Passes are submitted ahead, and decoded later in the same order.

use std::collections::VecDeque;

use super::sample::Shape;
pub use super::sample::{Measured, RangeResult, Results, Sample, Spread};

/// What to measure.
#[derive(Clone, Debug)]
pub struct Request<C> {
    /// What the back end needs to know.
    pub config: C,
    /// How many values a range has.
    pub counters: usize,
    /// Passes that count every nesting level at once.
    pub pipelined: u32,
    /// Passes that count one level, and so are repeated for each.
    pub isolated: u32,
    /// How deeply ranges are followed. Deeper ones are ignored.
    pub levels: u32,
    /// How many times all that is done.
    pub samples: u32,
}

impl<C> Request<C> {
    /// The passes of one sample.
    pub fn passes(&self) -> u32 {
        self.pipelined.saturating_add(self.isolated.saturating_mul(self.levels))
    }
}

/// What bounds a scheduler's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Ranges in a pass. More are counted in [`Results::dropped_ranges`].
    pub ranges: usize,
    /// Passes that have not been decoded. More count nothing, and are in [`Results::skipped_passes`].
    pub passes_in_flight: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { ranges: 1024, passes_in_flight: 64 }
    }
}

/// One pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pass {
    /// Which of the configuration's passes the hardware is to count. The pipelined ones come first.
    pub index: u32,
    /// The one level of ranges that it counts, from 0, unless it is pipelined.
    pub level: Option<u32>,
    /// Whether it is the first of its request, for which the configuration is to be set.
    pub configures: bool,
    /// Whether it is the first of its sample.
    pub begins_sample: bool,
    /// Whether it is the last of its sample.
    pub ends_sample: bool,
}

/// How far decoding has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Decoded {
    /// The next pass has not been submitted, or has not finished.
    Waiting,
    /// A pass is done, and its sample needs more.
    Pass,
    /// A sample is done, and its request needs more.
    Sample(Sample),
    /// The last sample of a request is done.
    Request(Sample, Results),
}

/// A call that is out of order. It changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misuse {
    /// A pass was begun inside a pass.
    #[error("a pass has begun already")]
    InPass,
    /// A pass was ended, or a range pushed, outside a pass.
    #[error("no pass has begun")]
    NotInPass,
    /// A range was popped with none open.
    #[error("no range is open")]
    NoRange,
    /// A pass was ended with a range open.
    #[error("a range is still open")]
    RangeOpen,
    /// Decoding was tried with no request queued.
    #[error("no request is queued")]
    NothingQueued,
    /// A request has no passes, no levels or no samples.
    #[error("a request needs at least one pass, one level and one sample")]
    EmptyRequest,
}

struct Queued<C> {
    request: Request<C>,
    /// The passes that have been submitted, and those that have been decoded.
    submitted: u64,
    decoded: u64,
    /// Its samples that have begun and have not been decoded.
    shapes: VecDeque<Shape>,
    results: Results,
}

impl<C> Queued<C> {
    fn pass(&self, number: u64) -> Pass {
        let request = &self.request;
        let within = (number % u64::from(request.passes())) as u32;
        let isolated = within.checked_sub(request.pipelined);
        Pass {
            index: isolated.map_or(within, |at| request.pipelined + at % request.isolated),
            level: isolated.map(|at| at / request.isolated),
            configures: number == 0,
            begins_sample: within == 0,
            ends_sample: within + 1 == request.passes(),
        }
    }

    fn all_passes(&self) -> u64 {
        u64::from(self.request.passes()) * u64::from(self.request.samples)
    }
}

/// The pass that is being submitted.
struct Open {
    /// `None` if it counts nothing.
    pass: Option<Pass>,
    /// For each open range, its slot if this pass counts it.
    ranges: Vec<Option<usize>>,
}

/// The state machine. `C` is a back end's configuration.
pub struct Scheduler<C> {
    limits: Limits,
    queue: VecDeque<Queued<C>>,
    /// The position in `queue` of the first request with passes to submit.
    active: usize,
    in_flight: usize,
    open: Option<Open>,
    requests: u64,
}

impl<C> Scheduler<C> {
    /// One with nothing queued.
    pub fn new(limits: Limits) -> Self {
        Self { limits, queue: VecDeque::new(), active: 0, in_flight: 0, open: None, requests: 0 }
    }

    /// Queues `request`, at any time. Gives the number that its [`Results`] will have.
    pub fn enqueue(&mut self, request: Request<C>) -> Result<u64, Misuse> {
        if request.passes() == 0 || request.levels == 0 || request.samples == 0 {
            return Err(Misuse::EmptyRequest);
        }
        self.requests += 1;
        let results = Results { request: self.requests, ..Results::default() };
        self.queue.push_back(Queued {
            request,
            submitted: 0,
            decoded: 0,
            shapes: VecDeque::new(),
            results,
        });
        Ok(self.requests)
    }

    /// Whether every request has been decoded.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// The pass that has begun and its configuration, if it counts anything.
    pub fn current(&self) -> Option<(Pass, &C)> {
        Some((self.open.as_ref()?.pass?, &self.queue[self.active].request.config))
    }

    /// Begins a pass. It counts nothing if nothing is queued, or too many are in flight.
    pub fn begin_pass(&mut self) -> Result<Option<Pass>, Misuse> {
        if self.open.is_some() {
            return Err(Misuse::InPass);
        }
        let has_room = self.in_flight < self.limits.passes_in_flight;
        let pass = self.queue.get_mut(self.active).and_then(|queued| {
            queued.results.skipped_passes += u64::from(!has_room);
            let pass = has_room.then(|| queued.pass(queued.submitted))?;
            queued.shapes.extend(pass.begins_sample.then(|| Shape::new(self.limits.ranges)));
            Some(pass)
        });
        self.open = Some(Open { pass, ranges: Vec::new() });
        Ok(pass)
    }

    /// Begins a range. If this pass is to count it, gives its slot, which is below [`Limits::ranges`]
    /// and is the same in every pass of the sample.
    pub fn push(&mut self, name: &str) -> Result<Option<usize>, Misuse> {
        let open = self.open.as_mut().ok_or(Misuse::NotInPass)?;
        let level = open.ranges.len() as u32;
        let slot = open.pass.and_then(|pass| {
            let queued = &mut self.queue[self.active];
            let slot =
                queued.shapes.back_mut().filter(|_| level < queued.request.levels)?.push(name);
            slot.filter(|_| pass.level.is_none_or(|counted| counted == level))
        });
        open.ranges.push(slot);
        Ok(slot)
    }

    /// Ends the latest range, and gives what its [`push`](Self::push) gave.
    pub fn pop(&mut self) -> Result<Option<usize>, Misuse> {
        let open = self.open.as_mut().ok_or(Misuse::NoRange)?;
        let slot = open.ranges.pop().ok_or(Misuse::NoRange)?;
        if let Some(queued) = open.pass.map(|_| &mut self.queue[self.active])
            && (open.ranges.len() as u32) < queued.request.levels
        {
            queued.shapes.back_mut().into_iter().for_each(Shape::pop);
        }
        Ok(slot)
    }

    /// Ends the pass, and gives what its [`begin_pass`](Self::begin_pass) gave.
    pub fn end_pass(&mut self) -> Result<Option<Pass>, Misuse> {
        let open = self.open.as_ref().ok_or(Misuse::NotInPass)?;
        if !open.ranges.is_empty() {
            return Err(Misuse::RangeOpen);
        }
        let pass = self.open.take().and_then(|open| open.pass);
        if pass.is_some() {
            let queued = &mut self.queue[self.active];
            queued.shapes.back_mut().into_iter().for_each(Shape::end_pass);
            queued.submitted += 1;
            self.in_flight += 1;
            self.active += usize::from(queued.submitted == queued.all_passes());
        }
        Ok(pass)
    }

    /// Decodes the oldest pass. `read` tells whether it has finished, and if so fills in the values
    /// that have become known. It gets the ranges that all passes so far have agreed on.
    pub fn decode(
        &mut self,
        read: impl FnOnce(&C, Pass, &mut [Measured]) -> bool,
    ) -> Result<Decoded, Misuse> {
        let queued = self.queue.front_mut().ok_or(Misuse::NothingQueued)?;
        let (pass, is_submitted) = (queued.pass(queued.decoded), queued.decoded < queued.submitted);
        let Some(shape) = queued.shapes.front_mut().filter(|_| is_submitted) else {
            return Ok(Decoded::Waiting);
        };
        if !read(&queued.request.config, pass, shape.agreed(queued.request.counters)) {
            return Ok(Decoded::Waiting);
        }
        queued.decoded += 1;
        self.in_flight -= 1;
        let Some(shape) = pass.ends_sample.then(|| queued.shapes.pop_front()).flatten() else {
            return Ok(Decoded::Pass);
        };
        let sample = queued.results.add(shape);
        let is_last = queued.decoded == queued.all_passes();
        let Some(done) = is_last.then(|| self.queue.pop_front()).flatten() else {
            return Ok(Decoded::Sample(sample));
        };
        self.active -= 1;
        Ok(Decoded::Request(sample, done.results))
    }

    /// Forgets all requests, passes and ranges.
    pub fn reset(&mut self) {
        *self = Self { requests: self.requests, ..Self::new(self.limits) };
    }
}
