//! The report's sections on GPU work.

use std::io::Write;

use anyhow::Result;
use emberline_profile::Summary;
use emberline_profile::summary::{FrameTimes, Work};

use super::counted;
use crate::commands::kernels::verdict_cells;
use crate::sheet::{Cell, section};

pub fn frame_times(output: &mut dyn Write, title: &str, times: &FrameTimes) -> Result<()> {
    let rows =
        [("CPU time", times.cpu), ("GPU span", times.gpu_span), ("GPU busy", times.gpu_busy)].map(
            |(name, spread)| {
                [Cell::text(name)]
                    .into_iter()
                    .chain([spread.median, spread.p95, spread.p99, spread.max].map(Cell::Time))
                    .collect()
            },
        );
    section(output, title, &["each frame", "median", "95%", "99%", "worst"], rows)
}

fn work_row<'a>(work: &'a Work, whole: u64) -> Vec<Cell<'a>> {
    vec![
        Cell::Time(work.total_ns),
        Cell::share(work.total_ns, whole),
        Cell::Count(work.count),
        Cell::name(&work.name),
        Cell::text(work.from.to_string()),
    ]
    .into_iter()
    .chain(verdict_cells(work.verdict))
    .collect()
}

pub(super) fn write(summary: &Summary, output: &mut dyn Write) -> Result<()> {
    let gpu = &summary.gpu;
    let counts = [
        (gpu.kernels, "kernel", "kernels"),
        (gpu.copies, "copy", "copies"),
        (gpu.submits, "submit", "submits"),
    ];
    let counts: Vec<_> = counts
        .into_iter()
        .filter(|count| count.0 > 0)
        .map(|(count, one, many)| counted(count, one, many))
        .collect();
    let rows = gpu.devices.iter().map(|device| {
        vec![
            Cell::Time(device.busy_ns),
            Cell::share(device.busy_ns, device.span_ns),
            Cell::Id(device.index.into()),
            Cell::name(device.name),
        ]
    });
    section(
        output,
        &format!("GPUs: {}", counts.join(", ")),
        &["busy", "share", "GPU", "name"],
        rows,
    )?;
    let rows = gpu.work.iter().map(|work| work_row(work, summary.totals["gpu-time"]));
    section(
        output,
        "GPU work by own time",
        &["time", "share", "count", "name", "mostly from", "verdict", "of peak"],
        rows,
    )?;
    let rows = gpu.waits.iter().map(|wait| work_row(wait, summary.duration));
    section(
        output,
        "Waits for the GPU, as a share of the run",
        &["time", "share", "count", "call", "from"],
        rows,
    )?;
    gpu.frame_times.iter().try_for_each(|times| {
        frame_times(output, &counted(gpu.frames as u64, "frame", "frames"), times)
    })?;
    let rows = summary.shaders.iter().take(20).map(|shader| {
        let figures = shader
            .statistics
            .iter()
            .filter(|(_, value)| value != "0")
            .take(6)
            .map(|(name, value)| format!("{name} {value}"));
        vec![
            Cell::name(&shader.pipeline),
            Cell::name(&shader.stage),
            Cell::text(figures.collect::<Vec<_>>().join(", ")),
        ]
    });
    section(
        output,
        &format!("Shaders ({}; --json has every figure)", summary.shaders.len()),
        &["pipeline", "stage", "statistics"],
        rows,
    )
}
