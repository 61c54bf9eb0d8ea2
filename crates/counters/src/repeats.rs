//! Finds the program's own repeats among its launches, to use as the passes of exact counters.
//!
//! A pass is a run of consecutive launches. Starting and stopping one costs as much as measuring ten
//! kernels, so runs are made long. A run begins at a place that the program has come to before, known by
//! the launches that lead to it, or by its position in a named step. The next pass begins when the
//! program comes there again, and lasts while the launches are the same.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use gpu_timer::counters::scheduler::{Decoded, Limits, Measured, Request, Scheduler};

/// The most launches in a pass.
pub const LONGEST_PASS: usize = 512;
/// A kernel that has values gets more only in passes of at least this length.
const WORTHWHILE_PASS: usize = 16;
/// Outside a named step, a pass ends after this many launches that nobody needs.
const MOST_UNWANTED: usize = 12;
/// How many launches tell one place from another, in order of preference.
const DEPTHS: [usize; 3] = [32, 4, 1];
/// A kernel whose place has failed to come again this often begins no more passes.
const MOST_FAILURES: u32 = 3;
const MOST_PLACES: usize = 1 << 18;

/// A kernel that is about to be launched.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The same for launches of one function in one shape.
    pub kernel: u64,
    /// The same for those that also come from one stack.
    pub site: u64,
    /// Whether it may run alone, and is one that the user has chosen.
    pub may_measure: bool,
    /// Its position in the named step, if there is one.
    pub step_position: Option<u64>,
    /// What its results are known by.
    pub id: u32,
}

/// The hardware.
pub trait Passes {
    /// What can go wrong.
    type Error;
    /// Whether the launch can be made to run alone now. This may take a while.
    fn is_quiet(&mut self) -> bool;
    /// Prepares a sample of at most so many launches.
    fn configure(&mut self, launches: usize) -> Result<(), Self::Error>;
    /// Begins a pass.
    fn start(&mut self) -> Result<(), Self::Error>;
    /// Ends it.
    fn stop(&mut self) -> Result<(), Self::Error>;
    /// After the last pass, the values of each launch.
    fn read(&mut self) -> Result<Vec<Vec<f64>>, Self::Error>;
    /// Takes the values for a launch of the last pass.
    fn report(&mut self, id: u32, values: Vec<Option<f64>>);
}

#[derive(Clone, Copy, Default)]
struct Progress {
    sets: u32,
    /// Its launches in the first pass of the current sample.
    planned: u32,
    failures: u32,
}

/// When the program has come to some place, in launches.
#[derive(Clone, Copy)]
struct Visits {
    first: u64,
    latest: u64,
    longest_gap: u64,
}

/// The sample that is being taken.
struct Run {
    /// Where it begins: which of the launch's places, and that place.
    anchor: (usize, u64),
    /// The first pass's launches that all passes have had, up to the last wanted one.
    launches: Vec<Launch>,
    /// How many there may be, and how many the first pass had.
    room: usize,
    first_length: usize,
    passes: u32,
    /// The ids of the open pass's launches so far.
    open: Option<Vec<u32>>,
    /// For how many launches a pass is waited for, and until when.
    patience: u64,
    deadline: u64,
}

/// The choice of passes for one process.
pub struct Repeats {
    scheduler: Scheduler<()>,
    request: Request<()>,
    wanted_sets: u32,
    launches: u64,
    history: VecDeque<u64>,
    places: HashMap<u64, Visits>,
    kernels: HashMap<u64, Progress>,
    run: Option<Run>,
}

impl Repeats {
    /// For `sets` values of each kernel, where a set of so many counters takes so many passes.
    pub fn new(counters: usize, passes: u32, sets: u32) -> Self {
        let (history, places, kernels) = Default::default();
        Self {
            scheduler: Scheduler::new(Limits { ranges: LONGEST_PASS, passes_in_flight: 1 }),
            request: Request {
                config: (),
                counters,
                pipelined: 0,
                isolated: passes,
                levels: 1,
                samples: 1,
            },
            wanted_sets: sets,
            launches: 0,
            history,
            places,
            kernels,
            run: None,
        }
    }

    /// Whether a sample has begun and not ended.
    pub fn is_busy(&self) -> bool {
        self.run.is_some()
    }

    /// How many sets of values `kernel` has.
    pub fn sets(&self, kernel: u64) -> u32 {
        self.kernels.get(&kernel).map_or(0, |progress| progress.sets)
    }

    /// Says that `kernel` has got a set of values.
    pub fn add_set(&mut self, kernel: u64) {
        self.kernels.entry(kernel).or_default().sets += 1;
    }

    /// Call this before every launch. It tells whether the launch is in a pass.
    pub fn before<P: Passes>(&mut self, launch: Launch, passes: &mut P) -> Result<bool, P::Error> {
        let places = self.visit(&launch);
        if self
            .run
            .as_ref()
            .is_some_and(|run| run.open.is_some() && !self.continues(run, &launch, &places))
        {
            self.end_pass(passes)?;
        }
        if self.run.as_ref().is_some_and(|run| run.open.is_none() && self.launches > run.deadline) {
            self.abandon(passes)?;
        }
        if self.run.as_ref().is_none_or(|run| run.open.is_none())
            && !self.begin_pass(&launch, &places, passes)?
        {
            return Ok(false);
        }
        let Some(run) = &mut self.run else { return Ok(false) };
        run.open.get_or_insert_default().push(launch.id);
        if run.passes == 0 {
            run.launches.push(launch);
            self.kernels.entry(launch.kernel).or_default().planned += 1;
        }
        _ = (self.scheduler.push(&launch.site.to_string()), self.scheduler.pop());
        Ok(true)
    }

    /// Call this after a launch that was in a pass.
    pub fn after<P: Passes>(&mut self, passes: &mut P) -> Result<(), P::Error> {
        let is_full = |run: &Run| {
            run.open.as_ref().is_some_and(|open| {
                open.len() == if run.passes == 0 { run.room } else { run.launches.len() }
            })
        };
        if self.run.as_ref().is_some_and(is_full) { self.end_pass(passes) } else { Ok(()) }
    }

    /// Notes the launch, and gives its places with their earlier visits.
    fn visit(&mut self, launch: &Launch) -> Vec<(u64, Option<Visits>)> {
        self.launches += 1;
        self.history.push_front(launch.site);
        self.history.truncate(DEPTHS[0]);
        if self.places.len() > MOST_PLACES {
            self.places.clear();
        }
        let hash = |before, word| FixedState::default().hash_one((before, word));
        let places = match launch.step_position {
            Some(position) => vec![hash(position, launch.site)],
            None => DEPTHS
                .iter()
                .map(|&depth| {
                    self.history.iter().take(depth).fold(depth as u64, |all, &site| hash(all, site))
                })
                .collect(),
        };
        let now = self.launches;
        let visit = |place| {
            let visits = self.places.entry(place).or_insert(Visits {
                first: now,
                latest: now,
                longest_gap: 0,
            });
            (visits.longest_gap, visits.latest) =
                (visits.longest_gap.max(now - visits.latest), now);
            (place, Some(*visits).filter(|visits| visits.first < now))
        };
        places.into_iter().map(visit).collect()
    }

    /// Whether the open pass goes on with `launch`.
    fn continues(&self, run: &Run, launch: &Launch, places: &[(u64, Option<Visits>)]) -> bool {
        let length = run.open.as_ref().map_or(0, Vec::len);
        if run.passes > 0 {
            return launch.may_measure
                && run.launches.get(length).is_some_and(|next| next.site == launch.site);
        }
        let is_needed = |launch: &Launch| {
            self.kernels
                .get(&launch.kernel)
                .is_none_or(|one| one.sets + one.planned <= self.wanted_sets)
        };
        let is_stale = launch.step_position.is_none()
            && length >= MOST_UNWANTED
            && !run.launches[length - MOST_UNWANTED..].iter().any(is_needed);
        // Stopping where the run began lets the next pass follow at once.
        let lacks_room = places.get(run.anchor.0).is_some_and(|&(place, visits)| {
            let worthwhile = (self.launches - visits.map_or(0, |visits| visits.first))
                / u64::from(self.request.isolated);
            place == run.anchor.1
                && self.request.isolated > 1
                && (launch.step_position.is_some() || length as u64 >= worthwhile)
        });
        launch.may_measure && !is_stale && !lacks_room
    }

    fn begin_pass<P: Passes>(
        &mut self,
        launch: &Launch,
        places: &[(u64, Option<Visits>)],
        passes: &mut P,
    ) -> Result<bool, P::Error> {
        let is_due = match &self.run {
            Some(run) => places.get(run.anchor.0).is_some_and(|place| place.0 == run.anchor.1),
            None => self.plan(launch, places).is_some(),
        };
        if !(launch.may_measure && is_due && passes.is_quiet()) {
            return Ok(false);
        }
        if self.run.is_none() {
            self.run = self.plan(launch, places);
            passes.configure(self.run.as_ref().map_or(1, |run| run.room))?;
            _ = self.scheduler.enqueue(self.request.clone());
        }
        _ = self.scheduler.begin_pass();
        passes.start().map(|()| true)
    }

    /// The run that would begin with `launch`, if one should.
    fn plan(&self, launch: &Launch, places: &[(u64, Option<Visits>)]) -> Option<Run> {
        let progress = self.kernels.get(&launch.kernel).copied().unwrap_or_default();
        if progress.sets >= self.wanted_sets || progress.failures >= MOST_FAILURES {
            return None;
        }
        let needs_no_history = launch.step_position.is_some() || self.request.isolated == 1;
        let which =
            places.iter().position(|place| place.1.is_some() || self.request.isolated == 1)?;
        let (age, gap) = places[which]
            .1
            .map_or((0, 0), |visits| (self.launches - visits.first, visits.longest_gap));
        // A loop is expected to go on for as long as it has lasted.
        let affordable = (age / u64::from(self.request.isolated)) as usize;
        let room = if needs_no_history {
            LONGEST_PASS
        } else {
            affordable.saturating_add(gap as usize).clamp(WORTHWHILE_PASS, LONGEST_PASS)
        };
        let patience =
            if launch.step_position.is_some() { 1 << 16 } else { (4 * gap).max(self.launches) };
        (progress.sets == 0 || needs_no_history || affordable >= WORTHWHILE_PASS).then(|| Run {
            anchor: (which, places[which].0),
            launches: Vec::new(),
            room,
            first_length: 0,
            passes: 0,
            open: None,
            patience,
            deadline: 0,
        })
    }

    /// Ends the pass if one is open, as before work that must not run alone.
    pub fn end_pass<P: Passes>(&mut self, passes: &mut P) -> Result<(), P::Error> {
        let Some((ids, run)) = self.run.as_mut().and_then(|run| Some((run.open.take()?, run)))
        else {
            return Ok(());
        };
        passes.stop()?;
        _ = self.scheduler.end_pass();
        if run.passes == 0 {
            run.first_length = ids.len();
            let mut wanted = 0;
            run.launches
                .iter()
                .for_each(|launch| self.kernels.entry(launch.kernel).or_default().planned = 0);
            for (launch, count) in run.launches.iter().zip(1..) {
                let progress = self.kernels.entry(launch.kernel).or_default();
                progress.planned += 1;
                wanted = if progress.sets + progress.planned <= self.wanted_sets {
                    count
                } else {
                    wanted
                };
            }
            run.launches
                .iter()
                .for_each(|launch| self.kernels.entry(launch.kernel).or_default().planned = 0);
            run.launches.truncate(if self.request.isolated == 1 { ids.len() } else { wanted });
        }
        run.launches.truncate(ids.len());
        (run.passes, run.deadline) = (run.passes + 1, self.launches + run.patience);
        let readings =
            if run.passes == self.request.isolated { passes.read()? } else { Vec::new() };
        // With any other number, the hardware has seen launches that we have not.
        let is_aligned = readings.len() == run.first_length;
        let fill = |_: &(), _, ranges: &mut [Measured]| {
            for range in ranges.iter_mut().filter(|_| is_aligned) {
                range.values = readings[range.slot]
                    .iter()
                    .map(|&value| value.is_finite().then_some(value))
                    .collect();
            }
            true
        };
        if let Ok(Decoded::Request(sample, _)) = self.scheduler.decode(fill) {
            let launches = self.run.take().map_or(Vec::new(), |run| run.launches);
            let is_failure = !is_aligned || sample.ranges.is_empty();
            launches
                .iter()
                .take(is_failure.into())
                .for_each(|first| self.kernels.entry(first.kernel).or_default().failures += 1);
            for range in sample.ranges.into_iter().filter(|_| is_aligned) {
                self.add_set(launches[range.slot].kernel);
                passes.report(ids[range.slot], range.values);
            }
        }
        Ok(())
    }

    /// Gives the sample up. The hardware cannot be told so, and is run through its other passes.
    pub fn abandon<P: Passes>(&mut self, passes: &mut P) -> Result<(), P::Error> {
        self.end_pass(passes)?;
        let Some(run) = self.run.take() else { return Ok(()) };
        self.scheduler.reset();
        run.launches
            .iter()
            .take(1)
            .for_each(|first| self.kernels.entry(first.kernel).or_default().failures += 1);
        (run.passes..self.request.isolated)
            .try_for_each(|_| passes.start().and_then(|()| passes.stop()))?;
        passes.read().map(drop)
    }
}
