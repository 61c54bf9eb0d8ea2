//! The frame on ash, with gpu-timer.

use ash::vk;
use gpu_timer::{GpuTimer, Settings};

use crate::gpu::{FAMILY, Gpu};
use crate::{Frame, SCOPES};

pub fn frame() -> Frame {
    let gpu = &*Box::leak(Box::new(Gpu::new(false).expect("there is a Vulkan device")));
    // SAFETY: the device is never destroyed.
    let timer =
        unsafe { GpuTimer::new(&gpu.instance, gpu.physical, &gpu.device, Settings::default()) };
    // SAFETY: the buffer is recording until it is submitted, and is freed once the device is idle.
    Box::new(move |is_timed| unsafe {
        let usage = vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT;
        let commands = [gpu.begin(usage).unwrap()];
        let mut timing = is_timed.then(|| timer.begin(commands[0], FAMILY, usage, "frame"));
        for _ in 0..SCOPES {
            let _scope = timing.as_mut().map(|timing| timing.scope("fill"));
            gpu.device.cmd_fill_buffer(commands[0], gpu.buffer, 0, 256, 0);
        }
        let timed = timing.map(|timing| timing.finish());
        gpu.device.end_command_buffer(commands[0]).unwrap();
        let (batches, fence) =
            ([vk::SubmitInfo::default().command_buffers(&commands)], vk::Fence::null());
        match timed {
            Some(timed) => timer
                .submit(gpu.queue, FAMILY, &batches, fence, &[timed])
                .map(|()| timer.end_frame()),
            None => gpu.device.queue_submit(gpu.queue, &batches, fence),
        }
        .unwrap();
        gpu.device.device_wait_idle().unwrap();
        gpu.device.free_command_buffers(gpu.pool, &commands);
        std::iter::from_fn(|| is_timed.then(|| timer.poll())?).map(|frame| frame.ranges.len()).sum()
    })
}
