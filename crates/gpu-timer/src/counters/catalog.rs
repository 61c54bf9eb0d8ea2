//! The counters that a queue family offers, and a choice among them.

use std::ffi::CStr;

use ash::khr::performance_query;
use ash::vk::{self, PerformanceCounterUnitKHR as Unit};

/// The names of the pipeline statistics, in the order of their bits in `VkQueryPipelineStatisticFlags`.
pub const STATISTICS_NAMES: [&str; 11] = [
    "input-vertices",
    "input-primitives",
    "vertex-invocations",
    "geometry-invocations",
    "geometry-primitives",
    "clipping-invocations",
    "clipping-primitives",
    "fragment-invocations",
    "tessellation-patches",
    "tessellation-invocations",
    "compute-invocations",
];
const STATISTICS_MEANINGS: [&str; 11] = [
    "Vertices that were assembled",
    "Primitives that were assembled",
    "Runs of a vertex shader",
    "Runs of a geometry shader",
    "Primitives that geometry shaders made",
    "Primitives that reached clipping",
    "Primitives that left clipping",
    "Runs of a fragment shader",
    "Patches that tessellation control shaders took",
    "Runs of a tessellation evaluation shader",
    "Runs of a compute shader",
];

/// Where counters come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Source {
    /// Pipeline statistics. The device needs the feature `pipelineStatisticsQuery`.
    Statistics,
    /// The hardware. The device needs `VK_KHR_performance_query`, with `performanceCounterQueryPools`.
    Hardware,
}

/// Something that can be counted.
#[derive(Clone, PartialEq)]
pub struct Counter {
    /// Its name. The driver gives those of the hardware.
    pub name: String,
    /// What it counts.
    pub description: String,
    /// Its unit.
    pub unit: Unit,
    /// Its index for the driver, or its bit among the statistics.
    pub(super) index: u32,
    pub(super) storage: vk::PerformanceCounterStorageKHR,
    scope: vk::PerformanceCounterScopeKHR,
}

impl Counter {
    /// Whether the values of two ranges can be added.
    pub fn is_additive(&self) -> bool {
        matches!(self.unit, Unit::GENERIC | Unit::BYTES | Unit::NANOSECONDS | Unit::CYCLES)
    }
}

/// The counters of one source for one queue family.
pub struct Catalog {
    counters: Vec<Counter>,
    pub(super) physical: vk::PhysicalDevice,
    pub(super) family: u32,
    hardware: Option<performance_query::InstanceFn>,
}

/// Counters that are collected together.
#[derive(Clone)]
pub struct Selection {
    /// In the order in which they were asked for.
    pub counters: Vec<Counter>,
    /// How many passes they need.
    pub passes: u32,
    /// Where they come from.
    pub source: Source,
    pub(super) family: u32,
}

impl Catalog {
    /// Those that `source` has for queues of `family`, which are none if the device lacks it.
    ///
    /// # Safety
    /// The handles are valid, and `function` is the instance's `vkGetInstanceProcAddr`.
    pub unsafe fn new(
        function: vk::PFN_vkGetInstanceProcAddr,
        instance: &ash::Instance,
        physical: vk::PhysicalDevice,
        family: u32,
        source: Source,
    ) -> Self {
        let mut this = Self { counters: Vec::new(), physical, family, hardware: None };
        // SAFETY: as the caller promises.
        unsafe {
            let families = instance.get_physical_device_queue_family_properties(physical);
            let Some(flags) = families.get(family as usize).map(|family| family.queue_flags) else {
                return this;
            };
            let extensions =
                instance.enumerate_device_extension_properties(physical).unwrap_or_default();
            match source {
                Source::Statistics
                    if instance
                        .get_physical_device_features(physical)
                        .pipeline_statistics_query
                        == vk::TRUE =>
                {
                    this.counters = statistics(flags)
                }
                Source::Hardware
                    if extensions.iter().any(|one| {
                        one.extension_name_as_c_str() == Ok(performance_query::NAME)
                    }) =>
                {
                    let calls = performance_query::InstanceFn::load(|name| {
                        function(instance.handle(), name.as_ptr())
                            .map_or(std::ptr::null(), |found| found as _)
                    });
                    (this.counters, this.hardware) = (this.hardware_counters(&calls), Some(calls));
                }
                _ => {}
            }
        }
        this
    }

    unsafe fn hardware_counters(&self, calls: &performance_query::InstanceFn) -> Vec<Counter> {
        let (list, mut count) =
            (calls.enumerate_physical_device_queue_family_performance_query_counters_khr, 0);
        // SAFETY: the arrays are as long as the count says. After an error they are not used.
        let found = unsafe {
            _ = list(
                self.physical,
                self.family,
                &mut count,
                std::ptr::null_mut(),
                std::ptr::null_mut(),
            );
            let (mut counters, mut texts) = (
                vec![Default::default(); count as usize],
                vec![Default::default(); count as usize],
            );
            let result = list(
                self.physical,
                self.family,
                &mut count,
                counters.as_mut_ptr(),
                texts.as_mut_ptr(),
            );
            counters.into_iter().zip(texts).take(if result == vk::Result::SUCCESS {
                count as usize
            } else {
                0
            })
        };
        let text = |text: Result<&CStr, _>| text.unwrap_or_default().to_string_lossy().into_owned();
        let counters = found.zip(0..).map(
            |((counter, texts), index): (
                (vk::PerformanceCounterKHR, vk::PerformanceCounterDescriptionKHR),
                _,
            )| Counter {
                name: text(texts.name_as_c_str()),
                description: text(texts.description_as_c_str()),
                unit: counter.unit,
                index,
                storage: counter.storage,
                scope: counter.scope,
            },
        );
        // Such a counter must cover exactly one command buffer, from its very first command.
        counters
            .filter(|counter| counter.scope != vk::PerformanceCounterScopeKHR::COMMAND_BUFFER)
            .collect()
    }

    /// Where they come from. With no counters, it says nothing.
    pub fn source(&self) -> Source {
        if self.hardware.is_some() { Source::Hardware } else { Source::Statistics }
    }

    /// All of them.
    pub fn counters(&self) -> &[Counter] {
        &self.counters
    }

    /// Those with these names, or the first name that is not here.
    pub fn select<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<Selection, &'a str> {
        let find =
            |name| self.counters.iter().find(|counter| counter.name == name).cloned().ok_or(name);
        let counters = names.into_iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let mut selection = Selection {
            passes: (!counters.is_empty()).into(),
            counters,
            source: self.source(),
            family: self.family,
        };
        if let Some(calls) = self.hardware.as_ref().filter(|_| selection.passes > 0) {
            let indices = selection.indices();
            let info = vk::QueryPoolPerformanceCreateInfoKHR::default()
                .queue_family_index(self.family)
                .counter_indices(&indices);
            // SAFETY: the indices are the driver's own.
            unsafe {
                (calls.get_physical_device_queue_family_performance_query_passes_khr)(
                    self.physical,
                    &info,
                    &mut selection.passes,
                )
            };
        }
        Ok(selection)
    }
}

impl Selection {
    /// The driver's indices, in order and each once.
    pub(super) fn indices(&self) -> Vec<u32> {
        let indices: std::collections::BTreeSet<u32> =
            self.counters.iter().map(|counter| counter.index).collect();
        indices.into_iter().collect()
    }
}

fn statistics(queue: vk::QueueFlags) -> Vec<Counter> {
    let counters = STATISTICS_NAMES.into_iter().zip(STATISTICS_MEANINGS).zip(0..).map(
        |((name, description), index)| Counter {
            name: name.into(),
            description: description.into(),
            unit: Unit::GENERIC,
            index,
            storage: vk::PerformanceCounterStorageKHR::UINT64,
            scope: vk::PerformanceCounterScopeKHR::COMMAND,
        },
    );
    let needs = |counter: &Counter| {
        if counter.name.starts_with("compute") {
            vk::QueueFlags::COMPUTE
        } else {
            vk::QueueFlags::GRAPHICS
        }
    };
    counters.filter(|counter| queue.contains(needs(counter))).collect()
}
