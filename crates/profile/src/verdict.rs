//! What limits a kernel, by its counters.

use emberline_capture::SpanKind;
use serde::Serialize;

use crate::kernels::{Counters, Kernel, Readings};

/// Launching costs about this much, so a shorter kernel is not what the time goes to.
const LAUNCH_TIME: u64 = 5_000;
/// A part of the GPU that is this busy, in percent of its peak, is the limit.
const SATURATED: f64 = 50.0;
const MEMORY: [&str; 2] = ["memory-throughput", "l2-throughput"];
const COMPUTE: [&str; 2] = ["compute-throughput", "tensor-active"];

/// A limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum Bound {
    /// The bandwidth of memory.
    Memory,
    /// The rate of some kind of instruction.
    Compute,
    /// Neither is near its peak: it waits, or fills too little of the GPU.
    Latency,
    /// It is shorter than its launch.
    Launch,
}

impl From<Bound> for &str {
    fn from(bound: Bound) -> Self {
        ["memory-bound", "compute-bound", "latency-bound", "launch-bound"][bound as usize]
    }
}

impl Bound {
    /// What to try.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Memory => "Move fewer bytes: fuse it with its neighbours, or use smaller types.",
            Self::Compute => "Do less arithmetic, or do it in a faster type.",
            Self::Latency => {
                "Give it more blocks or a higher occupancy, or shorten its chains of dependent loads."
            }
            Self::Launch => "Fuse it with its neighbours, or replay them as a graph.",
        }
    }
}

/// A kernel's limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Verdict {
    /// Which.
    pub bound: Bound,
    /// The percentage of the device's peak that its busiest part reaches.
    pub percent_of_peak: Option<f64>,
    /// Whether that is an estimate.
    pub estimated: bool,
}

impl Verdict {
    /// That of `kernel`, if the counters allow one.
    pub fn of(kernel: &Kernel, counters: &Counters) -> Option<Self> {
        let busiest = |names: [&str; 2]| {
            let readings = counters
                .columns
                .iter()
                .zip(&kernel.readings)
                .filter(|(column, _)| names.contains(&column.name));
            readings
                .filter_map(|(_, readings): (_, &Readings)| {
                    Some((readings.mean()?, readings.estimated))
                })
                .max_by(|a, b| a.0.total_cmp(&b.0))
        };
        let (memory, compute) = (busiest(MEMORY), busiest(COMPUTE));
        let sides = [(Bound::Memory, memory), (Bound::Compute, compute)]
            .into_iter()
            .filter_map(|(bound, side)| Some((bound, side?)));
        let top = sides.max_by(|a, b| a.1.0.total_cmp(&b.1.0));
        let is_tiny = kernel.kind == SpanKind::Kernel && kernel.durations.mean() < LAUNCH_TIME;
        let bound = match top {
            _ if counters.columns.is_empty()
                || matches!(kernel.kind, SpanKind::CommandBuffer | SpanKind::Range) =>
            {
                return None;
            }
            Some((bound, (percent, estimated)))
                if percent >= SATURATED && !(is_tiny && estimated) =>
            {
                bound
            }
            _ if is_tiny => Bound::Launch,
            // A copy may well be crossing the bus, which is not counted.
            _ if memory.is_some() && compute.is_some() && kernel.kind != SpanKind::Copy => {
                Bound::Latency
            }
            _ => return None,
        };
        let peak = top.map(|(_, side)| side).filter(|&(_, estimated)| !(is_tiny && estimated));
        Some(Self {
            bound,
            percent_of_peak: peak.map(|side| side.0),
            estimated: peak.is_some_and(|side| side.1),
        })
    }
}
