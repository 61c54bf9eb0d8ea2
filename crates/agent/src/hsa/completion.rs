//! Learns when work ran, from a signal of ours that it completes.
//!
//! Where the program gave no signal, our thread looks at ours now and then. Where it gave one, ROCr
//! calls us as ours completes, and we complete the program's, with the same timestamps.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use emberline_channel::{Loss, Message, Place, Work, monotonic};

use super::api::{Data, Handle};
use super::{copies, real};
use crate::gpu::{self, lock};
use crate::thread::own_work;

const INTERVAL: Duration = Duration::from_millis(5);
const MOST_WAIT: Duration = Duration::from_millis(9500);
const LESS_THAN: u32 = 2;
/// The attribute of a signal that raises no interrupt.
const GPU_ONLY: u64 = 1;
/// From `hsa_system_info_t`: the time, and its frequency.
const CLOCK: [u32; 2] = [2, 3];
/// Where an `amd_signal_t` has its two timestamps.
const STAMPS: usize = 32;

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
    pub ours: Handle,
    /// The program's signal, or 0.
    theirs: Handle,
}

/// Signals that are free: those that we poll, and those that interrupt.
static SPARE: Mutex<[Vec<Handle>; 2]> = Mutex::new([Vec::new(), Vec::new()]);
static NEW: Mutex<Vec<Pending>> = Mutex::new(Vec::new());
/// What is being polled. Whoever holds this may use the runtime.
static POLLED: Mutex<Vec<Pending>> = Mutex::new(Vec::new());
static RUNNING: AtomicUsize = AtomicUsize::new(0);
/// The process in which the runtime is up, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub fn start() -> std::io::Result<()> {
    OWNER.store(std::process::id(), Ordering::Relaxed);
    gpu::at_exit(finish);
    gpu::spawn("emberline-hsa", || {
        while OWNER.load(Ordering::Relaxed) != 0 {
            std::thread::sleep(INTERVAL);
            poll();
        }
    })
}

/// Waits for the last work, for a while. The recorder reports what has not come back.
pub extern "C" fn finish() {
    let deadline = Instant::now() + MOST_WAIT;
    if OWNER.compare_exchange(std::process::id(), 0, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
        own_work(|| {
            while poll() > 0 && Instant::now() < deadline {
                std::thread::sleep(INTERVAL / 10);
            }
            let mut polled = lock(&POLLED);
            (*polled, *lock(&NEW), *lock(&SPARE)) = Default::default();
            RUNNING.store(0, Ordering::Relaxed);
        });
    }
}

/// Takes the current stack, and a signal for the work.
#[inline(always)]
pub fn prepare(timer: Timer, queue: u32, path: u32, bytes: u64, theirs: Handle) -> Option<Pending> {
    let spare = lock(&SPARE)[usize::from(theirs != 0)].pop();
    let ours = spare.or_else(|| {
        let (mut signal, attributes) = (0, if theirs == 0 { GPU_ONLY } else { 0 });
        // SAFETY: the call only writes the handle.
        (unsafe { (real().create_signal)(1, 0, std::ptr::null_mut(), attributes, &mut signal) }
            == 0)
            .then_some(signal)
    })?;
    let work =
        Work { path, origin: gpu::origin(), issued: monotonic(), amount: bytes, ..Work::default() };
    Some(Pending { timer, queue, work, ours, theirs })
}

/// Awaits the work, and gives the signal that it has to complete.
pub fn watch(pending: Pending) -> Handle {
    unsafe extern "C" fn completed(_: i64, pending: Data) -> bool {
        // SAFETY: the box is the one below, and a handler that gives `false` is called once.
        own_work(|| unsafe { Box::from_raw(pending.cast::<Pending>()) }.complete(&Clock::now()));
        false
    }
    let ours = pending.ours;
    RUNNING.fetch_add(1, Ordering::Relaxed);
    gpu::send(&Message::Outstanding { change: 1 });
    if pending.theirs == 0 {
        lock(&NEW).push(pending);
    } else {
        // SAFETY: the signal is ours.
        unsafe {
            (real().on_signal)(
                ours,
                LESS_THAN,
                1,
                completed,
                Box::into_raw(Box::new(pending)).cast(),
            )
        };
    }
    ours
}

/// Reports what has finished, and tells how much has not.
fn poll() -> usize {
    let (mut polled, mut clock) = (lock(&POLLED), None);
    polled.append(&mut lock(&NEW));
    // SAFETY: the signals are ours.
    let finished =
        polled.extract_if(.., |pending| unsafe { (real().load_signal)(pending.ours) } < 1);
    finished.for_each(|pending| pending.complete(clock.get_or_insert_with(Clock::now)));
    RUNNING.load(Ordering::Relaxed)
}

/// ROCr's clock beside ours.
struct Clock {
    ticks: u64,
    frequency: u64,
    time: u64,
}

impl Clock {
    fn now() -> Self {
        let [ticks, frequency] = CLOCK.map(|attribute| {
            let mut value = 0;
            // SAFETY: the call only writes the number.
            unsafe { (real().system_info)(attribute, &mut value) };
            value
        });
        Self { ticks, frequency: frequency.max(1), time: monotonic() }
    }

    fn time_of(&self, ticks: u64) -> u64 {
        let since = (i128::from(ticks) - i128::from(self.ticks)) * 1_000_000_000
            / i128::from(self.frequency);
        self.time.saturating_add_signed(since as i64)
    }
}

impl Pending {
    fn complete(self, clock: &Clock) {
        let mut ticks = [0; 2];
        // SAFETY: a signal's handle is the address of its `amd_signal_t`, and the program's lasts until
        // it is completed.
        unsafe {
            let stamps = |signal: Handle| (signal as usize + STAMPS) as *mut [u64; 2];
            match self.timer {
                Timer::Dispatch(agent) if *stamps(self.ours) != [0; 2] => {
                    _ = (real().dispatch_times)(agent, self.ours, &mut ticks)
                }
                Timer::Dispatch(_) => {}
                Timer::Copy if (real().copy_times)(self.ours, &mut ticks) == 0 => {
                    copies::remember(self.theirs, Some(ticks))
                }
                Timer::Copy => {}
            }
            if self.theirs != 0 {
                *stamps(self.theirs) = *stamps(self.ours);
                (real().subtract_from_signal)(self.theirs, 1);
            }
            *stamps(self.ours) = [0; 2];
        }
        let [start, end] = ticks.map(|ticks| clock.time_of(ticks));
        if ticks[0] != 0 && start <= end {
            gpu::send(&Message::Work {
                place: Place::Queue(self.queue),
                work: Work { start, end, ..self.work },
            });
        } else {
            gpu::count_loss(Loss::InvalidTimestamps, 1);
        }
        gpu::send(&Message::Outstanding { change: -1 });
        self.cancel();
        _ = RUNNING
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |running| running.checked_sub(1));
    }

    /// Gives its signal back.
    pub fn cancel(self) {
        // SAFETY: the signal is ours, and nothing will complete it.
        unsafe { (real().store_signal)(self.ours, 1) };
        lock(&SPARE)[usize::from(self.theirs != 0)].push(self.ours);
    }
}
