//! Exact counters for Vulkan work: the hardware's where the driver has them, or pipeline statistics.
//!
//! A command buffer may be recorded once and run for ever, so its queries cannot change from pass to
//! pass. Each innermost piece of work gets one (`segments`), and a range is the sum of its pieces. Each
//! run of the buffer is one pass (`runs`).

mod runs;
mod segments;

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ash::khr::performance_query;
use ash::vk;
use emberline_channel::Counting;
use gpu_timer::counters::{Catalog, STATISTICS_NAMES, Selection, Source};
pub use runs::{Run, Submit, values};
pub use segments::{Counted, Segments};

use super::create::Instance;
use crate::gpu::{self, lock};

/// Left to ourselves, we take the hardware's counters in order while they fit so many passes.
const MOST_DEFAULT_PASSES: u32 = 4;

/// What one queue family counts.
struct Family {
    selection: Selection,
    /// The recorder's id of each counter.
    ids: Vec<u32>,
    /// Every pool that has been made, and the banks that no command buffer has.
    pools: Mutex<Vec<vk::QueryPool>>,
    spare: Mutex<Vec<runs::Bank>>,
}

/// The counters of one device.
pub struct Counters {
    device: ash::Device,
    families: Vec<Option<Arc<Family>>>,
    lock: Option<performance_query::Device>,
    /// Two queries of one type cannot be active at once.
    program_counts: AtomicBool,
}

/// For each queue family, the counters of `source` that were asked for.
pub unsafe fn select(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    source: Source,
    counting: &Counting,
) -> Vec<Option<Selection>> {
    // SAFETY: as the caller promises.
    let families = unsafe { instance.calls.get_physical_device_queue_family_properties(physical) };
    let select = |family| {
        // SAFETY: likewise.
        let catalog =
            unsafe { Catalog::new(instance.function, &instance.calls, physical, family, source) };
        let mut names: Vec<&str> = Vec::new();
        for name in catalog.counters().iter().map(|counter| &*counter.name) {
            let fits = || {
                catalog
                    .select(names.iter().copied().chain([name]))
                    .is_ok_and(|all| all.passes <= MOST_DEFAULT_PASSES)
            };
            if counting.names.iter().any(|asked| asked == name) || (counting.is_default && fits()) {
                names.push(name);
            }
        }
        catalog.select(names).ok().filter(|selection| selection.passes > 0)
    };
    (0..families.len() as u32).map(select).collect()
}

impl Counters {
    /// `gpu` is the recorder's id for the device, which has what the selections need.
    pub unsafe fn new(
        instance: &ash::Instance,
        device: &ash::Device,
        gpu: u32,
        selections: Vec<Option<Selection>>,
    ) -> Option<Self> {
        let is_hardware = selections.iter().flatten().next()?.source == Source::Hardware;
        let lock = is_hardware.then(|| performance_query::Device::new(instance, device));
        if let Some(Err(error)) = lock
            .as_ref()
            // SAFETY: as the caller promises.
            .map(|lock| unsafe { lock.acquire_profiling_lock(&Default::default()) })
        {
            gpu::note(&format!(
                "Exact GPU counters were not collected: the Vulkan driver refused them ({error}). Stop other profilers. Intel's needs root, or dev.i915.perf_stream_paranoid=0."
            ));
            return None;
        }
        if is_hardware
            && gpu::exact_counting()?.names.iter().any(|name| STATISTICS_NAMES.contains(&&**name))
        {
            gpu::note(
                "Pipeline statistics were left out, since they are not collected beside the hardware's counters.",
            );
        }
        let family = |selection: Selection| {
            let ids = selection
                .counters
                .iter()
                .map(|counter| gpu::counter(gpu, &counter.into()))
                .collect();
            Arc::new(Family { selection, ids, pools: Mutex::default(), spare: Mutex::default() })
        };
        let families = selections.into_iter().map(|selection| selection.map(family)).collect();
        Some(Self { device: device.clone(), families, lock, program_counts: false.into() })
    }

    /// Begins to count a primary command buffer. `earlier` is its last recording, whose passes go on.
    pub fn record(
        &self,
        buffer: vk::CommandBuffer,
        family: u32,
        earlier: Option<&Counted>,
    ) -> Option<Segments> {
        let family = self
            .families
            .get(family as usize)?
            .clone()
            .filter(|_| !self.program_counts.load(Relaxed))?;
        Some(Segments::new(&self.device, buffer, family, earlier))
    }

    /// # Safety
    /// All work has finished.
    pub unsafe fn destroy(&self) {
        // SAFETY: as the caller promises.
        unsafe {
            for family in self.families.iter().flatten() {
                lock(&family.pools)
                    .drain(..)
                    .for_each(|pool| self.device.destroy_query_pool(pool, None));
            }
            self.lock.iter().for_each(|lock| lock.release_profiling_lock());
        }
    }
}

hooks! {
    |device, next| [vkCmdPushConstants](buffer: vk::CommandBuffer, layout: u64, stages: vk::ShaderStageFlags, offset: u32, size: u32, values: *const c_void) -> () {
        if device.engine.is_software() {
            super::commands::with(buffer, |open| {
                for (point, mask) in [vk::ShaderStageFlags::ALL_GRAPHICS, vk::ShaderStageFlags::COMPUTE].into_iter().enumerate() {
                    let is_unbound = stages.intersects(mask) && open.pipelines[point] == vk::Pipeline::null();
                    open.count(|segments, _| segments.would_crash[point] |= is_unbound);
                }
            });
        }
        next(buffer, layout, stages, offset, size, values)
    }

    |device, next| [vkCreateQueryPool](handle: vk::Device, info: &vk::QueryPoolCreateInfo, allocator: *const c_void, pool: *mut vk::QueryPool) -> vk::Result {
        if let Some(counters) = device.counters.as_ref().filter(|counters| counters.lock.is_none() && info.query_type == vk::QueryType::PIPELINE_STATISTICS) {
            counters.program_counts.store(true, Relaxed);
            gpu::note("The program takes pipeline statistics itself, so from then on they were not collected.");
        }
        next(handle, info, allocator, pool)
    }
}
