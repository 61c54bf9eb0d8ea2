//! Turns GPU work, and the calls and ranges around it, into spans. No vendor is told apart here.

use emberline_capture::*;
use emberline_channel::{Message, Origin, Place, Settings, StackRef, Value, Work};
use emberline_counters::sharing;
use foldhash::HashMap;
use regex_lite::Regex;

use super::sampled::{Sampled, UNRECORDED};
use crate::Recording;

/// What all processes share: the GPUs, and the choice of kernels.
#[derive(Default)]
pub struct Gpus {
    by_uuid: HashMap<[u8; 16], DeviceId>,
    pattern: Option<Regex>,
    /// How many more kernels are wanted.
    kernels_left: Option<u64>,
    /// How many times work has been handed to a GPU.
    pub launches: u64,
    pub sampled: Sampled,
    /// The series of exact counters.
    series: HashMap<Series, SeriesId>,
}

impl Gpus {
    pub fn new(settings: &Settings) -> Self {
        let pattern =
            settings.kernel_pattern.as_deref().and_then(|pattern| Regex::new(pattern).ok());
        Self { pattern, kernels_left: settings.most_kernels, ..Self::default() }
    }

    pub fn has_enough_kernels(&self) -> bool {
        self.kernels_left == Some(0)
    }

    /// The GPU with this UUID, which is defined if it is new. An agent may first name it along with
    /// finished work, so after any launch it can have been in use before `time`.
    fn device(&mut self, uuid: [u8; 16], name: &str, time: Time, writer: &mut Writer) -> DeviceId {
        let device = Device {
            run: RunId::default(),
            name: writer.name(name),
            index: self.by_uuid.len() as u32,
        };
        *self.by_uuid.entry(uuid).or_insert_with(|| {
            let device = writer.add_device(device);
            let since = if self.launches == 0 { time } else { 0 };
            self.sampled.use_device(uuid, device, since, writer);
            device
        })
    }

    /// Whether work on `path` is to be recorded. A kernel counts against the limit.
    fn admit(&mut self, path: &Path) -> bool {
        let is_wanted =
            path.kind != SpanKind::Kernel || (path.matches && !self.has_enough_kernels());
        if let Some(left) =
            self.kernels_left.as_mut().filter(|_| is_wanted && path.kind == SpanKind::Kernel)
        {
            *left -= 1;
        }
        is_wanted
    }
}

struct Path {
    parent: u32,
    kind: SpanKind,
    name: NameId,
    operation: OperationId,
    depth: u16,
    /// Whether its name passes the filter for kernels.
    matches: bool,
}

/// What the ids of one process stand for.
#[derive(Default)]
pub(super) struct GpuNames {
    devices: HashMap<u32, DeviceId>,
    paths: HashMap<u32, Path>,
    queues: HashMap<u32, (TrackId, DeviceId)>,
    counters: HashMap<u32, SeriesId>,
    cpu_tracks: HashMap<(Place, u32), TrackId>,
    sites: HashMap<(u32, Origin), SiteId>,
    outstanding: i64,
}

type StackOf<'a> = &'a dyn Fn(StackRef) -> Option<StackId>;

impl GpuNames {
    pub fn device(&self, id: u32) -> Option<DeviceId> {
        self.devices.get(&id).copied()
    }

    /// Counts the work whose times never came.
    pub fn finish(&mut self, writer: &mut Writer) {
        if let lost @ 1.. = std::mem::take(&mut self.outstanding) {
            writer.loss("unfinished-gpu-work", lost as u64);
            writer.note("A process ended before the times of its last GPU work were known, as after a crash or a hang.");
        }
    }

    pub fn message(
        &mut self,
        message: Message,
        time: Time,
        process: ProcessId,
        stack_of: StackOf,
        gpus: &mut Gpus,
        recording: &mut Recording,
    ) -> Option<()> {
        let writer = &mut recording.writer;
        match message {
            Message::Device { id, name, uuid } => {
                self.devices.insert(id, gpus.device(uuid, name, time, writer));
            }
            Message::Queue { id, device, name, clock_error } => {
                if let Some(&(track, _)) = self.queues.get(&id) {
                    writer.name_track(track, name);
                    writer.set_clock_error(track, clock_error);
                } else {
                    let (device, name) = (self.device(device)?, writer.name(name));
                    let track = Track { process, kind: TrackKind::Gpu(device), name, clock_error };
                    self.queues.insert(id, (writer.add_track(track), device));
                }
            }
            Message::Path { id, parent, kind, name, launch } => {
                let text = if kind == SpanKind::Kernel {
                    emberline_symbols::demangle(&name)
                } else {
                    name
                };
                let (name, matches) = (
                    writer.name(&text),
                    gpus.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&text)),
                );
                let operation = writer.operation(&Operation { kind, name, launch });
                let outer = self.paths.get(&parent).filter(|_| parent < id);
                let (parent, depth) =
                    outer.map_or((0, 0), |outer| (parent, outer.depth.saturating_add(1)));
                self.paths.insert(id, Path { parent, kind, name, operation, depth, matches });
            }
            Message::Work { place, work } => {
                let (path, Work { start, end, nested, issued, amount, .. }) =
                    (self.paths.get(&work.path)?, work);
                let mut shared = sharing::Work {
                    site: UNRECORDED | path.operation.0,
                    times: start..end.max(start),
                    depth: path.depth,
                };
                if gpus.admit(path) {
                    let site = self.site(place, &work, process, stack_of, recording)?;
                    let track = self.track(place, work.origin.tid, process, recording)?;
                    recording.writer.span(track, Span { start, end, site, nested, issued, amount });
                    shared.site = site.0;
                }
                if let Place::Queue(queue) = place
                    && gpus.sampled.is_used()
                {
                    let &(track, device) = self.queues.get(&queue)?;
                    gpus.sampled.add_work(device, track, shared);
                }
            }
            Message::Counter { id, device, name, unit, additive } => {
                let series = Series {
                    name: writer.name(name),
                    unit,
                    subject: Subject::Device(self.device(device)?),
                    additive,
                };
                self.counters.insert(
                    id,
                    *gpus
                        .series
                        .entry(series)
                        .or_insert_with_key(|series| writer.add_series(series.clone())),
                );
            }
            Message::Measured { path, origin, start, values } => {
                let site = *self.sites.get(&(path, origin))?;
                for Value { counter, value, nested } in values {
                    let series = *self.counters.get(&counter)?;
                    writer.measurement(Measurement {
                        start,
                        site,
                        series,
                        value,
                        nested,
                        estimated: false,
                    });
                }
            }
            Message::Outstanding { change } => {
                self.outstanding = self.outstanding.saturating_add(change);
                gpus.launches += u64::from(change > 0);
            }
            _ => {}
        }
        Some(())
    }

    fn track(
        &mut self,
        place: Place,
        tid: u32,
        process: ProcessId,
        recording: &mut Recording,
    ) -> Option<TrackId> {
        let Recording { writer, converter, .. } = recording;
        let key = match place {
            Place::Queue(queue) => return self.queues.get(&queue).map(|queue| queue.0),
            Place::Thread => (place, tid),
            Place::Swapchain(_) => (place, 0),
        };
        Some(*self.cpu_tracks.entry(key).or_insert_with(|| {
            let (kind, name) = match place {
                Place::Swapchain(number) => {
                    (TrackKind::Frames, writer.name(&format!("swapchain {number}")))
                }
                _ => {
                    (TrackKind::Thread(converter.tasks.thread(process, tid, writer)), NameId::EMPTY)
                }
            };
            writer.add_track(Track { process, kind, name, clock_error: 0 })
        }))
    }

    /// The stack is the open CPU ranges, the thread that waits, the thread that asked, and last the
    /// GPU's own frames.
    fn site(
        &mut self,
        place: Place,
        work: &Work,
        process: ProcessId,
        stack_of: StackOf,
        recording: &mut Recording,
    ) -> Option<SiteId> {
        if let Some(&site) = self.sites.get(&(work.path, work.origin)) {
            return Some(site);
        }
        let (Recording { writer, converter, .. }, origin) = (recording, work.origin);
        let path = self.paths.get(&work.path)?;
        let mut stack = self.extend(StackId::ROOT, origin.ranges, FrameKind::Range, writer);
        for part in [origin.on_behalf_of, origin.stack] {
            stack = writer.join_stacks(stack, stack_of(part).unwrap_or(StackId::ROOT));
        }
        if let Place::Queue(_) = place {
            stack = self.extend(stack, work.path, FrameKind::Gpu, writer);
        }
        let thread = converter.tasks.thread(process, origin.tid, writer);
        let site =
            writer.site(Site { operation: path.operation, thread, stack, depth: path.depth });
        self.sites.insert((work.path, origin), site);
        Some(site)
    }

    /// `stack` followed by a frame for each part of a path. A command buffer is no part of the name
    /// of a range in it.
    fn extend(&self, stack: StackId, path: u32, kind: FrameKind, writer: &mut Writer) -> StackId {
        let parts = std::iter::successors(self.paths.get(&path).filter(|_| path != 0), |part| {
            self.paths.get(&part.parent).filter(|_| part.parent != 0)
        });
        let parts = parts
            .enumerate()
            .filter(|(level, part)| *level == 0 || part.kind != SpanKind::CommandBuffer);
        let names: Vec<NameId> = parts.map(|(_, part)| part.name).collect();
        names.into_iter().rfold(stack, |stack, function| {
            let frame = writer.frame_at(kind, Location { function, ..Location::default() });
            writer.stack(stack, frame)
        })
    }
}
