//! Command buffers, from their allocation to their release.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use ash::vk;
use emberline_capture::SpanKind;
use foldhash::{HashMap, HashSet};
use gpu_timer::engine::{Position, Recorded, Recording, slice};

use super::counters::{Counted, Segments};
use super::device::Device;
use super::{Tag, passes};
use crate::gpu::{Name, lock};
use crate::thread::own_work;

/// A command buffer in the recording state.
pub struct Open {
    pub recording: Recording<Tag>,
    pub pass: Option<passes::Current>,
    /// The pipelines that are bound, for graphics and for the rest.
    pub pipelines: [vk::Pipeline; 2],
    /// For the buffer and each range of the library's that is open, where its next mark begins.
    pub marks: Vec<Position>,
    pub segments: Option<Box<Segments>>,
}

impl Open {
    /// Runs `work` with the current stretch, if the buffer is being counted.
    #[inline]
    pub fn count(&mut self, work: impl FnOnce(&mut Segments, u32)) {
        if let Some(segments) = &mut self.segments {
            work(segments, self.recording.stretch());
        }
    }
}

#[derive(Default)]
struct State {
    open: Option<Open>,
    recorded: Option<Arc<Recorded<Tag>>>,
    counted: Option<Counted>,
    name: Option<Name>,
}

pub struct Buffer {
    family: u32,
    is_secondary: bool,
    is_freed: AtomicBool,
    /// Never contended, since Vulkan has the program keep a buffer to one thread at a time.
    state: Mutex<State>,
}

struct Pool {
    family: u32,
    buffers: HashSet<vk::CommandBuffer>,
}

/// The pools of one device whose buffers can be timed.
#[derive(Default)]
pub struct Pools(Mutex<HashMap<vk::CommandPool, Pool>>);

static BUFFERS: LazyLock<Mutex<HashMap<vk::CommandBuffer, Arc<Buffer>>>> =
    LazyLock::new(Mutex::default);

type Latest = [Option<(vk::CommandBuffer, Arc<Buffer>)>; 4];

thread_local! {
    /// The buffers that this thread has used last.
    static RECENT: RefCell<Latest> = const { RefCell::new([const { None }; 4]) };
}

#[inline]
fn with_buffer<T>(
    handle: vk::CommandBuffer,
    work: impl FnOnce(&Buffer, &mut State) -> T,
) -> Option<T> {
    let find = |recent: &RefCell<Latest>| {
        let recent = &mut *recent.try_borrow_mut().ok()?;
        let known = recent.iter().position(|entry| {
            entry
                .as_ref()
                .is_some_and(|(known, buffer)| *known == handle && !buffer.is_freed.load(Relaxed))
        });
        if known.is_none() {
            recent.rotate_right(1);
            recent[0] = lock(&BUFFERS).get(&handle).map(|buffer| (handle, buffer.clone()));
        }
        let (_, buffer) = recent[known.unwrap_or(0)].as_ref()?;
        Some(work(buffer, &mut lock(&buffer.state)))
    };
    RECENT.try_with(find).ok()?
}

/// Runs `work` on a command buffer that is recording, and being timed.
#[inline]
pub fn with<T>(handle: vk::CommandBuffer, work: impl FnOnce(&mut Open) -> T) -> Option<T> {
    own_work(|| with_buffer(handle, |_, state| state.open.as_mut().map(work)))??
}

/// A command buffer's recording and its name. This may be called as a thread ends.
pub fn recorded(handle: vk::CommandBuffer) -> Option<(Arc<Recorded<Tag>>, Name)> {
    let buffer = lock(&BUFFERS).get(&handle)?.clone();
    let state = lock(&buffer.state);
    let unnamed = if buffer.is_secondary { "secondary command buffer" } else { "command buffer" };
    Some((state.recorded.clone()?, state.name.clone().unwrap_or(unnamed.into())))
}

/// The counters of a command buffer's recording, if it has any.
pub fn counted(handle: vk::CommandBuffer) -> Option<Counted> {
    let buffer = lock(&BUFFERS).get(&handle)?.clone();
    lock(&buffer.state).counted.clone()
}

pub fn name(handle: vk::CommandBuffer, name: Option<Name>) {
    with_buffer(handle, |_, state| state.name = name);
}

fn free(handles: impl IntoIterator<Item = vk::CommandBuffer>) {
    let mut buffers = lock(&BUFFERS);
    for buffer in handles.into_iter().filter_map(|handle| buffers.remove(&handle)) {
        buffer.is_freed.store(true, Relaxed);
        *lock(&buffer.state) = State::default();
    }
}

pub fn forget_device(device: &Device) {
    lock(&device.pools.0).drain().for_each(|(_, pool)| free(pool.buffers));
}

unsafe fn begin(device: &Device, handle: vk::CommandBuffer, info: &vk::CommandBufferBeginInfo) {
    let Some(buffer) = lock(&BUFFERS).get(&handle).cloned() else { return };
    let continues = vk::CommandBufferUsageFlags::RENDER_PASS_CONTINUE;
    let usage = if buffer.is_secondary { info.flags } else { info.flags & !continues };
    let state = &mut *lock(&buffer.state);
    (state.open, state.recorded) = (None, None);
    // SAFETY: the buffer has been begun, and every submit of it passes through us. A secondary one has
    // inheritance information.
    let (recording, inherited) = unsafe {
        (
            device.engine.record(handle, buffer.family, usage),
            usage.contains(continues).then(|| &*info.p_inheritance_info),
        )
    };
    let counters = device
        .counters
        .as_ref()
        .filter(|_| !buffer.is_secondary && device.engine.can_time(buffer.family));
    let segments = counters
        .and_then(|counters| counters.record(handle, buffer.family, state.counted.take().as_ref()));
    let open = state.open.insert(Open {
        recording,
        pass: None,
        pipelines: Default::default(),
        marks: vec![Position::default()],
        segments: segments.map(Box::new),
    });
    // SAFETY: likewise.
    inherited.into_iter().for_each(|inherited| unsafe { passes::inherit(device, open, inherited) });
}

fn end(device: &Device, handle: vk::CommandBuffer) {
    with_buffer(handle, |_, state| {
        let Some(mut open) = state.open.take() else { return };
        // A buffer with no work at all may lie between a suspended pass and its resumption.
        if !open.recording.has_started() && device.suspends.load(Relaxed) {
            open.recording.allow_stamps(false);
        }
        if open.pass.is_some() {
            open.recording.work();
        }
        state.counted = open.segments.and_then(|segments| segments.finish());
        let mut recorded = open.recording.finish();
        let copied = state.counted.as_ref().filter(|_| device.engine.is_software());
        if let Some(statistics) = copied.and_then(|counted| counted.statistics()) {
            // SAFETY: the buffer resets those queries, and has ended each.
            unsafe { recorded.fetch(statistics) }
        }
        state.recorded = Some(recorded.into());
    });
}

fn prepare_to_execute(primary: vk::CommandBuffer, secondary: vk::CommandBuffer) {
    with(primary, |open| {
        open.recording.work();
        open.count(Segments::skip);
        if let Some((recorded, name)) = recorded(secondary) {
            open.recording.execute(&recorded, Tag::here(SpanKind::CommandBuffer, name));
        }
    });
}

hooks! {
    |device, next| [vkCreateCommandPool](handle: vk::Device, info: &vk::CommandPoolCreateInfo, allocator: *const c_void, pool: &mut vk::CommandPool) -> vk::Result {
        let result = next(handle, info, allocator, pool);
        if result == vk::Result::SUCCESS && device.is_timed && !info.flags.contains(vk::CommandPoolCreateFlags::PROTECTED) {
            lock(&device.pools.0).insert(*pool, Pool { family: info.queue_family_index, buffers: HashSet::default() });
        }
        result
    }

    |device, next| [vkDestroyCommandPool](handle: vk::Device, pool: vk::CommandPool, allocator: *const c_void) -> () {
        own_work(|| lock(&device.pools.0).remove(&pool).map(|pool| free(pool.buffers)));
        next(handle, pool, allocator)
    }

    |device, next| [vkAllocateCommandBuffers](handle: vk::Device, info: &vk::CommandBufferAllocateInfo, made: *mut vk::CommandBuffer) -> vk::Result {
        let result = next(handle, info, made);
        if let Some(pool) = lock(&device.pools.0).get_mut(&info.command_pool).filter(|_| result == vk::Result::SUCCESS) {
            let (made, is_secondary) = (slice(made, info.command_buffer_count), info.level == vk::CommandBufferLevel::SECONDARY);
            let buffer = || Arc::new(Buffer { family: pool.family, is_secondary, is_freed: false.into(), state: Mutex::default() });
            lock(&BUFFERS).extend(made.iter().map(|&handle| (handle, buffer())));
            pool.buffers.extend(made);
        }
        result
    }

    |device, next| [vkFreeCommandBuffers](handle: vk::Device, pool: vk::CommandPool, count: u32, buffers: *const vk::CommandBuffer) -> () {
        if let Some(pool) = lock(&device.pools.0).get_mut(&pool) {
            own_work(|| free(slice(buffers, count).iter().copied().filter(|buffer| pool.buffers.remove(buffer))));
        }
        next(handle, pool, count, buffers)
    }

    |device, next| [vkBeginCommandBuffer](buffer: vk::CommandBuffer, info: &vk::CommandBufferBeginInfo) -> vk::Result {
        let result = next(buffer, info);
        if result == vk::Result::SUCCESS {
            own_work(|| begin(device, buffer, info));
        }
        result
    }

    |device, next| [vkEndCommandBuffer](buffer: vk::CommandBuffer) -> vk::Result {
        own_work(|| end(device, buffer));
        next(buffer)
    }

    |device, next| [vkCmdExecuteCommands](buffer: vk::CommandBuffer, count: u32, secondaries: *const vk::CommandBuffer) -> () {
        // One at a time, since a buffer that runs twice needs its stamps saved in between.
        for secondary in slice(secondaries, count) {
            prepare_to_execute(buffer, *secondary);
            next(buffer, 1, secondary);
        }
    }
}
