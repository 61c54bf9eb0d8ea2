//! The part of rocprofiler-sdk that we use. It is laid out alike in its versions 0.5 and 1.0, which
//! `tests/workloads/amd/sdk_layout.c` checks against the headers.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

/// An agent, a context, a counter or a configuration.
pub type Id = u64;
/// What a callback gets back.
pub type Data = *mut c_void;

pub(super) const AGENT_VERSION: u32 = 1;
pub(super) const COUNTER_VERSION: u32 = 1;
pub(super) const GPU: u32 = 2;

/// `rocprofiler_agent_v0_t`.
#[repr(C)]
pub(super) struct Agent {
    _size: u64,
    pub id: Id,
    pub kind: u32,
    _properties: [u32; 22],
    pub location: u32,
    pub domain: u32,
    _more: [u32; 33],
    pub name: *const c_char,
    _vendor: *const c_char,
    pub product: *const c_char,
    _rest: [u64; 3],
}

/// `rocprofiler_counter_info_v0_t`.
#[derive(Default)]
#[repr(C)]
pub(super) struct CounterInfo {
    _id: Id,
    pub name: *const c_char,
    pub description: *const c_char,
    _texts: [usize; 2],
    /// Whether it is a constant, and in the second bit, whether it is derived.
    pub flags: u8,
}

/// `rocprofiler_dispatch_counting_service_data_t`. Callbacks get it by value.
#[repr(C)]
pub struct Dispatch {
    _header: [u64; 3],
    /// On the SDK's clock, once it has run.
    pub times: [u64; 2],
    _info: [u64; 16],
}

/// `rocprofiler_counter_record_t`: the value of one instance of a counter.
#[repr(C)]
pub struct Record {
    pub(super) instance: u64,
    pub(super) value: f64,
    _rest: [u64; 3],
}

/// `rocprofiler_tool_configure_result_t`.
#[repr(C)]
pub struct Tool {
    /// That of this structure.
    pub size: usize,
    /// The only place where services can be set up. It gives 0.
    pub initialize: extern "C" fn(usize, usize) -> c_int,
    /// Called as the process exits.
    pub finalize: Option<extern "C" fn(usize)>,
    /// For both.
    pub data: usize,
}

/// Chooses a dispatch's configuration, and a number for [`OnRecords`].
pub type OnDispatch = unsafe extern "C" fn(Dispatch, &mut Id, &mut u64, Data);
/// Gets a dispatch's records.
pub type OnRecords = unsafe extern "C" fn(Dispatch, *const Record, usize, u64, Data);
pub(super) type OnList<Owner, Item> = unsafe extern "C" fn(Owner, *const Item, usize, Data) -> u32;
pub(super) type CreateConfig = unsafe extern "C" fn(Id, *const Id, usize, &mut Id) -> u32;

functions! {
    pub(super) struct Functions {
        fn rocprofiler_query_available_agents(u32, OnList<u32, *const Agent>, usize, Data);
        fn rocprofiler_iterate_agent_supported_counters(Id, OnList<Id, Id>, Data);
        fn rocprofiler_query_counter_info(Id, u32, &mut CounterInfo);
        fn rocprofiler_query_record_counter_id(u64, &mut Id);
        fn rocprofiler_create_context(&mut Id);
        fn rocprofiler_configure_callback_dispatch_counting_service(Id, OnDispatch, Data, OnRecords, Data);
        fn rocprofiler_start_context(Id);
        fn rocprofiler_get_timestamp(&mut u64);
    }
}

const _: () = {
    assert!(offset_of!(Agent, location) == 108 && offset_of!(Agent, name) == 248);
    assert!(size_of::<Agent>() == 296 && size_of::<CounterInfo>() == 48);
    assert!(size_of::<Dispatch>() == 168 && size_of::<Record>() == 40);
};
