//! CUPTI's PM sampling, which reads the counters of a whole GPU from any process.

use std::ffi::c_char;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use emberline_capture::Time;

use super::{Chip, Driver, MISSING, Method, Plan, Profiling, Refusal};
use crate::sampling::{Gpu, Samples, Source};
use crate::sharing::Scaling;

parameters! {
    Availability = c"cuptiPmSamplingGetCounterAvailability" { device: usize, size: usize, image: *mut u8 }
    Enable = c"cuptiPmSamplingEnable" { device: usize, sampler: usize }
    Disable = c"cuptiPmSamplingDisable" { sampler: usize }
    Configure = c"cuptiPmSamplingSetConfig" { sampler: usize, size: usize, config: *const u8, buffer: usize, interval: u64, trigger: u32, keeps_latest: u32 }
    DataSize = c"cuptiPmSamplingGetCounterDataSize" { sampler: usize, names: *const *const c_char, count: usize, samples: u32, size: usize }
    Clear = c"cuptiPmSamplingCounterDataImageInitialize" { sampler: usize, size: usize, data: *mut u8 }
    Start = c"cuptiPmSamplingStart" { sampler: usize }
    Stop = c"cuptiPmSamplingStop" { sampler: usize }
    Decode = c"cuptiPmSamplingDecodeData" { sampler: usize, data: *mut u8, size: usize, reason: u32, overflow: u8 }
    Count = c"cuptiPmSamplingGetCounterDataInfo" { data: *const u8, size: usize, total: usize, populated: usize, completed: usize }
    Times = c"cuptiPmSamplingCounterDataGetSampleInfo" { sampler: usize, data: *const u8, size: usize, index: usize, start: u64, end: u64 }
}

functions! {
    struct Clock {
        fn cuptiActivityRegisterTimestampCallback(extern "C" fn() -> u64);
    }
}

/// `CUpti_PmSampling_TriggerMode`. Older chips count only their clock, of about a cycle a nanosecond.
const TRIGGERS: [u32; 2] = [1, 0];
const HARDWARE_BUFFER: usize = 128 << 20;
/// Decoding and evaluating a sample takes up to 3 ns for each byte that it has in the image. So this
/// interval keeps about half a CPU busy.
const INTERVAL_PER_BYTE: u64 = 6;
const SHORTEST_INTERVAL: u64 = 20_000;
/// An image has room for at least this much more time than is waiting, and for at most this much.
const IMAGE_TIMES: Range<Duration> = Duration::from_millis(30)..Duration::from_secs(2);

struct Sampler {
    cupti: Profiling,
    handle: usize,
    plan: Plan,
    interval: u64,
    data: Vec<u8>,
    decoded: Instant,
}

/// Starts to sample `names` on each NVIDIA GPU, by the clock `now`.
pub fn start(
    names: &[String],
    program: Option<&Path>,
    now: extern "C" fn() -> Time,
) -> Vec<Result<Gpu, String>> {
    let Some(driver) = Driver::start() else { return Vec::new() };
    let Some((cupti, clock)) = super::find(driver.major_version(), program)
        .ok()
        .and_then(|found| Some((Profiling::new(&found), Clock::load(found.0)?)))
    else {
        return vec![Err(MISSING.into())];
    };
    // SAFETY: the function has the type that CUPTI calls it by.
    unsafe { (clock.cuptiActivityRegisterTimestampCallback)(now) };
    if let Err(refusal) = cupti.initialize() {
        return vec![Err(refusal.to_string())];
    }
    let start_one = |(device, ordinal): (super::Device, u32)| {
        let mut sampler = Sampler::new(cupti, ordinal, names)?;
        sampler.start()?;
        let Plan { counters, left_out, metrics, formula, .. } = &sampler.plan;
        let formula = formula.clone();
        Ok(Gpu {
            name: device.name,
            uuid: device.uuid,
            interval: sampler.interval,
            counters: counters.clone(),
            left_out: left_out.clone(),
            scalings: metrics.iter().map(|metric| scaling(metric)).collect(),
            formula: Box::new(move |metrics| formula.apply(metrics)),
            source: Some(Box::new(sampler)),
        })
    };
    driver
        .devices()
        .into_iter()
        .zip(0..)
        .map(|one| start_one(one).map_err(|refusal: Refusal| refusal.to_string()))
        .collect()
}

fn scaling(metric: &str) -> Scaling {
    match metric.rsplit('.').next().unwrap_or_default() {
        "sum" | "avg" => Scaling::Total,
        "per_second" | "per_cycle_elapsed" | "pct_of_peak_sustained_elapsed" => Scaling::Rate,
        _ => Scaling::Ratio,
    }
}

impl Sampler {
    fn new(cupti: Profiling, ordinal: u32, names: &[String]) -> Result<Self, Refusal> {
        let device = ordinal as usize;
        // SAFETY: the image has the size that was asked for.
        unsafe {
            let size = cupti.call(Availability { device, ..Default::default() })?.size;
            let mut available = vec![0; size];
            cupti.call(Availability { device, size, image: available.as_mut_ptr() })?;
            let plan =
                Plan::new(&Chip::of_device(cupti, Method::Sampled, ordinal, available)?, names)?;
            Ok(Self {
                cupti,
                handle: cupti.call(Enable { device, sampler: 0 })?.sampler,
                plan,
                interval: 0,
                data: Vec::new(),
                decoded: Instant::now(),
            })
        }
    }

    /// The size of an image for so many samples. The next one that is cleared gets that layout.
    fn size_for(&self, samples: u64) -> Result<usize, Refusal> {
        let names = &self.plan.config.names;
        let asked = DataSize {
            sampler: self.handle,
            names: names.as_ptr(),
            count: names.len(),
            samples: samples as u32,
            size: 0,
        };
        // SAFETY: the names are C strings.
        unsafe { self.cupti.call(asked) }.map(|found| found.size)
    }

    fn start(&mut self) -> Result<(), Refusal> {
        let (cupti, sampler, config) = (self.cupti, self.handle, &self.plan.config.image);
        let interval =
            (self.size_for(1024)? as u64 / 1024 * INTERVAL_PER_BYTE).max(SHORTEST_INTERVAL);
        // SAFETY: the configuration stays as long as the sampler.
        unsafe {
            let configure = |trigger| {
                cupti.call(Configure {
                    sampler,
                    size: config.len(),
                    config: config.as_ptr(),
                    buffer: HARDWARE_BUFFER,
                    interval,
                    trigger,
                    keeps_latest: 0,
                })
            };
            configure(TRIGGERS[0]).or_else(|_| configure(TRIGGERS[1]))?;
            (self.interval, self.decoded) = (interval, Instant::now());
            cupti.call(Start { sampler }).map(drop)
        }
    }

    fn take(&mut self, samples: &mut Samples) -> Result<(), Refusal> {
        // Clearing an image is slow, and what does not fit it is lost. So it is made to measure.
        let waiting = (self.decoded.elapsed() * 3 / 2 + IMAGE_TIMES.start).min(IMAGE_TIMES.end);
        let size = self.size_for(waiting.as_nanos() as u64 / self.interval + 1)?;
        self.data.resize(size, 0);
        let (cupti, sampler, data) = (self.cupti, self.handle, self.data.as_mut_ptr());
        // SAFETY: the data has the size that CUPTI has asked for.
        unsafe {
            cupti.call(Clear { sampler, size, data })?;
            self.decoded = Instant::now();
            // Once the hardware's buffer is full, only a new start makes it go on.
            if cupti
                .call(Decode { sampler, data, size, ..Default::default() })
                .map_or(true, |decoded| decoded.overflow != 0)
            {
                cupti.call(Stop { sampler })?;
                return self.start();
            }
            for index in 0..cupti.call(Count { data, size, ..Default::default() })?.completed {
                let Times { start, end, .. } =
                    cupti.call(Times { sampler, data, size, index, ..Default::default() })?;
                // The first sample claims to reach back to the configuration.
                if (1..16 * self.interval).contains(&end.wrapping_sub(start)) {
                    samples.push(start..end, &self.plan.config.evaluate(&self.data, index)?);
                }
            }
        }
        Ok(())
    }
}

impl Source for Sampler {
    fn read(&mut self, samples: &mut Samples) -> Result<(), String> {
        self.take(samples).map_err(|refusal| refusal.to_string())
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // SAFETY: the sampler is ours.
        _ = unsafe {
            (
                self.cupti.call(Stop { sampler: self.handle }).is_ok(),
                self.cupti.call(Disable { sampler: self.handle }).is_ok(),
            )
        };
    }
}
