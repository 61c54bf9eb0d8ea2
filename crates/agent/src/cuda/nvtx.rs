//! NVTX, whose every copy in the process asks us for the functions to call. All domains share one
//! stack of ranges.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_void};
use std::sync::Mutex;

use crate::gpu::lock;
use crate::{process, ranges};

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    _size: usize,
    table: unsafe extern "C" fn(u32, &mut *const *mut *const (), &mut u32) -> i32,
}

/// `nvtxEventAttributes_v2`.
#[repr(C)]
struct Attributes {
    _before: [u64; 4],
    message_type: u32,
    message: *const c_void,
}

const WIDE_MESSAGE: u32 = 2;

fn wide(text: *const u32) -> String {
    let units = (0..).map_while(|index| {
        // SAFETY: NVTX demands a wide C string or null.
        (!text.is_null()).then(|| unsafe { *text.add(index) }).filter(|&unit| unit != 0)
    });
    units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

/// A registered string is the address of our own copy.
fn message(attributes: Option<&Attributes>) -> String {
    match attributes.filter(|attributes| attributes.message_type != 0) {
        Some(attributes) if attributes.message_type == WIDE_MESSAGE => {
            wide(attributes.message.cast())
        }
        other => {
            ranges::text(other.map_or(std::ptr::null(), |attributes| attributes.message.cast()))
        }
    }
}

fn register(text: String) -> *const c_char {
    static REGISTERED: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let (mut registered, text) = (lock(&REGISTERED), CString::new(text).unwrap_or_default());
    registered.insert(text.clone());
    registered.get(&text).map_or(std::ptr::null(), |kept| kept.as_ptr())
}

macro_rules! table {
    ($($module:literal $index:literal: ($($argument:tt: $type:ty),*) -> $result:ty = $body:expr;)*) => {
        [$(($module, $index, {
            extern "C" fn function($($argument: $type),*) -> $result {
                $body
            }
            function as *const ()
        })),*]
    };
}

/// NVTX calls this because `NVTX_INJECTION64_PATH` names us. Functions that we leave out do nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: unsafe extern "C" fn(u32) -> Option<&'static Callbacks>,
) -> i32 {
    // By `NvtxCallbackModule`, and `NvtxCallbackIdCore` or `NvtxCallbackIdCore2`.
    let functions = table! {
        1 4: (attributes: Option<&Attributes>) -> u64 = ranges::start(|| message(attributes));
        1 5: (text: *const c_char) -> u64 = ranges::start(|| ranges::text(text));
        1 6: (text: *const u32) -> u64 = ranges::start(|| wide(text));
        1 7: (id: u64) -> () = ranges::stop(id);
        1 8: (attributes: Option<&Attributes>) -> i32 = ranges::push(|| message(attributes));
        1 9: (text: *const c_char) -> i32 = ranges::push(|| ranges::text(text));
        1 10: (text: *const u32) -> i32 = ranges::push(|| wide(text));
        1 11: () -> i32 = ranges::pop();
        5 2: (_: usize, attributes: Option<&Attributes>) -> u64 = ranges::start(|| message(attributes));
        5 3: (_: usize, id: u64) -> () = ranges::stop(id);
        5 4: (_: usize, attributes: Option<&Attributes>) -> i32 = ranges::push(|| message(attributes));
        5 5: (_: usize) -> i32 = ranges::pop();
        5 10: (_: usize, text: *const c_char) -> *const c_char = register(ranges::text(text));
        5 11: (_: usize, text: *const u32) -> *const c_char = register(wide(text));
        5 12: (text: *const c_char) -> *const c_char = register(ranges::text(text));
        5 13: (text: *const u32) -> *const c_char = register(wide(text));
    };
    // SAFETY: table 1 holds the callbacks, and a module's table has `length` places for functions.
    unsafe {
        let Some(callbacks) = export_table(1).filter(|_| process::attached().is_some()) else {
            return 0;
        };
        for (module, index, function) in functions {
            let (mut table, mut length) = (std::ptr::null(), 0);
            if (callbacks.table)(module, &mut table, &mut length) != 0
                && index < length
                && !(*table.add(index as usize)).is_null()
            {
                **table.add(index as usize) = function;
            }
        }
    }
    1
}
