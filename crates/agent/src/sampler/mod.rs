//! Samples threads from inside, in a signal handler.
//!
//! This is needed for Python frames, where perf events are denied, and for stacks too deep for perf
//! to copy. In the first two cases each thread arms its own trigger. In the third the recorder does.
//! Triggers count CPU time and fire only on the way to user mode, so no blocking call is interrupted.

mod disposition;

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicBool, Ordering};

use emberline_channel::{Message, SAMPLE_SIGNAL, Trigger, signal_on_cpu_time};
use emberline_unwind::arch::{Registers, on_stack, system_call};
use rustix::mm::{MapFlags, ProtFlags};

use crate::process::{self, Link, PER_FORK};
use crate::stream::Berth;
use crate::thread;

/// Tells our timers from the program's.
const TIMER_MARK: usize = 0x656d_6265_726c_696e;
/// Beside a perf trigger, the timer only has to catch system calls of two periods or more.
const KERNEL_TIMER_PERIOD: u64 = 8_000_000;
/// The `si_code` of a signal from a descriptor: `POLL_IN` to `POLL_HUP`.
const FROM_DESCRIPTOR: std::ops::RangeInclusive<c_int> = 1..=6;
const PAGE: usize = 4096;

/// Whether every thread arms a trigger.
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// Zeros are a thread that is not sampled.
pub struct ThreadState {
    berth: Cell<Option<&'static Berth>>,
    /// The mapping that keeps its perf event alive without a descriptor.
    event: Cell<*mut c_void>,
    /// Its timer's id, plus one.
    timer: Cell<u32>,
    /// The period that those two were armed for, or 0 if the thread has armed none.
    period: Cell<u64>,
    /// The process that they belong to. A child inherits neither.
    pid: Cell<u32>,
    last_cpu_time: Cell<u64>,
    /// Whether the program believes the signal to be blocked.
    pub blocks_signal: Cell<bool>,
}

pub use disposition::prepare;

pub fn start(link: &Link) {
    disposition::install();
    IS_ACTIVE.store(link.python.is_some() || !link.settings.has_perf_events, Ordering::Relaxed);
    start_thread();
}

pub fn after_fork() {
    disposition::note_owner();
    thread::own_work(start_thread);
}

pub fn start_thread() {
    let Some(link) = process::link()
        .filter(|link| IS_ACTIVE.load(Ordering::Relaxed) && !link.region.is_closed())
    else {
        return;
    };
    let state = &thread::current().sampler;
    if !link.settings.has_perf_events {
        // Nobody else will tell the recorder of this thread.
        thread::with_stream(|_| {});
    }
    disposition::unblock();
    state.period.set(0);
    start_triggers(link, state);
    state.last_cpu_time.set(0);
}

/// This is safe in a signal handler.
fn start_triggers(link: &Link, state: &ThreadState) {
    let (tid, period) = (rustix::thread::gettid().as_raw_nonzero().get(), link.sample_period());
    let event = link.settings.has_perf_events.then(|| start_event(tid, period)).flatten();
    let timer_period = if event.is_some() { KERNEL_TIMER_PERIOD.max(2 * period) } else { period };
    state.event.set(event.unwrap_or_default());
    state.timer.set(start_timer(tid, timer_period).map_or(0, |timer| timer + 1));
    state.pid.set(std::process::id());
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
    state.period.set(period);
}

fn start_event(tid: c_int, period: u64) -> Option<*mut c_void> {
    let (event, anywhere) = (signal_on_cpu_time(tid as u32, period).ok()?, std::ptr::null_mut());
    // SAFETY: a fresh mapping, which nothing reads; and the descriptor is ours.
    unsafe {
        let page = rustix::mm::mmap(anywhere, PAGE, ProtFlags::READ, MapFlags::SHARED, &event, 0);
        // The C library's `close` would act on a request to cancel the thread.
        rustix::io::close(event.into_raw_fd());
        page.ok()
    }
}

fn start_timer(tid: c_int, period: u64) -> Option<u32> {
    let interval = libc::timespec {
        tv_sec: (period / 1_000_000_000) as i64,
        tv_nsec: (period % 1_000_000_000) as i64,
    };
    let (times, mut timer) = (libc::itimerspec { it_interval: interval, it_value: interval }, 0u32);
    // SAFETY: the structures are whole, and outlive the calls.
    unsafe {
        let mut event: libc::sigevent = std::mem::zeroed();
        (event.sigev_notify, event.sigev_notify_thread_id) = (libc::SIGEV_THREAD_ID, tid);
        (event.sigev_signo, event.sigev_value.sival_ptr) = (SAMPLE_SIGNAL, TIMER_MARK as _);
        let clock = libc::CLOCK_THREAD_CPUTIME_ID as u64;
        let created = system_call(
            libc::SYS_timer_create,
            [clock, &raw const event as u64, &raw mut timer as u64, 0, 0, 0],
        ) == 0;
        created
            .then(|| {
                system_call(
                    libc::SYS_timer_settime,
                    [timer.into(), 0, &raw const times as u64, 0, 0, 0],
                )
            })
            .map(|_| timer)
    }
}

fn stop_triggers(state: &ThreadState) {
    let (event, timer) = (state.event.take(), state.timer.take());
    if (event.is_null() && timer == 0) || state.pid.get() != std::process::id() {
        return;
    }
    // SAFETY: the timer and the mapping are this thread's.
    unsafe {
        timer
            .checked_sub(1)
            .map(|timer| system_call(libc::SYS_timer_delete, [timer.into(), 0, 0, 0, 0, 0]));
        (!event.is_null()).then(|| rustix::mm::munmap(event, PAGE));
    }
}

pub fn stop_thread() {
    let state = &thread::current().sampler;
    state.period.set(0);
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
    stop_triggers(state);
    // A trigger of the recorder's may still fire, and must find no berth to take or use.
    state.pid.set(u32::MAX);
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
    state.berth.take().into_iter().for_each(|berth| PER_FORK.pool.give_back(berth));
}

/// Takes a sample if the signal is ours, and tells whether it was. All signals are blocked.
fn handle(info: &libc::siginfo_t, context: &libc::ucontext_t) -> bool {
    // SAFETY: a timer's signal has a value.
    let is_timer = info.si_code == libc::SI_TIMER
        && unsafe { info.si_value() }.sival_ptr as usize == TIMER_MARK;
    if !is_timer && !FROM_DESCRIPTOR.contains(&info.si_code) {
        return false;
    }
    let state = &thread::current().sampler;
    let Some(link) = process::link().filter(|_| state.pid.get() != u32::MAX) else { return true };
    if link.region.is_closed() {
        stop_triggers(state);
    } else if !link.region.is_paused()
        && let Some(berth) = state.berth.get().or_else(|| PER_FORK.pool.take())
    {
        if state.berth.replace(Some(berth)).is_none() {
            thread::current().watch_for_end();
        }
        let work = &mut || {
            sample(link, berth, is_timer, context);
            follow_period(link, state);
        };
        // SAFETY: the berth is this thread's, and no other handler can run until we return.
        unsafe { on_stack(berth.scratch_top(), work) };
    }
    true
}

/// Arms the thread's own triggers anew if samples have been thinned.
fn follow_period(link: &Link, state: &ThreadState) {
    if ![0, link.sample_period()].contains(&state.period.get()) {
        stop_triggers(state);
        start_triggers(link, state);
    }
}

fn sample(
    link: &'static Link,
    berth: &Berth,
    is_timer: bool,
    context: &libc::ucontext_t,
) -> Option<()> {
    let (state, registers) = (&thread::current().sampler, Registers::from_signal(context));
    let (cpu_time, has_event) = (thread::cpu_time(), !state.event.get().is_null());
    let was_long = cpu_time.saturating_sub(state.last_cpu_time.get()) > 2 * link.sample_period();
    let trigger = match (is_timer, registers.follows_system_call()) {
        (false, _) => Trigger::PerfEvent,
        (true, true) if was_long || !has_event => Trigger::TimerInKernel,
        (true, _) if has_event => return None,
        (true, _) => Trigger::Timer,
    };
    state.last_cpu_time.set(cpu_time);
    // SAFETY: only this handler uses the berth, and it does not nest.
    let stream = unsafe { berth.ready().or_else(|| berth.open(link, false)) }?;
    stream.define_sample(&registers);
    stream.send(&Message::Sample { cpu_time, trigger });
    Some(())
}
