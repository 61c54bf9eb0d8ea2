//! Gives CUPTI up to a program that wants it, as `torch.profiler` does. It serves one client only.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use emberline_counters::cupti;

use super::TRACER;
use crate::gpu;
use crate::thread::own_work;

const NOT_INITIALIZED: u32 = 15;

static PROGRAM_HAS_CUPTI: AtomicBool = AtomicBool::new(false);

pub fn program_has_cupti() -> bool {
    PROGRAM_HAS_CUPTI.load(Ordering::Relaxed)
}

/// Steps aside, and gives CUPTI's own function of this name.
fn hand_over(name: &CStr) -> Option<*mut c_void> {
    PROGRAM_HAS_CUPTI.store(true, Ordering::Relaxed);
    if TRACER.get().is_some_and(super::Tracer::end) {
        gpu::note(
            "The program began to use CUPTI itself, as torch.profiler does. CUDA kernels, copies, waits and device allocations from then on are not recorded.",
        );
    }
    cupti::loaded()?.0.symbol(name)
}

macro_rules! first_calls {
    ($($name:ident)*) => {$(
        /// None takes more than four arguments.
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize) -> u32 {
            let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default();
            // SAFETY: the arguments are passed on as they came.
            unsafe {
                let real = std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn(usize, usize, usize, usize) -> u32>>(own_work(|| hand_over(name)).flatten().unwrap_or_default());
                real.map_or(NOT_INITIALIZED, |real| real(a, b, c, d))
            }
        }
    )*};
}

first_calls!(cuptiSubscribe cuptiSubscribe_v2 cuptiActivityRegisterCallbacks cuptiActivityRegisterTimestampCallback);
