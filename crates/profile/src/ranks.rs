//! The ranks of a multi-node job side by side, and which of them the others wait for.
//!
//! In a job that keeps in step, every rank takes equally long, and the quick ones spend the
//! difference inside collectives. So a straggler is a rank with more work than the others, or one
//! with less time in collectives. `examples/spark` applies the same rule.

use std::collections::BTreeMap;

use emberline_capture::{EventRole, Id, ProcessId, SpanKind, TrackKind};
use serde::Serialize;

use crate::Selection;

/// A straggler is further from the median than one part in this many,
const MARGIN: u64 = 10;
/// and than this many times the median distance of all ranks from it.
const DEVIATIONS: u64 = 5;

/// The totals of one rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Rank<'a> {
    /// Its number.
    pub rank: u32,
    /// The host of its first process.
    pub host: &'a str,
    /// Its `cpu-time`.
    pub cpu_ns: u64,
    /// Its `gpu-time`.
    pub gpu_ns: u64,
    /// How many kernels it ran.
    pub kernels: u64,
    /// The part of its `gpu-time` in NCCL or RCCL kernels.
    pub collective_ns: u64,
    /// What ranks are compared by: `gpu-time` outside collectives; in a job with none, `cpu-time`;
    /// and in one with neither, `wall-time`.
    pub work_ns: u64,
    /// Its work over that of the median rank.
    pub work_ratio: f64,
    /// Whether the others wait for it.
    pub straggler: bool,
    #[serde(skip)]
    wall_ns: u64,
}

impl Selection<'_> {
    /// The rank of a process in a multi-node job.
    pub fn rank(&self, process: ProcessId) -> Option<u32> {
        let process = &self.tables.processes[process];
        process.rank.or(self.tables.runs[process.run].rank)
    }
}

fn is_collective(kernel: &str) -> bool {
    let name = kernel.strip_prefix("void ").unwrap_or(kernel);
    ["nccl", "rccl", "msccl"].iter().any(|library| name.starts_with(library))
}

/// The lower median of `values`, and how far from it chance would not put one of them.
fn median_and_noise(values: impl Iterator<Item = u64> + Clone) -> (u64, u64) {
    let median = |mut values: Vec<u64>| {
        let middle = (values.len() - 1) / 2;
        *values.select_nth_unstable(middle).1
    };
    let middle = median(values.clone().collect());
    let deviation = median(values.map(|value| value.abs_diff(middle)).collect());
    (middle, deviation.saturating_mul(DEVIATIONS))
}

/// The selected ranks in order. Processes with no rank, such as a launcher, are in none.
pub fn ranks<'a>(selection: &Selection<'a>) -> Vec<Rank<'a>> {
    let (tables, mut ranks) = (selection.tables, BTreeMap::new());
    for (id, process) in tables.processes.iter().filter(|&(id, _)| selection.has_process(id)) {
        if let Some(rank) = selection.rank(id) {
            ranks.entry(rank).or_insert(Rank {
                rank,
                host: &tables.runs[process.run].host,
                ..Rank::default()
            });
        }
    }
    let mut ranks: Vec<Rank> = ranks.into_values().collect();
    if ranks.is_empty() {
        return ranks;
    }
    let position = |rank| ranks.binary_search_by_key(&rank, |row| row.rank).ok();
    let of_thread: Vec<_> = tables
        .threads
        .rows()
        .iter()
        .map(|thread| selection.rank(thread.process).and_then(position))
        .collect();
    let add = |sum: &mut u64, is_part: bool, value: u64| {
        *sum = sum.saturating_add(if is_part { value } else { 0 })
    };
    for sample in selection.samples() {
        let Some(position) = of_thread[sample.thread.index()] else { continue };
        let role = tables.events[sample.event].role;
        add(&mut ranks[position].cpu_ns, role == EventRole::Cpu, sample.weight);
        add(&mut ranks[position].wall_ns, role != EventRole::Other, sample.weight);
    }
    for (site, durations) in selection.sites() {
        let Some(position) = of_thread[tables.sites[site].thread.index()] else { continue };
        let (rank, operation) =
            (&mut ranks[position], &tables.operations[tables.sites[site].operation]);
        let is_kernel = operation.kind == SpanKind::Kernel;
        add(
            &mut rank.gpu_ns,
            matches!(tables.tracks[durations.track].kind, TrackKind::Gpu(_)),
            durations.own,
        );
        add(&mut rank.kernels, is_kernel, durations.count);
        add(
            &mut rank.collective_ns,
            is_kernel && is_collective(selection.name(operation.name)),
            durations.own,
        );
    }
    judge(&mut ranks);
    ranks
}

fn judge(ranks: &mut [Rank]) {
    let measures: [fn(&Rank) -> u64; 3] = [
        |rank| rank.gpu_ns.saturating_sub(rank.collective_ns),
        |rank| rank.cpu_ns,
        |rank| rank.wall_ns,
    ];
    if let Some(measure) =
        measures.into_iter().find(|measure| ranks.iter().any(|rank| measure(rank) > 0))
    {
        ranks.iter_mut().for_each(|rank| rank.work_ns = measure(rank));
    }
    let (work, work_noise) = median_and_noise(ranks.iter().map(|rank| rank.work_ns));
    // Counted down from the top, the lower median is the upper one, as it must be for two ranks.
    let (flipped, wait_noise) =
        median_and_noise(ranks.iter().map(|rank| u64::MAX - rank.collective_ns));
    let wait = u64::MAX - flipped;
    for rank in ranks {
        let works_more = rank.work_ns.saturating_sub(work) > work_noise.max(work / MARGIN);
        let least_saving = wait_noise.max(work.saturating_add(wait) / MARGIN);
        let waits_less =
            rank.collective_ns > 0 && wait.saturating_sub(rank.collective_ns) > least_saving;
        (rank.work_ratio, rank.straggler) =
            (rank.work_ns as f64 / work.max(1) as f64, works_more || waits_less);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stragglers(work_and_waits: &[(u64, u64)]) -> Vec<u32> {
        let rank = |(&(work, collective_ns), rank)| Rank {
            rank,
            gpu_ns: work + collective_ns,
            collective_ns,
            ..Rank::default()
        };
        let mut ranks: Vec<_> = work_and_waits.iter().zip(0..).map(rank).collect();
        judge(&mut ranks);
        ranks.iter().filter(|rank| rank.straggler).map(|rank| rank.rank).collect()
    }

    #[test]
    fn a_straggler_works_more_or_waits_less() {
        assert_eq!(stragglers(&[(100, 50), (102, 48), (140, 10), (99, 51)]), [2]);
        assert_eq!(stragglers(&[(100, 50), (100, 5)]), [1]);
        assert_eq!(stragglers(&[(150, 0), (100, 0)]), [0]);
    }

    #[test]
    fn ranks_that_all_vary_have_none() {
        assert_eq!(stragglers(&[(100, 0), (105, 0)]), []);
        assert_eq!(stragglers(&[(80, 0), (90, 0), (100, 0), (110, 0), (125, 0)]), []);
        assert_eq!(stragglers(&[(100, 9)]), []);
    }
}
