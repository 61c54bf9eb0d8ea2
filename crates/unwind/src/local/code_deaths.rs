//! Counts the code objects that CPython has freed.
//!
//! While the count stands still, one address means one function, and a frame can be recognised
//! without a look at its code.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::memory::OwnMemory;
use crate::Memory;

type Destructor = unsafe extern "C-unwind" fn(*mut c_void);

/// Offsets in `PyTypeObject`.
const TP_NAME: u64 = 24;
const TP_DEALLOC: u64 = 48;
const NAME: &CStr = c"code";

static COUNT: AtomicU64 = AtomicU64::new(0);
static DESTRUCTOR: OnceLock<Destructor> = OnceLock::new();

#[inline(always)]
pub(super) fn count() -> u64 {
    COUNT.load(Relaxed)
}

/// Puts a counter in front of the type's destructor. `None` if the type is not laid out as we know it.
///
/// # Safety
/// `code_type` is the address of `PyCode_Type`.
pub(super) unsafe fn watch(code_type: u64) -> Option<()> {
    unsafe extern "C-unwind" fn destroy(code: *mut c_void) {
        COUNT.fetch_add(1, Relaxed);
        if let Some(real) = DESTRUCTOR.get() {
            // SAFETY: the interpreter meant to call that.
            unsafe { real(code) }
        }
    }
    let (mut memory, name) = (OwnMemory::default(), NAME.to_bytes_with_nul());
    let text = memory.word(code_type + TP_NAME)?;
    (memory.bytes(text, name.len() as u64)? == name).then_some(())?;
    let slot = (code_type + TP_DEALLOC) as *mut Option<Destructor>;
    // SAFETY: the name is where it should be, and so is this. Types are writable, and never freed.
    unsafe {
        if DESTRUCTOR.set(slot.read()?).is_ok() {
            slot.write(Some(destroy));
        }
    }
    Some(())
}
