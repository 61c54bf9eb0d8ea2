//! Replaces the allocation functions, and passes each call on to the allocator that the program has.
//!
//! A release is sent before the real call and an allocation after it, so that the recorder sees the
//! uses of one address in their true order, whichever threads make them.

mod cxx;
mod malloc;
mod mmap;

use std::ffi::c_void;

use emberline_channel::{MemoryCall, PoolTag, Step};
use emberline_unwind::arch::Caller;

use crate::next::symbol;
use crate::process::Link;
use crate::thread::{self, State};

pub fn start(link: &Link) {
    malloc::prepare();
    mmap::prepare();
    if link.python.is_some() && std::env::var_os("PYTHONMALLOC").is_none() {
        expose_python_objects();
    }
}

/// Python carves small objects out of arenas of its own. This has it call `malloc` for each, as
/// `PYTHONMALLOC=malloc` would, but also under `-I` and without changing the environment.
fn expose_python_objects() -> Option<()> {
    const RAW: i32 = 0;
    const MEMORY_AND_OBJECTS: [i32; 2] = [1, 2];
    type Access = Option<unsafe extern "C" fn(i32, *mut [usize; 5])>;
    // SAFETY: those are the functions' types, and both may be called before Python starts.
    unsafe {
        let [get, set] = [c"PyMem_GetAllocator", c"PyMem_SetAllocator"].map(|name| {
            std::mem::transmute::<*mut c_void, Access>(symbol(libc::RTLD_DEFAULT, name))
        });
        let has_started = symbol(libc::RTLD_DEFAULT, c"Py_IsInitialized");
        if std::mem::transmute::<*mut c_void, Option<extern "C" fn() -> i32>>(has_started)?() != 0 {
            return None;
        }
        let (mut allocator, set) = ([0; 5], set?);
        get?(RAW, &mut allocator);
        MEMORY_AND_OBJECTS.into_iter().for_each(|domain| set(domain, &mut allocator));
    }
    Some(())
}

/// A call that no other hook on this thread is in the middle of.
struct Call<'a> {
    state: &'static State,
    caller: &'a Caller,
    pool: PoolTag,
}

impl<'a> Call<'a> {
    /// Runs `tracked` with the thread marked as busy, or `plain` if it already is. Neither may unwind.
    #[inline(always)]
    fn track<T>(
        pool: PoolTag,
        caller: &'a Caller,
        plain: impl FnOnce() -> T,
        tracked: impl FnOnce(Self) -> T,
    ) -> T {
        let state = thread::current();
        if state.is_busy.replace(true) {
            return plain();
        }
        let result = tracked(Self { state, caller, pool });
        state.is_busy.set(false);
        result
    }

    /// Outside a window, and in our own work, only releases are sent, so that nothing seems leaked.
    #[inline(always)]
    fn send(&self, step: Step, address: *mut c_void, size: usize) {
        self.state.while_busy(
            #[inline(always)]
            |stream| {
                let is_counted = !self.state.is_own_work.get() && !stream.region.is_paused();
                if is_counted || step != Step::Allocate {
                    let (address, size) = (address as u64, size as u64);
                    stream.send_memory(
                        MemoryCall { step, pool: self.pool, stack: 0, address, size },
                        (is_counted && step != Step::MoveFrom).then_some(self.caller),
                    );
                }
            },
        );
    }

    #[inline(never)]
    fn obtained(&self, address: *mut c_void, size: usize) {
        self.send(Step::Allocate, address, size);
    }

    #[inline(never)]
    fn releasing(&self, address: *mut c_void, size: usize) {
        self.send(Step::Release, address, size);
    }

    /// `resize` gives the new address, or null.
    #[inline(never)]
    fn moving(
        &self,
        (old, old_size): (*mut c_void, usize),
        size: usize,
        resize: &mut dyn FnMut() -> *mut c_void,
    ) {
        self.send(Step::MoveFrom, old, old_size);
        self.send(Step::MoveTo, resize(), size);
    }
}
