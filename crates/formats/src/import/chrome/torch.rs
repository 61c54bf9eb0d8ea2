//! What torch.profiler means by its categories, its names and its keys beside the events.

use emberline_capture::{FrameKind, Launch, Location, Operation, SpanKind};
use serde_json::Value;

use super::fields::{Event, bare, text};
use crate::import::timeline::{Architecture, Gpu, Index, Key, Label, Moment, Timeline, Work};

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
    pub fn of(name: &str) -> Self {
        match name {
            "Trace" => Self::Window,
            "python_function" => Self::Python,
            "user_annotation" => Self::Annotation,
            "cpu_op" | "Operator" => Self::Operator,
            "cuda_runtime" | "cuda_driver" | "Runtime" => Self::Call,
            "kernel" | "Kernel" => Self::Kernel,
            "gpu_memcpy" | "gpu_memset" | "Memcpy" | "Memset" => Self::Copy,
            "gpu_user_annotation" | "cuda_sync" => Self::GpuRange,
            "cuda_profiler_range" => Self::Counters,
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
fn number<T: std::str::FromStr>(value: &str) -> Option<T> {
    crate::import::number(bare(value))
}

#[inline]
fn shape(value: &str) -> Option<[u32; 3]> {
    let mut sizes = value.strip_circumfix('[', ']')?.split([',']);
    let mut next = || number(sizes.next()?.trim_ascii());
    Some([next()?, next()?, next()?])
}

#[inline]
pub(super) fn correlation(event: &Event) -> Option<(Key, u64)> {
    let mut id = None;
    event.each_argument(|key, value| id = if key == b"correlation" { number(value) } else { id });
    Some((0, id?))
}

/// The arguments that are numbers.
pub(super) fn numbers(event: &Event) -> Vec<(String, f64)> {
    let mut numbers = Vec::new();
    event.each_argument(|key, value| {
        let value = number(value).filter(|value: &f64| value.is_finite());
        numbers.extend(value.map(|value| (String::from_utf8_lossy(key).into(), value)));
    });
    numbers
}

#[inline]
pub(super) fn add_work(
    timeline: &mut Timeline,
    event: &Event,
    category: Category,
    start: Moment,
    end: Moment,
) {
    let (mut device, mut stream, mut launch) = (event.pid, event.tid, Launch::default());
    let (mut correlation, mut bytes) = (None, 0);
    event.each_argument(|key, value| match key {
        b"device" => device = bare(value),
        b"stream" => stream = bare(value),
        b"correlation" => correlation = number(value).map(|id| (0, id)),
        b"bytes" => bytes = number(value).unwrap_or(0),
        b"grid" => launch.grid = shape(value),
        b"block" => launch.block = shape(value),
        b"registers per thread" => launch.registers = number(value),
        b"shared memory" => launch.shared_bytes = number(value),
        _ => {}
    });
    // Old releases have `stream 7` for a thread, and a wait for the whole device has stream -1.
    let [device, stream] = [device, stream]
        .map(|id| number::<i64>(id.strip_prefix("stream ").unwrap_or(id)).unwrap_or(0) as u32);
    let (kind, launch) = match category {
        Category::Kernel => (SpanKind::Kernel, Some(launch)),
        Category::Copy => (SpanKind::Copy, None),
        _ => (SpanKind::Range, None),
    };
    let name = timeline.writer().name(&text(event.name));
    let work = Work { start, end, device, stream, correlation, thread: None, bytes };
    let position = timeline.work(Operation { kind, name, launch }, work);
    if category == Category::Counters {
        timeline.writer().note(
            "torch.profiler makes up the times of kernels whose counters it collects, so they are \
             ranges here, and add nothing to gpu-time.",
        );
        for (counter, value) in numbers(event).into_iter().filter(|(name, _)| name.contains("__")) {
            timeline.count(position, &counter, counter.ends_with(".sum"), value);
        }
    }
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
    pub fn add(&mut self, key: &str, value: &str) {
        /// Far more than any machine's GPUs take.
        const MOST_BYTES: usize = 16 << 20;
        let parsed = || {
            let text = Some(value).filter(|text| text.len() <= MOST_BYTES);
            text.and_then(|text| serde_json::from_str::<Value>(text).ok()).unwrap_or_default()
        };
        match key {
            "host_name" => self.host = text(value).into(),
            "baseTimeNanoseconds" => self.origin = number(value).unwrap_or(0),
            "distributedInfo" => self.rank = number(&parsed()["rank"].to_string()),
            "deviceProperties" => {
                self.gpus = parsed().as_array().into_iter().flatten().filter_map(gpu).collect()
            }
            _ => {}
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
    let is_nvidia = number(&properties["warpSize"].to_string()) == Some(32)
        && !name.contains("AMD")
        && !name.contains("Radeon");
    let number = |key: &str| number(&properties[key].to_string());
    let architecture = Architecture::nvidia(number("computeMajor"), number("computeMinor"));
    Some((
        number("id")?,
        Gpu { name: name.into(), architecture: architecture.filter(|_| is_nvidia) },
    ))
}
