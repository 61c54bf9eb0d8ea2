//! The demo's GPU side: labelled clears and blits, which need no shader and no window.

use std::ffi::CStr;

use anyhow::{Context, Result};
use ash::vk;

const SIDE: u32 = 512;
const LAYOUT: vk::ImageLayout = vk::ImageLayout::GENERAL;
const COLOUR: vk::ImageSubresourceRange = vk::ImageSubresourceRange {
    aspect_mask: vk::ImageAspectFlags::COLOR,
    base_mip_level: 0,
    level_count: 1,
    base_array_layer: 0,
    layer_count: 1,
};

pub struct Renderer {
    _entry: ash::Entry,
    instance: ash::Instance,
    device: ash::Device,
    labels: ash::ext::debug_utils::Device,
    queue: vk::Queue,
    pool: vk::CommandPool,
    commands: vk::CommandBuffer,
    images: Vec<(vk::Image, vk::DeviceMemory)>,
}

impl Renderer {
    #[inline(never)]
    pub fn new() -> Result<Self> {
        // SAFETY: the system's loader is trusted, and each object is used as the specification says.
        unsafe {
            let entry = ash::Entry::load()?;
            let extensions = [ash::ext::debug_utils::NAME.as_ptr()];
            let instance = entry.create_instance(
                &vk::InstanceCreateInfo::default().enabled_extension_names(&extensions),
                None,
            )?;
            let graphics = |gpu| {
                let families = instance.get_physical_device_queue_family_properties(gpu);
                Some((
                    gpu,
                    families
                        .iter()
                        .position(|family| family.queue_flags.contains(vk::QueueFlags::GRAPHICS))?
                        as u32,
                ))
            };
            let (gpu, family) = instance
                .enumerate_physical_devices()?
                .into_iter()
                .find_map(graphics)
                .context("no device")?;
            let queues = [vk::DeviceQueueCreateInfo::default()
                .queue_family_index(family)
                .queue_priorities(&[1.0])];
            let device = instance.create_device(
                gpu,
                &vk::DeviceCreateInfo::default().queue_create_infos(&queues),
                None,
            )?;
            let pool = vk::CommandPoolCreateInfo::default()
                .queue_family_index(family)
                .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER);
            let pool = device.create_command_pool(&pool, None)?;
            Ok(Self {
                commands: device.allocate_command_buffers(
                    &vk::CommandBufferAllocateInfo::default()
                        .command_pool(pool)
                        .command_buffer_count(1),
                )?[0],
                images: vec![create_image(&device)?, create_image(&device)?],
                labels: ash::ext::debug_utils::Device::new(&instance, &device),
                queue: device.get_device_queue(family, 0),
                _entry: entry,
                instance,
                device,
                pool,
            })
        }
    }

    /// One frame has far more blur than the others.
    #[inline(never)]
    pub fn draw(&self, frame: u32) -> Result<()> {
        let (device, commands) = (&self.device, [self.commands]);
        // SAFETY: as in `new`.
        unsafe {
            device.begin_command_buffer(self.commands, &vk::CommandBufferBeginInfo::default())?;
            self.clear_scene();
            self.labelled(c"post-processing", || {
                self.blur(if frame == 42 { 8 } else { 1 });
                self.labelled(c"tone mapping", || self.blit(1, SIDE));
            });
            device.end_command_buffer(self.commands)?;
            device.queue_submit(
                self.queue,
                &[vk::SubmitInfo::default().command_buffers(&commands)],
                vk::Fence::null(),
            )?;
            Ok(device.queue_wait_idle(self.queue)?)
        }
    }

    #[inline(always)]
    fn labelled(&self, name: &CStr, record: impl FnOnce()) {
        // SAFETY: the command buffer is recording.
        unsafe {
            self.labels.cmd_begin_debug_utils_label(
                self.commands,
                &vk::DebugUtilsLabelEXT::default().label_name(name),
            )
        };
        record();
        // SAFETY: likewise.
        unsafe { self.labels.cmd_end_debug_utils_label(self.commands) };
    }

    #[inline(never)]
    fn clear_scene(&self) {
        self.labelled(c"scene", || {
            self.barrier(vk::ImageLayout::UNDEFINED);
            // SAFETY: the command buffer is recording.
            unsafe {
                self.device.cmd_clear_color_image(
                    self.commands,
                    self.images[0].0,
                    LAYOUT,
                    &vk::ClearColorValue { float32: [0.9, 0.4, 0.1, 1.0] },
                    &[COLOUR],
                )
            };
        });
    }

    #[inline(never)]
    fn blur(&self, rounds: u32) {
        self.labelled(c"blur", || {
            (0..2 * rounds as usize + 1).for_each(|round| self.blit(round % 2, SIDE / 2))
        });
    }

    fn blit(&self, from: usize, side: u32) {
        let corners =
            |side| [vk::Offset3D::default(), vk::Offset3D { x: side as i32, y: side as i32, z: 1 }];
        let layer =
            vk::ImageSubresourceLayers::default().aspect_mask(COLOUR.aspect_mask).layer_count(1);
        let region = vk::ImageBlit {
            src_subresource: layer,
            src_offsets: corners(side),
            dst_subresource: layer,
            dst_offsets: corners(SIDE),
        };
        self.barrier(LAYOUT);
        // SAFETY: the command buffer is recording.
        unsafe {
            self.device.cmd_blit_image(
                self.commands,
                self.images[from].0,
                LAYOUT,
                self.images[1 - from].0,
                LAYOUT,
                &[region],
                vk::Filter::LINEAR,
            )
        };
    }

    fn barrier(&self, old_layout: vk::ImageLayout) {
        let (stage, access) = (
            vk::PipelineStageFlags::TRANSFER,
            vk::AccessFlags::TRANSFER_READ | vk::AccessFlags::TRANSFER_WRITE,
        );
        let barrier = vk::ImageMemoryBarrier::default()
            .src_access_mask(access)
            .dst_access_mask(access)
            .old_layout(old_layout)
            .new_layout(LAYOUT);
        let barriers: Vec<_> = self
            .images
            .iter()
            .map(|&(image, _)| barrier.image(image).subresource_range(COLOUR))
            .collect();
        // SAFETY: the command buffer is recording.
        unsafe {
            self.device.cmd_pipeline_barrier(
                self.commands,
                stage,
                stage,
                vk::DependencyFlags::empty(),
                &[],
                &[],
                &barriers,
            )
        };
    }
}

#[inline(never)]
fn create_image(device: &ash::Device) -> Result<(vk::Image, vk::DeviceMemory)> {
    let image = vk::ImageCreateInfo::default()
        .image_type(vk::ImageType::TYPE_2D)
        .format(vk::Format::R8G8B8A8_UNORM)
        .extent(vk::Extent3D { width: SIDE, height: SIDE, depth: 1 })
        .mip_levels(1)
        .array_layers(1)
        .samples(vk::SampleCountFlags::TYPE_1)
        .usage(vk::ImageUsageFlags::TRANSFER_SRC | vk::ImageUsageFlags::TRANSFER_DST);
    // SAFETY: each object is used as the specification says.
    unsafe {
        let image = device.create_image(&image, None)?;
        let needs = device.get_image_memory_requirements(image);
        let memory = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(needs.memory_type_bits.trailing_zeros());
        let memory = device.allocate_memory(&memory, None)?;
        device.bind_image_memory(image, memory, 0)?;
        Ok((image, memory))
    }
}

impl Drop for Renderer {
    fn drop(&mut self) {
        // SAFETY: the queue is idle after every frame, and nothing is used again.
        unsafe {
            for &(image, memory) in &self.images {
                self.device.destroy_image(image, None);
                self.device.free_memory(memory, None);
            }
            self.device.destroy_command_pool(self.pool, None);
            self.device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }
}
