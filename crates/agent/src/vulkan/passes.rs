//! Render passes and dynamic rendering, and where inside them a timestamp may go.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ash::vk;
use emberline_capture::SpanKind;
use foldhash::HashMap;
use gpu_timer::engine::{Class, chained, slice};

use super::Tag;
use super::commands::{self, Open};
use super::device::Device;
use crate::gpu::{Name, lock};

/// The view masks of each subpass, for the render passes that have any, or have several subpasses.
#[derive(Default)]
pub struct RenderPasses(Mutex<HashMap<vk::RenderPass, Arc<[u32]>>>);

/// The pass that a command buffer is in.
#[derive(Default)]
pub struct Current {
    masks: Arc<[u32]>,
    subpass: usize,
    suspends: bool,
    /// Whether secondary command buffers may run in its first subpass.
    executes: bool,
}

impl RenderPasses {
    fn masks(&self, pass: vk::RenderPass) -> Arc<[u32]> {
        lock(&self.0).get(&pass).cloned().unwrap_or_default()
    }

    fn add(
        &self,
        result: vk::Result,
        pass: vk::RenderPass,
        masks: impl Iterator<Item = u32> + Clone,
    ) -> vk::Result {
        if result == vk::Result::SUCCESS
            && masks.clone().enumerate().any(|(subpass, mask)| mask != 0 || subpass > 0)
        {
            lock(&self.0).insert(pass, masks.collect());
        }
        result
    }
}

impl Open {
    /// Draws are not seen, so inside a pass there may always have been work since the last stamp.
    #[inline]
    pub fn before_boundary(&mut self) {
        if self.pass.is_some() {
            self.recording.work();
        }
    }

    /// Call this after a stamp that may lie inside a pass.
    #[inline]
    pub fn after_boundary(&mut self) {
        self.count(|segments, stretch| segments.follow(stretch, None));
    }

    fn enter_subpass(&mut self, subpass: usize, is_inline: bool) {
        let Some(pass) = &mut self.pass else { return };
        pass.subpass = subpass;
        self.recording.set_view_mask(pass.masks.get(subpass).copied().unwrap_or(0));
        self.recording.allow_stamps(is_inline);
    }
}

/// Sets up a secondary command buffer that continues a pass.
pub unsafe fn inherit(device: &Device, open: &mut Open, info: &vk::CommandBufferInheritanceInfo) {
    // SAFETY: the chain is as Vulkan demands.
    let rendering = unsafe {
        chained(info.p_next, vk::StructureType::COMMAND_BUFFER_INHERITANCE_RENDERING_INFO)
            .next()
            .map(|found| &*found.cast::<vk::CommandBufferInheritanceRenderingInfo>())
    };
    let (masks, subpass) = match rendering.filter(|_| info.render_pass == vk::RenderPass::null()) {
        Some(rendering) => ([rendering.view_mask].into(), 0),
        None => (device.passes.masks(info.render_pass), info.subpass as usize),
    };
    open.pass = Some(Current { masks, ..Current::default() });
    open.enter_subpass(subpass, true);
    open.recording.work();
}

/// A pass that resumes another can have no stamp before it, so its range begins inside.
#[inline(always)]
fn begin(
    buffer: vk::CommandBuffer,
    name: Name,
    pass: Current,
    (resumes, is_inline): (bool, bool),
    record: impl FnOnce(),
) {
    let begin_range = |open: &mut Open| {
        open.recording.begin(Class::Scope, Tag::here(SpanKind::Pass, name.clone()));
        open.recording.work();
    };
    commands::with(buffer, |open| {
        if !resumes {
            begin_range(open);
        }
        let is_single = pass.masks.len() <= 1 && !(pass.executes || pass.suspends || resumes);
        let is_multiview = pass.masks.iter().any(|&mask| mask != 0);
        open.count(|segments, stretch| {
            segments.before_pass(stretch, &name, is_single, is_multiview, resumes)
        });
    });
    record();
    commands::with(buffer, |open| {
        open.pass = Some(pass);
        open.enter_subpass(0, is_inline);
        if resumes {
            begin_range(open);
        }
        open.count(|segments, stretch| segments.enter_subpass(stretch, is_inline));
    });
}

/// Likewise, one that is suspended ends inside, and nothing may follow it but its resumption.
#[inline(always)]
fn end(buffer: vk::CommandBuffer, record: impl FnOnce()) {
    let end_range = |open: &mut Open| {
        open.recording.work();
        open.recording.end(Class::Scope);
    };
    let suspends = commands::with(buffer, |open| {
        open.count(|segments, _| segments.leave_subpass());
        open.pass.take().filter(|pass| pass.suspends).map(|_| end_range(open))
    })
    .flatten()
    .is_some();
    record();
    commands::with(buffer, |open| {
        open.count(|segments, _| segments.after_pass());
        open.recording.set_view_mask(0);
        open.recording.allow_stamps(!suspends);
        if !suspends {
            end_range(open);
        }
    });
}

#[inline(always)]
fn begin_render_pass(
    device: &Device,
    buffer: vk::CommandBuffer,
    info: &vk::RenderPassBeginInfo,
    contents: vk::SubpassContents,
    record: impl FnOnce(),
) {
    let name = device
        .names
        .get(info.render_pass)
        .or_else(|| device.names.get(info.framebuffer))
        .unwrap_or("render pass".into());
    let pass = Current {
        masks: device.passes.masks(info.render_pass),
        executes: contents != vk::SubpassContents::INLINE,
        ..Current::default()
    };
    begin(
        buffer,
        name,
        pass,
        (false, contents != vk::SubpassContents::SECONDARY_COMMAND_BUFFERS),
        record,
    );
}

fn next_subpass(buffer: vk::CommandBuffer, contents: vk::SubpassContents, record: impl FnOnce()) {
    commands::with(buffer, |open| open.count(|segments, _| segments.leave_subpass()));
    record();
    commands::with(buffer, |open| {
        let is_inline = contents != vk::SubpassContents::SECONDARY_COMMAND_BUFFERS;
        open.enter_subpass(open.pass.as_ref().map_or(0, |pass| pass.subpass + 1), is_inline);
        open.count(|segments, stretch| segments.enter_subpass(stretch, is_inline));
    });
}

hooks! {
    |device, next| [vkCreateRenderPass](handle: vk::Device, info: &vk::RenderPassCreateInfo, allocator: *const c_void, pass: &mut vk::RenderPass) -> vk::Result {
        let multiview = chained(info.p_next, vk::StructureType::RENDER_PASS_MULTIVIEW_CREATE_INFO).map(|found| &*found.cast::<vk::RenderPassMultiviewCreateInfo>());
        let masks = multiview.map(|views| slice(views.p_view_masks, views.subpass_count)).next().unwrap_or_default();
        device.passes.add(next(handle, info, allocator, pass), *pass, (0..info.subpass_count as usize).map(|subpass| masks.get(subpass).copied().unwrap_or(0)))
    }

    |device, next| [vkCreateRenderPass2, vkCreateRenderPass2KHR](handle: vk::Device, info: &vk::RenderPassCreateInfo2, allocator: *const c_void, pass: &mut vk::RenderPass) -> vk::Result {
        let masks = slice(info.p_subpasses, info.subpass_count).iter().map(|subpass| subpass.view_mask);
        device.passes.add(next(handle, info, allocator, pass), *pass, masks)
    }

    |device, next| [vkDestroyRenderPass](handle: vk::Device, pass: vk::RenderPass, allocator: *const c_void) -> () {
        lock(&device.passes.0).remove(&pass);
        device.names.forget(pass);
        next(handle, pass, allocator)
    }

    |device, next| [vkDestroyFramebuffer](handle: vk::Device, framebuffer: vk::Framebuffer, allocator: *const c_void) -> () {
        device.names.forget(framebuffer);
        next(handle, framebuffer, allocator)
    }

    |device, next| [vkCmdBeginRenderPass](buffer: vk::CommandBuffer, info: &vk::RenderPassBeginInfo, contents: vk::SubpassContents) -> () {
        begin_render_pass(device, buffer, info, contents, || next(buffer, info, contents))
    }

    |device, next| [vkCmdBeginRenderPass2, vkCmdBeginRenderPass2KHR](buffer: vk::CommandBuffer, info: &vk::RenderPassBeginInfo, subpass: &vk::SubpassBeginInfo) -> () {
        begin_render_pass(device, buffer, info, subpass.contents, || next(buffer, info, subpass))
    }

    |device, next| [vkCmdNextSubpass](buffer: vk::CommandBuffer, contents: vk::SubpassContents) -> () {
        next_subpass(buffer, contents, || next(buffer, contents))
    }

    |device, next| [vkCmdNextSubpass2, vkCmdNextSubpass2KHR](buffer: vk::CommandBuffer, subpass: &vk::SubpassBeginInfo, ended: *const c_void) -> () {
        next_subpass(buffer, subpass.contents, || next(buffer, subpass, ended))
    }

    |device, next| [vkCmdBeginRendering, vkCmdBeginRenderingKHR](buffer: vk::CommandBuffer, info: &vk::RenderingInfo) -> () {
        use vk::RenderingFlags as Flags;
        let is_inline = !info.flags.contains(Flags::CONTENTS_SECONDARY_COMMAND_BUFFERS);
        let pass = Current { masks: [info.view_mask].into(), subpass: 0, suspends: info.flags.contains(Flags::SUSPENDING), executes: !is_inline };
        if pass.suspends {
            device.suspends.store(true, Relaxed);
        }
        begin(buffer, "rendering".into(), pass, (info.flags.contains(Flags::RESUMING), is_inline), || next(buffer, info))
    }

    |device, next| [vkCmdEndRenderPass, vkCmdEndRendering, vkCmdEndRenderingKHR](buffer: vk::CommandBuffer) -> () {
        end(buffer, || next(buffer))
    }

    |device, next| [vkCmdEndRenderPass2, vkCmdEndRenderPass2KHR, vkCmdEndRendering2EXT, vkCmdEndRendering2KHR](buffer: vk::CommandBuffer, info: *const c_void) -> () {
        end(buffer, || next(buffer, info))
    }
}
