//! GPU work in a trace, joined to the call that launched it.

use emberline_capture::*;
use emberline_counters::occupancy::{amd, nvidia};
use foldhash::HashMap;

use super::nesting::Histories;
use super::{Call, Index, Key, Moment, Timeline};

/// What a trace says of a GPU.
#[derive(Clone)]
pub struct Gpu {
    pub name: String,
    pub architecture: Option<Architecture>,
}

/// What decides a GPU's occupancy.
#[derive(Clone, Copy)]
pub enum Architecture {
    Nvidia(nvidia::Multiprocessor),
    Amd(amd::Target),
}

impl Architecture {
    /// That of a known compute capability.
    pub fn nvidia(major: Option<u32>, minor: Option<u32>) -> Option<Self> {
        nvidia::Multiprocessor::of(major?, minor?).map(Self::Nvidia)
    }

    /// That of a name like `gfx90a`.
    pub fn amd(name: &str) -> Option<Self> {
        amd::Target::named(name).map(Self::Amd)
    }

    fn occupancy(self, launch: &Launch) -> Option<Occupancy> {
        match self {
            Self::Nvidia(multiprocessor) => multiprocessor.occupancy(launch),
            Self::Amd(target) => target.occupancy(launch),
        }
    }
}

/// A kernel, a copy, or a range that is only drawn over others.
#[derive(Clone, Copy)]
pub struct Work {
    pub start: Moment,
    pub end: Moment,
    pub device: u32,
    pub stream: u32,
    /// The same as that of the call that launched it.
    pub correlation: Option<(Key, u64)>,
    /// The thread that asked for it, if no call tells.
    pub thread: Option<Index>,
    pub bytes: u64,
}

#[derive(Default)]
pub(super) struct Rows {
    /// Occupancy is added at the end, since a trace may describe its GPUs last.
    operations: Vec<Operation>,
    operation_ids: HashMap<Operation, Index>,
    work: Vec<(Work, Index)>,
    /// The position of the work, the counter, whether that is additive, and its value.
    counters: Vec<(usize, NameId, bool, f64)>,
}

/// The ids that have been defined.
#[derive(Default)]
struct Defined {
    devices: HashMap<u32, DeviceId>,
    tracks: HashMap<(Key, u32, u32), TrackId>,
    sites: HashMap<(Index, u32, Index, StackId, StackId), SiteId>,
    series: HashMap<(DeviceId, NameId), SeriesId>,
}

impl Timeline {
    /// Adds GPU work, and gives its position.
    pub fn work(&mut self, operation: Operation, work: Work) -> usize {
        self.import.writer.loss("invalid-timestamps", (work.end < work.start).into());
        self.earliest = self.earliest.min(work.start);
        let rows = &mut self.work;
        let operation = *rows.operation_ids.entry(operation).or_insert_with_key(|operation| {
            rows.operations.push(operation.clone());
            rows.operations.len() as Index - 1
        });
        rows.work.push((Work { end: work.end.max(work.start), ..work }, operation));
        rows.work.len() - 1
    }

    /// Adds to a counter of the work at `position`. Hardware may report one in several parts.
    pub fn count(&mut self, position: usize, counter: &str, is_additive: bool, value: f64) {
        let name = self.writer().name(counter);
        self.work.counters.push((position, name, is_additive, value));
    }

    /// The last call with the correlation of `work` before it, or else the first after it.
    fn launch(&self, work: &Work) -> Option<Call> {
        let correlation = work.correlation?;
        let after = self
            .calls
            .partition_point(|call| (call.correlation, call.time) <= (correlation, work.start));
        let near = &self.calls[after.saturating_sub(1)..self.calls.len().min(after + 1)];
        near.iter().find(|call| call.correlation == correlation).copied()
    }

    pub(super) fn write_work(&mut self, histories: &Histories) {
        let mut rows = std::mem::take(&mut self.work);
        self.calls.sort_unstable_by_key(|call| (call.correlation, call.time));
        rows.counters.sort_by_key(|&(position, name, ..)| (position, name));
        let mut counters = rows.counters.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)).peekable();
        let (mut defined, mut anyone) = (Defined::default(), None);
        for (position, (work, operation)) in rows.work.iter().enumerate() {
            let (call, kind) = (self.launch(work), rows.operations[*operation as usize].kind);
            let is_orphan = call.is_none() && !self.calls.is_empty() && kind != SpanKind::Range;
            self.writer().loss("gpu-work-without-launch", is_orphan.into());
            let thread = call.map(|call| call.thread).or(work.thread);
            let thread = thread.unwrap_or_else(|| {
                *anyone.get_or_insert_with(|| {
                    self.calls
                        .first()
                        .map(|call| call.thread)
                        .unwrap_or_else(|| self.first_thread())
                })
            });
            let process = self.threads[thread as usize].process;
            let waiting = call.filter(|call| call.is_backward).and_then(|call| {
                let (_, changes) = histories.get(&process).filter(|history| history.0 != thread)?;
                Some(changes[..changes.partition_point(|change| change.0 <= call.time)].last()?.1)
            });
            let (outer, inner) =
                (waiting.unwrap_or_default(), call.map_or(StackId::ROOT, |call| call.stack));
            let site = *defined
                .sites
                .entry((*operation, work.device, thread, outer, inner))
                .or_insert_with(|| {
                    let stack = self.writer().join_stacks(outer, inner);
                    self.site(
                        rows.operations[*operation as usize].clone(),
                        work.device,
                        thread,
                        stack,
                    )
                });
            let (device, track) = self.stream(process, work, &mut defined);
            let (start, end) = (self.time(work.start), self.time(work.end));
            let issued = call.map_or(0, |call| self.time(call.time));
            let nested = if kind == SpanKind::Range { end - start } else { 0 };
            let writer = self.writer();
            writer.span(track, Span { start, end, site, nested, issued, amount: work.bytes });
            while let Some(parts) = counters.next_if(|parts| parts[0].0 == position) {
                let ((_, name, additive, _), subject) = (parts[0], Subject::Device(device));
                let series = *defined.series.entry((device, name)).or_insert_with(|| {
                    writer.add_series(Series { name, unit: Unit::Count, subject, additive })
                });
                let sum: f64 = parts.iter().map(|part| part.3).sum();
                let value = if additive { sum } else { sum / parts.len() as f64 };
                writer.measurement(Measurement {
                    start,
                    site,
                    series,
                    value,
                    ..Default::default()
                });
            }
        }
    }

    fn site(
        &mut self,
        mut operation: Operation,
        device: u32,
        thread: Index,
        stack: StackId,
    ) -> SiteId {
        if let Some((launch, gpu)) = operation.launch.as_mut().zip(self.gpus.get(&device)) {
            launch.occupancy = gpu.architecture.and_then(|known| known.occupancy(launch));
        }
        let (thread, writer) = (self.thread_id(thread), self.writer());
        let location = Location { function: operation.name, ..Location::default() };
        let frame = writer.frame_at(FrameKind::Gpu, location);
        let (operation, stack) = (writer.operation(&operation), writer.stack(stack, frame));
        writer.site(Site { operation, thread, stack, depth: 0 })
    }

    fn stream(&mut self, process: Key, work: &Work, defined: &mut Defined) -> (DeviceId, TrackId) {
        let device = *defined.devices.entry(work.device).or_insert_with(|| {
            let name = self.gpus.get(&work.device).map_or("unknown", |gpu| &gpu.name);
            let name = self.import.writer.name(name);
            self.writer().add_device(Device { run: RunId(0), name, index: work.device })
        });
        let track =
            *defined.tracks.entry((process, work.device, work.stream)).or_insert_with(|| {
                let name = self.writer().name(&format!("stream {}", work.stream as i32));
                let (process, kind) = (self.process_id(process), TrackKind::Gpu(device));
                self.writer().add_track(Track { process, kind, name, clock_error: 0 })
            });
        (device, track)
    }
}
