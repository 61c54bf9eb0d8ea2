//! The functions that our hooks stand in front of.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::thread;

/// The address of `name` in `scope`, or null. It leaves no error for the program's `dlerror`.
pub fn symbol(scope: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the scope is a handle or a pseudo-handle, and the name a C string.
    thread::own_work(|| unsafe {
        let address = libc::dlsym(scope, name.as_ptr());
        if address.is_null() {
            // The first call fetches the error, and the second frees it.
            libc::dlerror();
            libc::dlerror();
        }
        address
    })
    .unwrap_or_default()
}

/// What the dynamic linker knows of the module that holds `address`.
pub fn module_of(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: the structure is plain data that the call fills.
    unsafe {
        let mut module = std::mem::zeroed();
        (libc::dladdr(address, &mut module) != 0).then_some(module)
    }
}

/// A function that is looked up once.
pub struct Next {
    address: AtomicPtr<c_void>,
    name: &'static CStr,
}

impl Next {
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
        Self { address: AtomicPtr::new(std::ptr::null_mut()), name }
    }

    /// Its address, or null if it has not been found.
    #[inline(always)]
    pub fn known(&self) -> *mut c_void {
        self.address.load(Ordering::Relaxed)
    }

    /// Its address, or null if there is none, or if the lookup itself has called it.
    #[inline(always)]
    pub fn get(&self) -> *mut c_void {
        let known = self.known();
        if known.is_null() { self.find_in(libc::RTLD_NEXT) } else { known }
    }

    #[cold]
    pub fn find_in(&self, scope: *mut c_void) -> *mut c_void {
        let looking = &thread::current().is_looking_up;
        if !looking.replace(true) {
            self.address.store(symbol(scope, self.name), Ordering::Relaxed);
            looking.set(false);
        }
        self.known()
    }
}

/// Declares a module `next` with a function for each that follows ours in the search order, and
/// `find_all`, since a lookup is not safe in a signal handler or after `vfork`. A function that
/// cannot be found gives the value after `else`.
macro_rules! next_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty, else $missing:expr;)*) => {
        #[allow(dead_code, non_snake_case, non_upper_case_globals)]
        mod next {
            use super::*;

            pub mod address {
                $(pub static $name: $crate::next::Next = $crate::next::Next::new(concat!(stringify!($name), "\0"));)*
                pub static ALL: &[&$crate::next::Next] = &[$(&$name),*];
            }

            pub fn find_all() {
                address::ALL.iter().for_each(|next| _ = next.get());
            }

            $(
                #[inline(always)]
                pub unsafe fn $name($($argument: $type),*) -> $result {
                    type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                    // SAFETY: that is the function's type, and the caller keeps to its contract.
                    unsafe {
                        match std::mem::transmute::<*mut std::ffi::c_void, Option<Function>>(address::$name.get()) {
                            Some(function) => function($($argument),*),
                            None => $missing,
                        }
                    }
                }
            )*
        }
    };
}
