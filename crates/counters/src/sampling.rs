//! Counters of whole GPUs, read at intervals, whatever the vendor.

use std::ops::Range;
use std::path::Path;

use emberline_capture::Time;

use crate::names::Counter;
use crate::sharing::Scaling;

/// Consecutive samples, each with a value for every metric.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    /// What each covers.
    pub times: Vec<Range<Time>>,
    /// Their values, sample by sample.
    pub values: Vec<f64>,
}

impl Samples {
    /// Adds one.
    pub fn push(&mut self, times: Range<Time>, values: &[f64]) {
        self.times.push(times);
        self.values.extend(values);
    }

    /// Each with its values.
    pub fn iter(&self) -> impl Iterator<Item = (&Range<Time>, &[f64])> {
        self.times
            .iter()
            .zip(self.values.chunks((self.values.len() / self.times.len().max(1)).max(1)))
    }
}

/// What gives the samples of one GPU. Dropping it stops them.
pub trait Source: Send {
    /// Adds those that have been taken since the last call. Where some were lost, their times leave a gap.
    fn read(&mut self, samples: &mut Samples) -> Result<(), String>;
}

/// Turns the values of metrics into those of counters.
pub type Formula = Box<dyn Fn(&[f64]) -> Vec<f64> + Send>;

/// A GPU that is being sampled.
pub struct Gpu {
    /// Its product name.
    pub name: String,
    /// The same that its programs see.
    pub uuid: [u8; 16],
    /// The usual length of a sample.
    pub interval: u64,
    /// What is collected.
    pub counters: Vec<Counter>,
    /// What was asked for, and does not fit beside that.
    pub left_out: Vec<String>,
    /// For each metric that a sample has.
    pub scalings: Vec<Scaling>,
    /// Gives the counters.
    pub formula: Formula,
    /// For the thread that reads them to take.
    pub source: Option<Box<dyn Source>>,
}

/// Starts to sample the counters `names` on each GPU that can be sampled, with times by `now`. An
/// error names the cause and the remedy. The vendor's library may be among those of `program`.
pub fn start(
    names: &[String],
    program: Option<&Path>,
    now: extern "C" fn() -> Time,
) -> Vec<Result<Gpu, String>> {
    let gpus = crate::cupti::sampler::start(names, program, now);
    // AMD GPUs are counted by the agent instead.
    if gpus.is_empty() && crate::rocprofiler::Sdk::find().is_none_or(|sdk| sdk.gpus().is_empty()) {
        vec![Err("that needs an NVIDIA GPU, or an AMD one with rocprofiler-sdk; with --exact, Vulkan work is counted on others too".into())]
    } else {
        gpus
    }
}
