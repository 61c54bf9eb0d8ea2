//! The timing itself, for callers that see every command, as a Vulkan layer does.
//!
//! [`GpuTimer`](crate::GpuTimer) is a thin front for this. Ranges carry a tag of the caller's type.
//!
//! A command buffer writes timestamps to queries of its own. They come back in one of two ways.
//! Where the device has `hostQueryReset`, the host resets them before a submit and reads them after
//! it, which costs the GPU nothing. Otherwise, and for a buffer that may run again before it has
//! finished, command buffers of ours around the submit reset them and copy them to mapped memory.

mod batch;
mod carriers;
mod clock;
mod queries;
mod recording;
mod resolve;
mod slots;
mod statistics;
mod submit;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ash::vk;
pub use batch::{Batch, chained, slice};
use carriers::Carriers;
pub use clock::monotonic;
use clock::{Clock, Domain};
use queries::QueryStore;
pub use recording::{Class, Position, Recorded, Recording};
use resolve::Resolver;
pub use resolve::{Finished, Mark, Range};
use slots::SlotStore;
pub use statistics::Statistics;
pub(crate) use statistics::StatisticsCopy;
use submit::InFlight;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the device was created with, which Vulkan has no way to ask.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// Whether the `hostQueryReset` feature is on. With it, timing adds no command buffer to a
    /// submit, and works on queues that can only transfer.
    pub host_query_reset: bool,
}

/// What all parts need of the device.
pub(crate) struct Gpu {
    pub device: ash::Device,
    families: Vec<vk::QueueFamilyProperties>,
    is_software: bool,
    /// `vkResetQueryPool`, if the host is to reset and read queries.
    host_reset: Option<vk::PFN_vkResetQueryPool>,
    queries: QueryStore,
    slots: SlotStore,
}

/// One queue's work that has not been reported, in order.
struct Queue<T> {
    handle: vk::Queue,
    family: u32,
    in_flight: VecDeque<InFlight<T>>,
    resolver: Resolver<T>,
    /// Labels of the queue itself, begun or ended since the last submit.
    labels: Vec<Option<T>>,
}

struct State<T> {
    queues: Vec<Queue<T>>,
    carriers: Carriers,
    clock: Clock,
    serial: u64,
}

/// Times the command buffers of one device. Any thread may use it.
pub struct Engine<T> {
    gpu: Arc<Gpu>,
    state: Mutex<State<T>>,
}

impl<T: Clone> Engine<T> {
    /// An engine for `device`, which is `physical`.
    ///
    /// # Safety
    /// The handles are valid, `settings` are true, and [`destroy`](Self::destroy) is called before
    /// the device is destroyed.
    pub unsafe fn new(
        instance: &ash::Instance,
        physical: vk::PhysicalDevice,
        device: &ash::Device,
        settings: Settings,
    ) -> Self {
        // SAFETY: as the caller promises. A function is null unless its extension is on.
        unsafe {
            let function = |names: [&std::ffi::CStr; 2]| {
                names
                    .iter()
                    .find_map(|name| instance.get_device_proc_addr(device.handle(), name.as_ptr()))
            };
            let properties = instance.get_physical_device_properties(physical);
            // A software device may wait for all its work before it gives any result to the host.
            let is_software = properties.device_type == vk::PhysicalDeviceType::CPU;
            let reads_on_host = settings.host_query_reset && !is_software;
            let host_reset =
                function([c"vkResetQueryPoolEXT", c"vkResetQueryPool"]).filter(|_| reads_on_host);
            let calibrate =
                function([c"vkGetCalibratedTimestampsKHR", c"vkGetCalibratedTimestampsEXT"]);
            let families = instance.get_physical_device_queue_family_properties(physical);
            let bits = families
                .iter()
                .map(|family| family.timestamp_valid_bits)
                .filter(|&bits| bits > 0)
                .min()
                .unwrap_or(64);
            let clock = Clock::new(
                properties.limits.timestamp_period.into(),
                Domain::new(bits),
                clock::calibrator(device.handle(), calibrate),
            );
            let gpu = Gpu {
                device: device.clone(),
                families,
                is_software,
                host_reset: std::mem::transmute::<
                    vk::PFN_vkVoidFunction,
                    Option<vk::PFN_vkResetQueryPool>,
                >(host_reset),
                queries: QueryStore::default(),
                slots: SlotStore::new(instance.get_physical_device_memory_properties(physical)),
            };
            Self {
                gpu: gpu.into(),
                state: Mutex::new(State {
                    queues: Vec::new(),
                    carriers: Carriers::default(),
                    clock,
                    serial: 0,
                }),
            }
        }
    }

    /// Whether the device is the CPU.
    pub fn is_software(&self) -> bool {
        self.gpu.is_software
    }

    /// Whether command buffers of this queue family can be timed.
    pub fn can_time(&self, family: u32) -> bool {
        self.gpu.valid_bits(family) > 0
            && (self.gpu.can_copy(family) || self.gpu.host_reset.is_some())
    }

    /// Begins to time `commands`, which was begun with `usage` for a queue of `family`. Where that
    /// cannot be done, the recording does nothing.
    ///
    /// # Safety
    /// The command buffer is not protected, stays in the recording state until the recording ends,
    /// and is then submitted only through [`submit`](Self::submit).
    pub unsafe fn record(
        &self,
        commands: vk::CommandBuffer,
        family: u32,
        usage: vk::CommandBufferUsageFlags,
    ) -> Recording<T> {
        let is_shared = usage.contains(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE);
        // Queries cannot be reset inside a render pass, where such a buffer may run many times.
        let repeats_in_pass =
            is_shared && usage.contains(vk::CommandBufferUsageFlags::RENDER_PASS_CONTINUE);
        let is_timed =
            self.can_time(family) && !repeats_in_pass && (!is_shared || self.gpu.can_copy(family));
        Recording::new(self.gpu.clone(), commands, is_timed, is_shared)
    }

    /// Begins a label on `queue` itself, or with `None` ends one.
    pub fn label_queue(&self, queue: vk::Queue, family: u32, label: Option<T>) {
        let mut state = lock(&self.state);
        let labels = &mut state.queue(queue, family).labels;
        if label.is_some() || labels.pop_if(|last| last.is_some()).is_none() {
            labels.push(label);
        }
    }

    /// Gives each submit that has finished to `report`, in the order of its queue. It never waits.
    pub fn poll(&self, mut report: impl FnMut(Finished<T>)) {
        let State { queues, carriers, clock, .. } = &mut *lock(&self.state);
        for queue in queues {
            while let Some(mut work) = queue.in_flight.pop_front() {
                if !work.read(&self.gpu, carriers) {
                    queue.in_flight.push_front(work);
                    break;
                }
                clock.refresh();
                report(queue.resolver.resolve(
                    work,
                    queue.handle,
                    Domain::new(self.gpu.valid_bits(queue.family)),
                    clock,
                ));
            }
        }
    }

    /// How many submits have not been reported.
    pub fn in_flight(&self) -> usize {
        lock(&self.state).queues.iter().map(|queue| queue.in_flight.len()).sum()
    }

    /// Destroys the engine's Vulkan objects, and forgets what has not been reported.
    ///
    /// # Safety
    /// All submitted work has finished, and neither the engine nor its recordings are used again.
    pub unsafe fn destroy(&self) {
        let mut state = lock(&self.state);
        state.queues.clear();
        // SAFETY: as the caller promises.
        unsafe {
            state.carriers.destroy(&self.gpu.device);
            self.gpu.queries.destroy(&self.gpu.device);
            self.gpu.slots.destroy(&self.gpu.device);
        }
    }
}

impl Gpu {
    fn valid_bits(&self, family: u32) -> u32 {
        self.families.get(family as usize).map_or(0, |family| family.timestamp_valid_bits)
    }

    /// Whether a family's queues can reset and copy queries.
    fn can_copy(&self, family: u32) -> bool {
        let able = vk::QueueFlags::GRAPHICS | vk::QueueFlags::COMPUTE;
        self.families.get(family as usize).is_some_and(|family| family.queue_flags.intersects(able))
    }
}

impl<T> State<T> {
    fn queue(&mut self, handle: vk::Queue, family: u32) -> &mut Queue<T> {
        let index =
            self.queues.iter().position(|queue| queue.handle == handle).unwrap_or_else(|| {
                self.queues.push(Queue {
                    handle,
                    family,
                    in_flight: VecDeque::new(),
                    resolver: Resolver::default(),
                    labels: Vec::new(),
                });
                self.queues.len() - 1
            });
        &mut self.queues[index]
    }
}
