//! The name and the needs of each kernel that the program loads.

use std::ffi::c_char;
use std::sync::{Arc, LazyLock, Mutex};

use emberline_counters::code_object::{CodeObject, Kernel};
use foldhash::HashMap;

use super::api::{self, Data, Handle, Loader, Status};
use super::real;
use crate::gpu::{self, lock};
use crate::thread::own_work;

/// From `hsa_executable_symbol_info_t`.
const NAME_LENGTH: u32 = 1;
const NAME: u32 = 2;
const KERNEL_OBJECT: u32 = 22;
/// From `hsa_ven_amd_loader_loaded_code_object_info_t`.
const STORAGE: [u32; 2] = [5, 6];
const LOADER_EXTENSION: u16 = 0x201;

#[derive(Default)]
struct Kernels {
    /// Those of executables that are not frozen yet, and so have no addresses.
    loading: HashMap<Handle, Vec<Kernel>>,
    by_address: HashMap<u64, Arc<Kernel>>,
}

static KERNELS: LazyLock<Mutex<Kernels>> = LazyLock::new(Mutex::default);

/// The kernel that a packet names. Its address may later stand for another.
#[inline]
pub fn at(address: u64) -> Option<Arc<Kernel>> {
    lock(&KERNELS).by_address.get(&address).cloned()
}

pub unsafe extern "C" fn load(
    executable: Handle,
    agent: Handle,
    reader: Handle,
    options: *const c_char,
    result: Option<&mut Handle>,
) -> Status {
    let mut own_result = 0;
    let loaded = result.unwrap_or(&mut own_result);
    // SAFETY: the arguments are the program's.
    let status =
        unsafe { (real().load_code_object)(executable, agent, reader, options, Some(loaded)) };
    // SAFETY: the calls only write their last argument, and the reader's memory lasts through this call.
    let read = || unsafe {
        let (mut loader, mut storage) = (Loader::default(), [0; 2]);
        (real().extension_table)(LOADER_EXTENSION, 1, size_of::<Loader>(), &mut loader);
        for (attribute, value) in STORAGE.into_iter().zip(&mut storage) {
            loader.code_object_info?(*loaded, attribute, value);
        }
        let bytes = (storage[0] != 0)
            .then(|| std::slice::from_raw_parts(storage[0] as *const u8, storage[1] as usize))?;
        gpu::save_module(bytes, "hsaco");
        let kernels = CodeObject::read(bytes)?.kernels;
        lock(&KERNELS).loading.entry(executable).or_default().extend(kernels);
        Some(())
    };
    if status == 0 {
        own_work(read);
    }
    status
}

pub unsafe extern "C" fn freeze(executable: Handle, options: *const c_char) -> Status {
    unsafe extern "C" fn add(_: Handle, symbol: Handle, symbols: Data) -> Status {
        // SAFETY: the list is that of `collect`.
        unsafe { api::add(symbol, symbols) }
    }
    // SAFETY: the arguments are the program's.
    let status = unsafe { (real().freeze)(executable, options) };
    // SAFETY: each value is as long as its attribute.
    let note_addresses = || unsafe {
        let described = lock(&KERNELS).loading.remove(&executable).unwrap_or_default();
        let described: HashMap<_, _> = described
            .into_iter()
            .map(|kernel| (kernel.symbol.clone().into_bytes(), Arc::new(kernel)))
            .collect();
        for symbol in api::collect(|_, data| (real().iterate_symbols)(executable, add, data)) {
            let (mut length, mut address) = (0u32, 0u64);
            (real().symbol_info)(symbol, NAME_LENGTH, (&raw mut length).cast());
            let mut name = vec![0u8; length as usize + 1];
            (real().symbol_info)(symbol, NAME, name.as_mut_ptr().cast());
            if let Some(kernel) = described.get(&name[..length as usize]) {
                (real().symbol_info)(symbol, KERNEL_OBJECT, (&raw mut address).cast());
                lock(&KERNELS).by_address.insert(address, kernel.clone());
            }
        }
    };
    if status == 0 {
        own_work(note_addresses);
    }
    status
}
