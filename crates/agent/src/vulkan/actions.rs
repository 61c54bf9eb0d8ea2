//! Commands that do work: dispatches, copies and draws, and those that order work.
//!
//! None of their arguments is read, so each is declared only by its width.

use ash::vk;
use emberline_capture::SpanKind;
use gpu_timer::engine::Class;

use super::commands::{self, Open};
use super::{Tag, device::Device};
use crate::gpu::Name;

/// Makes a range of one command.
#[inline(always)]
fn timed(
    buffer: vk::CommandBuffer,
    kind: SpanKind,
    name: impl FnOnce(&Open) -> Name,
    record: impl FnOnce(),
) {
    commands::with(buffer, |open| {
        let tag = Tag::here(kind, name(open));
        let counted = open.segments.is_some().then(|| tag.name.clone());
        open.before_boundary();
        open.recording.begin(Class::Scope, tag);
        open.recording.work();
        open.count(|segments, stretch| segments.follow(stretch, counted.as_ref()));
    });
    record();
    commands::with(buffer, |open| {
        open.count(|segments, _| segments.end_command());
        open.recording.end(Class::Scope);
        open.after_boundary();
    });
}

fn with_pipeline(device: &Device, command: &'static str, pipeline: vk::Pipeline) -> Name {
    device.names.get(pipeline).map_or(command.into(), |name| format!("{command} {name}").into())
}

#[inline(always)]
fn dispatch(
    device: &Device,
    buffer: vk::CommandBuffer,
    command: &'static str,
    record: impl FnOnce(),
) {
    timed(
        buffer,
        SpanKind::Command,
        |open| with_pipeline(device, command, open.pipelines[1]),
        || {
            commands::with(buffer, |open| open.recording.await_stamps());
            record()
        },
    );
}

#[inline(always)]
fn draw(device: &Device, buffer: vk::CommandBuffer, command: &'static str, record: impl FnOnce()) {
    timed(
        buffer,
        SpanKind::Command,
        |open| with_pipeline(device, command, open.pipelines[0]),
        record,
    );
}

#[inline(always)]
fn copy(_: &Device, buffer: vk::CommandBuffer, command: &'static str, record: impl FnOnce()) {
    timed(buffer, SpanKind::Copy, |_| command.into(), record);
}

#[inline(always)]
fn other(_: &Device, buffer: vk::CommandBuffer, command: &'static str, record: impl FnOnce()) {
    timed(buffer, SpanKind::Command, |_| command.into(), record);
}

/// A barrier is part of its command buffer's time, and of the range that follows it: a stamp on each
/// side would double their number.
#[inline(always)]
fn barrier(_: &Device, buffer: vk::CommandBuffer, _: &str, record: impl FnOnce()) {
    commands::with(buffer, |open| open.recording.start());
    record();
}

/// The range that follows such a command gets a stamp of its own.
#[inline(always)]
fn boundary(_: &Device, buffer: vk::CommandBuffer, _: &str, record: impl FnOnce()) {
    commands::with(buffer, |open| open.recording.work());
    record();
}

macro_rules! actions {
    ($($treatment:ident $names:tt ($($argument:ident: $type:ty),*))*) => {
        hooks! {$(
            |device, next| $names (buffer: vk::CommandBuffer, $($argument: $type),*) -> () {
                $treatment(device, buffer, NAME, || next(buffer, $($argument),*))
            }
        )*}
    };
}

actions! {
    dispatch [vkCmdDispatch] (a: u32, b: u32, c: u32)
    dispatch [vkCmdDispatchIndirect] (a: u64, b: u64)
    dispatch [vkCmdDispatchBase, vkCmdDispatchBaseKHR] (a: u32, b: u32, c: u32, d: u32, e: u32,
        f: u32)
    dispatch [vkCmdTraceRaysKHR] (a: u64, b: u64, c: u64, d: u64, e: u32, f: u32, g: u32)
    dispatch [vkCmdTraceRaysIndirectKHR] (a: u64, b: u64, c: u64, d: u64, e: u64)
    dispatch [vkCmdTraceRaysIndirect2KHR, vkCmdCuLaunchKernelNVX, vkCmdCudaLaunchKernelNV] (a:
        u64)
    dispatch [vkCmdTraceRaysNV] (a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64,
        i: u64, j: u64, k: u64, l: u32, m: u32, n: u32)
    dispatch [vkCmdExecuteGeneratedCommandsNV, vkCmdExecuteGeneratedCommandsEXT] (a: u32, b:
        u64)
    draw [vkCmdDraw] (a: u32, b: u32, c: u32, d: u32)
    draw [vkCmdDrawIndexed] (a: u32, b: u32, c: u32, d: u32, e: u32)
    draw [vkCmdDrawIndirect, vkCmdDrawIndexedIndirect, vkCmdDrawMeshTasksIndirectEXT] (a: u64,
        b: u64, c: u32, d: u32)
    draw [vkCmdDrawIndirectCount, vkCmdDrawIndirectCountKHR, vkCmdDrawIndexedIndirectCount,
        vkCmdDrawIndexedIndirectCountKHR, vkCmdDrawMeshTasksIndirectCountEXT] (a: u64, b: u64, c:
        u64, d: u64, e: u32, f: u32)
    draw [vkCmdDrawMeshTasksEXT] (a: u32, b: u32, c: u32)
    draw [vkCmdDrawMultiEXT] (a: u32, b: u64, c: u32, d: u32, e: u32)
    draw [vkCmdDrawMultiIndexedEXT] (a: u32, b: u64, c: u32, d: u32, e: u32, f: u64)
    draw [vkCmdDrawIndirectByteCountEXT] (a: u32, b: u32, c: u64, d: u64, e: u32, f: u32)
    copy [vkCmdCopyBuffer] (a: u64, b: u64, c: u32, d: u64)
    copy [vkCmdCopyImage, vkCmdResolveImage] (a: u64, b: u32, c: u64, d: u32, e: u32, f: u64)
    copy [vkCmdBlitImage] (a: u64, b: u32, c: u64, d: u32, e: u32, f: u64, g: u32)
    copy [vkCmdCopyBufferToImage] (a: u64, b: u64, c: u32, d: u32, e: u64)
    copy [vkCmdCopyImageToBuffer, vkCmdClearColorImage, vkCmdClearDepthStencilImage] (a: u64, b:
        u32, c: u64, d: u32, e: u64)
    copy [vkCmdUpdateBuffer] (a: u64, b: u64, c: u64, d: u64)
    copy [vkCmdFillBuffer] (a: u64, b: u64, c: u64, d: u32)
    copy [vkCmdCopyBuffer2, vkCmdCopyBuffer2KHR, vkCmdCopyImage2, vkCmdCopyImage2KHR,
        vkCmdCopyBufferToImage2, vkCmdCopyBufferToImage2KHR, vkCmdCopyImageToBuffer2,
        vkCmdCopyImageToBuffer2KHR, vkCmdBlitImage2, vkCmdBlitImage2KHR, vkCmdResolveImage2,
        vkCmdResolveImage2KHR, vkCmdCopyAccelerationStructureKHR] (a: u64)
    other [vkCmdBuildAccelerationStructuresKHR] (a: u32, b: u64, c: u64)
    other [vkCmdBuildAccelerationStructuresIndirectKHR] (a: u32, b: u64, c: u64, d: u64, e: u64)
    other [vkCmdBuildMicromapsEXT] (a: u32, b: u64)
    barrier [vkCmdPipelineBarrier] (a: u32, b: u32, c: u32, d: u32, e: u64, f: u32, g: u64, h:
        u32, i: u64)
    barrier [vkCmdPipelineBarrier2, vkCmdPipelineBarrier2KHR] (a: u64)
    boundary [vkCmdWriteTimestamp] (a: u32, b: u64, c: u32)
    boundary [vkCmdWriteTimestamp2, vkCmdWriteTimestamp2KHR] (a: u64, b: u64, c: u32)
    boundary [vkCmdWaitEvents] (a: u32, b: u64, c: u32, d: u32, e: u32, f: u64, g: u32, h: u64,
        i: u32, j: u64)
    boundary [vkCmdWaitEvents2, vkCmdWaitEvents2KHR] (a: u32, b: u64, c: u64)
    boundary [vkCmdCopyQueryPoolResults] (a: u64, b: u32, c: u32, d: u64, e: u64, f: u64, g:
        u32)
}
