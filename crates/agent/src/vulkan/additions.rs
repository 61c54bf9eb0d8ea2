//! The extensions and features that we add to a device.

use std::ffi::CStr;

use ash::vk;
use gpu_timer::counters::Source;
use gpu_timer::engine::{chained, slice};

use super::counters;
use super::create::Instance;
use super::device::Added;
use crate::gpu;

/// Turns a feature on in a structure of the program's, until this is dropped.
struct Borrowed(*mut vk::Bool32);

impl Borrowed {
    /// `None` if the structure is in memory that cannot be written.
    unsafe fn new(feature: *const vk::Bool32) -> Option<Self> {
        // SAFETY: `getcpu` writes four bytes there or fails, and the feature was off.
        unsafe {
            (libc::syscall(libc::SYS_getcpu, feature, 0, 0) == 0).then(|| {
                feature.cast_mut().write_volatile(vk::TRUE);
                Self(feature.cast_mut())
            })
        }
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // SAFETY: it has been written before.
        unsafe { self.0.write_volatile(vk::FALSE) }
    }
}

/// What we add to a device's creation.
#[derive(Default)]
pub struct Additions<'a> {
    pub added: Added,
    pub extensions: Vec<&'static CStr>,
    host_reset: Option<vk::PhysicalDeviceHostQueryResetFeatures<'a>>,
    executables: Option<vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'a>>,
    hardware_counters: Option<vk::PhysicalDevicePerformanceQueryFeaturesKHR<'a>>,
    /// In place of the program's own core features.
    features: Option<vk::PhysicalDeviceFeatures>,
    borrowed: Vec<Borrowed>,
}

impl Additions<'_> {
    pub unsafe fn choose(
        instance: &Instance,
        physical: vk::PhysicalDevice,
        info: &vk::DeviceCreateInfo,
    ) -> Self {
        use ash::{ext, khr};
        use vk::StructureType as Kind;
        let mut this = Self::default();
        // SAFETY: the arguments are as Vulkan demands, and each structure has the type that it says.
        unsafe {
            let available =
                instance.calls.enumerate_device_extension_properties(physical).unwrap_or_default();
            let has = |name: &CStr| {
                instance.properties2.is_some()
                    && available.iter().any(|one| one.extension_name_as_c_str() == Ok(name))
            };
            let find = |kind| chained(info.p_next, kind).next();
            this.extensions.extend(
                [ext::calibrated_timestamps::NAME, khr::calibrated_timestamps::NAME]
                    .into_iter()
                    .find(|&name| has(name)),
            );
            if has(ext::host_query_reset::NAME) {
                let in_core = find(Kind::PHYSICAL_DEVICE_VULKAN_1_2_FEATURES).map(|all| {
                    &raw const (*all.cast::<vk::PhysicalDeviceVulkan12Features>()).host_query_reset
                });
                let alone = || {
                    find(Kind::PHYSICAL_DEVICE_HOST_QUERY_RESET_FEATURES).map(|one| {
                        &raw const (*one.cast::<vk::PhysicalDeviceHostQueryResetFeatures>())
                            .host_query_reset
                    })
                };
                let feature = in_core.or_else(alone);
                this.host_reset = feature.is_none().then(|| {
                    vk::PhysicalDeviceHostQueryResetFeatures::default().host_query_reset(true)
                });
                this.added.host_query_reset = feature.is_none_or(|feature| this.borrow(feature));
                this.extensions
                    .extend(this.added.host_query_reset.then_some(ext::host_query_reset::NAME));
            }
            if has(khr::pipeline_executable_properties::NAME) {
                let theirs = find(
                    Kind::PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
                )
                .map(|one| {
                    *one.cast::<vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR>()
                });
                this.executables = theirs.is_none().then(|| {
                    vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default()
                        .pipeline_executable_info(true)
                });
                this.added.shader_statistics =
                    theirs.is_none_or(|theirs| theirs.pipeline_executable_info == vk::TRUE);
                this.extensions.extend(
                    this.added
                        .shader_statistics
                        .then_some(khr::pipeline_executable_properties::NAME),
                );
            }
            this.add_counters(instance, physical, info);
        }
        this
    }

    /// Tells whether the feature is on now.
    unsafe fn borrow(&mut self, feature: *const vk::Bool32) -> bool {
        // SAFETY: the caller promises that it is a field of the program's structure.
        unsafe {
            self.borrowed.extend((*feature == vk::FALSE).then(|| Borrowed::new(feature)).flatten());
            feature.read_volatile() == vk::TRUE
        }
    }

    unsafe fn add_counters(
        &mut self,
        instance: &Instance,
        physical: vk::PhysicalDevice,
        info: &vk::DeviceCreateInfo,
    ) {
        let Some(counting) = gpu::exact_counting() else { return };
        // SAFETY: the arguments are as Vulkan demands.
        unsafe {
            let select = |source| {
                Some(counters::select(instance, physical, source, counting))
                    .filter(|all| all.iter().any(Option::is_some))
            };
            let mut asked =
                slice(info.pp_enabled_extension_names, info.enabled_extension_count).iter();
            let is_taken =
                asked.any(|&name| CStr::from_ptr(name) == ash::khr::performance_query::NAME);
            if let Some(selections) = (self.added.host_query_reset && !is_taken)
                .then(|| select(Source::Hardware))
                .flatten()
            {
                self.extensions.push(ash::khr::performance_query::NAME);
                self.hardware_counters = Some(
                    vk::PhysicalDevicePerformanceQueryFeaturesKHR::default()
                        .performance_counter_query_pools(true),
                );
                self.added.counters = selections;
            } else if let Some(selections) = select(Source::Statistics) {
                let in_chain =
                    chained(info.p_next, vk::StructureType::PHYSICAL_DEVICE_FEATURES_2).next();
                let feature = in_chain.map(|all| {
                    &raw const (*all.cast::<vk::PhysicalDeviceFeatures2>())
                        .features
                        .pipeline_statistics_query
                });
                let own = || {
                    info.p_enabled_features
                        .as_ref()
                        .copied()
                        .unwrap_or_default()
                        .pipeline_statistics_query(true)
                };
                self.features = feature.is_none().then(own);
                self.added.counters = if feature.is_none_or(|feature| self.borrow(feature)) {
                    selections
                } else {
                    Vec::new()
                };
            }
        }
        if self.added.counters.is_empty() {
            gpu::note(
                "A Vulkan device has none of the exact counters that were asked for. `emberline counters` lists those that it has.",
            );
        }
    }

    /// Makes `info` point to the features in `self`.
    pub fn apply(&mut self, info: &mut vk::DeviceCreateInfo) {
        let structures: [Option<*mut vk::BaseOutStructure>; 3] = [
            self.host_reset.as_mut().map(|one| std::ptr::from_mut(one).cast()),
            self.executables.as_mut().map(|one| std::ptr::from_mut(one).cast()),
            self.hardware_counters.as_mut().map(|one| std::ptr::from_mut(one).cast()),
        ];
        for structure in structures.into_iter().flatten() {
            // SAFETY: each is a Vulkan structure of ours.
            unsafe {
                (*structure).p_next =
                    std::mem::replace(&mut info.p_next, structure.cast()).cast_mut().cast()
            };
        }
        info.p_enabled_features =
            self.features.as_ref().map_or(info.p_enabled_features, std::ptr::from_ref);
    }
}
