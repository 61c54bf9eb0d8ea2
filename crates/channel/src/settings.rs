//! What the recorder asks of every agent.

use serde::{Deserialize, Serialize};

use crate::Clock;

/// Written once, before the program starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The clock that stamps records.
    pub clock: Clock,
    /// CPU nanoseconds between samples, or 0 for none.
    pub sample_period: u64,
    /// Whether the recorder samples through perf events. If not, the agent samples every process.
    pub has_perf_events: bool,
    /// Whether to time each Vulkan draw.
    pub time_draws: bool,
    /// The Vulkan frames to record, as a half-open range.
    pub frames: Option<(u64, u64)>,
    /// Whether the program's own calls, like `cudaProfilerStart`, open and close windows.
    pub program_controls_windows: bool,
    /// Record only kernels whose demangled name matches.
    pub kernel_pattern: Option<String>,
    /// Record at most this many kernels.
    pub most_kernels: Option<u64>,
    /// The GPU counters to collect.
    pub counting: Option<Counting>,
    /// A folder in which to save loaded GPU modules.
    pub module_folder: Option<String>,
    /// Variables that a child needs for the agent to work in it.
    pub environment: Vec<Variable>,
}

/// Which GPU counters are collected, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counting {
    /// Their names. Each GPU takes those that it has.
    pub names: Vec<String>,
    /// Whether the user has left the choice to us.
    pub is_default: bool,
    /// Whether each kernel or range is counted by itself, in place of sampling the whole GPU.
    pub is_exact: bool,
    /// How many sets of exact values each kernel gets.
    pub samples: u32,
    /// The CPU range that is one repeat of the program's work.
    pub step: Option<String>,
}

/// The rank that torchrun, mpirun or srun has given this process, if its job has several.
pub fn rank() -> Option<u32> {
    const RANKS_AND_SIZES: [[&str; 2]; 5] = [
        ["RANK", "WORLD_SIZE"],
        ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
        ["PMI_RANK", "PMI_SIZE"],
        ["PMIX_RANK", "PMIX_SIZE"],
        ["SLURM_PROCID", "SLURM_NTASKS"],
    ];
    let number = |name| std::env::var(name).ok()?.parse().ok();
    let (rank, size) =
        RANKS_AND_SIZES.iter().find_map(|&[rank, size]| Some((number(rank)?, number(size))))?;
    (size != Some(1)).then_some(rank)
}

/// An environment variable that holds something of ours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Our part of its value.
    pub value: Vec<u8>,
    /// How our part joins what the program has put there.
    pub join: Join,
    /// What the variable means when it is not set, with a separator before it; or nothing.
    pub otherwise: Vec<u8>,
}

/// How our part of a variable joins the program's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Join {
    /// It goes first in a list, before this separator.
    Before(u8),
    /// The program's value wins, if it has one.
    Yield,
}

impl Variable {
    /// The pieces of the value that has our part, or `None` if `current` should stay.
    pub fn joined<'a>(&'a self, current: Option<&'a [u8]>) -> Option<[&'a [u8]; 3]> {
        match (&self.join, current) {
            (_, None | Some([])) => Some([&self.value, &self.otherwise, &[]]),
            (Join::Yield, Some(_)) => None,
            (Join::Before(separator), Some(current)) => {
                let leads = current.strip_prefix(self.value.as_slice());
                let present = leads.is_some_and(|rest| rest.first().is_none_or(|b| b == separator));
                (!present).then(|| [&self.value, std::slice::from_ref(separator), current])
            }
        }
    }
}
