//! Times three frames, prints them, and writes `frames.json` for Perfetto.

mod gpu;

use std::error::Error;
use std::fs::File;

use ash::vk;
use gpu_timer::{GpuTimer, Settings, TraceFile};

fn main() -> Result<(), Box<dyn Error>> {
    let gpu = gpu::Gpu::new(false)?;
    let mut trace = TraceFile::new(File::create("frames.json")?)?;
    // SAFETY: the handles are valid, and the timer is dropped before `gpu`, once the device is idle.
    unsafe {
        let timer = GpuTimer::new(&gpu.instance, gpu.physical, &gpu.device, Settings::default());
        for _ in 0..3 {
            let (commands, usage) = (gpu.begin(Default::default())?, Default::default());
            let mut timing = timer.begin(commands, gpu::FAMILY, usage, "main");
            timing.mark(vk::PipelineStageFlags::TOP_OF_PIPE, "start");
            {
                let _clear = timing.scope("clear");
                gpu.device.cmd_fill_buffer(commands, gpu.buffer, 0, vk::WHOLE_SIZE, 0);
            }
            timing.mark(vk::PipelineStageFlags::BOTTOM_OF_PIPE, "cleared");
            let timed = timing.finish();
            gpu.device.end_command_buffer(commands)?;

            let batch = vk::SubmitInfo::default().command_buffers(std::slice::from_ref(&commands));
            timer.submit(gpu.queue, gpu::FAMILY, &[batch], vk::Fence::null(), &[timed])?;
            timer.end_frame();
        }
        // A real program would poll once a frame, and not wait.
        gpu.device.device_wait_idle()?;
        while let Some(frame) = timer.poll() {
            println!("{frame}");
            trace.add(&frame)?;
        }
    }
    trace.finish()?;
    Ok(())
}
