//! Submits, the waits for them, and the reporting of their results.

use std::ffi::c_void;
use std::sync::Mutex;

use ash::vk;
use emberline_capture::SpanKind;
use emberline_channel::{Loss, Message, Place, Value, Work, monotonic};
use foldhash::HashMap;
use gpu_timer::engine::{Batch, Finished, slice};

use super::device::Device;
use super::{Tag, commands, counters, frames};
use crate::gpu::{self, Name, lock};
use crate::thread::{self, own_work};

struct Queue {
    family: u32,
    id: u32,
    name: Name,
    /// The clock's error as the recorder knows it, if it knows of the queue.
    announced: Option<u64>,
}

#[derive(Default)]
pub struct Queues(Mutex<HashMap<vk::Queue, Queue>>);

/// The ticket of a submit outside the windows. Others have their time.
const UNWANTED: u64 = 0;

impl Queues {
    fn add(&self, queue: vk::Queue, family: u32, index: u32) {
        let name = format!("queue {family}.{index}").into();
        lock(&self.0).entry(queue).or_insert_with(|| Queue {
            family,
            id: gpu::new_id(),
            name,
            announced: None,
        });
    }

    fn family(&self, queue: vk::Queue) -> Option<u32> {
        lock(&self.0).get(&queue).map(|queue| queue.family)
    }
}

impl Queue {
    fn announce(&mut self, device: &Device, clock_error: u64) {
        self.announced = Some(clock_error);
        gpu::send(&Message::Queue {
            id: self.id,
            device: device.gpu,
            name: &self.name,
            clock_error,
        });
    }
}

pub fn name(device: &Device, queue: vk::Queue, name: Name) {
    if let Some(queue) = lock(&device.queues.0).get_mut(&queue) {
        queue.name = name;
        queue.announced.into_iter().for_each(|error| queue.announce(device, error));
    }
}

pub fn label(device: &Device, queue: vk::Queue, label: Option<Tag>) {
    device
        .queues
        .family(queue)
        .into_iter()
        .for_each(|family| device.engine.label_queue(queue, family, label.clone()));
}

/// Sends the results of the submits that have finished.
pub fn report(device: &Device) {
    device.engine.poll(|finished| {
        let values = device.counters.as_ref().map(|_| counters::values(device, &finished.ranges));
        (finished.ticket != UNWANTED).then(|| send(device, finished, values.unwrap_or_default()));
    });
}

fn send(device: &Device, finished: Finished<Tag>, values: Vec<Vec<Value>>) -> Option<()> {
    gpu::send(&Message::Outstanding { change: -1 });
    gpu::count_loss(Loss::InvalidTimestamps, finished.invalid);
    gpu::count_loss(Loss::UntimedGpuWork, finished.untimed);
    let mut queues = lock(&device.queues.0);
    let queue = queues.get_mut(&finished.queue)?;
    if finished.ranges.iter().any(|range| range.times.is_some())
        && queue.announced < Some(finished.clock_error)
    {
        queue.announce(device, finished.clock_error);
    }
    let (place, mut paths) = (Place::Queue(queue.id), Vec::with_capacity(finished.ranges.len()));
    drop(queues);
    let mut values = values.into_iter();
    for range in finished.ranges {
        let (Tag { kind, name, origin, .. }, values) = (range.tag, values.next());
        let path = gpu::path(range.parent.map_or(0, |parent| paths[parent]), kind, name, None);
        paths.push(path);
        if let Some((start, end)) = range.times {
            gpu::send(&Message::Work {
                place,
                work: Work {
                    start,
                    end,
                    path,
                    origin,
                    nested: range.nested,
                    issued: finished.ticket,
                    amount: 0,
                },
            });
            if let Some(values) = values.filter(|values| !values.is_empty()) {
                gpu::send(&Message::Measured { path, origin, start, values });
            }
        }
    }
    Some(())
}

#[inline(always)]
unsafe fn submit<B: Batch>(
    device: &Device,
    queue: vk::Queue,
    call: &'static str,
    work: (&[B], vk::Fence),
    next: impl Fn(&[B], vk::Fence) -> vk::Result,
) -> vk::Result {
    // SAFETY: the batches are as Vulkan demands.
    let has_work = work.0.iter().any(|batch| !unsafe { batch.entries() }.is_empty());
    let Some(family) = device.queues.family(queue).filter(|_| has_work) else {
        return next(work.0, work.1);
    };
    // What the driver allocates is the program's, and its answer stands whatever becomes of ours.
    let answer = std::cell::Cell::new(None);
    let real = |batches: &[B], fence| {
        let was_own = thread::current().is_own_work.replace(false);
        let result = next(batches, fence);
        thread::current().is_own_work.set(was_own);
        answer.set(answer.get().or(Some(result)));
        result
    };
    own_work(|| {
        let (origin, start) = (gpu::is_recording().then(gpu::origin), monotonic());
        if !device.engine.can_time(family) {
            gpu::note(&format!(
                "Vulkan queue family {family} cannot take timestamps here, so its work is not timed."
            ));
        }
        // SAFETY: likewise.
        let mut counted = unsafe { counters::Submit::new(device, work.0) };
        let with_passes = counted.with_passes(work.0);
        let find = |buffer| {
            let ((recorded, name), run) = (commands::recorded(buffer)?, counted.take(buffer));
            Some((
                recorded,
                Tag {
                    kind: SpanKind::CommandBuffer,
                    name,
                    origin: origin.unwrap_or_default(),
                    run,
                },
            ))
        };
        // SAFETY: likewise, and the queue is of that family.
        let submitted = unsafe {
            device.engine.submit(
                (queue, family),
                (with_passes.as_deref().unwrap_or(work.0), work.1),
                origin.map_or(UNWANTED, |_| start),
                find,
                real,
            )
        };
        let number = frames::count_submit(start);
        if let (Some(origin), Ok(is_timed)) = (origin, submitted) {
            gpu::thread_span(SpanKind::Submit, call, origin, (start, monotonic()), number);
            gpu::send(&Message::Outstanding { change: is_timed.into() });
        }
        report(device);
    });
    answer.get().unwrap_or_else(|| next(work.0, work.1))
}

/// Shows a call that may block as a wait on the CPU. After it, work may have finished.
#[inline(always)]
pub fn wait(
    device: &Device,
    call: &'static str,
    timeout: u64,
    real: impl FnOnce() -> vk::Result,
) -> vk::Result {
    let start = monotonic();
    let result = real();
    let end = monotonic();
    own_work(|| {
        if timeout > 0 && gpu::is_recording() {
            gpu::thread_span(SpanKind::Wait, call, gpu::origin(), (start, end), 0);
        }
        if result == vk::Result::SUCCESS {
            report(device);
        }
    });
    result
}

hooks! {
    |device, next| [vkGetDeviceQueue](handle: vk::Device, family: u32, index: u32, queue: *mut vk::Queue) -> () {
        next(handle, family, index, queue);
        device.queues.add(*queue, family, index)
    }

    |device, next| [vkGetDeviceQueue2](handle: vk::Device, info: &vk::DeviceQueueInfo2, queue: *mut vk::Queue) -> () {
        next(handle, info, queue);
        device.queues.add(*queue, info.queue_family_index, info.queue_index)
    }

    |device, next| [vkQueueSubmit](queue: vk::Queue, count: u32, batches: *const vk::SubmitInfo, fence: vk::Fence) -> vk::Result {
        submit(device, queue, NAME, (slice(batches, count), fence), |batches, fence| next(queue, batches.len() as u32, batches.as_ptr(), fence))
    }

    |device, next| [vkQueueSubmit2, vkQueueSubmit2KHR](queue: vk::Queue, count: u32, batches: *const vk::SubmitInfo2, fence: vk::Fence) -> vk::Result {
        submit(device, queue, NAME, (slice(batches, count), fence), |batches, fence| next(queue, batches.len() as u32, batches.as_ptr(), fence))
    }

    |device, next| [vkWaitForFences](handle: vk::Device, count: u32, fences: *const c_void, all: u32, timeout: u64) -> vk::Result {
        wait(device, NAME, timeout, || next(handle, count, fences, all, timeout))
    }

    |device, next| [vkWaitSemaphores, vkWaitSemaphoresKHR](handle: vk::Device, info: *const c_void, timeout: u64) -> vk::Result {
        wait(device, NAME, timeout, || next(handle, info, timeout))
    }

    |device, next| [vkQueueWaitIdle](queue: vk::Queue) -> vk::Result {
        wait(device, NAME, u64::MAX, || next(queue))
    }

    |device, next| [vkDeviceWaitIdle](handle: vk::Device) -> vk::Result {
        wait(device, NAME, u64::MAX, || next(handle))
    }
}
