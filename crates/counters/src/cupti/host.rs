//! CUPTI's host interface: a chip's metrics, their configuration and their values. It needs no GPU.

use std::ffi::{CStr, CString, c_char};

use emberline_capture::Unit;

use super::{Profiling, Refusal};
use crate::names::Counter;

type Text = *const c_char;

parameters! {
    ChipName = c"cuptiDeviceGetChipName" { device: usize, name: Text }
    Open = c"cuptiProfilerHostInitialize" { method: u32, chip: Text, available: *const u8, host: usize }
    Close = c"cuptiProfilerHostDeinitialize" { host: usize }
    List = c"cuptiProfilerHostGetBaseMetrics" { host: usize, kind: u32, names: *const Text, count: usize }
    Describe = c"cuptiProfilerHostGetMetricProperties" { host: usize, name: Text, description: Text, part: Text, unit: Text, kind: u32 }
    Add = c"cuptiProfilerHostConfigAddMetrics" { host: usize, names: *const Text, count: usize }
    Size = c"cuptiProfilerHostGetConfigImageSize" { host: usize, size: usize }
    Image = c"cuptiProfilerHostGetConfigImage" { host: usize, size: usize, image: *mut u8 }
    Passes = c"cuptiProfilerHostGetNumOfPasses" { size: usize, image: *const u8, passes: usize }
    Evaluate = c"cuptiProfilerHostEvaluateToGpuValues" { host: usize, data: *const u8, size: usize, index: usize, names: *const Text, count: usize, values: *mut f64 }
}

/// What completes the name of a counter, a ratio and a throughput.
const USUAL_ENDINGS: [&str; 3] = [".sum", ".pct", ".avg.pct_of_peak_sustained_elapsed"];

/// How counters are collected. It is `CUpti_ProfilerType`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// For each kernel, over several passes.
    Exact,
    /// For the whole GPU, at intervals.
    Sampled,
}

/// The metrics of one kind of GPU.
pub struct Chip {
    pub(super) cupti: Profiling,
    pub(super) method: Method,
    name: CString,
    available: Vec<u8>,
    host: Host,
}

/// A `CUpti_Profiler_Host_Object`.
struct Host(Profiling, usize);

/// Metrics that are collected together.
pub(super) struct Config {
    host: Host,
    _names: Vec<CString>,
    pub names: Vec<Text>,
    pub image: Vec<u8>,
    pub passes: u32,
}

// SAFETY: its pointers lead to its own names, and a host object belongs to no thread.
unsafe impl Send for Config {}

unsafe fn text(pointer: Text) -> String {
    // SAFETY: the caller promises a C string or null.
    if pointer.is_null() { c"" } else { unsafe { CStr::from_ptr(pointer) } }
        .to_string_lossy()
        .into()
}

impl Host {
    fn new(
        cupti: Profiling,
        method: Method,
        chip: &CStr,
        available: &[u8],
    ) -> Result<Self, Refusal> {
        let available = available.first().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the name is a C string, and the image is CUPTI's own.
        let open = unsafe {
            cupti.call(Open { method: method as u32, chip: chip.as_ptr(), available, host: 0 })
        }?;
        Ok(Self(cupti, open.host))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // SAFETY: the object is ours.
        _ = unsafe { self.0.call(Close { host: self.1 }) };
    }
}

impl Chip {
    /// The chip with a name such as `GH100`.
    pub fn named(cupti: Profiling, method: Method, name: &str) -> Result<Self, Refusal> {
        Self::new(cupti, method, name, Vec::new())
    }

    /// That of the GPU with this ordinal. `available` is CUPTI's image of its counters, or nothing.
    pub fn of_device(
        cupti: Profiling,
        method: Method,
        ordinal: u32,
        available: Vec<u8>,
    ) -> Result<Self, Refusal> {
        // SAFETY: the call gives a C string.
        let name = unsafe {
            text(cupti.call(ChipName { device: ordinal as usize, ..Default::default() })?.name)
        };
        Self::new(cupti, method, &name, available)
    }

    fn new(
        cupti: Profiling,
        method: Method,
        name: &str,
        available: Vec<u8>,
    ) -> Result<Self, Refusal> {
        let name = CString::new(name).unwrap_or_default();
        Ok(Self {
            host: Host::new(cupti, method, &name, &available)?,
            cupti,
            method,
            name,
            available,
        })
    }

    /// Every metric, with its usual ending.
    pub fn metrics(&self) -> Vec<Counter> {
        // SAFETY: the call gives so many C strings.
        let names = (0..3).flat_map(|kind| unsafe {
            let list = self
                .cupti
                .call(List { host: self.host.1, kind, ..Default::default() })
                .unwrap_or_default();
            (0..list.count).map(move |index| text(*list.names.add(index)))
        });
        names.filter_map(|name| self.metric(&name)).collect()
    }

    /// The metric with this name, which gets its usual ending if it has none.
    pub fn metric(&self, name: &str) -> Option<Counter> {
        let asked = CString::new(name).ok()?;
        // SAFETY: the call takes a C string and gives others.
        let (description, unit, kind) = unsafe {
            let about = self
                .cupti
                .call(Describe { host: self.host.1, name: asked.as_ptr(), ..Default::default() })
                .ok()?;
            (text(about.description), text(about.unit), about.kind)
        };
        if !name.rsplit("__").next()?.contains('.') {
            return self.metric(&format!("{name}{}", USUAL_ENDINGS.get(kind as usize)?));
        }
        let unit = match &*unit {
            "byte" => Unit::Bytes,
            "byte/second" => Unit::BytesPerSecond,
            "nanosecond" => Unit::Nanoseconds,
            "percent" => Unit::Percent,
            _ => Unit::Count,
        };
        Some(Counter { name: name.into(), unit, additive: name.ends_with(".sum"), description })
    }

    /// The configuration for the metrics with these whole names.
    pub(super) fn configure(&self, metrics: &[String]) -> Result<Config, Refusal> {
        let host = Host::new(self.cupti, self.method, &self.name, &self.available)?;
        let owned: Vec<_> =
            metrics.iter().map(|name| CString::new(&**name).unwrap_or_default()).collect();
        let names: Vec<_> = owned.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the names are C strings, and the image has the size that was asked for.
        unsafe {
            self.cupti.call(Add { host: host.1, names: names.as_ptr(), count: names.len() })?;
            let size = self.cupti.call(Size { host: host.1, size: 0 })?.size;
            let mut image = vec![0; size];
            self.cupti.call(Image { host: host.1, size, image: image.as_mut_ptr() })?;
            let passes =
                self.cupti.call(Passes { size, image: image.as_ptr(), passes: 0 })?.passes as u32;
            Ok(Config { host, _names: owned, names, image, passes })
        }
    }
}

impl Config {
    /// The value of each metric for a range or a sample.
    ///
    /// # Safety
    /// CUPTI has decoded `data` for this configuration.
    pub unsafe fn evaluate(&self, data: &[u8], index: usize) -> Result<Vec<f64>, Refusal> {
        let (mut values, Host(cupti, host)) = (vec![f64::NAN; self.names.len()], &self.host);
        let (names, count) = (self.names.as_ptr(), self.names.len());
        // SAFETY: as the caller promises, and there is a place for each name.
        unsafe {
            cupti.call(Evaluate {
                host: *host,
                data: data.as_ptr(),
                size: data.len(),
                index,
                names,
                count,
                values: values.as_mut_ptr(),
            })
        }?;
        Ok(values)
    }
}
