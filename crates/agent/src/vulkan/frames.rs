//! Frames: one for each present to a surface, or while nothing is presented, one for each submit.

use std::ffi::c_void;
use std::sync::Mutex;

use ash::vk;
use emberline_capture::{SpanKind, Time};
use emberline_channel::{Message, Place, Work, monotonic};
use gpu_timer::engine::slice;

use super::queues::wait;
use crate::gpu::{self, lock};
use crate::process;
use crate::thread::own_work;

/// The frames of one surface, which go on through the swapchains that resizing makes. Those that
/// `gpu-timer` ends have no surface.
struct Sequence {
    surface: vk::SurfaceKHR,
    swapchains: Vec<vk::SwapchainKHR>,
    presented: u64,
    last_end: Time,
}

struct Frames {
    sequences: Vec<Sequence>,
    submits: u64,
    first_submit: Time,
    /// Whether `--frames` has the window open, once it has had a say.
    is_open: Option<bool>,
}

static FRAMES: Mutex<Frames> =
    Mutex::new(Frames { sequences: Vec::new(), submits: 0, first_submit: 0, is_open: None });

impl Frames {
    /// Opens or closes the window of `--frames` for the frame that is beginning.
    fn follow_window(&mut self) {
        let Some((link, (first, end))) =
            process::link().and_then(|link| Some((link, link.settings.frames?)))
        else {
            return;
        };
        let number =
            self.sequences.iter().map(|sequence| sequence.presented).max().unwrap_or(self.submits);
        let is_open = (first..end).contains(&number);
        if self.is_open.replace(is_open) != Some(is_open) && !link.region.is_closed() {
            link.region.set_paused(!is_open);
        }
    }

    fn sequence(&mut self, surface: vk::SurfaceKHR, start: Time) -> usize {
        self.sequences.iter().position(|sequence| sequence.surface == surface).unwrap_or_else(
            || {
                self.sequences.push(Sequence {
                    surface,
                    swapchains: Vec::new(),
                    presented: 0,
                    last_end: start,
                });
                self.sequences.len() - 1
            },
        )
    }

    #[inline(always)]
    fn end_frames(&mut self, sequences: &[usize]) {
        let (end, origin) = (monotonic(), gpu::is_recording().then(gpu::origin));
        for &number in sequences {
            let sequence = &mut self.sequences[number];
            let (start, amount) =
                (std::mem::replace(&mut sequence.last_end, end), sequence.presented);
            sequence.presented += 1;
            if let Some(origin) = origin {
                let work = Work {
                    start,
                    end,
                    path: gpu::path(0, SpanKind::Frame, "frame".into(), None),
                    origin,
                    amount,
                    ..Work::default()
                };
                gpu::send(&Message::Work { place: Place::Swapchain(number as u32), work });
            }
        }
        self.follow_window();
    }
}

/// Gives the number of a submit that began at `start`.
pub fn count_submit(start: Time) -> u64 {
    let mut frames = lock(&FRAMES);
    frames.submits += 1;
    frames.first_submit = if frames.submits == 1 { start } else { frames.first_submit };
    frames.follow_window();
    frames.submits - 1
}

pub extern "system" fn end_library_frame(_: vk::Device) {
    own_work(|| {
        let mut frames = lock(&FRAMES);
        if frames.submits > 0
            && frames.sequences.iter().all(|sequence| sequence.surface == vk::SurfaceKHR::null())
        {
            let start = frames.first_submit;
            let sequence = frames.sequence(vk::SurfaceKHR::null(), start);
            frames.end_frames(&[sequence]);
        }
    });
}

hooks! {
    |device, next| [vkCreateSwapchainKHR](handle: vk::Device, info: &vk::SwapchainCreateInfoKHR, allocator: *const c_void, swapchain: &mut vk::SwapchainKHR) -> vk::Result {
        let result = next(handle, info, allocator, swapchain);
        if result == vk::Result::SUCCESS {
            let mut frames = lock(&FRAMES);
            let sequence = frames.sequence(info.surface, monotonic());
            frames.sequences[sequence].swapchains.push(*swapchain);
            frames.follow_window();
        }
        result
    }

    |device, next| [vkDestroySwapchainKHR](handle: vk::Device, swapchain: vk::SwapchainKHR, allocator: *const c_void) -> () {
        lock(&FRAMES).sequences.iter_mut().for_each(|sequence| sequence.swapchains.retain(|&other| other != swapchain));
        next(handle, swapchain, allocator)
    }

    |device, next| [vkAcquireNextImageKHR](handle: vk::Device, swapchain: u64, timeout: u64, semaphore: u64, fence: u64, index: *mut u32) -> vk::Result {
        wait(device, NAME, timeout, || next(handle, swapchain, timeout, semaphore, fence, index))
    }

    |device, next| [vkAcquireNextImage2KHR](handle: vk::Device, info: &vk::AcquireNextImageInfoKHR, index: *mut u32) -> vk::Result {
        wait(device, NAME, info.timeout, || next(handle, info, index))
    }

    |device, next| [vkWaitForPresentKHR](handle: vk::Device, swapchain: u64, id: u64, timeout: u64) -> vk::Result {
        wait(device, NAME, timeout, || next(handle, swapchain, id, timeout))
    }

    |device, next| [vkQueuePresentKHR](queue: vk::Queue, info: &vk::PresentInfoKHR) -> vk::Result {
        let result = wait(device, NAME, u64::MAX, || next(queue, info));
        own_work(|| {
            let mut frames = lock(&FRAMES);
            let sequence_of = |swapchain| frames.sequences.iter().position(|sequence| sequence.swapchains.contains(swapchain));
            let presented: Vec<usize> = slice(info.p_swapchains, info.swapchain_count).iter().filter_map(sequence_of).collect();
            frames.end_frames(&presented);
        });
        result
    }
}
