//! Takes our variables out of an environment that was not meant to have them. GPU drivers look for
//! theirs much later, so `getenv` still gives those.

use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;

use emberline_channel::ADDRESS_VARIABLE;

use super::environment::{HIDE, PRELOAD, entries, value_of, without_ours};
use super::{Text, environ};
use crate::process::Link;

/// The entries that were taken out, or cut.
static HIDDEN: OnceLock<Vec<CString>> = OnceLock::new();

next_functions! {
    fn getenv(name: Text) -> *mut c_char, else std::ptr::null_mut();
    fn secure_getenv(name: Text) -> *mut c_char, else std::ptr::null_mut();
}

pub(super) fn prepare() {
    next::find_all();
}

/// Must run before the program has other threads.
pub fn hide_variables(link: &Link) {
    // SAFETY: the environment is a writable list of C strings, and only shrinks.
    unsafe {
        let old = entries(environ).to_vec();
        if !old.iter().any(|&entry| CStr::from_ptr(entry) == HIDE) {
            return;
        }
        let mut hidden = Vec::new();
        let kept =
            old.iter().filter(|&&entry| CStr::from_ptr(entry) != HIDE).filter_map(|&entry| {
                let mut ours = link.settings.environment.iter();
                let Some((name, rest)) = ours.find_map(|one| {
                    Some((&one.name, without_ours(one, value_of(entry, one.name.as_bytes())?)?))
                }) else {
                    return Some(entry);
                };
                if name != PRELOAD && name.as_bytes() != ADDRESS_VARIABLE.to_bytes() {
                    hidden.push(CStr::from_ptr(entry).to_owned());
                }
                CString::new([name.as_bytes(), b"=", rest].concat())
                    .ok()
                    .filter(|_| !rest.is_empty())
                    .map(|entry| entry.into_raw().cast_const())
            });
        let kept = kept.chain(std::iter::repeat(std::ptr::null())).take(old.len());
        kept.enumerate().for_each(|(index, entry)| environ.add(index).write(entry));
        HIDDEN.get_or_init(|| hidden);
    }
}

/// Allocators read variables as they start, when nothing may be looked up yet.
unsafe fn look_up(name: Text, real: &crate::next::Next) -> *mut c_char {
    // SAFETY: the name and all entries are C strings, and `real` is a function like `getenv`.
    unsafe {
        let find = |entry: Text| {
            value_of(entry, CStr::from_ptr(name).to_bytes())
                .map(|value| value.as_ptr().cast_mut().cast())
        };
        let hidden =
            HIDDEN.get().and_then(|hidden| hidden.iter().find_map(|entry| find(entry.as_ptr())));
        match std::mem::transmute::<
            *mut std::ffi::c_void,
            Option<unsafe extern "C" fn(Text) -> *mut c_char>,
        >(real.known())
        {
            Some(real) => hidden.unwrap_or_else(|| real(name)),
            None => entries(environ).iter().find_map(|&entry| find(entry)).unwrap_or_default(),
        }
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn getenv(name: Text) -> *mut c_char {
    // SAFETY: as the caller promises.
    unsafe { look_up(name, &next::address::getenv) }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn secure_getenv(name: Text) -> *mut c_char {
    // SAFETY: as the caller promises.
    unsafe { look_up(name, &next::address::secure_getenv) }
}
