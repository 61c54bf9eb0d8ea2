//! Learns when work ran, from the timestamps in the signal that it completes.
//!
//! Work with no signal gets one of ours. The program's own is left in place, since anything else would
//! change when, or in what order, the program sees its work finish. Such a signal is read when it has
//! completed, and at the latest just before it is used again or destroyed.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use emberline_channel::{Loss, Message, Place, Work, monotonic};
use foldhash::HashMap;

use super::api::{Handle, Status};
use super::{counters, real};
use crate::gpu::{self, lock};
use crate::thread::own_work;

const INTERVAL: Duration = Duration::from_millis(5);
const MOST_WAIT: Duration = Duration::from_millis(9500);
/// The attribute of a signal that raises no interrupt.
const GPU_ONLY: u64 = 1;
/// From `hsa_system_info_t`: the time, and its frequency.
const CLOCK: [u32; 2] = [2, 3];
/// How far ROCr's idea of the GPU's clock may be off.
const CLOCK_SLACK: u64 = 5_000;

/// Where a signal's times come from.
#[derive(Clone, Copy)]
pub enum Timer {
    /// The agent that ran the dispatch.
    Dispatch(Handle),
    Copy,
}

pub struct Pending {
    timer: Timer,
    queue: u32,
    work: Work,
}

static SPARE: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
/// Work on signals of ours: what launching threads have added, and what is being polled.
static NEW: Mutex<Vec<(Handle, Pending)>> = Mutex::new(Vec::new());
static POLLED: Mutex<Vec<(Handle, Pending)>> = Mutex::new(Vec::new());
/// Work on the program's signals, which last as long as they are in here.
static BORROWED: LazyLock<Mutex<HashMap<Handle, Pending>>> = LazyLock::new(Mutex::default);
/// The process in which the runtime is up, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub fn start() -> std::io::Result<()> {
    OWNER.store(std::process::id(), Ordering::Relaxed);
    gpu::at_exit(drain);
    gpu::spawn("emberline-hsa", || {
        while OWNER.load(Ordering::Relaxed) != 0 {
            std::thread::sleep(INTERVAL);
            poll();
        }
    })
}

/// Waits for the last work, for a while. The recorder reports what has not come back.
extern "C" fn drain() {
    static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
    let deadline = Instant::now() + MOST_WAIT;
    let is_up = OWNER.load(Ordering::Relaxed) == std::process::id();
    own_work(|| {
        while is_up && !HAS_GIVEN_UP.load(Ordering::Relaxed) && poll() + counters::outstanding() > 0
        {
            std::thread::sleep(INTERVAL / 10);
            HAS_GIVEN_UP.store(Instant::now() > deadline, Ordering::Relaxed);
        }
    });
}

/// The runtime is being shut down, and its signals with it.
pub fn finish() {
    drain();
    OWNER.store(0, Ordering::Relaxed);
    let mut polled = lock(&POLLED);
    (*polled, *lock(&NEW), *lock(&BORROWED), *lock(&SPARE)) = Default::default();
}

/// Says that the program is about to use its signal for something else.
#[inline]
pub fn settle(signal: Handle) {
    if signal != 0 {
        own_work(|| {
            lock(&BORROWED).remove(&signal).map(|pending| pending.report(signal, &Clock::now()))
        });
    }
}

pub unsafe extern "C" fn destroy_signal(signal: Handle) -> Status {
    settle(signal);
    // SAFETY: the argument is the program's.
    unsafe { (real().destroy_signal)(signal) }
}

/// Reports what has finished, and tells how much has not.
fn poll() -> usize {
    // SAFETY: a signal lasts as long as it is listed.
    let has_completed = |signal| unsafe { (real().load_signal)(signal) } < 1;
    let (mut polled, mut clock) = (lock(&POLLED), None);
    polled.append(&mut lock(&NEW));
    for (signal, pending) in polled.extract_if(.., |(signal, _)| has_completed(*signal)) {
        pending.report(signal, clock.get_or_insert_with(Clock::now));
        // SAFETY: the signal is ours, and nothing will complete it.
        unsafe { (real().store_signal)(signal, 1) };
        lock(&SPARE).push(signal);
    }
    let mut borrowed = lock(&BORROWED);
    for (signal, pending) in borrowed.extract_if(|signal, _| has_completed(*signal)) {
        pending.report(signal, clock.get_or_insert_with(Clock::now));
    }
    polled.len() + borrowed.len()
}

/// ROCr's clock beside ours.
struct Clock {
    ticks: u64,
    frequency: u64,
    time: u64,
}

impl Clock {
    fn now() -> Self {
        let ask = |attribute| {
            let mut value = 0;
            // SAFETY: the call only writes the number.
            unsafe { (real().system_info)(attribute, &mut value) };
            value
        };
        // Our clock comes last, so that a delay makes work seem late, and never before its launch.
        let [ticks, frequency] = CLOCK.map(ask);
        Self { ticks, frequency: frequency.max(1), time: monotonic() }
    }

    fn time_of(&self, ticks: u64) -> u64 {
        let since = (i128::from(ticks) - i128::from(self.ticks)) * 1_000_000_000
            / i128::from(self.frequency);
        self.time.saturating_add_signed(since as i64)
    }
}

impl Pending {
    /// Work that the current thread is about to issue.
    #[inline(always)]
    pub fn new(timer: Timer, queue: u32, path: u32, bytes: u64) -> Self {
        Self {
            timer,
            queue,
            work: Work {
                path,
                origin: gpu::origin(),
                issued: monotonic(),
                amount: bytes,
                ..Work::default()
            },
        }
    }

    /// Awaits it on the program's signal, or with 0 on one of ours, and gives the signal to use.
    pub fn watch(self, theirs: Handle) -> Handle {
        let create = || {
            let mut signal = 0;
            // SAFETY: the call only writes the handle.
            let status = unsafe {
                (real().create_signal)(1, 0, std::ptr::null_mut(), GPU_ONLY, &mut signal)
            };
            (status == 0).then_some(signal)
        };
        gpu::count_launch();
        if theirs != 0 {
            lock(&BORROWED).insert(theirs, self);
            return theirs;
        }
        let spare = lock(&SPARE).pop();
        spare.or_else(create).inspect(|&ours| lock(&NEW).push((ours, self))).unwrap_or(0)
    }

    fn report(self, signal: Handle, clock: &Clock) {
        let mut ticks = [0; 2];
        // SAFETY: the signal is alive, and the calls only write the times.
        let status = unsafe {
            match self.timer {
                Timer::Dispatch(agent) => (real().dispatch_times)(agent, signal, &mut ticks),
                Timer::Copy => (real().copy_times)(signal, &mut ticks),
            }
        };
        self.finish((status == 0).then(|| ticks.map(|ticks| clock.time_of(ticks))));
    }

    pub fn path(&self) -> u32 {
        self.work.path
    }

    /// Reports that it ran at `times`, and gives it with them if they are possible.
    pub fn finish(self, times: Option<[u64; 2]>) -> Option<Work> {
        // A signal that is shared, or used again too soon, has the times of earlier work.
        let times =
            times.filter(|&[start, end]| self.work.issued <= start + CLOCK_SLACK && start <= end);
        let work = times.map(|[start, end]| Work { start, end, ..self.work });
        match work {
            Some(work) => gpu::send(&Message::Work { place: Place::Queue(self.queue), work }),
            None => gpu::count_loss(Loss::InvalidTimestamps, 1),
        }
        gpu::send(&Message::Outstanding { change: -1 });
        work
    }
}
