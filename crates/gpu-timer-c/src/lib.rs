//! The `gpu-timer` library for C. Each function is that of the Rust library, with its contract.
//! Names are C strings, which are copied. No pointer may be null unless that is said.
#![allow(clippy::missing_safety_doc, reason = "the contracts are the Rust library's")]

mod counters;

use std::ffi::{CStr, CString, c_char};
use std::fs::File;
use std::io::BufWriter;
use std::os::unix::ffi::OsStrExt;

use ash::vk::{
    CommandBuffer as VkCommandBuffer, CommandBufferUsageFlags as VkCommandBufferUsageFlags,
    Device as VkDevice, Fence as VkFence, Instance as VkInstance, PFN_vkGetInstanceProcAddr,
    PhysicalDevice as VkPhysicalDevice, PipelineStageFlags as VkPipelineStageFlags,
    Queue as VkQueue, Result as VkResult, SubmitInfo as VkSubmitInfo, SubmitInfo2 as VkSubmitInfo2,
};
use gpu_timer::engine::slice;

/// Times the work of one device. Any thread may use it.
pub struct GpuTimer(gpu_timer::GpuTimer, ash::Device);
/// A command buffer that is being timed.
pub struct GpuTimerCommands(gpu_timer::Commands);
/// The timestamps of a recorded command buffer, which can be submitted any number of times.
pub struct GpuTimerTimed(gpu_timer::Timed);
/// A Chrome trace that is being written.
pub struct GpuTimerTrace(gpu_timer::TraceFile<BufWriter<File>>);
/// What a frame's pointers lead to.
pub struct GpuTimerStorage(gpu_timer::Frame, Vec<CString>, Vec<GpuTimerRange>, Vec<GpuTimerStamp>);

/// A command buffer, at depth 0, or a scope. Times are nanoseconds on CLOCK_MONOTONIC.
#[repr(C)]
#[allow(missing_docs)]
pub struct GpuTimerRange {
    pub name: *const c_char,
    pub depth: u32,
    pub queue: VkQueue,
    pub start: u64,
    pub end: u64,
}

/// The result of a mark: the GPU's own ticks, and nanoseconds.
#[repr(C)]
#[allow(missing_docs)]
pub struct GpuTimerStamp {
    pub name: *const c_char,
    pub raw: u64,
    pub time: u64,
    pub since_first: i64,
    pub since_previous: i64,
}

/// A finished frame.
#[repr(C)]
#[allow(missing_docs)]
pub struct GpuTimerFrame {
    pub number: u64,
    /// From its earliest stamp to its latest.
    pub span: u64,
    /// The time in which any of its command buffers ran.
    pub busy: u64,
    /// The most by which its times may differ from the host's clock.
    pub clock_error: u64,
    /// Results that are missing because a stamp was zero or reversed.
    pub invalid: u64,
    /// Results that are missing because their queue cannot time them.
    pub untimed: u64,
    pub ranges: *const GpuTimerRange,
    pub range_count: usize,
    pub stamps: *const GpuTimerStamp,
    pub stamp_count: usize,
    storage: Box<GpuTimerStorage>,
}

unsafe fn text(name: *const c_char) -> String {
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into()
}

fn recordings(timed: &[&GpuTimerTimed]) -> Vec<gpu_timer::Timed> {
    timed.iter().map(|timed| timed.0.clone()).collect()
}

/// A timer for `device`. `host_query_reset` says whether that feature is on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_create(
    get_instance_proc_addr: PFN_vkGetInstanceProcAddr,
    instance: VkInstance,
    physical: VkPhysicalDevice,
    device: VkDevice,
    host_query_reset: bool,
) -> Box<GpuTimer> {
    // SAFETY: as the caller promises.
    unsafe {
        let instance = ash::Instance::load(&ash::StaticFn { get_instance_proc_addr }, instance);
        let device = ash::Device::load(instance.fp_v1_0(), device);
        Box::new(GpuTimer(
            gpu_timer::GpuTimer::new(
                &instance,
                physical,
                &device,
                gpu_timer::Settings { host_query_reset },
            ),
            device,
        ))
    }
}

/// Call this after the timer's work has finished, and before the device is destroyed. Null is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_destroy(_timer: Option<Box<GpuTimer>>) {}

/// Begins to time a command buffer that has just been begun, with `usage`, for a queue of `family`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_begin(
    timer: &GpuTimer,
    buffer: VkCommandBuffer,
    family: u32,
    usage: VkCommandBufferUsageFlags,
    name: *const c_char,
) -> Box<GpuTimerCommands> {
    // SAFETY: as the caller promises.
    Box::new(GpuTimerCommands(unsafe { timer.0.begin(buffer, family, usage, text(name)) }))
}

/// Begins a range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_begin_scope(
    commands: &mut GpuTimerCommands,
    name: *const c_char,
) {
    // SAFETY: as the caller promises.
    commands.0.begin_scope(unsafe { text(name) });
}

/// Ends the latest range.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_end_scope(commands: &mut GpuTimerCommands) {
    commands.0.end_scope();
}

/// Takes a stamp when the commands so far have passed `stage`. It names the work that ends there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_mark(
    commands: &mut GpuTimerCommands,
    stage: VkPipelineStageFlags,
    name: *const c_char,
) {
    // SAFETY: as the caller promises.
    commands.0.mark(stage, unsafe { text(name) });
}

/// Gives the view mask of a multiview render pass that has begun, and 0 once it has ended.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_set_view_mask(commands: &mut GpuTimerCommands, mask: u32) {
    commands.0.set_view_mask(mask);
}

/// Records vkCmdExecuteCommands for a secondary command buffer that was timed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_execute(
    timer: &GpuTimer,
    commands: &mut GpuTimerCommands,
    secondary: &GpuTimerTimed,
) {
    // SAFETY: as the caller promises.
    unsafe { commands.0.execute(&timer.1, &secondary.0) }
}

/// Writes the last stamp and frees `commands`. Call this just before vkEndCommandBuffer.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_finish(commands: Box<GpuTimerCommands>) -> Box<GpuTimerTimed> {
    Box::new(GpuTimerTimed(commands.0.finish()))
}

/// Call this at any time after the last submit, and before the timer is destroyed. Null is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_free_timed(_timed: Option<Box<GpuTimerTimed>>) {}

/// vkQueueSubmit, as part of the current frame. `timed` has the recordings of its timed buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_submit(
    timer: &GpuTimer,
    queue: VkQueue,
    family: u32,
    batch_count: u32,
    batches: *const VkSubmitInfo,
    fence: VkFence,
    timed_count: u32,
    timed: *const &GpuTimerTimed,
) -> VkResult {
    // SAFETY: as the caller promises.
    unsafe {
        timer.0.submit(
            queue,
            family,
            slice(batches, batch_count),
            fence,
            &recordings(slice(timed, timed_count)),
        )
    }
    .err()
    .unwrap_or_default()
}

/// Likewise for vkQueueSubmit2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_submit2(
    timer: &GpuTimer,
    queue: VkQueue,
    family: u32,
    batch_count: u32,
    batches: *const VkSubmitInfo2,
    fence: VkFence,
    timed_count: u32,
    timed: *const &GpuTimerTimed,
) -> VkResult {
    // SAFETY: as the caller promises.
    unsafe {
        timer.0.submit2(
            queue,
            family,
            slice(batches, batch_count),
            fence,
            &recordings(slice(timed, timed_count)),
        )
    }
    .err()
    .unwrap_or_default()
}

/// Ends the current frame, and begins the next.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_end_frame(timer: &GpuTimer) {
    timer.0.end_frame();
}

/// The oldest frame that has ended and finished, or null. This never waits.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_poll(timer: &GpuTimer) -> Option<Box<GpuTimerFrame>> {
    let mut storage =
        Box::new(GpuTimerStorage(timer.0.poll()?, Vec::new(), Vec::new(), Vec::new()));
    let GpuTimerStorage(frame, names, ranges, stamps) = &mut *storage;
    let mut keep = |name: &str| {
        names.push(CString::new(name).unwrap_or_default());
        names[names.len() - 1].as_ptr()
    };
    ranges.extend(frame.ranges.iter().map(
        |&gpu_timer::Range { ref name, depth, queue, start, end }| GpuTimerRange {
            name: keep(name),
            depth,
            queue,
            start,
            end,
        },
    ));
    stamps.extend(frame.stamps.iter().map(
        |&gpu_timer::Stamp { ref name, raw, time, since_first, since_previous }| GpuTimerStamp {
            name: keep(name),
            raw,
            time,
            since_first,
            since_previous,
        },
    ));
    Some(Box::new(GpuTimerFrame {
        number: frame.number,
        span: frame.span(),
        busy: frame.busy(),
        clock_error: frame.clock_error,
        invalid: frame.invalid,
        untimed: frame.untimed,
        ranges: ranges.as_ptr(),
        range_count: ranges.len(),
        stamps: stamps.as_ptr(),
        stamp_count: stamps.len(),
        storage,
    }))
}

/// The frame as a table, which lasts as long as the frame.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_table(frame: &mut GpuTimerFrame) -> *const c_char {
    let GpuTimerStorage(frame, texts, ..) = &mut *frame.storage;
    texts.push(CString::new(frame.to_string()).unwrap_or_default());
    texts[texts.len() - 1].as_ptr()
}

/// Null is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_free_frame(_frame: Option<Box<GpuTimerFrame>>) {}

/// Begins a trace file, or gives null with the cause in errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_open_trace(path: *const c_char) -> Option<Box<GpuTimerTrace>> {
    // SAFETY: as the caller promises.
    let file =
        File::create(std::ffi::OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()))
            .ok()?;
    gpu_timer::TraceFile::new(BufWriter::new(file)).ok().map(|trace| Box::new(GpuTimerTrace(trace)))
}

/// Adds a frame, and tells whether it could be written.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_add_to_trace(trace: &mut GpuTimerTrace, frame: &GpuTimerFrame) -> bool {
    trace.0.add(&frame.storage.0).is_ok()
}

/// Ends and frees the trace, and tells whether it could be written.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_close_trace(trace: Box<GpuTimerTrace>) -> bool {
    trace.0.finish().is_ok()
}
