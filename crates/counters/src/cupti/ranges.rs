//! CUPTI's range profiler. Between a start and a stop, it makes a range of every kernel, and runs
//! each alone.

use std::ffi::{c_char, c_void};

use super::{Chip, Method, Plan, Profiling, Refusal};

parameters! {
    Enable = c"cuptiRangeProfilerEnable" { context: *mut c_void, profiler: usize }
    Disable = c"cuptiRangeProfilerDisable" { profiler: usize }
    DataSize = c"cuptiRangeProfilerGetCounterDataSize" { profiler: usize, names: *const *const c_char, count: usize, ranges: usize, nodes: u32, size: usize }
    Clear = c"cuptiRangeProfilerCounterDataImageInitialize" { profiler: usize, size: usize, data: *mut u8 }
    Configure = c"cuptiRangeProfilerSetConfig" {
        profiler: usize, config_size: usize, config: *const u8, size: usize, data: *mut u8, range: u32, replay: u32,
        most_ranges: usize, levels: u16, first_level: u16, pass: usize, level: u16
    }
    Start = c"cuptiRangeProfilerStart" { profiler: usize }
    Stop = c"cuptiRangeProfilerStop" { profiler: usize, pass: usize, level: usize, is_last: u8 }
    Decode = c"cuptiRangeProfilerDecodeData" { profiler: usize, dropped: usize }
    Count = c"cuptiRangeProfilerGetCounterDataInfo" { data: *const u8, size: usize, ranges: usize }
}

/// `CUPTI_AutoRange`. A range that we pushed would also count some 40 µs around its kernel.
const RANGE_FOR_EACH_KERNEL: u32 = 1;

/// Who repeats the work for each pass. It is `CUpti_ProfilerReplayMode`.
#[derive(Clone, Copy, PartialEq)]
pub enum Replay {
    /// CUPTI, which saves and restores the GPU's memory.
    Kernel = 2,
    /// The program.
    Program = 3,
}

/// The counters of one kernel.
pub struct Reading {
    /// How long it took.
    pub duration: f64,
    /// For each of the plan's counters.
    pub values: Vec<f64>,
}

/// The profiler of one context, which must be current for every call.
pub struct RangeProfiler {
    cupti: Profiling,
    handle: usize,
    /// What it collects.
    pub plan: Plan,
    data: Vec<u8>,
    /// CUPTI touches the previous image once more after it has been given the next.
    previous_data: Vec<u8>,
    /// The most kernels that a sample has had, once one has been read.
    most_read: Option<usize>,
}

impl RangeProfiler {
    /// One for `names` on the GPU with this ordinal.
    ///
    /// # Safety
    /// `context` is of that GPU, and outlives the result.
    pub unsafe fn new(
        cupti: Profiling,
        context: *mut c_void,
        ordinal: u32,
        names: &[String],
    ) -> Result<Self, Refusal> {
        cupti.initialize()?;
        let plan = Plan::new(&Chip::of_device(cupti, Method::Exact, ordinal, Vec::new())?, names)?;
        // SAFETY: as the caller promises.
        let handle = unsafe { cupti.call(Enable { context, profiler: 0 }) }?.profiler;
        let (data, previous_data, most_read) = Default::default();
        Ok(Self { cupti, handle, plan, data, previous_data, most_read })
    }

    /// Whether samples have been read, and CUPTI has seen no kernel in any.
    pub fn is_blind(&self) -> bool {
        self.most_read == Some(0)
    }

    /// Prepares a sample of at most `ranges` kernels. The one before it has had all its passes.
    pub fn configure(&mut self, ranges: usize, replay: Replay) -> Result<(), Refusal> {
        let (cupti, profiler, config) = (self.cupti, self.handle, &self.plan.config);
        // SAFETY: the configuration and the data stay as long as CUPTI uses them.
        unsafe {
            let size = cupti
                .call(DataSize {
                    profiler,
                    names: config.names.as_ptr(),
                    count: config.names.len(),
                    ranges,
                    nodes: ranges as u32,
                    size: 0,
                })?
                .size;
            self.previous_data = std::mem::replace(&mut self.data, vec![0; size]);
            let data = cupti.call(Clear { profiler, size, data: self.data.as_mut_ptr() })?.data;
            let configure = Configure {
                profiler,
                config_size: config.image.len(),
                config: config.image.as_ptr(),
                size,
                data,
                range: RANGE_FOR_EACH_KERNEL,
                replay: replay as u32,
                most_ranges: crate::repeats::LONGEST_PASS,
                levels: 1,
                first_level: 1,
                pass: 0,
                level: 1,
            };
            cupti.call(configure).map(drop)
        }
    }

    /// Begins a pass.
    pub fn start(&mut self) -> Result<(), Refusal> {
        // SAFETY: the profiler is ours.
        unsafe { self.cupti.call(Start { profiler: self.handle }) }.map(drop)
    }

    /// Ends it.
    pub fn stop(&mut self) -> Result<(), Refusal> {
        // SAFETY: the profiler is ours.
        unsafe { self.cupti.call(Stop { profiler: self.handle, ..Default::default() }) }.map(drop)
    }

    /// The sample's kernels in order, after its last pass.
    pub fn read(&mut self) -> Result<Vec<Reading>, Refusal> {
        let formula = &self.plan.formula;
        // SAFETY: the data is the image that CUPTI has been given.
        unsafe {
            self.cupti.call(Decode { profiler: self.handle, dropped: 0 })?;
            let count = self
                .cupti
                .call(Count { data: self.data.as_ptr(), size: self.data.len(), ranges: 0 })?
                .ranges;
            self.most_read = self.most_read.max(Some(count));
            let metrics = (0..count).map(|index| self.plan.config.evaluate(&self.data, index));
            metrics
                .map(|metrics| {
                    metrics.map(|all| Reading { duration: all[0], values: formula.apply(&all) })
                })
                .collect()
        }
    }
}

impl Drop for RangeProfiler {
    fn drop(&mut self) {
        // SAFETY: the profiler is ours.
        _ = unsafe { self.cupti.call(Disable { profiler: self.handle }) };
    }
}
