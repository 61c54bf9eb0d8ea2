//! A Vulkan layer that times command buffers, passes and labels with `gpu-timer`'s engine.
//!
//! Commands that only set state, and draws unless they are asked for, are not intercepted at all.

#[macro_use]
mod table;

mod actions;
mod additions;
mod commands;
mod counters;
mod create;
mod device;
mod frames;
mod memory;
mod names;
mod passes;
mod pipelines;
mod queues;

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use ash::vk;
use emberline_capture::SpanKind;
use emberline_channel::Origin;

use crate::gpu::Name;
use crate::process;

/// What a range is, and who recorded it.
#[derive(Clone)]
struct Tag {
    kind: SpanKind,
    name: Name,
    origin: Origin,
    /// For a command buffer, the counters of this run of it.
    run: Option<Arc<counters::Run>>,
}

impl Tag {
    /// For a range that the current thread is recording.
    #[inline(always)]
    fn here(kind: SpanKind, name: Name) -> Self {
        Self { kind, name, origin: crate::gpu::origin(), run: None }
    }
}

/// `VkNegotiateLayerInterface`.
#[repr(C)]
struct Negotiation {
    kind: u32,
    next: *mut c_void,
    version: u32,
    instance_function: vk::PFN_vkGetInstanceProcAddr,
    device_function: vk::PFN_vkGetDeviceProcAddr,
    physical_device_function: *const c_void,
}

/// The manifest names this, so that no symbol of ours can be taken for the loader's.
#[unsafe(no_mangle)]
extern "system" fn emberline_negotiate_layer(negotiation: &mut Negotiation) -> vk::Result {
    if negotiation.version < 2 {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    }
    process::attached();
    negotiation.version = 2;
    (negotiation.instance_function, negotiation.device_function) =
        (instance_function, device_function);
    negotiation.physical_device_function = std::ptr::null();
    vk::Result::SUCCESS
}

fn erase(function: *const ()) -> vk::PFN_vkVoidFunction {
    // SAFETY: callers turn it back into its own type.
    unsafe { std::mem::transmute::<*const (), vk::PFN_vkVoidFunction>(function) }
}

unsafe extern "system" fn instance_function(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: as Vulkan demands of the caller.
    unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"vkGetInstanceProcAddr" => erase(instance_function as _),
            b"vkGetDeviceProcAddr" => erase(device_function as _),
            b"vkCreateInstance" => erase(create::create_instance as _),
            b"vkDestroyInstance" => erase(create::destroy_instance as _),
            b"vkCreateDevice" => erase(create::create_device as _),
            // The loader asks here for the device functions of instance extensions.
            text => {
                let next = (create::instance(instance)?.function)(instance, name)?;
                table::hook(text).filter(|_| table::is_of_instance(text)).map_or(Some(next), erase)
            }
        }
    }
}

unsafe extern "system" fn device_function(
    device: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: as Vulkan demands of the caller.
    unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"vkGetDeviceProcAddr" => erase(device_function as _),
            b"vkCmdBeginRangeEMBERLINE" => erase(names::begin_range as _),
            b"vkCmdEndRangeEMBERLINE" => erase(names::end_range as _),
            b"vkCmdMarkEMBERLINE" => erase(names::mark as _),
            b"vkEndFrameEMBERLINE" => erase(frames::end_library_frame as _),
            text => {
                let next = (device::of(device).function)(device, name)?;
                table::hook(text).map_or(Some(next), erase)
            }
        }
    }
}
