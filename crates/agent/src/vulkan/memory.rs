//! Device memory.

use std::ffi::c_void;

use ash::vk::{self, Handle};
use emberline_capture::PoolKind;
use emberline_channel::Step;

use super::device::Device;
use crate::gpu;
use crate::thread::own_work;

#[inline(always)]
fn report(step: Step, device: &Device, memory: vk::DeviceMemory, size: u64) {
    // Two devices of one GPU may use the same handles.
    let address =
        if memory.is_null() { 0 } else { memory.as_raw() ^ device.handle.as_raw().rotate_left(32) };
    own_work(|| gpu::memory(step, PoolKind::GpuMemory, device.gpu, address, size));
}

hooks! {
    |device, next| [vkAllocateMemory](handle: vk::Device, info: &vk::MemoryAllocateInfo, allocator: *const c_void, memory: *mut vk::DeviceMemory) -> vk::Result {
        let result = next(handle, info, allocator, memory);
        match result {
            vk::Result::SUCCESS => report(Step::Allocate, device, *memory, info.allocation_size),
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY | vk::Result::ERROR_TOO_MANY_OBJECTS => {
                report(Step::Allocate, device, vk::DeviceMemory::null(), info.allocation_size);
            }
            _ => {}
        }
        result
    }

    |device, next| [vkFreeMemory](handle: vk::Device, memory: vk::DeviceMemory, allocator: *const c_void) -> () {
        if !memory.is_null() {
            report(Step::Release, device, memory, 0);
        }
        next(handle, memory, allocator)
    }
}
