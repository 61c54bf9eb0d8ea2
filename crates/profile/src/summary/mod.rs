//! What `report` says. Serialised, this is its JSON: times are nanoseconds, moments count from the
//! start of the profile, and sizes are bytes.

#![expect(missing_docs, reason = "the fields are the keys that `docs/reference.md` describes")]

mod cpu;
mod findings;
mod gpu;
mod memory;

use std::collections::BTreeMap;

pub use cpu::{Cpu, Function, Line};
use emberline_capture::{EventRole, Id, Shader};
pub use findings::{Finding, Topic};
pub use gpu::{Device, FrameTimes, Gpu, Work};
pub use memory::{DeviceMemory, Failure, Memory, Resident};
use serde::Serialize;

use crate::{Measure, Metric, Place, Places, Selection};

/// The rows in each list.
const TOP: usize = 10;

/// Losses that are listed even when there are none.
const ALWAYS_LISTED: [&str; 4] =
    ["truncated-stacks", "lost-samples", "dropped-gpu-records", "invalid-timestamps"];

#[derive(Serialize)]
pub struct Summary<'a> {
    pub complete: bool,
    pub command: &'a [String],
    pub duration: u64,
    pub processes: usize,
    pub threads: usize,
    pub totals: BTreeMap<String, u64>,
    pub events: Vec<EventTotal<'a>>,
    pub cpu: Option<Cpu<'a>>,
    pub blocked: Vec<Cost<'a>>,
    pub gpu: Gpu<'a>,
    pub shaders: &'a [Shader],
    pub memory: Vec<Memory<'a>>,
    pub resident: Vec<Resident<'a>>,
    pub failed_allocations: Vec<Failure<'a>>,
    pub ranks: Vec<crate::ranks::Rank<'a>>,
    pub findings: Vec<Finding>,
    pub losses: BTreeMap<&'a str, u64>,
    pub notes: &'a [String],
}

#[derive(Serialize)]
pub struct EventTotal<'a> {
    pub name: &'a str,
    pub samples: u64,
    pub period: u64,
}

/// How much of something a line of the user's code is answerable for.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cost<'a> {
    #[serde(flatten)]
    pub place: Place<'a>,
    pub value: u64,
}

/// The greatest of some values, each beside the position of its place.
fn top_costs<'a>(places: &Places<'a>, values: impl Iterator<Item = (usize, i64)>) -> Vec<Cost<'a>> {
    let positive = values.filter(|&(_, value)| value > 0);
    let mut costs: Vec<_> = positive
        .map(|(index, value)| Cost { place: places.all()[index], value: value as u64 })
        .collect();
    costs.sort_by_key(|cost| (u64::MAX - cost.value, cost.place));
    costs.truncate(TOP);
    costs
}

impl<'a> Summary<'a> {
    pub fn new(selection: &Selection<'a>) -> Self {
        let tables = selection.tables;
        let places = Places::new(tables);
        let samples = cpu::SampleTotals::new(selection, &places);
        let (memory, pool_totals) = memory::pools(selection, &places);
        let mut totals: BTreeMap<_, _> = [Metric::Samples, Metric::CpuTime, Metric::GpuTime]
            .iter()
            .map(|metric| (metric.to_string(), 0))
            .collect();
        for metric in selection.metrics() {
            let total = match metric {
                Metric::Memory(kind, measure) => pool_totals[kind as usize][measure].max(0) as u64,
                Metric::GpuTime | Metric::Counter(..) => selection.total(&metric),
                _ => samples.total(selection, &metric),
            };
            totals.insert(metric.to_string(), total);
        }
        let mut losses: BTreeMap<_, _> = ALWAYS_LISTED.iter().map(|&kind| (kind, 0)).collect();
        losses.extend(tables.losses.iter().map(|(kind, &count)| (kind.as_str(), count)));
        for measure in [Measure::GuessedReleases, Measure::LostRequests] {
            let count: i64 = pool_totals.iter().map(|figures| figures[measure]).sum();
            losses.extend((count > 0).then_some((measure.name(), count as u64)));
        }
        let extent = selection.extent();
        let mut summary = Self {
            complete: false,
            command: tables.runs.rows().first().map_or(&[], |run| &run.command),
            duration: extent.end - extent.start,
            processes: tables.processes.iter().filter(|&(id, _)| selection.has_process(id)).count(),
            threads: tables.threads.iter().filter(|&(id, _)| selection.has_thread(id)).count(),
            events: event_totals(selection, &samples),
            cpu: Cpu::new(selection, &totals),
            blocked: top_costs(&places, samples.blocked.iter().copied().enumerate()),
            gpu: Gpu::new(selection, &places),
            shaders: &tables.shaders,
            memory,
            resident: memory::resident(selection),
            failed_allocations: memory::failures(selection, &places),
            ranks: crate::ranks::ranks(selection),
            findings: Vec::new(),
            totals,
            losses,
            notes: &tables.notes,
        };
        summary.findings = findings::find(&summary, selection, &places);
        // Only now has every block been checked.
        summary.complete = selection.profile.capture.is_complete();
        summary
    }
}

fn event_totals<'a>(selection: &Selection<'a>, samples: &cpu::SampleTotals) -> Vec<EventTotal<'a>> {
    let mut totals: Vec<EventTotal> = Vec::new();
    for (id, event) in
        selection.tables.events.iter().filter(|(_, event)| event.role != EventRole::Wall)
    {
        let (name, (samples, period)) = (selection.name(event.name), samples.by_event[id.index()]);
        match totals.iter_mut().find(|total| total.name == name) {
            Some(total) => {
                (total.samples, total.period) =
                    (total.samples + samples, total.period.saturating_add(period))
            }
            None => totals.push(EventTotal { name, samples, period }),
        }
    }
    totals
}
