//! Gets the agent into children whose environment has lost our variables.
//!
//! Where a program has cleared its child's environment, the child's agent takes the variables out
//! again before `main`, so that the child sees the environment that it was meant to.

mod environment;
mod hidden;

use std::ffi::{c_char, c_int, c_void};

use environment::with_our_variables;
pub use hidden::hide_variables;

type Text = *const c_char;
type List = *const Text;

unsafe extern "C" {
    pub static mut environ: *mut Text;
}

next_functions! {
    fn execve(path: Text, arguments: List, environment: List) -> c_int, else -1;
    fn execvpe(name: Text, arguments: List, environment: List) -> c_int, else -1;
    fn fexecve(file: c_int, arguments: List, environment: List) -> c_int, else -1;
    fn execveat(folder: c_int, path: Text, arguments: List, environment: List, flags: c_int) -> c_int, else -1;
    fn posix_spawn(pid: *mut c_int, path: Text, actions: *const c_void, attributes: *const c_void, arguments: List, environment: List) -> c_int, else libc::ENOSYS;
    fn posix_spawnp(pid: *mut c_int, name: Text, actions: *const c_void, attributes: *const c_void, arguments: List, environment: List) -> c_int, else libc::ENOSYS;
}

pub fn prepare() {
    next::find_all();
    hidden::prepare();
}

macro_rules! hooks {
    ($($name:ident($($before:ident: $type:ty),*; $($after:ident: $after_type:ty)?);)*) => {$(
        #[cfg_attr(not(test), unsafe(no_mangle))]
        unsafe extern "C" fn $name($($before: $type,)* environment: List $(, $after: $after_type)?) -> c_int {
            // SAFETY: as the caller promises.
            unsafe { with_our_variables(environment, &|environment| next::$name($($before,)* environment $(, $after)?)) }
        }
    )*};
}

hooks! {
    execve(path: Text, arguments: List;);
    execvpe(name: Text, arguments: List;);
    fexecve(file: c_int, arguments: List;);
    execveat(folder: c_int, path: Text, arguments: List; flags: c_int);
    posix_spawn(pid: *mut c_int, path: Text, actions: *const c_void, attributes: *const c_void, arguments: List;);
    posix_spawnp(pid: *mut c_int, name: Text, actions: *const c_void, attributes: *const c_void, arguments: List;);
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn execv(path: Text, arguments: List) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        with_our_variables(environ, &|environment| next::execve(path, arguments, environment))
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn execvp(name: Text, arguments: List) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        with_our_variables(environ, &|environment| next::execvpe(name, arguments, environment))
    }
}

unsafe extern "C" fn execl_list(path: Text, arguments: List) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { execv(path, arguments) }
}

unsafe extern "C" fn execlp_list(name: Text, arguments: List) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { execvp(name, arguments) }
}

unsafe extern "C" fn execle_list(path: Text, arguments: List) -> c_int {
    // SAFETY: the environment follows the null pointer that ends the arguments.
    unsafe {
        execve(
            path,
            arguments,
            arguments.add(environment::entries(arguments).len() + 1).read().cast(),
        )
    }
}

emberline_unwind::variadic_entry_point!(#[cfg_attr(not(test), unsafe(no_mangle))] fn execl = execl_list);
emberline_unwind::variadic_entry_point!(#[cfg_attr(not(test), unsafe(no_mangle))] fn execlp = execlp_list);
emberline_unwind::variadic_entry_point!(#[cfg_attr(not(test), unsafe(no_mangle))] fn execle = execle_list);
