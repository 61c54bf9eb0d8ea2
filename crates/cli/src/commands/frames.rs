//! `emberline frames`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;
use emberline_capture::{Span, TrackId};
use emberline_profile::frames::{self, Frame};
use emberline_profile::kernels::{Counters, path_name};
use emberline_profile::summary::FrameTimes;
use emberline_profile::{Selection, units};

use super::kernels::{counter_cells, counter_columns};
use crate::inputs::Inputs;
use crate::output::write_to;
use crate::sheet::{self, Cell, section};

/// How many of the worst frames are explained.
const WORST: usize = 5;

#[derive(Args)]
pub struct Frames {
    /// Print every frame as CSV, or with --frame every range
    #[arg(long)]
    csv: bool,
    /// Show the ranges of this frame, counted from 0
    #[arg(long, value_name = "N")]
    frame: Option<u64>,
    #[command(flatten)]
    inputs: Inputs,
}

impl Frames {
    pub fn run(self) -> Result<()> {
        self.inputs.read(|selection| {
            let frames = frames::Frames::new(selection);
            if frames.frames.is_empty() {
                bail!("there are no frames here; they come from programs that submit Vulkan work");
            }
            write_to(None, |output| match self.frame {
                Some(number) => one(selection, &frames, number, self.csv, output),
                None if self.csv => all(selection, &frames, output),
                None => overview(selection, &frames, output),
            })
        })
    }
}

fn swapchain<'a>(selection: &Selection<'a>, frame: &Frame) -> Option<&'a str> {
    frame.swapchain.map(|track| selection.name(selection.tables.tracks[track].name))
}

fn gpu_cell(frame: &Frame, time: u64) -> Cell<'static> {
    if frame.gpu.end == 0 { Cell::Empty } else { Cell::Time(time) }
}

fn all(selection: &Selection, frames: &frames::Frames, output: &mut dyn Write) -> Result<()> {
    let counters = Counters::new(selection);
    let readings = frames.readings(selection, &counters);
    let names = [
        "frame",
        "pid",
        "swapchain",
        "start_ns",
        "interval_ns",
        "cpu_ns",
        "wait_ns",
        "gpu_span_ns",
        "gpu_busy_ns",
        "bound",
    ];
    let columns: Vec<_> =
        names.into_iter().map(|name| (name, name)).chain(counter_columns(&counters)).collect();
    let rows = frames.frames.iter().enumerate().map(|(position, frame)| {
        let mut row = vec![
            Cell::Id(frame.number),
            Cell::Id(selection.tables.processes[frame.process].pid.into()),
            Cell::or_empty(swapchain(selection, frame), Cell::text),
            Cell::Time(frame.times.start.saturating_sub(selection.profile.start)),
            Cell::Time(frame.interval()),
            Cell::Time(frame.cpu_time()),
            Cell::Time(frame.waited),
            gpu_cell(frame, frame.gpu.span()),
            gpu_cell(frame, frame.gpu.length),
            Cell::text(frame.bound().name()),
        ];
        row.extend(counter_cells(&counters, readings.get(&position).map(Vec::as_slice)));
        row
    });
    sheet::write(output, true, &columns, rows)
}

fn overview(selection: &Selection, frames: &frames::Frames, output: &mut dyn Write) -> Result<()> {
    let by_submit = if frames.frames.iter().all(|frame| frame.swapchain.is_none()) {
        ", one for each submit, since nothing was presented"
    } else {
        ""
    };
    writeln!(output, "{} frames{by_submit}", units::count(frames.frames.len() as u64))?;
    super::report::frame_times(
        output,
        "Times. CPU time leaves out waits for the GPU and the display.",
        &FrameTimes::new(frames),
    )?;
    let worst = frames.worst(WORST);
    let is_mixed = frames.frames.iter().any(|frame| frame.swapchain != frames.frames[0].swapchain);
    let rows = worst.iter().zip(frames.growth(selection, &worst)).map(|(&position, growth)| {
        let frame = &frames.frames[position];
        let grown = growth.iter().map(|one| {
            format!(
                "{} {} (usually {})",
                units::short_name(&one.range, 48),
                units::duration(one.time),
                units::duration(one.usual)
            )
        });
        vec![
            Cell::Id(frame.number),
            Cell::or_empty(swapchain(selection, frame).filter(|_| is_mixed), Cell::text),
            Cell::Time(frame.cpu_time()),
            gpu_cell(frame, frame.gpu.span()),
            gpu_cell(frame, frame.gpu.length),
            Cell::text(["CPU-bound", "GPU-bound", "waiting"][frame.bound() as usize]),
            Cell::or_empty(
                Some(grown.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty()),
                Cell::text,
            ),
        ]
    });
    section(
        output,
        "Worst frames. --frame N shows one.",
        &["frame", "of", "CPU time", "GPU span", "GPU busy", "limit", "ranges that grew"],
        rows,
    )
}

fn one(
    selection: &Selection,
    frames: &frames::Frames,
    number: u64,
    as_csv: bool,
    output: &mut dyn Write,
) -> Result<()> {
    let wanted: Vec<_> =
        frames.frames.iter().enumerate().filter(|(_, frame)| frame.number == number).collect();
    if wanted.is_empty() {
        let numbers = frames.frames.iter().map(|frame| frame.number);
        bail!(
            "there is no frame {number}; they go from {} to {}",
            numbers.clone().min().unwrap_or(0),
            numbers.max().unwrap_or(0)
        );
    }
    let counters = Counters::new(selection);
    let readings = counters.grouped(selection, |site, start| {
        wanted
            .iter()
            .any(|(_, frame)| (frame.gpu.start..=frame.gpu.end).contains(&start))
            .then_some((site, start))
    });
    let fixed = [
        ("start_ns", "start"),
        ("total_ns", "total"),
        ("since_previous_ns", "since previous"),
        ("duration_ns", "time"),
        ("own_ns", "own"),
        ("queue", "queue"),
        ("kind", ""),
        ("name", "name"),
    ];
    let columns: Vec<_> = fixed.into_iter().chain(counter_columns(&counters)).collect();
    let rows_of = |&(position, frame): &(usize, &Frame)| {
        let work = frames.work(selection, position);
        let mut ends: Vec<u64> =
            work.iter().map(|(_, span)| span.end).chain([frame.gpu.start]).collect();
        ends.sort_unstable();
        let row = |(track, span): (TrackId, Span)| {
            let (site, tables) = (selection.tables.sites[span.site], selection.tables);
            let operation = &tables.operations[site.operation];
            let name = if as_csv {
                path_name(selection, span.site)
            } else {
                "  ".repeat(site.depth.min(32).into()) + selection.name(operation.name)
            };
            let previous = ends[ends.partition_point(|&end| end < span.end).saturating_sub(1)];
            let times = [
                span.start - frame.gpu.start,
                span.end - frame.gpu.start,
                span.end - previous,
                span.duration(),
                span.own_time(),
            ];
            let texts = [
                Cell::name(selection.name(tables.tracks[track].name)),
                Cell::text(operation.kind.name()),
                Cell::name(name),
            ];
            times
                .map(Cell::Time)
                .into_iter()
                .chain(texts)
                .chain(counter_cells(
                    &counters,
                    readings.get(&(span.site, span.start)).map(Vec::as_slice),
                ))
                .collect()
        };
        work.into_iter().map(row).collect::<Vec<Vec<Cell>>>()
    };
    if as_csv {
        return sheet::write(output, true, &columns, wanted.iter().flat_map(rows_of));
    }
    for one @ (_, frame) in &wanted {
        let [cpu, span, busy] =
            [frame.cpu_time(), frame.gpu.span(), frame.gpu.length].map(units::duration);
        let of = swapchain(selection, frame).map_or(String::new(), |name| {
            format!(" of {}", emberline_formats::text::printable(name))
        });
        writeln!(output, "Frame {number}{of}: CPU time {cpu}, GPU span {span}, GPU busy {busy}")?;
        sheet::write(output, false, &columns, rows_of(one))?;
    }
    Ok(())
}
