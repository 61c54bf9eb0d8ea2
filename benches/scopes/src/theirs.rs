//! The frame on wgpu, with wgpu-profiler.

use wgpu_profiler::{GpuProfiler, GpuProfilerSettings};

use crate::{Frame, SCOPES};

pub fn frame() -> Frame {
    let adapter =
        pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default()));
    let wanted = wgpu::DeviceDescriptor {
        required_features: GpuProfiler::ALL_WGPU_TIMER_FEATURES,
        ..Default::default()
    };
    let (device, queue) = pollster::block_on(adapter.unwrap().request_device(&wanted)).unwrap();
    let usage = wgpu::BufferUsages::COPY_DST;
    let buffer = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 256,
        usage,
        mapped_at_creation: false,
    });
    // Its debug groups are left out, since ours has none.
    let settings = GpuProfilerSettings { enable_debug_groups: false, ..Default::default() };
    let mut profiler = GpuProfiler::new(&device, settings).unwrap();
    Box::new(move |is_timed| {
        let mut encoder = device.create_command_encoder(&Default::default());
        for _ in 0..SCOPES {
            if is_timed {
                profiler.scope("fill", &mut encoder).clear_buffer(&buffer, 0, None);
            } else {
                encoder.clear_buffer(&buffer, 0, None);
            }
        }
        if is_timed {
            profiler.resolve_queries(&mut encoder);
        }
        queue.submit([encoder.finish()]);
        if is_timed {
            profiler.end_frame().unwrap();
        }
        device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        let finished =
            is_timed.then(|| profiler.process_finished_frame(queue.get_timestamp_period()));
        finished.flatten().map_or(0, |scopes| scopes.len())
    })
}
