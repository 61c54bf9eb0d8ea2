//! The report's table of the ranks of a multi-node job.

use std::io::Write;

use anyhow::Result;
use emberline_profile::ranks::Rank;

use crate::sheet::{Cell, section};

/// A larger job shows its stragglers, and then those with the most work.
const SHOWN: usize = 128;

pub(super) fn write(ranks: &[Rank], output: &mut dyn Write) -> Result<()> {
    if ranks.len() < 2 {
        return Ok(());
    }
    let mut shown: Vec<&Rank> = ranks.iter().collect();
    shown.sort_by_key(|rank| (!rank.straggler, u64::MAX - rank.work_ns));
    shown.truncate(SHOWN);
    shown.sort_by_key(|rank| rank.rank);
    let rows = shown.iter().map(|rank| {
        let known = |value: u64, cell| Cell::or_empty(Some(value).filter(|&value| value > 0), cell);
        vec![
            Cell::Id(rank.rank.into()),
            Cell::or_empty(Some(rank.host).filter(|host| !host.is_empty()), Cell::name),
            known(rank.cpu_ns, Cell::Time as fn(_) -> _),
            known(rank.gpu_ns, Cell::Time),
            known(rank.collective_ns, Cell::Time),
            known(rank.kernels, Cell::Count),
            Cell::Share(rank.work_ratio),
            Cell::or_empty(rank.straggler.then_some("straggler"), Cell::text),
        ]
    });
    let title = match ranks.len() {
        count @ ..=SHOWN => format!("{count} ranks"),
        count => format!("The slowest {SHOWN} of {count} ranks (--json has all)"),
    };
    let headings =
        ["rank", "host", "cpu-time", "gpu-time", "collectives", "kernels", "work / median", " "];
    section(output, &title, &headings, rows)
}
