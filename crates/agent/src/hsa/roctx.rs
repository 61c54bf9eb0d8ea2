//! ROCTx. Its own library does nothing unless one of AMD's profilers listens.

use std::ffi::c_char;

use crate::gpu;
use crate::ranges::{self, text};

macro_rules! roctx {
    ($(fn $name:ident($($argument:tt: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[allow(non_snake_case)]
        extern "C" fn $name($($argument: $type),*) -> $result {
            $body
        }
    )*};
}

fn set_window(is_open: bool) -> i32 {
    gpu::program_sets_window(is_open);
    0
}

roctx! {
    fn roctxRangePushA(name: *const c_char) -> i32 = ranges::push(|| text(name));
    fn roctxRangePop() -> i32 = ranges::pop();
    fn roctxRangeStartA(name: *const c_char) -> u64 = ranges::start(|| text(name));
    fn roctxRangeStop(id: u64) -> () = ranges::stop(id);
    fn roctxProfilerPause(_: u64) -> i32 = set_window(false);
    fn roctxProfilerResume(_: u64) -> i32 = set_window(true);
}
