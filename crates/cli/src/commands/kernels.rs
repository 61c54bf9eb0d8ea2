//! `emberline kernels`.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use emberline_capture::{Launch, Resource, SpanKind, TrackKind, Unit};
use emberline_profile::kernels::{Counters, Readings, kernels, path_name};
use emberline_profile::verdict::Verdict;
use emberline_profile::{Places, Selection};

use crate::inputs::Inputs;
use crate::output::{say, write_to};
use crate::sheet::{self, Cell, Column};

#[derive(Args)]
pub struct Kernels {
    /// Print CSV, with every column and whole names
    #[arg(long)]
    csv: bool,
    /// Print a row for each dispatch
    #[arg(long)]
    each: bool,
    /// Also list copies, passes and ranges
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    inputs: Inputs,
}

const RESOURCES: [Resource; 5] = [
    Resource::Waves,
    Resource::Registers,
    Resource::ScalarRegisters,
    Resource::SharedMemory,
    Resource::Groups,
];

pub const LAUNCH_COLUMNS: [Column; 15] = [
    ("grid", "grid"),
    ("block", "block"),
    ("registers", "regs"),
    ("scalar_registers", "scalar"),
    ("accumulation_registers", "accum"),
    ("shared_bytes", "shared"),
    ("local_bytes", "local"),
    ("occupancy", "occupancy"),
    ("limiter", "limiter"),
    ("max_waves", ""),
    ("waves_by_slots", ""),
    ("waves_by_registers", ""),
    ("waves_by_scalar_registers", ""),
    ("waves_by_shared_memory", ""),
    ("waves_by_groups", ""),
];

pub fn launch_cells<'a>(launch: Option<&Launch>) -> impl Iterator<Item = Cell<'a>> + use<'a> {
    let unknown = Launch::default();
    let launch = launch.unwrap_or(&unknown);
    let occupancy = launch.occupancy.as_ref();
    let shape =
        |shape| Cell::or_empty(shape, |[x, y, z]: [u32; 3]| Cell::text(format!("{x}x{y}x{z}")));
    let count = |count: Option<u32>| Cell::or_empty(count.map(u64::from), Cell::Count);
    let bytes = |bytes: Option<u32>| Cell::or_empty(bytes.map(u64::from), Cell::Bytes);
    let cells = [
        shape(launch.grid),
        shape(launch.block),
        count(launch.registers),
        count(launch.scalar_registers),
        count(launch.accumulation_registers),
        bytes(launch.shared_bytes),
        bytes(launch.local_bytes),
        Cell::or_empty(occupancy, |occupancy| Cell::Share(occupancy.fraction())),
        Cell::or_empty(occupancy, |occupancy| Cell::text(occupancy.limiter().name())),
        count(occupancy.map(|occupancy| occupancy.most)),
    ];
    let allowed = |resource| {
        occupancy?.allowed.iter().find(|allowed| allowed.0 == resource).map(|allowed| allowed.1)
    };
    cells.into_iter().chain(RESOURCES.map(|resource| count(allowed(resource))))
}

pub const VERDICT_COLUMNS: [Column; 2] = [("verdict", "verdict"), ("percent_of_peak", "of peak")];

pub fn verdict_cells<'a>(verdict: Option<Verdict>) -> [Cell<'a>; 2] {
    let peak = verdict.and_then(|verdict| {
        Some(Cell::Quantity(verdict.percent_of_peak?, Unit::Percent, verdict.estimated))
    });
    [
        Cell::or_empty(verdict, |verdict| Cell::text(<&str>::from(verdict.bound))),
        peak.unwrap_or(Cell::Empty),
    ]
}

/// A column for each counter, and in CSV one that lists those that are estimates.
pub fn counter_columns<'a>(counters: &Counters<'a>) -> impl Iterator<Item = Column<'a>> {
    let columns = counters.columns.iter().map(|counter| (counter.name, counter.name));
    columns.chain((!counters.columns.is_empty()).then_some(("estimated", "")))
}

pub fn counter_cells<'a>(counters: &Counters, readings: Option<&[Readings]>) -> Vec<Cell<'a>> {
    let values = counters.columns.iter().enumerate().map(|(index, counter)| {
        (counter, readings.map(|readings| readings[index]).unwrap_or_default())
    });
    let estimates: Vec<_> = values
        .clone()
        .filter(|(_, readings)| readings.estimated)
        .map(|(counter, _)| counter.name)
        .collect();
    let cells = values.map(|(counter, readings)| {
        Cell::or_empty(readings.mean(), |mean| {
            Cell::Quantity(mean, counter.unit, readings.estimated)
        })
    });
    cells.chain((!counters.columns.is_empty()).then(|| Cell::text(estimates.join(" ")))).collect()
}

impl Kernels {
    pub fn run(self) -> Result<()> {
        self.inputs.read(|selection| {
            let has = |kind| selection.tables.operations.rows().iter().any(|operation| operation.kind == kind);
            let lists_all = self.all || !has(SpanKind::Kernel);
            if selection.span_blocks(|track| matches!(track.kind, TrackKind::Gpu(_))).is_empty() {
                say("There is no GPU work here; it comes from programs that use Vulkan, CUDA or ROCm.");
            }
            let (counters, wanted) = (Counters::new(selection), |kind| lists_all || kind == SpanKind::Kernel);
            write_to(None, |output| if self.each { self.each(selection, &counters, wanted, output) } else { self.totals(selection, &counters, wanted, output) })
        })
    }

    fn write<'a>(
        &self,
        output: &mut dyn Write,
        own: &[Column],
        counters: &Counters,
        rows: impl Iterator<Item = Vec<Cell<'a>>>,
    ) -> Result<()> {
        let columns = own.iter().copied().chain(LAUNCH_COLUMNS).chain(counter_columns(counters));
        sheet::write_named(output, self.csv, columns.collect(), rows)
    }

    fn totals(
        &self,
        selection: &Selection,
        counters: &Counters,
        wanted: impl Fn(SpanKind) -> bool,
        output: &mut dyn Write,
    ) -> Result<()> {
        let (kernels, places) =
            (kernels(selection, counters, wanted), Places::new(selection.tables));
        let columns = [
            ("kernel", "kernel"),
            ("kind", ""),
            ("count", "count"),
            ("total_ns", "total"),
            ("mean_ns", "mean"),
            ("stddev_ns", "stddev"),
            ("min_ns", ""),
            ("max_ns", "max"),
            ("from", ""),
            ("shapes", ""),
            VERDICT_COLUMNS[0],
            VERDICT_COLUMNS[1],
        ];
        let rows = kernels.iter().map(|kernel| {
            let all = &kernel.durations;
            let mut row = vec![
                Cell::name(&kernel.name),
                Cell::text(kernel.kind.name()),
                Cell::Count(all.count),
            ];
            row.extend([all.total, all.mean(), all.deviation(), all.min, all.max].map(Cell::Time));
            row.push(Cell::text(places.of(selection.tables.sites[kernel.site].stack).to_string()));
            row.push(Cell::or_empty(
                Some(kernel.shapes as u64).filter(|&shapes| shapes > 0),
                Cell::Count,
            ));
            row.extend(verdict_cells(Verdict::of(kernel, counters)));
            row.extend(
                launch_cells(kernel.launch).chain(counter_cells(counters, Some(&kernel.readings))),
            );
            row
        });
        self.write(output, &columns, counters, rows)
    }

    fn each(
        &self,
        selection: &Selection,
        counters: &Counters,
        wanted: impl Fn(SpanKind) -> bool,
        output: &mut dyn Write,
    ) -> Result<()> {
        let tables = selection.tables;
        let readings = counters.grouped(selection, |site, start| Some((site, start)));
        let mut names = vec![String::new(); tables.sites.len()];
        selection.sites().for_each(|(site, _)| names[site.0 as usize] = path_name(selection, site));
        let columns = [
            ("kernel", "kernel"),
            ("kind", ""),
            ("device", "GPU"),
            ("order", "order"),
            ("pid", ""),
            ("thread", "thread"),
            ("queue", "queue"),
            ("start_ns", "start"),
            ("duration_ns", "time"),
        ];
        let spans = selection.spans_in_order(|track| matches!(track.kind, TrackKind::Gpu(_)));
        let spans = spans
            .filter(|(_, span)| wanted(tables.operations[tables.sites[span.site].operation].kind));
        let rows = spans.zip(0..).map(|((track, span), order)| {
            let (site, track) = (&tables.sites[span.site], &tables.tracks[track]);
            let operation = &tables.operations[site.operation];
            let device = if let TrackKind::Gpu(device) = track.kind {
                Cell::Id(tables.devices[device].index.into())
            } else {
                Cell::Empty
            };
            let mut row = vec![
                Cell::name(&names[span.site.0 as usize]),
                Cell::text(operation.kind.name()),
                device,
                Cell::Id(order),
            ];
            row.extend(
                [tables.processes[track.process].pid, tables.threads[site.thread].tid]
                    .map(|id| Cell::Id(id.into())),
            );
            row.extend([
                Cell::name(selection.name(track.name)),
                Cell::Time(span.start.saturating_sub(selection.profile.start)),
                Cell::Time(span.duration()),
            ]);
            row.extend(launch_cells(operation.launch.as_ref()).chain(counter_cells(
                counters,
                readings.get(&(span.site, span.start)).map(Vec::as_slice),
            )));
            row
        });
        self.write(output, &columns, counters, rows)
    }
}
