//! What the hooks of all GPU interfaces share: ids, origins, work and memory.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use emberline_capture::{Launch, PoolKind, SpanKind, Time};
use emberline_channel::{Counting, Loss, MemoryCall, Message, Origin, Place, PoolTag, Step, Work};
use emberline_counters::names::Counter;
use emberline_unwind::arch::with_caller;
use foldhash::HashMap;

use crate::process::{self, PER_FORK};
use crate::thread::{self, with_stream};

pub type Name = Cow<'static, str>;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn send(message: &Message) {
    with_stream(|stream| stream.send(message));
}

/// Says that work has been handed to a GPU. It is the short form of [`Message::Outstanding`].
#[inline]
pub fn count_launch() {
    with_stream(|stream| stream.send_launch());
}

pub fn note(text: &str) {
    send(&Message::Note(text));
}

pub fn count_loss(loss: Loss, count: u64) {
    if count > 0 {
        send(&Message::Loss(loss, count));
    }
}

/// Whether a recording window is open.
#[inline]
pub fn is_recording() -> bool {
    process::link().is_some_and(|link| !link.region.is_paused())
}

/// A fresh id for a queue or a path. It is never 0.
pub fn new_id() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// The current thread and its stack.
#[inline(always)]
pub fn origin() -> Origin {
    let mut stack = None;
    with_caller(|caller| stack = with_stream(|stream| stream.capture_for_good(caller)));
    let (caller, ranges) = (crate::pytorch::backward_caller(), crate::ranges::innermost().get());
    Origin {
        tid: thread::tid(),
        stack: stack.unwrap_or_default(),
        on_behalf_of: caller.stack,
        ranges: if ranges == 0 { caller.ranges } else { ranges },
    }
}

type PathKey = (u32, SpanKind, Name, Option<Launch>);

/// What the recorder has been told.
#[derive(Default)]
struct Defined {
    /// The process that it was told of. A child of `fork` begins afresh.
    image: u32,
    paths: HashMap<PathKey, u32>,
    devices: Vec<[u8; 16]>,
}

fn defined() -> MutexGuard<'static, Defined> {
    static DEFINED: LazyLock<Mutex<Defined>> = LazyLock::new(Mutex::default);
    let mut defined = lock(&DEFINED);
    if defined.image != PER_FORK.image.load(Ordering::Relaxed) {
        with_stream(|_| {});
        *defined = Defined { image: PER_FORK.image.load(Ordering::Relaxed), ..Defined::default() };
    }
    defined
}

/// The id of an operation inside the ranges of path `parent`, or of none.
pub fn path(parent: u32, kind: SpanKind, name: Name, launch: Option<Launch>) -> u32 {
    *defined().paths.entry((parent, kind, name, launch)).or_insert_with_key(
        |(_, _, name, launch)| {
            let id = new_id();
            send(&Message::Path {
                id,
                parent,
                kind,
                name: Cow::Borrowed(name),
                launch: launch.clone(),
            });
            id
        },
    )
}

/// The id of a GPU. With no UUID, its name has to tell it from others.
pub fn device(name: &str, uuid: Option<[u8; 16]>) -> u32 {
    let from_name = || {
        name.bytes()
            .fold(0u128, |hash, byte| hash.wrapping_mul(0x1_0000_01b3) ^ u128::from(byte))
            .to_le_bytes()
    };
    let (uuid, devices) =
        (uuid.filter(|uuid| *uuid != [0; 16]).unwrap_or_else(from_name), &mut defined().devices);
    devices.iter().position(|known| *known == uuid).unwrap_or_else(|| {
        send(&Message::Device { id: devices.len() as u32, name, uuid });
        devices.push(uuid);
        devices.len() - 1
    }) as u32
}

/// The id of a new queue whose times are already on the host's clock.
pub fn queue(device: u32, name: &str) -> u32 {
    let id = new_id();
    send(&Message::Queue { id, device, name, clock_error: 0 });
    id
}

/// What is asked of counters, if anything.
#[inline]
pub fn counting() -> Option<&'static Counting> {
    process::link()?.settings.counting.as_ref()
}

/// The same, if they are to be exact.
#[inline]
pub fn exact_counting() -> Option<&'static Counting> {
    counting().filter(|counting| counting.is_exact)
}

/// The id of a counter of `device`.
pub fn counter(device: u32, counter: &Counter) -> u32 {
    let (id, Counter { name, unit, additive, .. }) = (new_id(), counter);
    send(&Message::Counter { id, device, name, unit: *unit, additive: *additive });
    id
}

/// Whether the user's filter lets the kernel with this mangled name through.
pub fn is_chosen(kernel: &str) -> bool {
    static PATTERN: LazyLock<Option<regex_lite::Regex>> = LazyLock::new(|| {
        regex_lite::Regex::new(process::link()?.settings.kernel_pattern.as_ref()?).ok()
    });
    PATTERN.as_ref().is_none_or(|pattern| pattern.is_match(&emberline_demangle::demangle(kernel)))
}

/// How the compute runtime in this process numbers its GPUs.
pub static ORDINALS: OnceLock<fn(u32) -> Option<u32>> = OnceLock::new();

/// The id of the GPU that the compute runtime gives this number.
#[inline]
pub fn device_by_ordinal(ordinal: u32) -> Option<u32> {
    ORDINALS.get()?(ordinal)
}

/// Whether kernels are to be traced now.
#[inline]
pub fn wants_kernels() -> bool {
    process::link()
        .is_some_and(|link| !link.region.is_paused() && !link.region.has_enough_kernels())
}

/// Opens or closes a window at the program's own request, if it has been given that say.
pub fn program_sets_window(is_open: bool) {
    if let Some(link) = process::link()
        .filter(|link| link.settings.program_controls_windows && !link.region.is_closed())
    {
        link.region.set_paused(!is_open);
    }
}

/// Saves a module's machine code, if that was asked for. Its name follows from its contents.
pub fn save_module(bytes: &[u8], extension: &str) {
    let Some(folder) = process::link().and_then(|link| link.settings.module_folder.as_ref()) else {
        return;
    };
    let hash = std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), bytes);
    if let Err(error) = std::fs::write(format!("{folder}/{hash:016x}.{extension}"), bytes) {
        note(&format!("GPU modules could not be saved in {folder}: {error}."));
    }
}

/// Reports a call that the current thread has made, from `start` to `end`.
#[inline(always)]
pub fn thread_span(
    kind: SpanKind,
    name: &'static str,
    origin: Origin,
    (start, end): (Time, Time),
    amount: u64,
) {
    let work = Work {
        start,
        end,
        path: path(0, kind, name.into(), None),
        origin,
        amount,
        ..Work::default()
    };
    send(&Message::Work { place: Place::Thread, work });
}

/// Reports GPU memory. It is tracked outside the windows too, since what was allocated there is
/// still held inside them. Like the heap's hooks, this leaves `errno` alone.
#[inline(always)]
pub fn memory(step: Step, kind: PoolKind, device: u32, address: u64, size: u64) {
    crate::pytorch::announce_caller();
    let call = MemoryCall { step, pool: PoolTag::new(kind, device), stack: 0, address, size };
    with_caller(|caller| {
        with_stream(|stream| stream.send_memory(call, Some(caller)));
    });
}

/// Runs `finish` as the process exits, before the handlers of libraries that were loaded earlier.
pub fn at_exit(finish: extern "C" fn()) {
    // SAFETY: we are never unloaded.
    unsafe { libc::atexit(finish) };
}

/// Starts a thread of ours. It takes no signal that is meant for the program.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    // SAFETY: the sets are plain data, and the mask is put back.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let started =
            std::thread::Builder::new().name(name.into()).spawn(|| _ = thread::own_work(work));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started.map(drop)
    }
}
