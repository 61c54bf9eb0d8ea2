//! The summary of GPU work.

use emberline_capture::SpanKind;
use foldhash::HashMap;
use serde::Serialize;

use super::TOP;
use crate::activity::{Activity, activities};
use crate::frames::{Frames, Spread};
use crate::kernels::{Counters, kernels};
use crate::verdict::Verdict;
use crate::{Durations, Place, Places, Selection};

#[derive(Serialize)]
pub struct Gpu<'a> {
    pub kernels: u64,
    pub kernel_ns: u64,
    pub copies: u64,
    pub copy_ns: u64,
    pub submits: u64,
    pub frames: usize,
    pub frame_times: Option<FrameTimes>,
    pub devices: Vec<Device<'a>>,
    /// The costliest kernels, copies and ranges, by their own time.
    pub work: Vec<Work<'a>>,
    /// Calls that waited for the GPU, by line.
    pub waits: Vec<Work<'a>>,
}

#[derive(Serialize)]
pub struct FrameTimes {
    pub cpu: Spread,
    pub gpu_span: Spread,
    pub gpu_busy: Spread,
}

#[derive(Serialize)]
pub struct Device<'a> {
    pub name: &'a str,
    pub index: u32,
    pub busy_ns: u64,
    /// From the start of its first work to the end of its last.
    pub span_ns: u64,
    pub launch_bound_ns: u64,
    #[serde(skip)]
    pub activity: Activity,
}

#[derive(Serialize)]
pub struct Work<'a> {
    pub name: String,
    pub count: u64,
    pub total_ns: u64,
    pub from: Place<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

impl FrameTimes {
    pub fn new(frames: &Frames) -> Self {
        let frames = frames.frames.iter();
        let with_work = frames.clone().filter(|frame| frame.gpu.end != 0);
        Self {
            cpu: Spread::of(frames.map(|frame| frame.cpu_time())),
            gpu_span: Spread::of(with_work.clone().map(|frame| frame.gpu.span())),
            gpu_busy: Spread::of(with_work.map(|frame| frame.gpu.length)),
        }
    }
}

impl<'a> Gpu<'a> {
    pub(super) fn new(selection: &Selection<'a>, places: &Places<'a>) -> Self {
        let tables = selection.tables;
        let mut by_kind = HashMap::<SpanKind, Durations>::default();
        let mut waits = HashMap::<(&str, Place), Durations>::default();
        for (site, durations) in selection.sites() {
            let (site, operation) =
                (&tables.sites[site], &tables.operations[tables.sites[site].operation]);
            by_kind.entry(operation.kind).or_default().add(durations);
            if operation.kind == SpanKind::Wait {
                waits
                    .entry((selection.name(operation.name), places.of(site.stack)))
                    .or_default()
                    .add(durations);
            }
        }
        let waits = waits.into_iter().map(|((name, from), all)| Work {
            name: name.into(),
            count: all.count,
            total_ns: all.total,
            from,
            verdict: None,
        });
        let counters = Counters::new(selection);
        let work = kernels(selection, &counters, |_| true).into_iter().map(|kernel| Work {
            verdict: Verdict::of(&kernel, &counters),
            name: kernel.name,
            count: kernel.durations.count,
            total_ns: kernel.durations.own,
            from: places.of(tables.sites[kernel.site].stack),
        });
        let device = |activity: Activity| Device {
            name: selection.name(tables.devices[activity.device].name),
            index: tables.devices[activity.device].index,
            busy_ns: activity.busy.length,
            span_ns: activity.busy.span(),
            launch_bound_ns: activity.launch_bound,
            activity,
        };
        let of_kind = |kind| by_kind.get(&kind).copied().unwrap_or_default();
        let frames = Frames::new(selection);
        Self {
            kernels: of_kind(SpanKind::Kernel).count,
            kernel_ns: of_kind(SpanKind::Kernel).total,
            copies: of_kind(SpanKind::Copy).count,
            copy_ns: of_kind(SpanKind::Copy).total,
            submits: of_kind(SpanKind::Submit).count,
            frames: frames.frames.len(),
            frame_times: (!frames.frames.is_empty()).then(|| FrameTimes::new(&frames)),
            devices: activities(selection).into_iter().map(device).collect(),
            work: costliest(work),
            waits: costliest(waits),
        }
    }
}

fn costliest<'a>(work: impl Iterator<Item = Work<'a>>) -> Vec<Work<'a>> {
    let mut work: Vec<_> = work.filter(|work| work.total_ns > 0).collect();
    work.sort_by(|a, b| (b.total_ns, &a.name, a.from).cmp(&(a.total_ns, &b.name, b.from)));
    work.truncate(TOP);
    work
}
