//! Memory from the pools of a GPU.

use std::sync::{LazyLock, Mutex};

use emberline_capture::PoolKind;
use emberline_channel::Step;
use foldhash::HashMap;

use super::api::{Handle, Status};
use super::{gpus, real};
use crate::gpu::{self, lock};
use crate::thread::own_work;

const OUT_OF_RESOURCES: Status = 0x1008;

/// The GPU of each live block.
static BLOCKS: LazyLock<Mutex<HashMap<usize, u32>>> = LazyLock::new(Mutex::default);

pub unsafe extern "C" fn allocate(
    pool: Handle,
    bytes: usize,
    flags: u32,
    result: *mut usize,
) -> Status {
    // SAFETY: the arguments are the program's.
    let status = unsafe { (real().allocate)(pool, bytes, flags, result) };
    own_work(|| {
        let device = gpus().iter().find(|gpu| gpu.pools.contains(&pool))?.id;
        let address = if status == 0 {
            // SAFETY: the call has written the address.
            unsafe { *result }
        } else {
            (status == OUT_OF_RESOURCES).then_some(0)?
        };
        gpu::memory(Step::Allocate, PoolKind::GpuMemory, device, address as u64, bytes as u64);
        lock(&BLOCKS).insert(address, device)
    });
    status
}

pub unsafe extern "C" fn free(address: usize) -> Status {
    own_work(|| {
        let device = lock(&BLOCKS).remove(&address);
        device.map(|device| {
            gpu::memory(Step::Release, PoolKind::GpuMemory, device, address as u64, 0)
        })
    });
    // SAFETY: the argument is the program's.
    unsafe { (real().free)(address) }
}
