//! What all traces have in common: slices on threads, and GPU work that calls among them launched.
//!
//! A trace lists these in any order, so they are kept as rows of a few numbers until it ends. Then
//! `nesting` finds each slice's stack, and `gpu` hangs the GPU's work under that of its launch.

mod gpu;
mod nesting;

use std::collections::BTreeMap;

use emberline_capture::*;
use foldhash::HashMap;
pub use gpu::{Architecture, Gpu, Work};

use super::{Cause, Import};

/// Nanoseconds on the trace's clock, which may begin anywhere.
pub type Moment = i64;

/// A process or a thread as a trace numbers it. Numbers past `u32::MAX` stand for names.
pub type Key = u64;

/// What a slice is called.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label {
    pub kind: SpanKind,
    pub name: NameId,
    pub frame: FrameId,
    /// Of slices with the same start and end, those of a lower layer enclose the others.
    pub layer: u8,
    /// Whether it is the work of PyTorch's autograd thread, for which another thread waits.
    pub is_backward: bool,
}

/// A position among the labels, the threads or the calls of a [`Timeline`].
pub type Index = u32;

const NO_CALL: Index = Index::MAX;

#[derive(Clone, Copy)]
struct Slice {
    start: Moment,
    end: Moment,
    label: Index,
    call: Index,
}

/// A slice that may have launched the GPU work with the same `correlation`.
#[derive(Clone, Copy)]
struct Call {
    correlation: (Key, u64),
    time: Moment,
    thread: Index,
    /// At first the callers that the trace lists; once slices are nested, the whole stack.
    stack: StackId,
    /// Whether it is inside a backward slice.
    is_backward: bool,
}

#[derive(Default)]
struct ThreadRows {
    process: Key,
    key: Key,
    slices: Vec<Slice>,
    /// Slices that say nothing of what the thread did, and so have no stack and no time.
    asides: Vec<Slice>,
    samples: Vec<(Moment, StackId)>,
    runs_forward: bool,
    id: Option<ThreadId>,
}

pub struct Timeline {
    pub import: Import,
    /// What to add to a moment to count from 1970, if that is known.
    pub origin: Moment,
    pub rank: Option<u32>,
    pub process_names: HashMap<Key, String>,
    pub thread_names: HashMap<(Key, Key), String>,
    pub gpus: HashMap<u32, Gpu>,
    labels: Vec<(Label, OperationId)>,
    label_ids: HashMap<Label, Index>,
    threads: Vec<ThreadRows>,
    thread_ids: HashMap<(Key, Key), Index>,
    processes: HashMap<Key, ProcessId>,
    calls: Vec<Call>,
    work: gpu::Rows,
    points: BTreeMap<(Key, NameId), Vec<(Moment, f64)>>,
    earliest: Moment,
    /// What is added to every moment, once all are known.
    shift: i128,
}

impl Timeline {
    pub fn new(import: Import) -> Self {
        Self {
            import,
            origin: 0,
            rank: None,
            process_names: HashMap::default(),
            thread_names: HashMap::default(),
            gpus: HashMap::default(),
            labels: Vec::new(),
            label_ids: HashMap::default(),
            threads: Vec::new(),
            thread_ids: HashMap::default(),
            processes: HashMap::default(),
            calls: Vec::new(),
            work: gpu::Rows::default(),
            points: BTreeMap::new(),
            earliest: Moment::MAX,
            shift: 0,
        }
    }

    pub fn writer(&mut self) -> &mut Writer {
        &mut self.import.writer
    }

    pub fn label(&mut self, label: Label) -> Index {
        *self.label_ids.entry(label).or_insert_with(|| {
            let operation = Operation { kind: label.kind, name: label.name, launch: None };
            self.labels.push((label, self.import.writer.operation(&operation)));
            self.labels.len() as Index - 1
        })
    }

    /// The label of a slice that has only a name.
    pub fn plain(&mut self, kind: FrameKind, name: &str, layer: u8) -> Label {
        let (frame, name) = (self.writer().named_frame(kind, name), self.writer().name(name));
        Label { kind: SpanKind::Range, name, frame, layer, is_backward: false }
    }

    /// The label of a call to CUDA or HIP. As a range, it is not taken for the code that made it.
    pub fn call_label(&mut self, name: &str) -> Index {
        let kind = if name.contains("Synchronize") { SpanKind::Wait } else { SpanKind::Range };
        let label = Label { kind, ..self.plain(FrameKind::Range, name, u8::MAX) };
        self.label(label)
    }

    #[inline]
    pub fn thread(&mut self, process: Key, key: Key) -> Index {
        *self.thread_ids.entry((process, key)).or_insert_with(|| {
            self.threads.push(ThreadRows { process, key, ..ThreadRows::default() });
            self.threads.len() as Index - 1
        })
    }

    #[inline]
    fn checked(&mut self, start: Moment, end: Moment, label: Index, call: Index) -> Slice {
        self.import.writer.loss("invalid-timestamps", (end < start).into());
        self.earliest = self.earliest.min(start);
        Slice { start, end: end.max(start), label, call }
    }

    #[inline]
    pub fn slice(&mut self, thread: Index, label: Index, start: Moment, end: Moment) {
        let slice = self.checked(start, end, label, NO_CALL);
        self.threads[thread as usize].slices.push(slice);
    }

    /// A slice that may launch GPU work, made from `callers` inside the slices around it.
    pub fn call(
        &mut self,
        thread: Index,
        label: Index,
        (start, end): (Moment, Moment),
        correlation: (Key, u64),
        callers: StackId,
    ) {
        let slice = self.checked(start, end, label, self.calls.len() as Index);
        self.threads[thread as usize].slices.push(slice);
        self.calls.push(Call {
            correlation,
            time: start,
            thread,
            stack: callers,
            is_backward: false,
        });
    }

    /// A slice that is shown beside a thread's own, and takes none of its time.
    pub fn aside(&mut self, thread: Index, label: Index, start: Moment, end: Moment) {
        let slice = self.checked(start, end, label, NO_CALL);
        self.threads[thread as usize].asides.push(slice);
    }

    pub fn sample(&mut self, thread: Index, time: Moment, stack: StackId) {
        self.earliest = self.earliest.min(time);
        self.threads[thread as usize].samples.push((time, stack));
    }

    pub fn point(&mut self, process: Key, name: NameId, time: Moment, value: f64) {
        self.earliest = self.earliest.min(time);
        self.points.entry((process, name)).or_default().push((time, value));
    }

    /// Says that `thread` runs forward passes, and so is the one that waits for backward ones.
    pub fn runs_forward(&mut self, thread: Index) {
        self.threads[thread as usize].runs_forward = true;
    }

    /// The first thread that has a slice, or failing that one that stands for the whole trace.
    pub fn first_thread(&mut self) -> Index {
        let first = self.threads.iter().position(|thread| !thread.slices.is_empty());
        first.map_or_else(|| self.thread(0, 0), |first| first as Index)
    }

    pub fn finish(mut self) -> Result<Import, Cause> {
        // Time 0 means unknown in a capture.
        self.shift = i128::from(self.origin).max(1 - i128::from(self.earliest));
        let histories = self.nest_all()?;
        self.write_samples();
        self.write_work(&histories);
        for ((process, name), mut points) in std::mem::take(&mut self.points) {
            let subject = Subject::Process(self.process_id(process));
            let series = Series { name, unit: Unit::Count, subject, additive: false };
            let series = self.writer().add_series(series);
            points.sort_by_key(|point| point.0);
            for (time, value) in points {
                self.import.writer.point(Point { time: self.time(time), series, value });
            }
        }
        Ok(self.import)
    }

    fn write_samples(&mut self) {
        let mut event = None;
        for index in 0..self.threads.len() {
            for (time, stack) in std::mem::take(&mut self.threads[index].samples) {
                let (time, thread) = (self.time(time), self.thread_id(index as Index));
                let writer = self.writer();
                let event = *event.get_or_insert_with(|| {
                    let name = writer.name("samples");
                    writer.add_event(Event { name, unit: Unit::Count, role: EventRole::Other })
                });
                writer.sample(Sample { time, thread, event, stack, count: 1, weight: 1 });
            }
        }
    }

    #[inline]
    fn time(&self, moment: Moment) -> Time {
        (i128::from(moment) + self.shift).clamp(1, i64::MAX.into()) as Time
    }

    /// A process is defined only if it has something to show: traces name GPUs as processes too.
    fn process_id(&mut self, key: Key) -> ProcessId {
        *self.processes.entry(key).or_insert_with(|| {
            let name = self.process_names.get(&key).cloned().unwrap_or_else(|| format!(":{key}"));
            let (writer, rank) = (&mut self.import.writer, self.rank);
            let name = writer.name(&name);
            writer.add_process(Process { run: RunId(0), pid: key as u32, name, rank })
        })
    }

    fn thread_id(&mut self, index: Index) -> ThreadId {
        let ThreadRows { process, key, id, .. } = self.threads[index as usize];
        id.unwrap_or_else(|| {
            let name = self.thread_names.get(&(process, key)).map_or("", |name| name.trim());
            let name = self.import.writer.name(name);
            let thread = Thread { process: self.process_id(process), tid: key as u32, name };
            *self.threads[index as usize].id.insert(self.import.writer.add_thread(thread))
        })
    }
}
