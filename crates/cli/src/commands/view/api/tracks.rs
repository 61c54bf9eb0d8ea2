//! Which tracks the timeline has, under which headings and in which order.

use std::collections::{BTreeMap, BTreeSet};

use emberline_capture::{
    DeviceId, PoolKind, ProcessId, RunId, SeriesId, Subject, ThreadId, TrackId, TrackKind, Unit,
};
use emberline_profile::Selection;
use emberline_profile::timeline::{Curve, Timeline};
use serde::Serialize;

use super::{offset, short, unit_name};

/// Where a track's data is in the [`Timeline`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Samples(ThreadId),
    Spans(TrackId),
    Memory((RunId, PoolKind)),
    Series(SeriesId),
}

/// Launches are drawn just above the GPUs. The threads that launch nothing may be hundreds, so they
/// come last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Frames,
    Process(ProcessId),
    Gpu(DeviceId),
    Memory,
    Rest(ProcessId),
}

#[derive(Serialize)]
pub struct Track {
    group: String,
    name: String,
    #[serde(flatten)]
    shape: Shape,
    #[serde(skip)]
    pub content: Content,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum Shape {
    Samples,
    Spans { rows: usize, crowded: bool },
    Curve { unit: &'static str, high: f64, end: i64 },
}

pub struct Tracks {
    pub timeline: Timeline<'static>,
    /// A track's number is its position here.
    pub list: Vec<Track>,
}

impl Tracks {
    pub fn new(selection: &'static Selection<'static>) -> Self {
        let (timeline, tables) = (Timeline::new(selection), selection.tables);
        let mut leading: BTreeSet<ThreadId> =
            tables.sites.rows().iter().map(|site| site.thread).collect();
        leading.retain(|&thread| selection.has_thread(thread));
        let of_thread = |id: ThreadId| {
            let thread = &tables.threads[id];
            let group = if leading.contains(&id) { Group::Process } else { Group::Rest };
            (group(thread.process), format!("{} {}", selection.name(thread.name), thread.tid))
        };
        let curve = |curve: &Curve, unit, end| Shape::Curve {
            unit: unit_name(unit),
            high: curve.high(),
            end: offset(selection, end),
        };
        let mut tracks = BTreeMap::new();
        let mut add = |(group, name): (Group, String), thread, content, shape| {
            let track = Track { group: title(selection, group), name, shape, content };
            // A thread's samples and spans stay together, above its process's counters.
            tracks.insert((group, Option::is_none(&thread), thread, content), track);
        };
        let mut without_track = leading.clone();
        for (&id, index) in &timeline.spans {
            let track = &tables.tracks[id];
            let name = short(selection.name(track.name)).into_owned();
            let (place, thread) = match track.kind {
                TrackKind::Frames => ((Group::Frames, name), None),
                TrackKind::Gpu(device) => ((Group::Gpu(device), name), None),
                TrackKind::Thread(thread) => {
                    without_track.remove(&thread);
                    let (group, thread_name) = of_thread(thread);
                    ((group, if name.is_empty() { thread_name } else { name }), Some(thread))
                }
            };
            let shape = Shape::Spans { rows: index.rows(), crowded: index.is_crowded() };
            add(place, thread, Content::Spans(id), shape);
        }
        // A launch's arrow needs a track to start from, even if that has nothing else.
        let launches = |thread: &ThreadId| tables.threads[*thread].tid != 0;
        for &thread in timeline.samples.keys().chain(without_track.iter().filter(|id| launches(id)))
        {
            add(of_thread(thread), Some(thread), Content::Samples(thread), Shape::Samples);
        }
        for (&key, bytes) in &timeline.memory {
            let shape = curve(bytes, Unit::Bytes, selection.profile.end);
            add((Group::Memory, pool_name(selection, key)), None, Content::Memory(key), shape);
        }
        for (&id, values) in &timeline.series {
            let series = &tables.series[id];
            let group = match series.subject {
                Subject::Process(process) => Group::Rest(process),
                Subject::Device(device) => Group::Gpu(device),
            };
            let shape = curve(values, series.unit, values.end());
            add((group, selection.name(series.name).into()), None, Content::Series(id), shape);
        }
        Self { timeline, list: tracks.into_values().collect() }
    }

    /// The number of the track that shows best what `thread` did.
    pub fn of_thread(&self, selection: &Selection, thread: ThreadId) -> Option<usize> {
        self.list.iter().rposition(|track| match track.content {
            Content::Samples(id) => id == thread,
            Content::Spans(id) => selection.tables.tracks[id].kind == TrackKind::Thread(thread),
            _ => false,
        })
    }
}

fn title(selection: &Selection, group: Group) -> String {
    let tables = selection.tables;
    let process = |id: ProcessId| {
        let process = &tables.processes[id];
        let (name, machine) = (selection.name(process.name), machine(selection, process.run));
        format!("{} {}{machine}", short(name), process.pid)
    };
    match group {
        Group::Frames => "Frames".into(),
        Group::Process(id) => format!("CPU · {}", process(id)),
        Group::Gpu(id) => {
            let device = &tables.devices[id];
            let (name, machine) = (selection.name(device.name), machine(selection, device.run));
            format!("GPU {} · {}{machine}", device.index, short(name))
        }
        Group::Memory => "Live memory".into(),
        Group::Rest(id) => format!("Threads and counters · {}", process(id)),
    }
}

/// What tells a run from the others, if there are others.
fn machine(selection: &Selection, id: RunId) -> String {
    let run = &selection.tables.runs[id];
    match run.rank {
        _ if selection.tables.runs.len() == 1 => String::new(),
        Some(rank) => format!(" (rank {rank})"),
        None if run.host.is_empty() => format!(" (input {})", id.0 + 1),
        None => format!(" (input {}, {})", id.0 + 1, run.host),
    }
}

pub fn pool_name(selection: &Selection, (run, kind): (RunId, PoolKind)) -> String {
    format!("{}{}", kind.name(), machine(selection, run))
}
