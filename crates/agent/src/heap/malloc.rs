//! The malloc family.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use emberline_channel::PoolTag;
use emberline_unwind::arch::Caller;
use emberline_unwind::entry_point;

use super::Call;

type Block = *mut c_void;

// Old versions of `dlsym` allocate, and cope with being refused.
next_functions! {
    fn malloc(size: usize) -> Block, else null_mut();
    fn calloc(count: usize, size: usize) -> Block, else null_mut();
    fn realloc(block: Block, size: usize) -> Block, else null_mut();
    fn free(block: Block) -> (), else ();
    fn memalign(alignment: usize, size: usize) -> Block, else null_mut();
    fn aligned_alloc(alignment: usize, size: usize) -> Block, else null_mut();
    fn posix_memalign(block: *mut Block, alignment: usize, size: usize) -> c_int, else libc::ENOMEM;
    fn valloc(size: usize) -> Block, else null_mut();
    fn pvalloc(size: usize) -> Block, else null_mut();
}

pub(super) fn prepare() {
    next::find_all();
}

/// The address of the program's `malloc`.
pub(super) fn real_malloc() -> *mut c_void {
    next::address::malloc.get()
}

#[inline(always)]
fn allocate(size: usize, caller: &Caller, real: impl Fn() -> Block + Copy) -> Block {
    Call::track(PoolTag::HEAP, caller, real, |call| {
        let block = real();
        call.state.latest_block.set(block.addr());
        call.obtained(
            block,
            call.state.new_size.take().checked_sub(1).map_or(size, |asked| asked.min(size)),
        );
        block
    })
}

macro_rules! allocating {
    ($($name:ident = $hook:ident($($argument:ident),*) of $size:expr;)*) => {$(
        entry_point!(#[unsafe(no_mangle)] fn $name($(allocating!(@usize $argument)),*) -> Block = $hook);

        unsafe extern "C-unwind" fn $hook($($argument: usize,)* caller: &Caller) -> Block {
            // SAFETY: any numbers are valid.
            allocate($size, caller, || unsafe { next::$name($($argument),*) })
        }
    )*};
    (@usize $argument:ident) => { usize };
}

allocating! {
    malloc = on_malloc(size) of size;
    calloc = on_calloc(count, size) of count.saturating_mul(size);
    memalign = on_memalign(alignment, size) of size;
    aligned_alloc = on_aligned_alloc(alignment, size) of size;
    valloc = on_valloc(size) of size;
    pvalloc = on_pvalloc(size) of size;
}

entry_point!(#[unsafe(no_mangle)] fn posix_memalign(*mut Block, usize, usize) -> c_int = on_posix_memalign);
entry_point!(#[unsafe(no_mangle)] fn realloc(Block, usize) -> Block = on_realloc);
entry_point!(#[unsafe(no_mangle)] fn reallocarray(Block, usize, usize) -> Block = on_reallocarray);
entry_point!(#[unsafe(no_mangle)] fn free(Block) = on_free);
entry_point!(#[unsafe(no_mangle)] fn free_sized(Block) = on_free);
entry_point!(#[unsafe(no_mangle)] fn free_aligned_sized(Block) = on_free);

unsafe extern "C-unwind" fn on_posix_memalign(
    block: *mut Block,
    alignment: usize,
    size: usize,
    caller: &Caller,
) -> c_int {
    let error = std::cell::Cell::new(0);
    // A bad alignment is no want of memory.
    let size_if_valid =
        if alignment.is_power_of_two() && alignment >= size_of::<Block>() { size } else { 0 };
    // SAFETY: as the caller promises; and on success the block has been written.
    allocate(size_if_valid, caller, || unsafe {
        error.set(next::posix_memalign(block, alignment, size));
        if error.get() == 0 { *block } else { null_mut() }
    });
    error.get()
}

unsafe extern "C-unwind" fn on_realloc(old: Block, size: usize, caller: &Caller) -> Block {
    // SAFETY: as the caller promises.
    let real = || unsafe { next::realloc(old, size) };
    if old.is_null() {
        return allocate(size, caller, real);
    }
    Call::track(PoolTag::HEAP, caller, real, |call| {
        let mut new = null_mut();
        call.moving((old, 0), size, &mut || {
            new = real();
            new
        });
        new
    })
}

unsafe extern "C-unwind" fn on_reallocarray(
    old: Block,
    count: usize,
    size: usize,
    caller: &Caller,
) -> Block {
    // SAFETY: as the caller promises. The greatest size fails as an overflow must.
    unsafe { on_realloc(old, count.saturating_mul(size), caller) }
}

unsafe extern "C-unwind" fn on_free(block: Block, caller: &Caller) {
    // SAFETY: as the caller promises.
    let real = || unsafe { next::free(block) };
    if !block.is_null() {
        Call::track(PoolTag::HEAP, caller, real, |call| {
            call.releasing(block, 0);
            real();
        });
    }
}
