//! A Vulkan device with one queue and one buffer.
#![allow(dead_code, reason = "each example and test uses a part")]

use std::error::Error;

use ash::prelude::VkResult;
use ash::vk;
use gpu_timer::counters::Source;

pub const FAMILY: u32 = 0;

pub struct Gpu {
    pub instance: ash::Instance,
    pub physical: vk::PhysicalDevice,
    pub device: ash::Device,
    pub queue: vk::Queue,
    pub buffer: vk::Buffer,
    pub pool: vk::CommandPool,
    memory: vk::DeviceMemory,
    pub loader: ash::Entry,
}

impl Gpu {
    /// `is_modern` enables what the timer can profit from.
    pub fn new(is_modern: bool) -> Result<Self, Box<dyn Error>> {
        Self::with_counters(is_modern, None)
    }

    /// Likewise, with what a source of counters needs.
    pub fn with_counters(is_modern: bool, source: Option<Source>) -> Result<Self, Box<dyn Error>> {
        // SAFETY: each object is made as the specification says.
        unsafe {
            let (loader, application) = (
                ash::Entry::load()?,
                vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2),
            );
            let instance = loader.create_instance(
                &vk::InstanceCreateInfo::default().application_info(&application),
                None,
            )?;
            let physical = *instance
                .enumerate_physical_devices()?
                .first()
                .ok_or("there is no Vulkan device")?;
            let queues = [vk::DeviceQueueCreateInfo::default()
                .queue_family_index(FAMILY)
                .queue_priorities(&[1.0])];
            let mut features = vk::PhysicalDeviceVulkan12Features::default()
                .host_query_reset(is_modern)
                .timeline_semaphore(is_modern);
            let mut extensions =
                Vec::from_iter(is_modern.then_some(ash::ext::calibrated_timestamps::NAME.as_ptr()));
            let core = vk::PhysicalDeviceFeatures::default()
                .pipeline_statistics_query(source == Some(Source::Statistics));
            let mut hardware = vk::PhysicalDevicePerformanceQueryFeaturesKHR::default()
                .performance_counter_query_pools(true);
            let mut info = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_features(&core)
                .push_next(&mut features);
            if source == Some(Source::Hardware) {
                extensions.push(ash::khr::performance_query::NAME.as_ptr());
                info = info.push_next(&mut hardware);
            }
            let device = instance.create_device(
                physical,
                &info.enabled_extension_names(&extensions),
                None,
            )?;
            let buffer = device.create_buffer(
                &vk::BufferCreateInfo::default()
                    .size(16 << 20)
                    .usage(vk::BufferUsageFlags::TRANSFER_DST),
                None,
            )?;
            let needs = device.get_buffer_memory_requirements(buffer);
            let info = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(needs.memory_type_bits.trailing_zeros());
            let memory = device.allocate_memory(&info, None)?;
            device.bind_buffer_memory(buffer, memory, 0)?;
            let pool = device.create_command_pool(
                &vk::CommandPoolCreateInfo::default().queue_family_index(FAMILY),
                None,
            )?;
            Ok(Self {
                queue: device.get_device_queue(FAMILY, 0),
                instance,
                physical,
                device,
                buffer,
                pool,
                memory,
                loader,
            })
        }
    }

    /// A new command buffer that has been begun. One thread at a time may record.
    pub fn begin(&self, usage: vk::CommandBufferUsageFlags) -> VkResult<vk::CommandBuffer> {
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(self.pool)
            .command_buffer_count(1);
        // SAFETY: the pool is ours.
        unsafe {
            let commands = self.device.allocate_command_buffers(&info)?[0];
            self.device
                .begin_command_buffer(commands, &vk::CommandBufferBeginInfo::default().flags(usage))
                .map(|()| commands)
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: nothing uses these once the device is idle.
        unsafe {
            _ = self.device.device_wait_idle();
            self.device.destroy_command_pool(self.pool, None);
            self.device.destroy_buffer(self.buffer, None);
            self.device.free_memory(self.memory, None);
            self.device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }
}
