//! Ranges that the program names on the CPU, through NVTX or ROCTx.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use emberline_capture::{SpanKind, Time};
use emberline_channel::{Message, Origin, Place, Work, monotonic};
use foldhash::HashMap;

use crate::gpu::{self, lock};
use crate::thread::own_work;

/// A program that never pops its ranges would otherwise nest them without limit.
const MOST_DEPTH: usize = 256;

struct Open {
    path: u32,
    start: Time,
    origin: Origin,
    nested: u64,
    is_step: bool,
}

thread_local! {
    static OPEN: RefCell<Vec<Open>> = const { RefCell::new(Vec::new()) };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

emberline_unwind::thread_slot! {
    /// The path of this thread's open ranges, or 0.
    unsafe pub fn innermost() -> &Cell<u32>
}

/// Ranges that any thread may end, by their ids.
static STARTED: LazyLock<Mutex<HashMap<u64, Open>>> = LazyLock::new(Mutex::default);

const NO_STEP: u64 = u64::MAX;
/// The launches of all threads since the range that is the user's step began.
static STEP_LAUNCHES: AtomicU64 = AtomicU64::new(NO_STEP);

/// Counts a launch, and gives its position in the user's step if one is open.
pub fn position_in_step() -> Option<u64> {
    STEP_LAUNCHES.try_update(Relaxed, Relaxed, |count| count.checked_add(1)).ok()
}

/// A range's name.
pub fn text(name: *const c_char) -> String {
    // SAFETY: both interfaces demand a C string or null.
    if name.is_null() { c"unnamed" } else { unsafe { CStr::from_ptr(name) } }
        .to_string_lossy()
        .into()
}

#[inline(always)]
fn open(parent: u32, name: String) -> Open {
    let origin = Origin { ranges: 0, ..gpu::origin() };
    let is_step =
        gpu::exact_counting().is_some_and(|counting| counting.step.as_ref() == Some(&name));
    if is_step {
        STEP_LAUNCHES.store(0, Relaxed);
    }
    Open {
        is_step,
        path: gpu::path(parent, SpanKind::Range, name.into(), None),
        start: monotonic(),
        origin,
        nested: 0,
    }
}

fn close(Open { path, start, origin, nested, is_step }: Open) -> u64 {
    if is_step {
        STEP_LAUNCHES.store(NO_STEP, Relaxed);
    }
    let end = monotonic();
    if gpu::is_recording() {
        gpu::send(&Message::Work {
            place: Place::Thread,
            work: Work { start, end, path, origin, nested, ..Work::default() },
        });
    }
    end - start
}

/// Begins a range on this thread, and gives its depth from 0.
#[inline(always)]
pub fn push(name: impl FnOnce() -> String) -> i32 {
    let depth = DEPTH.replace(DEPTH.get() + 1);
    if depth < MOST_DEPTH {
        own_work(|| {
            let range = open(innermost().get(), name());
            innermost().set(range.path);
            OPEN.try_with(|open| open.borrow_mut().push(range))
        });
    }
    depth as i32
}

/// Ends this thread's latest range and gives its depth, or -1 if there is none.
pub fn pop() -> i32 {
    let Some(depth) = DEPTH.get().checked_sub(1) else { return -1 };
    DEPTH.set(depth);
    let end_latest = |open: &mut Vec<Open>| {
        let length = open.pop().map_or(0, close);
        open.last_mut().into_iter().for_each(|outer| outer.nested += length);
        innermost().set(open.last().map_or(0, |outer| outer.path));
    };
    if depth < MOST_DEPTH {
        own_work(|| OPEN.try_with(|open| end_latest(&mut open.borrow_mut())));
    }
    depth as i32
}

/// Begins a range that belongs to no thread, and gives its id.
#[inline(always)]
pub fn start(name: impl FnOnce() -> String) -> u64 {
    let id = gpu::new_id().into();
    own_work(|| {
        let range = open(0, name());
        lock(&STARTED).insert(id, range)
    });
    id
}

pub fn stop(id: u64) {
    own_work(|| lock(&STARTED).remove(&id).map(close));
}
