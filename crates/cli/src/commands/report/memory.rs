//! The report's sections on memory.

use std::io::Write;

use anyhow::Result;
use emberline_profile::units::{bytes, duration};
use emberline_profile::{Summary, summary::Failure};

use super::{cost_section, counted, place_cells};
use crate::sheet::{Cell, section};

/// The frames of a failed allocation that are shown.
const MOST_FRAMES: usize = 24;

pub(super) fn write(summary: &Summary, output: &mut dyn Write) -> Result<()> {
    summary.failed_allocations.iter().try_for_each(|failure| write_failure(failure, output))?;
    for memory in &summary.memory {
        let (pool, allocations) =
            (memory.pool, counted(memory.allocations, "allocation", "allocations"));
        let title = format!(
            "Peak of {pool}: {} at {} ({allocations} of {} in all)",
            bytes(memory.peak),
            duration(memory.peak_at),
            bytes(memory.bytes)
        );
        cost_section(output, &title, &memory.at_peak, Cell::Bytes, "held", memory.peak)?;
        if memory.devices.len() > 1 {
            let rows = memory.devices.iter().map(|one| {
                vec![
                    Cell::Bytes(one.peak),
                    Cell::Id(one.pid.into()),
                    Cell::Id(one.index.into()),
                    Cell::name(one.device),
                ]
            });
            section(
                output,
                &format!("Peak of {pool} by process and GPU"),
                &["peak", "pid", "GPU", "name"],
                rows,
            )?;
        }
        let title = format!("Leaked of {pool}, never released: {}", bytes(memory.leaked));
        cost_section(output, &title, &memory.leaks, Cell::Bytes, "leaked", memory.leaked)?;
        let title = format!(
            "Temporary allocations of {pool}, released by the next call: {}",
            emberline_profile::units::count(memory.temporary)
        );
        cost_section(output, &title, &memory.temporaries, Cell::Count, "count", memory.temporary)?;
    }
    let rows = summary.resident.iter().take(5).map(|one| {
        vec![
            Cell::Bytes(one.peak),
            Cell::or_empty(one.heap, Cell::Bytes),
            Cell::or_empty(one.mmap, Cell::Bytes),
            Cell::Id(one.pid.into()),
            Cell::name(one.process),
        ]
    });
    section(
        output,
        "Peak of resident memory that no file backs",
        &["resident", "heap", "mmap", "pid", "process"],
        rows,
    )
}

fn write_failure(failure: &Failure, output: &mut dyn Write) -> Result<()> {
    let title = format!(
        "Failed at {}: a request for {} of {}, from",
        duration(failure.time),
        bytes(failure.bytes),
        failure.pool
    );
    // Python frames lie far out, beyond many of its libraries'.
    let own = failure.stack.iter().position(|place| *place == failure.from).unwrap_or(0);
    let shown = failure.stack.iter().skip(own.saturating_sub(MOST_FRAMES / 2)).take(MOST_FRAMES);
    section(output, &title, &["function", "line"], shown.map(|place| place_cells(place).into()))?;
    cost_section(
        output,
        &format!("Held at that moment: {}", bytes(failure.live)),
        &failure.held_by,
        Cell::Bytes,
        "held",
        failure.live,
    )
}
