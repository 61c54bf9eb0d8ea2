//! The part of ROCr's tables that we use, from `hsa_api_trace.h`. Entries are only ever appended.

use std::ffi::{c_char, c_void};

/// An agent, a signal, a pool, an executable or a queue.
pub type Handle = u64;
pub type Status = u32;
pub type Data = *mut c_void;
pub type Visitor = unsafe extern "C" fn(Handle, Data) -> Status;
pub type InnerVisitor = unsafe extern "C" fn(Handle, Handle, Data) -> Status;
pub type Writer = unsafe extern "C" fn(*const Packet, u64);
pub type Interceptor = unsafe extern "C" fn(*const Packet, u64, u64, Data, Writer);

/// `HsaApiTable`. Each table begins with two words of versions, the second of which is its size.
#[repr(C)]
pub struct Tables {
    _version: [u32; 4],
    core: *mut usize,
    amd: *mut usize,
}

/// `hsa_kernel_dispatch_packet_t`. Every other packet has its size and its header.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Packet {
    pub header: u16,
    _setup: u16,
    pub group: [u16; 3],
    _reserved: u16,
    /// In threads.
    pub grid: [u32; 3],
    pub local_bytes: u32,
    pub shared_bytes: u32,
    pub kernel: u64,
    _arguments: [u64; 2],
    pub signal: Handle,
}

/// `hsa_ven_amd_loader_1_01_pfn_t`.
#[derive(Default)]
#[repr(C)]
pub struct Loader {
    _others: [usize; 4],
    pub code_object_info: Option<unsafe extern "C" fn(Handle, u32, &mut u64) -> Status>,
}

macro_rules! api {
    ($($table:ident $index:literal fn $name:ident($($type:ty),*) -> $result:ty;)*) => {
        #[derive(Clone, Copy)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl Tables {
            /// # Safety
            /// The tables are ROCr's.
            pub unsafe fn read(&self) -> Option<Api> {
                // SAFETY: an entry inside a table's size has the type that the header gives it.
                unsafe {
                    let entry = |table: *mut usize, index: usize| (8 * index < *table.cast::<u32>().add(1) as usize).then(|| *table.add(index));
                    Some(Api {$(
                        $name: std::mem::transmute::<usize, Option<unsafe extern "C" fn($($type),*) -> $result>>(entry(self.$table, $index)?)?,
                    )*})
                }
            }

            /// # Safety
            /// They have been read.
            pub unsafe fn write(&self, api: &Api) {
                // SAFETY: likewise.
                unsafe { $(*self.$table.add($index) = api.$name as usize;)* }
            }
        }
    };
}

api! {
    core 4 fn system_info(u32, &mut u64) -> Status;
    core 7 fn iterate_agents(Visitor, Data) -> Status;
    core 8 fn agent_info(Handle, u32, &mut [u8; 64]) -> Status;
    core 9 fn create_queue(Handle, u32, u32, Data, Data, u32, u32, &mut Handle) -> Status;
    core 42 fn load_signal(Handle) -> i64;
    core 43 fn store_signal(Handle, i64) -> ();
    core 69 fn subtract_from_signal(Handle, i64) -> ();
    core 88 fn freeze(Handle, *const c_char) -> Status;
    core 95 fn symbol_info(Handle, u32, Data) -> Status;
    core 96 fn iterate_symbols(Handle, InnerVisitor, Data) -> Status;
    core 100 fn extension_table(u16, u16, usize, &mut Loader) -> Status;
    core 122 fn load_code_object(Handle, Handle, Handle, *const c_char, Option<&mut Handle>) -> Status;
    amd 4 fn time_queue(Handle, i32) -> Status;
    amd 5 fn time_copies(bool) -> Status;
    amd 6 fn dispatch_times(Handle, Handle, &mut [u64; 2]) -> Status;
    amd 7 fn copy_times(Handle, *mut [u64; 2]) -> Status;
    amd 9 fn on_signal(Handle, u32, i64, unsafe extern "C" fn(i64, Data) -> bool, Data) -> Status;
    amd 14 fn iterate_pools(Handle, Visitor, Data) -> Status;
    amd 15 fn allocate(Handle, usize, u32, *mut usize) -> Status;
    amd 16 fn free(usize) -> Status;
    amd 17 fn copy(Data, Handle, Data, Handle, usize, u32, Data, Handle) -> Status;
    amd 18 fn copy_on_engine(Data, Handle, Data, Handle, usize, u32, Data, Handle, u32, bool) -> Status;
    amd 35 fn create_signal(i64, u32, Data, u64, &mut Handle) -> Status;
    amd 39 fn create_intercepted_queue(Handle, u32, u32, Data, Data, u32, u32, &mut Handle) -> Status;
    amd 40 fn intercept(Handle, Interceptor, Data) -> Status;
}

/// The handles that one of ROCr's iterators gives.
pub fn collect(iterate: impl FnOnce(Visitor, Data) -> Status) -> Vec<Handle> {
    let mut handles: Vec<Handle> = Vec::new();
    iterate(add, (&raw mut handles).cast());
    handles
}

/// # Safety
/// `handles` is the list of [`collect`].
pub unsafe extern "C" fn add(handle: Handle, handles: Data) -> Status {
    // SAFETY: as the caller promises.
    unsafe { (*handles.cast::<Vec<Handle>>()).push(handle) };
    0
}
