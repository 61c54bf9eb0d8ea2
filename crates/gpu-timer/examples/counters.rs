//! Counts two nested ranges with all the hardware's counters. `counters statistics` takes the pipeline's.

mod gpu;

use std::error::Error;

use ash::vk;
use gpu_timer::counters::{Catalog, CounterProfiler, Decoded, Limits, Source};

fn main() -> Result<(), Box<dyn Error>> {
    let source = if std::env::args().len() > 1 { Source::Statistics } else { Source::Hardware };
    let gpu = gpu::Gpu::with_counters(true, Some(source))?;
    // SAFETY: the handles are valid, and the profiler is dropped before `gpu`, once the device is idle.
    unsafe {
        let function = gpu.loader.static_fn().get_instance_proc_addr;
        let catalog = Catalog::new(function, &gpu.instance, gpu.physical, gpu::FAMILY, source);
        let names: Vec<String> =
            catalog.counters().iter().map(|counter| counter.name.clone()).collect();
        let mut profiler =
            CounterProfiler::new(&gpu.instance, &gpu.device, catalog, Limits::default())?;
        profiler.enqueue(&names.iter().map(String::as_str).collect::<Vec<_>>(), 2, 3)?;
        for frame in 1.. {
            let (mut chain, commands) = (profiler.begin_pass()?, gpu.begin(Default::default())?);
            profiler.push(commands, "frame")?;
            profiler.push(commands, "clear")?;
            gpu.device.cmd_fill_buffer(commands, gpu.buffer, 0, vk::WHOLE_SIZE, 0);
            profiler.pop(commands)?;
            profiler.pop(commands)?;
            gpu.device.end_command_buffer(commands)?;
            let batch = vk::SubmitInfo::default().command_buffers(std::slice::from_ref(&commands));
            let batch = chain.as_mut().map_or(batch, |chain| batch.push_next(chain));
            gpu.device.queue_submit(gpu.queue, &[batch], vk::Fence::null())?;
            profiler.end_pass(gpu.queue)?;

            // A real program would not wait, and would find the results some frames later.
            gpu.device.device_wait_idle()?;
            if let Decoded::Request(_, results) = profiler.decode()? {
                println!("{frame} frames");
                for range in results.ranges {
                    for (name, values) in names.iter().zip(range.counters) {
                        println!("{}: {name}: {:?}", range.name, values.map(|values| values.mean));
                    }
                }
                break;
            }
        }
    }
    Ok(())
}
