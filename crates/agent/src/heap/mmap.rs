//! Anonymous mappings.

use std::ffi::{c_int, c_void};

use emberline_channel::PoolTag;
use emberline_unwind::arch::{Caller, with_caller};
use emberline_unwind::entry_point;
use libc::MAP_FAILED;

use super::Call;
use crate::process;

type Address = *mut c_void;

next_functions! {
    fn mmap(address: Address, length: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> Address, else MAP_FAILED;
    fn munmap(address: Address, length: usize) -> c_int, else -1;
    fn mremap(old: Address, old_length: usize, length: usize, flags: c_int, wanted: Address) -> Address, else MAP_FAILED;
}

pub(super) fn prepare() {
    next::find_all();
}

/// An allocator maps memory as it starts, when nothing may allocate. Until the functions have been
/// looked up, calls go straight to the kernel.
fn is_ready() -> bool {
    !next::address::mremap.known().is_null()
}

fn is_tracked() -> bool {
    process::link().is_some()
}

fn or_null(address: Address) -> Address {
    if address == MAP_FAILED { std::ptr::null_mut() } else { address }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    wanted: Address,
    length: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Address {
    // SAFETY: as the caller promises.
    let real = || unsafe {
        match is_ready() {
            true => next::mmap(wanted, length, access, flags, file, offset),
            false => libc::syscall(libc::SYS_mmap, wanted, length, access, flags, file, offset)
                as Address,
        }
    };
    let is_anonymous = flags & libc::MAP_ANONYMOUS != 0;
    if !is_tracked() || (!is_anonymous && flags & libc::MAP_FIXED == 0) {
        return real();
    }
    let mut address = MAP_FAILED;
    with_caller(|caller| {
        address = Call::track(PoolTag::MMAP, caller, real, |call| {
            let address = real();
            if is_anonymous
                && (address != MAP_FAILED
                    || std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM))
            {
                call.obtained(or_null(address), length);
            } else if address != MAP_FAILED {
                call.releasing(address, length);
            }
            address
        });
    });
    address
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    wanted: Address,
    length: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Address {
    // SAFETY: as the caller promises.
    unsafe { mmap(wanted, length, access, flags, file, offset) }
}

entry_point!(#[unsafe(no_mangle)] fn munmap(Address, usize) -> c_int = on_munmap);
entry_point!(#[unsafe(no_mangle)] fn mremap(Address, usize, usize, c_int, Address) -> Address = on_mremap);

unsafe extern "C-unwind" fn on_munmap(address: Address, length: usize, caller: &Caller) -> c_int {
    // SAFETY: as the caller promises.
    let real = || unsafe {
        if is_ready() {
            next::munmap(address, length)
        } else {
            libc::syscall(libc::SYS_munmap, address, length) as c_int
        }
    };
    let will_fail = !address.addr().is_multiple_of(4096) || length == 0 || length >= 1 << 47;
    if !is_tracked() || will_fail {
        return real();
    }
    Call::track(PoolTag::MMAP, caller, real, |call| {
        call.releasing(address, length);
        real()
    })
}

unsafe extern "C-unwind" fn on_mremap(
    old: Address,
    old_length: usize,
    length: usize,
    flags: c_int,
    wanted: Address,
    caller: &Caller,
) -> Address {
    // SAFETY: as the caller promises.
    let real = || unsafe {
        match is_ready() {
            true => next::mremap(old, old_length, length, flags, wanted),
            false => {
                libc::syscall(libc::SYS_mremap, old, old_length, length, flags, wanted) as Address
            }
        }
    };
    if !is_tracked() || length == 0 || old_length == 0 {
        return real();
    }
    Call::track(PoolTag::MMAP, caller, real, |call| {
        let mut new = MAP_FAILED;
        call.moving((old, old_length), length, &mut || {
            new = real();
            or_null(new)
        });
        new
    })
}
