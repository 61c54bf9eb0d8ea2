//! CUPTI's activity records. Each later version of a record only adds fields, so these are the
//! beginnings that all versions since CUDA 12.0 share.

use std::ffi::{CStr, c_char};

use emberline_capture::Launch;

use crate::occupancy::nvidia::Multiprocessor;

/// The `CUpti_ActivityKind` of copies, fills, kernels, and copies between GPUs.
pub const KINDS: [u32; 4] = [COPY, FILL, KERNEL, PEER_COPY];
const COPY: u32 = 1;
const FILL: u32 = 2;
/// Kernels, without keeping them from running together.
pub const KERNEL: u32 = 10;
/// Kernels, one at a time. Unlike [`KERNEL`], it adds no instructions to them.
pub const SERIAL_KERNEL: u32 = 3;
const PEER_COPY: u32 = 22;

/// `CUpti_ActivityKernel9`.
#[repr(C)]
struct KernelRecord {
    kind: u32,
    _caches: [u8; 2],
    registers: u16,
    _partitioned_cache: [u32; 2],
    times: [u64; 2],
    _completed: u64,
    place: Place,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: [u32; 2],
    local_bytes: u32,
    _local_total: u32,
    correlation: u32,
    _grid_id: u64,
    name: *const c_char,
    _reserved_queued_submitted: [u64; 3],
    _launch_type: u8,
    has_carveout: u8,
    _carveout_and_padding: [u8; 2],
    shared_configured: u32,
    graph_node: u64,
}

/// `CUpti_ActivityMemcpy5`, and `CUpti_ActivityMemset4`, whose second word is its value.
#[repr(C)]
struct CopyRecord {
    kind: u32,
    direction: u8,
    _memories_and_flags: [u8; 3],
    bytes: u64,
    times: [u64; 2],
    place: Place,
    correlation: u32,
    _other: [u32; 4],
    graph_node: u64,
}

/// `CUpti_ActivityMemcpyPtoP4`.
#[repr(C)]
struct PeerCopyRecord {
    _kinds: [u32; 2],
    bytes: u64,
    times: [u64; 2],
    place: Place,
    _ends: [u32; 4],
    correlation: u32,
    _reserved: u64,
    graph_node: u64,
}

/// Where work ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Place {
    /// The device's ordinal.
    pub device: u32,
    /// CUPTI's id of the context.
    pub context: u32,
    /// CUPTI's id of the stream.
    pub stream: u32,
}

/// A kernel and how it was launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The address of its mangled name, which CUPTI keeps for good.
    pub name: usize,
    grid: [u32; 3],
    block: [u32; 3],
    registers: u32,
    shared_bytes: u32,
    local_bytes: u32,
    /// The multiprocessor's shared memory, where the program chose how much there should be.
    carveout: Option<u32>,
}

/// What work was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum What {
    /// A kernel.
    Kernel(Shape),
    /// A copy or a fill, by its name.
    Copy(&'static str),
}

/// One piece of finished work.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    /// What it was.
    pub what: What,
    /// Where it ran.
    pub place: Place,
    /// Its start and its end, or zeros if they are unknown.
    pub times: [u64; 2],
    /// The id of the call that launched it.
    pub correlation: u32,
    /// Its node in a graph, or 0.
    pub graph_node: u64,
    /// The bytes that it moved.
    pub bytes: u64,
}

impl Shape {
    /// With its occupancy on `multiprocessor`.
    pub fn launch(&self, multiprocessor: Option<Multiprocessor>) -> Launch {
        let launch = Launch {
            grid: Some(self.grid),
            block: Some(self.block),
            registers: Some(self.registers),
            shared_bytes: Some(self.shared_bytes),
            local_bytes: Some(self.local_bytes),
            ..Launch::default()
        };
        let configured = |all: Multiprocessor| Multiprocessor {
            shared_bytes: self.carveout.unwrap_or(all.shared_bytes),
            ..all
        };
        Launch {
            occupancy: multiprocessor.and_then(|all| configured(all).occupancy(&launch)),
            ..launch
        }
    }
}

unsafe fn is_named(kernel: &KernelRecord, name: &CStr) -> bool {
    // SAFETY: the caller vouches for the record, whose name is a C string or null.
    !kernel.name.is_null() && unsafe { CStr::from_ptr(kernel.name) } == name
}

/// The work that `record` tells of, if it is of one of our [`KINDS`].
///
/// # Safety
/// `record` came from `cuptiActivityGetNextRecord`.
pub unsafe fn decode(record: *const u32) -> Option<Activity> {
    const DIRECTIONS: [&str; 11] = [
        "memcpy",
        "memcpy HtoD",
        "memcpy DtoH",
        "memcpy HtoA",
        "memcpy AtoH",
        "memcpy AtoA",
        "memcpy AtoD",
        "memcpy DtoA",
        "memcpy DtoD",
        "memcpy HtoH",
        "memcpy PtoP",
    ];
    // SAFETY: a record begins with its kind, and is at least as long as our structure for that.
    Some(unsafe {
        match *record {
            // The range profiler settles the GPU with a kernel of its own.
            SERIAL_KERNEL if is_named(&*record.cast(), c"WaitNs") => return None,
            KERNEL | SERIAL_KERNEL => {
                let kernel @ &KernelRecord {
                    times,
                    place,
                    grid,
                    block,
                    local_bytes,
                    correlation,
                    graph_node,
                    ..
                } = &*record.cast();
                let (registers, shared_bytes) = (
                    kernel.registers.into(),
                    kernel.shared_bytes[0].saturating_add(kernel.shared_bytes[1]),
                );
                let carveout = (kernel.has_carveout != 0).then_some(kernel.shared_configured);
                let shape = Shape {
                    name: kernel.name as usize,
                    grid,
                    block,
                    registers,
                    shared_bytes,
                    local_bytes,
                    carveout,
                };
                Activity {
                    what: What::Kernel(shape),
                    place,
                    times,
                    correlation,
                    graph_node,
                    bytes: 0,
                }
            }
            COPY | FILL => {
                let &CopyRecord {
                    kind,
                    direction,
                    bytes,
                    times,
                    place,
                    correlation,
                    graph_node,
                    ..
                } = &*record.cast();
                let name = if kind == FILL {
                    "memset"
                } else {
                    DIRECTIONS.get(usize::from(direction)).unwrap_or(&DIRECTIONS[0])
                };
                Activity { what: What::Copy(name), place, times, correlation, graph_node, bytes }
            }
            PEER_COPY => {
                let &PeerCopyRecord { bytes, times, place, correlation, graph_node, .. } =
                    &*record.cast();
                Activity {
                    what: What::Copy(DIRECTIONS[10]),
                    place,
                    times,
                    correlation,
                    graph_node,
                    bytes,
                }
            }
            _ => return None,
        }
    })
}
