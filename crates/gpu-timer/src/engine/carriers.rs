//! Our own command buffers and fences, which are used again once their work is done.

use ash::vk::{self, Handle};

/// The longest that destruction waits for a fence of ours, which follows the caller's own closely.
const LAST_WAIT: u64 = 2_000_000_000;

struct Family {
    index: u32,
    pool: vk::CommandPool,
    free: Vec<vk::CommandBuffer>,
}

#[derive(Default)]
pub(super) struct Carriers {
    families: Vec<Family>,
    free_fences: Vec<vk::Fence>,
    busy_fences: Vec<vk::Fence>,
}

impl Carriers {
    /// A command buffer for `family`, which has been begun.
    pub fn begin(&mut self, device: &ash::Device, family: u32) -> Option<vk::CommandBuffer> {
        // SAFETY: the device is alive, and `self` keeps other threads from our pools.
        unsafe {
            if !self.families.iter().any(|known| known.index == family) {
                let flags = vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER
                    | vk::CommandPoolCreateFlags::TRANSIENT;
                let pool = device
                    .create_command_pool(
                        &vk::CommandPoolCreateInfo::default()
                            .queue_family_index(family)
                            .flags(flags),
                        None,
                    )
                    .ok()?;
                self.families.push(Family { index: family, pool, free: Vec::new() });
            }
            let family = self.families.iter_mut().find(|known| known.index == family)?;
            let commands = family.free.pop().or_else(|| {
                let info = vk::CommandBufferAllocateInfo::default()
                    .command_pool(family.pool)
                    .command_buffer_count(1);
                let commands = device.allocate_command_buffers(&info).ok()?[0];
                // Beneath the loader, nobody else gives the new object its device's dispatch table.
                (commands.as_raw() as *mut usize)
                    .write((device.handle().as_raw() as *const usize).read());
                Some(commands)
            })?;
            let once = vk::CommandBufferBeginInfo::default()
                .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
            device.begin_command_buffer(commands, &once).ok().map(|()| commands)
        }
    }

    /// Takes back command buffers that are not pending.
    pub fn give_back(&mut self, family: u32, commands: &mut Vec<vk::CommandBuffer>) {
        self.families
            .iter_mut()
            .filter(|known| known.index == family)
            .for_each(|known| known.free.append(commands));
    }

    /// A fence that is not signalled.
    pub fn fence(&mut self, device: &ash::Device) -> Option<vk::Fence> {
        // SAFETY: the device is alive.
        let fence = self
            .free_fences
            .pop()
            .or_else(|| unsafe { device.create_fence(&Default::default(), None) }.ok())?;
        self.busy_fences.push(fence);
        Some(fence)
    }

    /// Takes back a fence that is not pending.
    pub fn give_back_fence(&mut self, device: &ash::Device, fence: vk::Fence) {
        self.busy_fences.retain(|&other| other != fence);
        // SAFETY: the fence is ours, and not pending.
        unsafe {
            match device.reset_fences(&[fence]) {
                Ok(()) => self.free_fences.push(fence),
                Err(_) => device.destroy_fence(fence, None),
            }
        }
    }

    pub unsafe fn destroy(&mut self, device: &ash::Device) {
        // SAFETY: the caller promises that all work has finished.
        unsafe {
            if !self.busy_fences.is_empty() {
                // After a lost device there is nothing to wait for, and nothing else to do.
                let _ = device.wait_for_fences(&self.busy_fences, true, LAST_WAIT);
            }
            self.busy_fences
                .drain(..)
                .chain(self.free_fences.drain(..))
                .for_each(|fence| device.destroy_fence(fence, None));
            self.families
                .drain(..)
                .for_each(|family| device.destroy_command_pool(family.pool, None));
        }
    }
}
