//! Call paths chosen at run time, and a sink that rebuilds stacks from their definitions.
#![allow(dead_code, reason = "the test and the benchmark each use a part")]

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::hint::black_box;

use emberline_unwind::local::{LoadedModule, Sink, Unwinder};

#[derive(Default)]
pub struct Stacks {
    previous: Vec<u64>,
    pub by_id: HashMap<u32, Vec<u64>>,
    pub definitions: usize,
    pub modules: Vec<(std::ops::Range<u64>, Vec<u8>)>,
}

impl Sink for Stacks {
    fn module(&mut self, module: LoadedModule) {
        self.modules.push((module.range, module.path.to_vec()));
    }

    fn code(&mut self, _: u32, _: &str, _: &str) {}

    fn stack(&mut self, id: u32, keep: usize, frames: &[u64]) {
        self.previous.truncate(keep);
        self.previous.extend(frames);
        self.by_id.insert(id, self.previous.clone());
        self.definitions += 1;
    }
}

/// An unwinder that knows where this thread's stack begins, as the agent's do.
pub fn unwinder() -> Unwinder {
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            each: extern "C" fn(*mut c_void, &mut u64) -> c_int,
            top: &mut u64,
        ) -> c_int;
        fn _Unwind_GetCFA(context: *mut c_void) -> u64;
    }
    extern "C" fn each(context: *mut c_void, top: &mut u64) -> c_int {
        // SAFETY: libgcc gave us the context.
        *top = unsafe { _Unwind_GetCFA(context) };
        0
    }
    let mut top = 0;
    // SAFETY: the callback takes this argument.
    unsafe { _Unwind_Backtrace(each, &mut top) };
    let mut unwinder = Unwinder::default();
    // SAFETY: that is this thread's stack.
    unsafe { unwinder.set_stack_top(top) };
    unwinder
}

pub type Leaf<'a> = &'a mut dyn FnMut();

/// Calls `leaf` below one frame for each byte of `path`. Kinds 0 to 3 have frames of equal size.
#[inline(always)]
pub fn descend(path: &[u8], leaf: Leaf) {
    const KINDS: [fn(&[u8], Leaf); 7] = [
        plain::<0, 2>,
        plain::<1, 2>,
        plain::<2, 2>,
        plain::<3, 2>,
        plain::<4, 90>,
        plain::<5, 1500>,
        realigned,
    ];
    match path.split_first() {
        Some((&kind, rest)) => KINDS[usize::from(kind)](rest, leaf),
        None => leaf(),
    }
}

#[inline(never)]
fn plain<const KIND: u64, const WORDS: usize>(path: &[u8], leaf: Leaf) {
    let mut locals = std::mem::MaybeUninit::<[u64; WORDS]>::uninit();
    black_box(&mut locals);
    descend(path, leaf);
    black_box(KIND);
}

/// Its frame can be found only through the frame pointer.
#[inline(never)]
fn realigned(path: &[u8], leaf: Leaf) {
    #[repr(align(256))]
    struct Aligned(u8);
    let mut local = Aligned(0);
    black_box(&mut local);
    descend(path, leaf);
    black_box(local.0);
}
