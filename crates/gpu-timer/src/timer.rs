//! The interface for a program that times itself.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use ash::prelude::VkResult;
use ash::vk;

use crate::engine::{Batch, Class, Engine, Finished, Recorded, Recording, lock};
use crate::profiler::Profiler;
use crate::{Frame, Name, Settings};

/// A frame that has not been given out.
#[derive(Default)]
struct Pending {
    /// Its submits that have not finished, and those that have.
    running: usize,
    finished: Vec<Finished<Name>>,
}

struct Frames {
    /// The number of the first of `pending`. The last has not ended.
    first: u64,
    pending: VecDeque<Pending>,
    submits: u32,
}

impl Frames {
    /// A ticket is the low bits of a frame's number above those of a submit's.
    fn of(&mut self, ticket: u64) -> &mut Pending {
        &mut self.pending[((ticket >> 32) as u32).wrapping_sub(self.first as u32) as usize]
    }
}

/// Times the work of one device, frame by frame. Any thread may use it.
pub struct GpuTimer {
    engine: Engine<Name>,
    device: ash::Device,
    profiler: Option<Profiler>,
    frames: Mutex<Frames>,
}

/// A command buffer that is being timed.
pub struct Commands {
    recording: Recording<Name>,
    name: Name,
    profiler: Option<Profiler>,
}

/// A range that ends when this is dropped. Inner scopes and marks are made through it.
pub struct Scope<'a>(&'a mut Commands);

/// The timestamps of a recorded command buffer. It can be submitted any number of times, and dropped
/// at any time after the last.
#[derive(Clone)]
pub struct Timed {
    recorded: Arc<Recorded<Name>>,
    name: Name,
}

impl GpuTimer {
    /// A timer for `device`, which is `physical`. Enable `VK_EXT_calibrated_timestamps` on the device
    /// to have results placed on the host's clock within microseconds.
    ///
    /// # Safety
    /// The handles are valid, `settings` are true, and the timer is dropped after its work has
    /// finished and before the device is destroyed.
    pub unsafe fn new(
        instance: &ash::Instance,
        physical: vk::PhysicalDevice,
        device: &ash::Device,
        settings: Settings,
    ) -> Self {
        let frames =
            Mutex::new(Frames { first: 0, pending: [Pending::default()].into(), submits: 0 });
        // SAFETY: as the caller promises.
        unsafe {
            Self {
                engine: Engine::new(instance, physical, device, settings),
                device: device.clone(),
                profiler: Profiler::find(instance, device.handle()),
                frames,
            }
        }
    }

    /// Whether queues of this family can be timed. On others everything works, and counts as
    /// [`untimed`](Frame::untimed).
    pub fn can_time(&self, family: u32) -> bool {
        self.engine.can_time(family)
    }

    /// Begins to time a command buffer that has just been begun, with `usage`, for a queue of `family`.
    ///
    /// # Safety
    /// The command buffer is not protected, and stays in the recording state until
    /// [`Commands::finish`]. It is submitted only through this timer, which outlives the result.
    pub unsafe fn begin(
        &self,
        commands: vk::CommandBuffer,
        family: u32,
        usage: vk::CommandBufferUsageFlags,
        name: impl Into<Name>,
    ) -> Commands {
        // SAFETY: as the caller promises.
        let mut recording = unsafe { self.engine.record(commands, family, usage) };
        // Inside a render pass, the view mask has to be given first.
        if !usage.contains(vk::CommandBufferUsageFlags::RENDER_PASS_CONTINUE) {
            recording.work();
        }
        Commands { recording, name: name.into(), profiler: self.profiler }
    }

    /// `vkQueueSubmit`, as part of the current frame. `timed` has the recordings of those among its
    /// command buffers that were timed.
    ///
    /// # Safety
    /// As for the Vulkan call. `queue` is of `family`, and each recording is its buffer's latest.
    pub unsafe fn submit(
        &self,
        queue: vk::Queue,
        family: u32,
        batches: &[vk::SubmitInfo],
        fence: vk::Fence,
        timed: &[Timed],
    ) -> VkResult<()> {
        let call = self.device.fp_v1_0().queue_submit;
        // SAFETY: as the caller promises.
        unsafe {
            self.submit_with((queue, family), (batches, fence), timed, |batches, fence| {
                call(queue, batches.len() as u32, batches.as_ptr(), fence)
            })
        }
    }

    /// Likewise for `vkQueueSubmit2` of Vulkan 1.3.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    pub unsafe fn submit2(
        &self,
        queue: vk::Queue,
        family: u32,
        batches: &[vk::SubmitInfo2],
        fence: vk::Fence,
        timed: &[Timed],
    ) -> VkResult<()> {
        let call = self.device.fp_v1_3().queue_submit2;
        // SAFETY: as the caller promises.
        unsafe {
            self.submit_with((queue, family), (batches, fence), timed, |batches, fence| {
                call(queue, batches.len() as u32, batches.as_ptr(), fence)
            })
        }
    }

    unsafe fn submit_with<B: Batch>(
        &self,
        queue: (vk::Queue, u32),
        work: (&[B], vk::Fence),
        timed: &[Timed],
        submit: impl FnMut(&[B], vk::Fence) -> vk::Result,
    ) -> VkResult<()> {
        let ticket = {
            let mut frames = lock(&self.frames);
            frames.submits = frames.submits.wrapping_add(1);
            let ticket =
                (frames.first + frames.pending.len() as u64 - 1) << 32 | u64::from(frames.submits);
            frames.of(ticket).running += 1;
            ticket
        };
        // Recordings usually come in the order of their buffers, so the search goes on from the last.
        let mut next = 0;
        let find = |commands| {
            let index = (next..timed.len())
                .chain(0..next)
                .find(|&index| timed[index].recorded.command_buffer() == commands)?;
            next = index + 1;
            Some((timed[index].recorded.clone(), timed[index].name.clone()))
        };
        // SAFETY: as the caller promises.
        let result = unsafe { self.engine.submit(queue, work, ticket, find, submit) };
        if result != Ok(true) {
            lock(&self.frames).of(ticket).running -= 1;
        }
        result.map(drop)
    }

    /// Ends the current frame, and begins the next.
    pub fn end_frame(&self) {
        lock(&self.frames).pending.push_back(Pending::default());
        // SAFETY: the device is alive.
        self.profiler
            .iter()
            .for_each(|profiler| unsafe { (profiler.end_frame)(self.device.handle()) });
    }

    /// The oldest frame, once it has ended and all its submits have finished. This never waits. Each
    /// frame comes once, and is kept until it does.
    pub fn poll(&self) -> Option<Frame> {
        let mut frames = lock(&self.frames);
        if frames.pending[0].running > 0 {
            self.engine.poll(|submit| {
                let frame = frames.of(submit.ticket);
                frame.running -= 1;
                frame.finished.push(submit);
            });
        }
        if frames.pending.len() == 1 || frames.pending[0].running > 0 {
            return None;
        }
        let (mut frame, mut submits) = (
            Frame { number: frames.first, ..Frame::default() },
            frames.pending.pop_front()?.finished,
        );
        frames.first += 1;
        drop(frames);
        let first = submits.first().map_or(0, |submit| submit.ticket as u32);
        submits.sort_by_key(|submit| (submit.ticket as u32).wrapping_sub(first) as i32);
        submits.into_iter().for_each(|submit| frame.add(submit));
        Some(frame)
    }
}

impl Drop for GpuTimer {
    fn drop(&mut self) {
        // SAFETY: as was promised to `new`.
        unsafe { self.engine.destroy() }
    }
}

impl Commands {
    /// Begins a range that lasts as long as the result.
    pub fn scope(&mut self, name: impl Into<Name>) -> Scope<'_> {
        self.begin_scope(name);
        Scope(self)
    }

    /// Begins a range, for code that cannot keep a [`Scope`].
    #[inline]
    pub fn begin_scope(&mut self, name: impl Into<Name>) {
        let name = name.into();
        // SAFETY: the buffer is recording.
        self.profiler.iter().for_each(|profiler| unsafe {
            (profiler.begin_range)(self.recording.command_buffer(), name.as_ptr(), name.len())
        });
        self.recording.work();
        self.recording.begin(Class::Label, name);
    }

    /// Ends the latest range, which an earlier command buffer on the same queue may have begun.
    #[inline]
    pub fn end_scope(&mut self) {
        self.recording.work();
        self.recording.end(Class::Label);
        // SAFETY: the buffer is recording.
        self.profiler
            .iter()
            .for_each(|profiler| unsafe { (profiler.end_range)(self.recording.command_buffer()) });
    }

    /// Takes a stamp when the commands so far have passed `stage`. It names the work that ends there.
    pub fn mark(&mut self, stage: vk::PipelineStageFlags, name: impl Into<Name>) {
        let name = name.into();
        // SAFETY: the buffer is recording.
        self.profiler.iter().for_each(|profiler| unsafe {
            (profiler.mark)(self.recording.command_buffer(), name.as_ptr(), name.len())
        });
        self.recording.work();
        self.recording.mark(stage, name);
    }

    /// Gives the view mask of a multiview render pass that has begun, and 0 once it has ended.
    pub fn set_view_mask(&mut self, mask: u32) {
        self.recording.set_view_mask(mask);
    }

    /// Records `vkCmdExecuteCommands` for a secondary command buffer that was timed.
    ///
    /// # Safety
    /// As for the Vulkan call. `secondary` is its buffer's latest recording.
    pub unsafe fn execute(&mut self, device: &ash::Device, secondary: &Timed) {
        self.recording.execute(&secondary.recorded, secondary.name.clone());
        // SAFETY: as the caller promises.
        unsafe {
            device.cmd_execute_commands(
                self.recording.command_buffer(),
                &[secondary.recorded.command_buffer()],
            )
        }
    }

    /// Writes the last stamp. Call this just before `vkEndCommandBuffer`.
    pub fn finish(mut self) -> Timed {
        self.recording.work();
        Timed { recorded: self.recording.finish().into(), name: self.name }
    }
}

impl Deref for Scope<'_> {
    type Target = Commands;

    fn deref(&self) -> &Commands {
        self.0
    }
}

impl DerefMut for Scope<'_> {
    fn deref_mut(&mut self) -> &mut Commands {
        self.0
    }
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.end_scope();
    }
}
