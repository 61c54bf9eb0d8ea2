//! Each thread's state, from `pthread_create` to its last destructor.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};

use emberline_channel::Message;
use rustix::time::{ClockId, clock_gettime};

use crate::process::{self, PER_FORK};
use crate::sampler;
use crate::stream::{Berth, Stream};

type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

/// Zeros are the state of a new thread.
pub struct State {
    berth: Cell<Option<&'static Berth>>,
    /// A hook is at work. Whatever it calls, or whatever interrupts it, passes through.
    pub is_busy: Cell<bool>,
    /// We are calling libraries for ourselves, so what they allocate is not the program's.
    pub is_own_work: Cell<bool>,
    pub is_looking_up: Cell<bool>,
    /// Our destructor has run, so nothing will give a berth back later.
    pub is_ending: Cell<bool>,
    /// The size that `operator new` was asked for, plus one, while it rounds that up for `malloc`.
    #[cfg(feature = "heap")]
    pub new_size: Cell<usize>,
    /// The block that an allocation hook has seen last.
    #[cfg(feature = "heap")]
    pub latest_block: Cell<usize>,
    routine: Cell<usize>,
    stack_top: Cell<u64>,
    pub sampler: sampler::ThreadState,
}

/// What a new thread takes from its creator.
#[derive(Clone, Copy)]
pub struct Start {
    routine: Option<Routine>,
    argument: *mut c_void,
    is_own_work: bool,
    blocks_signal: bool,
}

emberline_unwind::thread_slot! {
    /// This thread's state.
    unsafe pub fn current() -> &State
}

/// A key whose destructor tells us of a thread's end.
static KEY: AtomicU32 = AtomicU32::new(u32::MAX);

next_functions! {
    fn pthread_create(thread: *mut libc::pthread_t, attributes: *const c_void, routine: Routine, argument: *mut c_void) -> c_int, else libc::EAGAIN;
}

/// Runs code of ours that may call libraries or panic. The program sees neither, nor a new `errno`.
#[inline]
pub fn own_work<T>(work: impl FnOnce() -> T) -> Option<T> {
    // SAFETY: the pointer is to this thread's `errno`.
    let errno = unsafe { Cell::from_mut(&mut *libc::__errno_location()) };
    let before = (errno.get(), current().is_own_work.replace(true));
    let result = catch_unwind(AssertUnwindSafe(work));
    if result.is_err() {
        with_stream(|stream| {
            stream.send(&Message::Note(
                "The agent met an error of its own, so some records may be missing.",
            ))
        });
    }
    errno.set(before.0);
    current().is_own_work.set(before.1);
    result.ok()
}

/// Lends this thread's stream, unless there is no recorder or a hook is already at work.
#[inline]
pub fn with_stream<T>(work: impl FnOnce(&mut Stream) -> T) -> Option<T> {
    let state = current();
    if state.is_busy.replace(true) {
        return None;
    }
    let result = state.while_busy(work);
    state.is_busy.set(false);
    result
}

/// The current thread's id, once it has used its stream.
#[inline]
pub fn tid() -> u32 {
    let known = current().berth.get().map(Berth::tid).filter(|&tid| tid != 0);
    known.unwrap_or_else(|| rustix::thread::gettid().as_raw_nonzero().get() as u32)
}

/// Where the stack of the current thread, `tid`, begins; or 0 if we did not see it start.
pub fn stack_top(tid: u32) -> u64 {
    unsafe extern "C" {
        static __libc_stack_end: u64;
    }
    match current().stack_top.get() {
        // SAFETY: the dynamic linker sets it before any other code runs.
        0 if tid == std::process::id() => unsafe { __libc_stack_end },
        known => known,
    }
}

impl State {
    /// Lends the stream to the hook that has set `is_busy`.
    #[inline(always)]
    pub fn while_busy<T>(&self, work: impl FnOnce(&mut Stream) -> T) -> Option<T> {
        // SAFETY: the berth is this thread's, and `is_busy` keeps every other borrower out.
        let stream = match self.berth.get().and_then(|berth| unsafe { berth.ready() }) {
            Some(stream) => stream,
            None => self.open()?,
        };
        let result = (!stream.is_stopped()).then(|| work(stream));
        if self.is_ending.get() {
            self.give_back();
        }
        result
    }

    #[cold]
    fn open(&self) -> Option<&'static mut Stream> {
        let link = process::attached()?;
        let berth = self.berth.get().or_else(|| PER_FORK.pool.take())?;
        self.berth.set(Some(berth));
        self.watch_for_end();
        // SAFETY: as in `while_busy`.
        unsafe { berth.open(link, true) }
    }

    #[cold]
    fn give_back(&self) {
        self.berth.take().into_iter().for_each(|berth| PER_FORK.pool.give_back(berth));
    }

    /// The key is among the first, whose values need no allocation; so this is safe in a handler.
    pub fn watch_for_end(&self) {
        if !self.is_ending.get() {
            // SAFETY: an invalid key is refused.
            unsafe { libc::pthread_setspecific(KEY.load(Ordering::Relaxed), std::ptr::dangling()) };
        }
    }
}

pub fn prepare() {
    extern "C" fn destructor(_: *mut c_void) {
        sampler::stop_thread();
        on_exit();
        current().is_ending.set(true);
        current().give_back();
    }
    let mut key = 0;
    // SAFETY: the destructor has the right type, and we are never unloaded.
    if unsafe { libc::pthread_key_create(&mut key, Some(destructor)) } == 0 {
        KEY.store(key, Ordering::Relaxed);
    }
}

pub fn cpu_time() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Tells the recorder the thread's CPU time, which samples alone would miss if it was short.
pub extern "C" fn on_exit() {
    if process::link().is_none() {
        return;
    }
    with_stream(|stream| {
        let stack = Some(current().routine.get())
            .filter(|&at| at != 0)
            .map_or(0, |at| stream.define_single_frame(at as u64));
        let mut name = [0u8; 16];
        // SAFETY: the kernel writes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, &mut name) };
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        stream.send(&Message::ThreadEnd { stack, cpu_time: cpu_time(), name });
    });
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn pthread_create(
    thread: *mut libc::pthread_t,
    attributes: *const c_void,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: as the caller promises. The berth is the new thread's alone, or comes back.
    unsafe {
        let Some(berth) = process::link().and_then(|_| PER_FORK.pool.take()) else {
            return next::pthread_create(thread, attributes, routine, argument);
        };
        let (is_own_work, blocks_signal) =
            (current().is_own_work.get(), current().sampler.blocks_signal.get());
        berth.start.set(Start { routine: Some(routine), argument, is_own_work, blocks_signal });
        let error = next::pthread_create(
            thread,
            attributes,
            run,
            std::ptr::from_ref(berth).cast_mut().cast(),
        );
        if error != 0 {
            PER_FORK.pool.give_back(berth);
        }
        error
    }
}

/// Has nothing to clean up, since `pthread_exit` and cancellation unwind through it.
unsafe extern "C-unwind" fn run(berth: *mut c_void) -> *mut c_void {
    // SAFETY: `pthread_create` gave us a berth, with the program's routine and its argument.
    unsafe {
        let start = begin(&*berth.cast());
        start.routine.unwrap_unchecked()(start.argument)
    }
}

#[inline(never)]
fn begin(berth: &'static Berth) -> Start {
    let (start, state) = (berth.start.get(), current());
    state.give_back();
    state.stack_top.set(std::hint::black_box(&raw const start).addr() as u64);
    state.berth.set(Some(berth));
    state.routine.set(start.routine.map_or(0, |routine| routine as usize));
    state.is_own_work.set(start.is_own_work);
    state.sampler.blocks_signal.set(start.blocks_signal);
    own_work(|| {
        state.watch_for_end();
        sampler::start_thread();
    });
    start
}
