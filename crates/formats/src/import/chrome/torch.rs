//! What torch.profiler means by its categories, its names and its keys beside the events.

use std::collections::BTreeMap;

use emberline_capture::{FrameKind, Launch, Location, Operation, SpanKind};
use serde_json::Value;
use serde_json::value::RawValue;

use super::fields::{Event, GpuArguments, bare, bytes, number, typed};
use crate::import::timeline::{Gpu, Index, Key, Label, Moment, Timeline, Work};

/// In the order in which slices with the same start and end enclose each other.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Category {
    Other,
    Window,
    Python,
    Annotation,
    Operator,
    Call,
    Kernel,
    Copy,
    /// Drawn on a stream, but no work.
    GpuRange,
    /// A kernel's counters, with made-up times.
    Counters,
}

impl Category {
    pub const COUNT: usize = Self::Counters as usize + 1;

    /// The names with capitals are those of PyTorch before 1.13.
    #[inline]
    pub fn of(name: &[u8]) -> Self {
        match name {
            b"Trace" => Self::Window,
            b"python_function" => Self::Python,
            b"user_annotation" => Self::Annotation,
            b"cpu_op" | b"Operator" => Self::Operator,
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" => Self::Call,
            b"kernel" | b"Kernel" => Self::Kernel,
            b"gpu_memcpy" | b"gpu_memset" | b"Memcpy" | b"Memset" => Self::Copy,
            b"gpu_user_annotation" | b"cuda_sync" => Self::GpuRange,
            b"cuda_profiler_range" => Self::Counters,
            _ => Self::Other,
        }
    }

    pub fn is_on_gpu(self) -> bool {
        self >= Self::Kernel
    }
}

/// The label of a slice, if its category is one of torch.profiler's.
pub(super) fn label(timeline: &mut Timeline, category: Category, name: &str) -> Option<Index> {
    let layer = category as u8;
    let label = match category {
        Category::Call => return Some(timeline.call_label(name)),
        Category::Annotation => timeline.plain(FrameKind::Range, name, layer),
        Category::Operator => Label {
            is_backward: name.starts_with("autograd::engine::evaluate_function"),
            ..timeline.plain(FrameKind::Native, name, layer)
        },
        Category::Python => python_label(timeline, name, layer),
        _ => return None,
    };
    Some(timeline.label(label))
}

/// From `train.py(12): step`, `nn.Module: Linear_0` or `<built-in method mm of type object at 0x7f00>`.
fn python_label(timeline: &mut Timeline, name: &str, layer: u8) -> Label {
    let parts = name.rsplit_once("): ").and_then(|(place, function)| {
        let (file, line) = place.rsplit_once('(')?;
        Some((function, file, line.parse().ok()?))
    });
    let Some((function, file, line)) = parts else {
        // An object's address would keep equal calls apart.
        let name = name.split_once(" at 0x").map_or(name.into(), |(start, _)| format!("{start}>"));
        return timeline.plain(FrameKind::Range, &name, layer);
    };
    let writer = timeline.writer();
    let location = Location { function: writer.name(function), file: writer.name(file), line };
    let (frame, name) = (writer.frame_at(FrameKind::Python, location), writer.name(name));
    Label { kind: SpanKind::Range, name, frame, layer, is_backward: false }
}

#[inline]
pub(super) fn correlation(event: &Event) -> Option<(Key, u64)> {
    Some((0, number(typed::<GpuArguments>(event.args)?.correlation)?))
}

/// The arguments that are numbers.
pub(super) fn numbers(event: &Event) -> impl Iterator<Item = (String, f64)> {
    let arguments: BTreeMap<String, &RawValue> = typed(event.args).unwrap_or_default();
    arguments.into_iter().filter_map(|(name, value)| {
        Some((name, number(Some(value)).filter(|value: &f64| value.is_finite())?))
    })
}

#[inline]
pub(super) fn add_work(
    timeline: &mut Timeline,
    event: &Event,
    category: Category,
    start: Moment,
    end: Moment,
) {
    let arguments: GpuArguments = typed(event.args).unwrap_or_default();
    // Old releases have `stream 7` for a thread, and a wait for the whole device has stream -1.
    let id = |own, fallback| {
        let text = || bare(fallback)?.rsplit(' ').next()?.parse().ok();
        number::<i64>(own).or_else(text).unwrap_or(0) as u32
    };
    let launch = || Launch {
        grid: typed(arguments.grid),
        block: typed(arguments.block),
        registers: number(arguments.registers),
        shared_bytes: number(arguments.shared_bytes),
        ..Launch::default()
    };
    let (kind, launch) = match category {
        Category::Kernel => (SpanKind::Kernel, Some(launch())),
        Category::Copy => (SpanKind::Copy, None),
        _ => (SpanKind::Range, None),
    };
    let name = timeline.writer().name(&text(bytes(&event.name)));
    let work = Work {
        start,
        end,
        device: id(arguments.device, event.pid),
        stream: id(arguments.stream, event.tid),
        correlation: number(arguments.correlation).map(|id| (0, id)),
        thread: None,
        bytes: number(arguments.bytes).unwrap_or(0),
    };
    let position = timeline.work(Operation { kind, name, launch }, work);
    if category == Category::Counters {
        timeline.writer().note(
            "torch.profiler makes up the times of kernels whose counters it collects, so they are \
             ranges here, and add nothing to gpu-time.",
        );
        for (counter, value) in numbers(event).filter(|(name, _)| name.contains("__")) {
            timeline.count(position, &counter, counter.ends_with(".sum"), value);
        }
    }
}

/// Checking is far quicker than the lossy conversion, and kernels have long names.
#[inline]
fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into)
}

/// What the keys beside `traceEvents` say.
#[derive(Default)]
pub(super) struct About {
    pub host: String,
    rank: Option<u32>,
    origin: Moment,
    gpus: Vec<(u32, Gpu)>,
}

impl About {
    pub const KEYS: [&str; 4] =
        ["host_name", "distributedInfo", "baseTimeNanoseconds", "deviceProperties"];

    pub fn add(&mut self, key: &str, value: &Value) {
        match key {
            "host_name" => self.host = value.as_str().unwrap_or_default().into(),
            "distributedInfo" => {
                self.rank = value["rank"].as_u64().and_then(|rank| rank.try_into().ok())
            }
            "baseTimeNanoseconds" => self.origin = value.as_i64().unwrap_or(0),
            _ => self.gpus = value.as_array().into_iter().flatten().filter_map(gpu).collect(),
        }
    }

    pub fn describe(self, timeline: &mut Timeline) {
        (timeline.rank, timeline.origin) = (self.rank, self.origin);
        timeline.gpus.extend(self.gpus);
    }
}

fn gpu(properties: &Value) -> Option<(u32, Gpu)> {
    let name = properties["name"].as_str()?;
    // ROCm fills in a compute capability too, which names no one architecture.
    let is_nvidia =
        properties["warpSize"] == 32 && !name.contains("AMD") && !name.contains("Radeon");
    let capability = properties["computeMajor"].as_u64().zip(properties["computeMinor"].as_u64());
    let architecture =
        capability.filter(|_| is_nvidia).map(|(major, minor)| format!("sm_{major}{minor}"));
    let gpu = Gpu { name: name.into(), architecture: architecture.unwrap_or_default() };
    Some((properties["id"].as_u64()? as u32, gpu))
}
