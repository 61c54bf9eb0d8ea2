//! What we keep for each device, found from any of its handles without a lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use ash::vk::{self, Handle};
use gpu_timer::Settings;
use gpu_timer::counters::Selection;
use gpu_timer::engine::Engine;

use super::create::{Instance, dispatch_key};
use super::{Tag, commands, counters, names, passes, pipelines, queues, table};
use crate::gpu::{self, lock};
use crate::thread::own_work;

/// How long an exit waits for work that is still running.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// What a device has that the program may not have asked for.
#[derive(Default)]
pub struct Added {
    /// What each queue family is to count.
    pub counters: Vec<Option<Selection>>,
    pub host_query_reset: bool,
    pub shader_statistics: bool,
    /// Whether it is several GPUs, each of which would write every query.
    pub is_group: bool,
}

pub struct Device {
    pub handle: vk::Device,
    pub function: vk::PFN_vkGetDeviceProcAddr,
    /// The next layer's version of each of [`table::HOOKS`].
    pub next: Vec<usize>,
    /// The recorder's id for its GPU.
    pub gpu: u32,
    pub engine: Engine<Tag>,
    pub counters: Option<counters::Counters>,
    pub is_timed: bool,
    /// Whether it has ever suspended a render pass.
    pub suspends: AtomicBool,
    pub pools: commands::Pools,
    pub queues: queues::Queues,
    pub names: names::Names,
    pub passes: passes::RenderPasses,
    pub pipelines: pipelines::Pipelines,
    pid: u32,
}

/// A list that only grows. A device's entry is used again after it.
struct Entry {
    key: AtomicUsize,
    device: AtomicPtr<Device>,
    next: AtomicPtr<Entry>,
}

static FIRST: AtomicPtr<Entry> = AtomicPtr::new(std::ptr::null_mut());
/// Held to change the list, or to use a device that is not the caller's.
static CHANGING: Mutex<()> = Mutex::new(());

fn entries() -> impl Iterator<Item = &'static Entry> {
    // SAFETY: entries are never freed.
    let follow = |pointer: &AtomicPtr<Entry>| unsafe { pointer.load(Acquire).as_ref() };
    std::iter::successors(follow(&FIRST), move |entry| follow(&entry.next))
}

/// The device of a device, a queue or a command buffer that was made through this layer.
#[inline]
pub unsafe fn of<'a>(handle: impl Handle) -> &'a Device {
    // SAFETY: the handle is valid, and so its device is alive.
    unsafe {
        let key = dispatch_key(handle);
        &*entries()
            .find(|entry| entry.key.load(Acquire) == key)
            .expect("the device was created through this layer")
            .device
            .load(Relaxed)
    }
}

pub unsafe fn add(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    handle: vk::Device,
    function: vk::PFN_vkGetDeviceProcAddr,
    added: Added,
) {
    // SAFETY: the handles are valid, and the settings say what the device has.
    let (device, key) = unsafe {
        let next = |name: &str| match table::is_of_instance(name.as_bytes()) {
            true => (instance.function)(instance.calls.handle(), name.as_ptr().cast()),
            false => function(handle, name.as_ptr().cast()),
        };
        let calls = ash::Device::load_with(
            |name| {
                // Before Vulkan 1.2, resetting on the host has only the extension's name.
                let older = || {
                    function(handle, c"vkResetQueryPoolEXT".as_ptr())
                        .filter(|_| name == c"vkResetQueryPool")
                };
                function(handle, name.as_ptr())
                    .or_else(older)
                    .map_or(std::ptr::null(), |found| found as _)
            },
            handle,
        );
        // The engine looks device functions up through the instance, and must not get ours.
        let core = ash::InstanceFnV1_0 {
            get_device_proc_addr: function,
            ..instance.calls.fp_v1_0().clone()
        };
        let beneath = ash::Instance::from_parts_1_3(
            instance.calls.handle(),
            core,
            instance.calls.fp_v1_1().clone(),
            instance.calls.fp_v1_3().clone(),
        );
        let gpu = identify(instance, physical);
        let device =
            Device {
                handle,
                function,
                next: table::HOOKS
                    .iter()
                    .map(|hook| next(hook.name).map_or(0, |found| found as usize))
                    .collect(),
                gpu,
                counters: counters::Counters::new(&beneath, &calls, gpu, added.counters),
                engine: Engine::new(
                    &beneath,
                    physical,
                    &calls,
                    Settings { host_query_reset: added.host_query_reset },
                ),
                is_timed: !added.is_group,
                suspends: false.into(),
                pools: Default::default(),
                queues: Default::default(),
                names: Default::default(),
                passes: Default::default(),
                pipelines: pipelines::Pipelines::new(added.shader_statistics.then(|| {
                    ash::khr::pipeline_executable_properties::Device::new(&beneath, &calls)
                })),
                pid: std::process::id(),
            };
        (device, dispatch_key(handle))
    };
    if added.is_group {
        gpu::note("A Vulkan device of several GPUs is not timed.");
    }
    let _changing = lock(&CHANGING);
    let entry = entries().find(|entry| entry.key.load(Relaxed) == 0).unwrap_or_else(|| {
        let entry = Box::leak(Box::new(Entry {
            key: 0.into(),
            device: Default::default(),
            next: FIRST.load(Relaxed).into(),
        }));
        FIRST.store(entry, Release);
        entry
    });
    entry.device.store(Box::into_raw(device.into()), Relaxed);
    entry.key.store(key, Release);
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(|| gpu::at_exit(report_last_work));
}

unsafe fn identify(instance: &Instance, physical: vk::PhysicalDevice) -> u32 {
    let mut ids = vk::PhysicalDeviceIDProperties::default();
    // SAFETY: the handle is valid.
    let properties = unsafe {
        instance.properties2.inspect(|get| {
            get(physical, &mut vk::PhysicalDeviceProperties2::default().push_next(&mut ids))
        });
        instance.calls.get_physical_device_properties(physical)
    };
    gpu::device(
        &properties.device_name_as_c_str().unwrap_or_default().to_string_lossy(),
        Some(ids.device_uuid),
    )
}

impl Device {
    /// Reports all work, waiting a little for any that is still running.
    fn drain(&self) {
        let start = Instant::now();
        queues::report(self);
        while self.engine.in_flight() > 0 && start.elapsed() < LAST_WAIT {
            std::thread::sleep(Duration::from_micros(200));
            queues::report(self);
        }
    }
}

extern "C" fn report_last_work() {
    own_work(|| {
        // In a child of `fork`, the holder of the lock may be gone, and the devices are the parent's.
        let Ok(_changing) = CHANGING.try_lock() else { return };
        // SAFETY: a device with a key stays alive while the lock is held.
        let devices = entries()
            .filter(|entry| entry.key.load(Relaxed) != 0)
            .map(|entry| unsafe { &*entry.device.load(Relaxed) });
        devices.filter(|device| device.pid == std::process::id()).for_each(Device::drain);
    });
}

hooks! {
    |device, next| [vkDestroyDevice](handle: vk::Device, allocator: *const vk::AllocationCallbacks) -> () {
        own_work(|| {
            let _changing = lock(&CHANGING);
            device.drain();
            commands::forget_device(device);
            device.engine.destroy();
            device.counters.iter().for_each(|counters| counters.destroy());
            for entry in entries().filter(|entry| entry.key.load(Relaxed) == dispatch_key(handle)) {
                entry.key.store(0, Relaxed);
                drop(Box::from_raw(entry.device.load(Relaxed)));
            }
        });
        next(handle, allocator)
    }
}
