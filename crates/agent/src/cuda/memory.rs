//! Device memory: plain, managed, from pools, and by virtual-memory handles.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use emberline_capture::PoolKind;
use emberline_channel::Step;
use foldhash::HashMap;

use super::callbacks::Call;
use super::{Tracer, device, graphs};
use crate::gpu::{self, lock};

const OUT_OF_MEMORY: u32 = 2;
/// `CU_MEM_LOCATION_TYPE_DEVICE`.
const ON_DEVICE: u32 = 1;
/// Keeps handles apart from addresses.
const HANDLE: u64 = 1 << 63;

/// What a call does, and so what its arguments are.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// A place for the address, and a size.
    Allocate,
    /// Places for the address and the pitch, a width and a height.
    AllocatePitched,
    /// An address.
    Free,
    /// A place for the handle, a size, and properties.
    Create,
    /// A handle.
    Release,
    /// An address, a size, an offset and a handle.
    Map,
    /// An address and a size.
    Unmap,
}

impl Action {
    pub fn of(call: &str) -> Option<Self> {
        Some(match call {
            "cuMemAlloc" | "cuMemAllocManaged" | "cuMemAllocAsync" | "cuMemAllocFromPoolAsync" => {
                Self::Allocate
            }
            "cuMemAllocPitch" => Self::AllocatePitched,
            "cuMemFree" | "cuMemFreeAsync" => Self::Free,
            "cuMemCreate" => Self::Create,
            "cuMemRelease" => Self::Release,
            "cuMemMap" => Self::Map,
            "cuMemUnmap" => Self::Unmap,
            _ => return None,
        })
    }
}

#[derive(Default)]
struct Blocks {
    /// Each block's GPU, and its users: a handle's memory lasts while it is held or mapped.
    live: HashMap<u64, (u32, u32)>,
    /// The block that is mapped at each address.
    mapped: BTreeMap<u64, u64>,
}

static BLOCKS: LazyLock<Mutex<Blocks>> = LazyLock::new(Mutex::default);

impl Blocks {
    #[inline(always)]
    fn let_go(&mut self, block: u64) {
        let Some((device, users)) = self.live.get_mut(&block) else { return };
        *users -= 1;
        if *users == 0 {
            gpu::memory(Step::Release, PoolKind::GpuMemory, *device, block, 0);
            self.live.remove(&block);
        }
    }
}

/// Releases are sent before the call, since another thread may get the address as it returns.
#[inline(always)]
pub unsafe fn before(action: Action, call: &Call) {
    // SAFETY: the action says which arguments there are.
    let argument = |index: usize| unsafe { *call.arguments.add(index) };
    let blocks = &mut *lock(&BLOCKS);
    match action {
        Action::Free => blocks.let_go(argument(0)),
        Action::Release => blocks.let_go(HANDLE | argument(0)),
        Action::Unmap => {
            while let Some((&address, &block)) =
                blocks.mapped.range(argument(0)..argument(0).saturating_add(argument(1))).next()
            {
                blocks.mapped.remove(&address);
                blocks.let_go(block);
            }
        }
        _ => {}
    }
}

#[inline(always)]
pub unsafe fn after(tracer: &Tracer, action: Action, call: &Call, status: u32) {
    // SAFETY: the action says which arguments there are, and a call that has succeeded has written
    // its results.
    let (argument, result) = unsafe {
        (
            |index: usize| *call.arguments.add(index),
            |index: usize| {
                if status == 0 { *(*call.arguments.add(index) as *const u64) } else { 0 }
            },
        )
    };
    let mut ordinal = 0;
    let (block, size) = match action {
        _ if !matches!(status, 0 | OUT_OF_MEMORY) || graphs::call_was_captured() => return,
        Action::Allocate => (result(0), argument(1)),
        Action::AllocatePitched => {
            (result(0), result(1).max(argument(2)).saturating_mul(argument(3)))
        }
        Action::Create => (if status == 0 { HANDLE | result(0) } else { 0 }, argument(1)),
        Action::Map if status == 0 => {
            let (blocks, block) = (&mut *lock(&BLOCKS), HANDLE | argument(3));
            blocks.live.get_mut(&block).into_iter().for_each(|(_, users)| *users += 1);
            blocks.mapped.insert(argument(0), block);
            return;
        }
        _ => return,
    };
    // SAFETY: `CUmemAllocationProp` has its location in its third and fourth words; and the other call
    // only writes the number.
    let is_known = unsafe {
        if action == Action::Create {
            let [_, _, location, id] = *(argument(2) as *const [u32; 4]);
            ordinal = id;
            location == ON_DEVICE
        } else {
            (tracer.cupti.cuptiGetDeviceId)(call.context, &mut ordinal) == 0
        }
    };
    if let Some(&(device, _)) = device(ordinal).filter(|_| is_known && (block != 0 || status != 0))
    {
        gpu::memory(Step::Allocate, PoolKind::GpuMemory, device, block, size);
        lock(&BLOCKS).live.extend((block != 0).then_some((block, (device, 1))));
    }
}
