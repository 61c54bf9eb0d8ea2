//! Counters in process, on the machine's first Vulkan device.
#![allow(clippy::undocumented_unsafe_blocks, reason = "they are plain uses of Vulkan")]

#[path = "../examples/gpu/mod.rs"]
mod gpu;

use std::sync::mpsc;
use std::time::Duration;

use ash::vk;
use gpu::{FAMILY, Gpu};
use gpu_timer::counters::{Catalog, CounterProfiler, Decoded, Limits, Source};

#[test]
fn decoding_does_not_wait_for_work_that_the_host_has_yet_to_release() {
    let Ok(gpu) = Gpu::with_counters(true, Some(Source::Statistics)) else {
        return eprintln!("skipped: there is no Vulkan device with pipeline statistics");
    };
    let (device, function) = (&gpu.device, gpu.loader.static_fn().get_instance_proc_addr);
    unsafe {
        let catalog =
            Catalog::new(function, &gpu.instance, gpu.physical, FAMILY, Source::Statistics);
        let mut profiler =
            CounterProfiler::new(&gpu.instance, device, catalog, Limits::default()).unwrap();
        profiler.enqueue(&["compute-invocations"], 1, 1).unwrap();
        profiler.begin_pass().unwrap();
        let commands = [gpu.begin(Default::default()).unwrap()];
        profiler.push(commands[0], "nothing").unwrap();
        profiler.pop(commands[0]).unwrap();
        device.end_command_buffer(commands[0]).unwrap();
        let counted = vk::SubmitInfo::default().command_buffers(&commands);
        device.queue_submit(gpu.queue, &[counted], vk::Fence::null()).unwrap();
        profiler.end_pass(gpu.queue).unwrap();
        device.queue_wait_idle(gpu.queue).unwrap();

        let mut timeline =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        let gate = [device.create_semaphore(&info, None).unwrap()];
        let mut value = vk::TimelineSemaphoreSubmitInfo::default().wait_semaphore_values(&[1]);
        let gated = vk::SubmitInfo::default()
            .wait_semaphores(&gate)
            .wait_dst_stage_mask(&[vk::PipelineStageFlags::ALL_COMMANDS])
            .push_next(&mut value);
        device.queue_submit(gpu.queue, &[gated], vk::Fence::null()).unwrap();

        let (done, is_done) = mpsc::channel();
        let (decoded, came_first) = std::thread::scope(|scope| {
            let opener = scope.spawn(move || {
                let came_first = is_done.recv_timeout(Duration::from_secs(20)).is_ok();
                let open = vk::SemaphoreSignalInfo::default().semaphore(gate[0]).value(1);
                device.signal_semaphore(&open).unwrap();
                came_first
            });
            let decoded = profiler.decode().unwrap();
            _ = done.send(());
            (decoded, opener.join().unwrap())
        });
        device.device_wait_idle().unwrap();
        device.destroy_semaphore(gate[0], None);
        assert!(came_first);
        let Decoded::Request(sample, _) = decoded else { panic!("{decoded:?}") };
        assert_eq!(sample.ranges[0].values, [Some(0.0)]);
    }
}
