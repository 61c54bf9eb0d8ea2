//! C++'s `new` and `delete`.
//!
//! Every call goes on to the next definition, since a program may replace some of them and count on
//! the others to call those. The standard library's go through `malloc` and are tracked there. Those
//! of an allocator like jemalloc do not, and are tracked here. An exception passes through these
//! frames, so they hold nothing that would have to be undone.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU8, Ordering};

use emberline_channel::PoolTag;
use emberline_unwind::arch::Caller;
use emberline_unwind::entry_point;

use super::{Call, malloc};
use crate::next::{Next, module_of};
use crate::thread;

type Block = *mut c_void;

const UNKNOWN: u8 = 0;
const THROUGH_MALLOC: u8 = 1;
const DIRECT: u8 = 2;

/// One of the operators.
struct Operator {
    next: Next,
    route: AtomicU8,
}

/// Every operator takes at most three words, and ignores those that it does not take.
type Function = unsafe extern "C-unwind" fn(usize, usize, usize) -> Block;

impl Operator {
    const fn new(name: &'static str) -> Self {
        Self { next: Next::new(name), route: AtomicU8::new(UNKNOWN) }
    }

    /// The next definition, and whether it bypasses `malloc`.
    #[inline(always)]
    fn get(&self, caller: &Caller) -> (Function, bool) {
        let route = match self.route.load(Ordering::Acquire) {
            UNKNOWN => self.find(caller),
            known => known,
        };
        // SAFETY: the operator has been found, and has a type that this one can stand for.
        (
            unsafe { std::mem::transmute::<*mut c_void, Function>(self.next.known()) },
            route == DIRECT,
        )
    }

    /// A C++ library that was loaded for one plugin alone is not in the global search order.
    #[cold]
    fn find(&self, caller: &Caller) -> u8 {
        let base = |address: *mut c_void| module_of(address).map(|module| module.dli_fbase);
        let plugin = module_of(caller.return_address() as _)
            .map_or(std::ptr::null(), |module| module.dli_fname);
        let libraries = [c"libstdc++.so.6".as_ptr(), c"libc++.so.1".as_ptr(), plugin].into_iter();
        let handles = libraries.filter_map(|name| {
            // SAFETY: the names are C strings. This loads nothing, and keeps what it finds loaded.
            thread::own_work(|| unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
        });
        let mut scopes =
            [libc::RTLD_NEXT].into_iter().chain(handles.filter(|handle| !handle.is_null()));
        let ourselves = base(Self::find as *mut c_void);
        let Some(found) = scopes.find_map(|scope| {
            base(self.next.find_in(scope)).filter(|&found| Some(found) != ourselves)
        }) else {
            // Without us, the dynamic linker would have refused the caller.
            std::process::abort();
        };
        let route =
            if Some(found) == base(malloc::real_malloc()) { DIRECT } else { THROUGH_MALLOC };
        self.route.store(route, Ordering::Release);
        route
    }

    #[inline(always)]
    unsafe fn allocate(&self, arguments: [usize; 3], is_aligned: bool, caller: &Caller) -> Block {
        let ((real, is_direct), size) = (self.get(caller), arguments[0]);
        if !is_direct && (is_aligned || size == 0) {
            thread::current().new_size.set(size.wrapping_add(1));
        }
        // SAFETY: as the caller promises.
        let block = unsafe { real(size, arguments[1], arguments[2]) };
        thread::current().new_size.set(0);
        if is_direct {
            Call::track(PoolTag::HEAP, caller, || {}, |call| call.obtained(block, size));
        }
        block
    }

    #[inline(always)]
    unsafe fn release(&self, arguments: [usize; 3], caller: &Caller) -> Block {
        let (real, is_direct) = self.get(caller);
        // SAFETY: as the caller promises.
        let real = || unsafe { real(arguments[0], arguments[1], arguments[2]) };
        if !is_direct || arguments[0] == 0 {
            return real();
        }
        Call::track(PoolTag::HEAP, caller, real, |call| {
            call.releasing(arguments[0] as Block, 0);
            real()
        })
    }
}

macro_rules! operators {
    ($($method:ident $(($is_aligned:literal))?: $name:ident)*) => {$(
        const _: () = {
            static OPERATOR: Operator = Operator::new(concat!(stringify!($name), "\0"));

            entry_point!(#[unsafe(no_mangle)] fn $name(usize, usize, usize) -> Block = hook);

            unsafe extern "C-unwind" fn hook(first: usize, second: usize, third: usize, caller: &Caller) -> Block {
                // SAFETY: as the caller promises.
                unsafe { OPERATOR.$method([first, second, third], $($is_aligned,)? caller) }
            }
        };
    )*};
}

operators! {
    allocate(false): _Znwm
    allocate(false): _Znam
    allocate(false): _ZnwmRKSt9nothrow_t
    allocate(false): _ZnamRKSt9nothrow_t
    allocate(true): _ZnwmSt11align_val_t
    allocate(true): _ZnamSt11align_val_t
    allocate(true): _ZnwmSt11align_val_tRKSt9nothrow_t
    allocate(true): _ZnamSt11align_val_tRKSt9nothrow_t
    release: _ZdlPv
    release: _ZdaPv
    release: _ZdlPvm
    release: _ZdaPvm
    release: _ZdlPvRKSt9nothrow_t
    release: _ZdaPvRKSt9nothrow_t
    release: _ZdlPvSt11align_val_t
    release: _ZdaPvSt11align_val_t
    release: _ZdlPvmSt11align_val_t
    release: _ZdaPvmSt11align_val_t
    release: _ZdlPvSt11align_val_tRKSt9nothrow_t
    release: _ZdaPvSt11align_val_tRKSt9nothrow_t
}
