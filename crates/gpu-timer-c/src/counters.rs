//! Counters for named ranges.

use std::ffi::{CString, c_char};

use ash::vk::{
    CommandBuffer as VkCommandBuffer, Device as VkDevice, Instance as VkInstance,
    PFN_vkGetInstanceProcAddr, PerformanceQuerySubmitInfoKHR as VkPerformanceQuerySubmitInfoKHR,
    PhysicalDevice as VkPhysicalDevice, Queue as VkQueue, Result as VkResult,
};
use gpu_timer::counters::scheduler::Misuse;
use gpu_timer::counters::{Catalog, CounterProfiler, Decoded, Error, Limits, Source};
use gpu_timer::engine::slice;

use crate::text;

/// Counts named ranges of one queue family. One thread at a time may use it.
pub struct GpuTimerCounters {
    profiler: CounterProfiler,
    names: Vec<CString>,
    chain: Option<VkPerformanceQuerySubmitInfoKHR<'static>>,
}

/// What the pointers of some results lead to.
pub struct GpuTimerResultsStorage(
    #[expect(dead_code, reason = "it keeps them alive")] (Vec<CString>, Vec<GpuTimerCounted>),
);

/// How a call went.
/// cbindgen:prefix-with-name
#[repr(C)]
#[allow(missing_docs)]
pub enum GpuTimerStatus {
    Success,
    InPass,
    NotInPass,
    NoRange,
    RangeOpen,
    NothingQueued,
    EmptyRequest,
    UnknownCounter,
    DriverRefused,
}

/// The values of one counter, by its position in the request, for the ranges of one name.
#[repr(C)]
#[allow(missing_docs)]
pub struct GpuTimerCounted {
    pub range: *const c_char,
    pub counter: usize,
    pub count: u64,
    pub mean: f64,
    pub min: f64,
    pub max: f64,
}

/// What a request has found.
#[repr(C)]
#[allow(missing_docs)]
pub struct GpuTimerResults {
    pub values: *const GpuTimerCounted,
    pub value_count: usize,
    /// Samples whose passes saw different ranges. Those from the first difference on are left out.
    pub uneven_samples: u32,
    /// Ranges past the 1,024 of a pass.
    pub dropped_ranges: u64,
    /// Passes that counted nothing, because 64 were waiting to be decoded.
    pub skipped_passes: u64,
    storage: Box<GpuTimerResultsStorage>,
}

fn status<T>(result: Result<T, Error>) -> GpuTimerStatus {
    match result {
        Ok(_) => GpuTimerStatus::Success,
        Err(Error::Misuse(Misuse::InPass)) => GpuTimerStatus::InPass,
        Err(Error::Misuse(Misuse::NotInPass)) => GpuTimerStatus::NotInPass,
        Err(Error::Misuse(Misuse::NoRange)) => GpuTimerStatus::NoRange,
        Err(Error::Misuse(Misuse::RangeOpen)) => GpuTimerStatus::RangeOpen,
        Err(Error::Misuse(Misuse::NothingQueued)) => GpuTimerStatus::NothingQueued,
        Err(Error::Misuse(Misuse::EmptyRequest)) => GpuTimerStatus::EmptyRequest,
        Err(Error::Unknown(_)) => GpuTimerStatus::UnknownCounter,
        Err(Error::Vulkan(_)) => GpuTimerStatus::DriverRefused,
    }
}

/// Makes counters for queues of `family`: pipeline statistics, or with `hardware` those of
/// VK_KHR_performance_query. The device has that feature, and Vulkan 1.2's hostQueryReset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_create_counters(
    get_instance_proc_addr: PFN_vkGetInstanceProcAddr,
    instance: VkInstance,
    physical: VkPhysicalDevice,
    device: VkDevice,
    family: u32,
    hardware: bool,
    counters: *mut *mut GpuTimerCounters,
) -> VkResult {
    // SAFETY: as the caller promises.
    unsafe {
        let instance = ash::Instance::load(&ash::StaticFn { get_instance_proc_addr }, instance);
        let catalog = Catalog::new(
            get_instance_proc_addr,
            &instance,
            physical,
            family,
            if hardware { Source::Hardware } else { Source::Statistics },
        );
        let names = catalog
            .counters()
            .iter()
            .map(|counter| CString::new(&*counter.name).unwrap_or_default())
            .collect();
        match CounterProfiler::new(
            &instance,
            &ash::Device::load(instance.fp_v1_0(), device),
            catalog,
            Limits::default(),
        ) {
            Ok(profiler) => counters.write(Box::into_raw(Box::new(GpuTimerCounters {
                profiler,
                names,
                chain: None,
            }))),
            Err(Error::Vulkan(refusal)) => return refusal,
            Err(_) => return VkResult::ERROR_UNKNOWN,
        }
    }
    VkResult::SUCCESS
}

/// Call this after their work has finished, and before the device is destroyed. Null is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_destroy_counters(_counters: Option<Box<GpuTimerCounters>>) {}

/// The name of a counter, or null past the last.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_counter_name(
    counters: &GpuTimerCounters,
    index: usize,
) -> *const c_char {
    counters.names.get(index).map_or(std::ptr::null(), |name| name.as_ptr())
}

/// Asks for `samples` values of the named counters, for ranges down to `levels` deep.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_enqueue(
    counters: &mut GpuTimerCounters,
    name_count: u32,
    names: *const *const c_char,
    levels: u32,
    samples: u32,
) -> GpuTimerStatus {
    // SAFETY: as the caller promises.
    let names: Vec<_> =
        unsafe { slice(names, name_count).iter().map(|&name| text(name)).collect() };
    status(counters.profiler.enqueue(
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
        levels,
        samples,
    ))
}

/// Begins a pass. `chain` gets null, or what the pNext of each of its batches must have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_begin_pass(
    counters: &mut GpuTimerCounters,
    chain: *mut *const VkPerformanceQuerySubmitInfoKHR,
) -> GpuTimerStatus {
    let begun = counters.profiler.begin_pass().map(|chain| counters.chain = chain);
    // SAFETY: as the caller promises.
    unsafe { chain.write(counters.chain.as_ref().map_or(std::ptr::null(), std::ptr::from_ref)) };
    status(begun)
}

/// Begins a counted range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_push(
    counters: &mut GpuTimerCounters,
    buffer: VkCommandBuffer,
    name: *const c_char,
) -> GpuTimerStatus {
    // SAFETY: as the caller promises.
    status(unsafe { counters.profiler.push(buffer, &text(name)) })
}

/// Ends the latest counted range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_pop(
    counters: &mut GpuTimerCounters,
    buffer: VkCommandBuffer,
) -> GpuTimerStatus {
    // SAFETY: as the caller promises.
    status(unsafe { counters.profiler.pop(buffer) })
}

/// Ends the pass, whose work has all been submitted to `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_end_pass(
    counters: &mut GpuTimerCounters,
    queue: VkQueue,
) -> GpuTimerStatus {
    // SAFETY: as the caller promises.
    status(unsafe { counters.profiler.end_pass(queue) })
}

/// Decodes the passes that have finished, up to the end of a request. `results` gets that request's,
/// or null. This never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_timer_decode(
    counters: &mut GpuTimerCounters,
    results: *mut *mut GpuTimerResults,
) -> GpuTimerStatus {
    let decoded = loop {
        match counters.profiler.decode() {
            Ok(Decoded::Pass | Decoded::Sample(_)) => {}
            other => break other,
        }
    };
    let mut found = std::ptr::null_mut();
    if let Ok(Decoded::Request(_, all)) = &decoded {
        let names: Vec<_> =
            all.ranges.iter().map(|range| CString::new(&*range.name).unwrap_or_default()).collect();
        let values = all.ranges.iter().zip(&names).flat_map(|(range, name)| {
            let known = range
                .counters
                .iter()
                .enumerate()
                .filter_map(|(counter, spread)| Some((counter, (*spread)?)));
            known.map(|(counter, spread)| GpuTimerCounted {
                range: name.as_ptr(),
                counter,
                count: spread.count,
                mean: spread.mean,
                min: spread.min,
                max: spread.max,
            })
        });
        let values: Vec<_> = values.collect();
        found = Box::into_raw(Box::new(GpuTimerResults {
            values: values.as_ptr(),
            value_count: values.len(),
            uneven_samples: all.uneven_samples,
            dropped_ranges: all.dropped_ranges,
            skipped_passes: all.skipped_passes,
            storage: Box::new(GpuTimerResultsStorage((names, values))),
        }));
    }
    // SAFETY: as the caller promises.
    unsafe { results.write(found) };
    status(decoded)
}

/// Null is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_free_results(_results: Option<Box<GpuTimerResults>>) {}

/// Forgets all requests, and the current pass.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_timer_reset_counters(counters: &mut GpuTimerCounters) {
    counters.profiler.reset();
}
