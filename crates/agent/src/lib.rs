//! The library that `emberline record` loads into the program, and into all its children.
//!
//! Hooks here only translate calls into records for the recorder. They take no global lock on a hot
//! path, keep `errno`, never unwind into the program, and do nothing once the recorder is gone.

#![cfg_attr(test, allow(dead_code, unused))]

#[macro_use]
mod next;

mod children;
mod cuda;
mod gpu;
#[cfg(feature = "heap")]
mod heap;
mod hsa;
mod process;
mod pytorch;
mod ranges;
mod recent;
mod sampler;
mod stream;
mod thread;
mod vulkan;

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{c_char, c_void};

// Linked statically, since preloading the system's libgcc_s would shut out a newer one that the
// program brings.
#[cfg(not(test))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = process::on_load;

#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = thread::on_exit;

/// AddressSanitizer would refuse to start behind any preloaded library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Our own memory, by names that our hooks do not replace.
struct Unhooked;

#[global_allocator]
static ALLOCATOR: Unhooked = Unhooked;

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> *mut c_void;
    fn __libc_memalign(alignment: usize, size: usize) -> *mut c_void;
    fn __libc_free(block: *mut c_void);
}

// SAFETY: these are the C library's allocator, and blocks are aligned as asked.
unsafe impl GlobalAlloc for Unhooked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: any size is valid, and a layout's alignment is a power of two.
        unsafe {
            match layout.align() {
                ..=8 => __libc_malloc(layout.size()).cast(),
                alignment => __libc_memalign(alignment, layout.size()).cast(),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `alloc`.
        unsafe { __libc_free(block.cast()) }
    }
}
