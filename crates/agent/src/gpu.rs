//! What the hooks of all GPU interfaces share: ids, origins, work and memory.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use emberline_capture::{Launch, PoolKind, SpanKind, Time};
use emberline_channel::{Loss, MemoryCall, Message, Origin, Place, PoolTag, Step, Work};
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
    Origin { tid: thread::tid(), stack: stack.unwrap_or_default(), ..Origin::default() }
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
/// still held inside them.
#[inline(always)]
pub fn memory(step: Step, kind: PoolKind, device: u32, address: u64, size: u64) {
    with_caller(|caller| {
        with_stream(|stream| {
            let stack = stream.capture(caller);
            stream.send_memory(MemoryCall {
                step,
                pool: PoolTag::new(kind, device),
                stack,
                address,
                size,
            });
        });
    });
}

/// Runs `finish` as the process exits, before the handlers of libraries that were loaded earlier.
pub fn at_exit(finish: extern "C" fn()) {
    // SAFETY: we are never unloaded.
    unsafe { libc::atexit(finish) };
}
