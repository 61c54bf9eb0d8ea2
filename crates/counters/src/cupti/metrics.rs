//! Which of NVIDIA's metrics give each counter.

use emberline_capture::Unit;

use super::host::Config;
use super::{Chip, Method, Refusal};
use crate::names::{self, Counter};

/// The names that one metric has on different chips. A last `%` stands for [`OF_PEAK`].
type Choices = &'static [&'static str];

const OF_PEAK: &str = ".avg.pct_of_peak_sustained_elapsed";
const DURATION: &str = "gpu__time_duration.sum";
const TENSOR: Choices =
    &["sm__pipe_tensor_cycles_active_realtime%", "sm__pipe_tensor_cycles_active%"];

/// For both methods.
const SHARED: [(&str, Choices); 8] = [
    ("dram-read-bytes", &["dram__bytes_read.sum", "dram__bytes_op_read.sum"]),
    ("dram-write-bytes", &["dram__bytes_write.sum", "dram__bytes_op_write.sum"]),
    ("memory-throughput", &["dram__throughput%"]),
    ("sm-active", &["sm__cycles_active%"]),
    ("instructions", &["sm__inst_executed.sum"]),
    ("l1-hit-rate", &["l1tex__t_sector_hit_rate.pct"]),
    ("l2-hit-rate", &["lts__t_sector_hit_rate.pct"]),
    ("l2-throughput", &["lts__throughput%", "lts__t_sectors%"]),
];

const EXACT: [(&str, Choices); 3] = [
    ("compute-throughput", &["sm__throughput%"]),
    ("tensor-active", &["sm__pipe_tensor_cycles_active%"]),
    ("achieved-occupancy", &["sm__warps_active.avg.pct_of_peak_sustained_active"]),
];

/// A counter with several entries is the greatest of them. All parts of `sm__throughput` would take
/// many passes, so these are the ones that bound most kernels.
const SAMPLED: [(&str, Choices); 5] = [
    ("compute-throughput", &["sm__inst_executed_realtime%", "sm__inst_executed%"]),
    ("compute-throughput", TENSOR),
    (
        "compute-throughput",
        &[
            "sm__pipe_fp64_cycles_active%",
            "TPC.TriageCompute.sm__pipe_fp64_cycles_active_realtime%",
        ],
    ),
    ("tensor-active", TENSOR),
    ("achieved-occupancy", &["sm__warps_active_realtime%", "tpc__warps_active_realtime%"]),
];

fn whole(name: &str) -> String {
    name.replace('%', OF_PEAK)
}

/// The metrics that the common counters use.
pub fn usual_metrics() -> impl Iterator<Item = String> {
    SHARED.iter().chain(&EXACT).flat_map(|entry| entry.1).map(|choice| whole(choice))
}

/// How some counters are collected on one chip.
pub struct Plan {
    /// Those that can be.
    pub counters: Vec<Counter>,
    /// Those that cannot be sampled, or for which one pass has no room.
    pub left_out: Vec<String>,
    /// The metrics that give them. With [`Method::Exact`], the first is the duration.
    pub(super) metrics: Vec<String>,
    pub(super) config: Config,
    pub(super) formula: Formula,
}

impl Plan {
    /// The plan for those of `wanted` that `chip` has.
    pub fn new(chip: &Chip, wanted: &[String]) -> Result<Self, Refusal> {
        let is_sampled = chip.method == Method::Sampled;
        let table = SHARED.iter().chain(if is_sampled { &SAMPLED[..] } else { &EXACT });
        let mut metrics = Vec::from_iter((!is_sampled).then(|| DURATION.to_owned()));
        let mut add = |name: String| {
            metrics.iter().position(|known| *known == name).or_else(|| {
                let with = [&metrics[..], &[chip.metric(&name)?.name]].concat();
                let fits =
                    !is_sampled || chip.configure(&with).is_ok_and(|config| config.passes == 1);
                fits.then(|| std::mem::replace(&mut metrics, with).len())
            })
        };
        let (mut counters, mut parts, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        let mut parts_of = |name: &str| -> Vec<usize> {
            let entries = table.clone().filter(|entry| entry.0 == name);
            let found: Vec<_> = entries
                .filter_map(|entry| entry.1.iter().find_map(|choice| add(whole(choice))))
                .collect();
            if found.is_empty() { Vec::from_iter(add(name.into())) } else { found }
        };
        for name in wanted {
            let Some(counter) =
                names::common().find(|counter| counter.name == *name).or_else(|| chip.metric(name))
            else {
                continue;
            };
            match parts_of(&counter.name) {
                found if found.is_empty() => left_out.push(counter.name),
                found => (counters.push(counter), parts.push(found)).0,
            }
        }
        let occupancy =
            counters.iter().position(|counter| is_sampled && counter.name == "achieved-occupancy");
        let occupancy =
            occupancy.and_then(|position| Some((position, *parts_of("sm-active").first()?)));
        if counters.is_empty() {
            return Err(Refusal::Nothing);
        }
        let is_share = |&at: &usize| {
            names::common().any(|it| it.name == counters[at].name && it.unit == Unit::Percent)
        };
        let shares = (0..counters.len()).filter(is_share).collect();
        let formula = Formula { parts, occupancy, shares };
        Ok(Self { counters, left_out, config: chip.configure(&metrics)?, metrics, formula })
    }

    /// How many passes it takes.
    pub fn passes(&self) -> u32 {
        self.config.passes
    }
}

/// Turns the values of a plan's metrics into those of its counters.
#[derive(Clone)]
pub(super) struct Formula {
    /// For each counter, the metrics whose greatest it is.
    parts: Vec<Vec<usize>>,
    /// A sampled occupancy is over all time, and is divided by the active time: their positions.
    occupancy: Option<(usize, usize)>,
    /// The positions of the common counters that are a share of some whole.
    shares: Vec<usize>,
}

impl Formula {
    pub fn apply(&self, metrics: &[f64]) -> Vec<f64> {
        let greatest =
            |parts: &Vec<usize>| parts.iter().map(|&part| metrics[part]).fold(f64::NAN, f64::max);
        let mut values: Vec<f64> = self.parts.iter().map(greatest).collect();
        if let Some((position, active)) = self.occupancy.filter(|&(_, at)| metrics[at] > 0.0) {
            values[position] *= 100.0 / metrics[active];
        }
        // A part and its whole can be counted in different passes, or at slightly different moments.
        self.shares.iter().for_each(|&at| values[at] = values[at].clamp(0.0, 100.0));
        values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_never_more_than_its_whole_and_an_unknown_one_stays_unknown() {
        let parts = vec![vec![0], vec![1], vec![2, 3], vec![4]];
        let formula = Formula { parts, occupancy: Some((3, 2)), shares: vec![1, 2, 3] };
        assert_eq!(formula.apply(&[107.0, 107.0, 50.0, 70.0, 20.0]), [107.0, 100.0, 70.0, 40.0]);
        assert!(formula.apply(&[f64::NAN; 5]).iter().all(|value| value.is_nan()));
    }
}
