//! Writes a file's records, in order of time, as a capture.

use std::io::Write;

use emberline_capture::{Event, EventId, EventRole, Run, Sample, Time, Unit, Writer};
use emberline_symbols::{Catalog, Origin};
use foldhash::HashMap;
use perf_event_open_sys::bindings as sys;

use super::description::Description;
use super::heap::{Heap, Hit, Probe};
use super::{Error, foreign};
use crate::{Converted, Converter, Mmap, Record, SampleRecord, Words};

/// Frames are handed to the threads that name them after this many samples, and then after twice
/// as many, so that debug information is read while the samples are.
const FIRST_NAMING: u64 = 256;
const MOST_BETWEEN_NAMINGS: u64 = 1 << 14;

pub(super) struct Samples {
    pub description: Description,
    pub has_hardware_trace: bool,
    name: String,
    /// In a pipe, the run is known only once its first records have passed.
    output: Option<Box<dyn Write + Send>>,
    capture: Option<Capture>,
    unreadable: u64,
}

struct Capture {
    writer: Writer,
    converter: Converter,
    heap: Heap,
    /// For each event that has been defined so far. A dummy has no id until it has a sample.
    events: Vec<(Option<EventId>, Option<Probe>)>,
    has_clock: bool,
    has_mappings: bool,
    /// The latest total of each counter that samples read, by its id.
    totals: HashMap<u64, u64>,
    chain: Vec<[u8; 8]>,
    count: u64,
    next_naming: u64,
    /// What the rings dropped, and what the events did.
    lost: [u64; 2],
}

impl Samples {
    pub fn new(description: Description, name: &str, output: Box<dyn Write + Send>) -> Self {
        let (name, output) = (name.into(), Some(output));
        Self { description, has_hardware_trace: false, name, output, capture: None, unreadable: 0 }
    }

    /// The event and the time of a record of the kernel, and whether to sort it by that time.
    #[inline]
    pub fn place(&mut self, record: &[u8]) -> Option<(usize, Time, bool)> {
        let events = &self.description.events;
        let is_sample = record.starts_with(&sys::PERF_RECORD_SAMPLE.to_le_bytes());
        // What perf makes up has zeros for an id and a time, or in some releases nothing at all.
        let Some(event) = events.of(record) else {
            self.unreadable += u64::from(is_sample || events.all.is_empty());
            return (!is_sample && !events.all.is_empty()).then_some((0, 0, false));
        };
        let format = &events.all[event].format;
        let time = Some(format.time(record)).filter(|&time| time <= i64::MAX as u64).unwrap_or(0);
        Some((event, time, time != 0 && format.sample_id_all))
    }

    #[inline]
    pub fn add(&mut self, event: usize, time: Time, bytes: &[u8]) {
        let description = &self.description;
        if let Some(output) = self.output.take() {
            self.capture = Some(Capture::new(description, &self.name, output));
        }
        match (&mut self.capture, description.events.all[event].format.parse(bytes)) {
            (Some(capture), Some(Record::Sample(sample))) => {
                capture.sample(description, event, time, sample);
            }
            (Some(capture), Some(Record::Lost(count))) => {
                let of_event = bytes.starts_with(&sys::PERF_RECORD_LOST_SAMPLES.to_le_bytes());
                let lost = &mut capture.lost[usize::from(of_event)];
                *lost = lost.saturating_add(count);
            }
            (Some(capture), Some(record)) => capture.change(description, event, time, record),
            _ => self.unreadable += 1,
        }
    }

    pub fn finish(self, is_whole: bool) -> Result<(Writer, bool), Error> {
        let is_whole = is_whole && !self.description.is_damaged && self.unreadable == 0;
        let Some(mut capture) = self.capture.filter(|capture| capture.count > 0) else {
            return Err(match (is_whole, self.has_hardware_trace) {
                (false, _) => Error::Damaged,
                (true, false) => Error::NoSamples,
                (true, true) => Error::Unsupported("the perf.data file has only a hardware trace"),
            });
        };
        let writer = &mut capture.writer;
        capture.heap.finish(writer);
        capture.converter.catalog.finish(writer, &mut |_, _| {});
        // Where events count their own losses, perf writes at the end what the rings told already.
        let mut formats = self.description.events.all.iter().map(|event| event.format);
        let [rings, events] = capture.lost;
        let is_repeated = formats.any(|f| f.read_format & u64::from(sys::PERF_FORMAT_LOST) != 0);
        let lost = if is_repeated { rings.max(events) } else { rings.saturating_add(events) };
        writer.loss("lost-samples", lost);
        writer.loss("unreadable-records", self.unreadable);
        if self.has_hardware_trace {
            writer.note(
                "The hardware trace in this file is not read; `perf inject --itrace` turns it into \
                 samples.",
            );
        }
        Ok((capture.writer, is_whole))
    }
}

impl Capture {
    fn new(description: &Description, name: &str, output: Box<dyn Write + Send>) -> Self {
        let command = Some(description.command.clone()).filter(|command| !command.is_empty());
        let run = Run {
            host: description.host.clone(),
            command: command.unwrap_or_else(|| vec![name.into()]),
            wall_clock: description.clock_origin,
            ..Run::default()
        };
        Self {
            writer: Writer::new(output, run),
            converter: Converter::new(Catalog::new(Origin::Elsewhere)),
            heap: Heap::default(),
            events: Vec::new(),
            has_clock: false,
            has_mappings: false,
            totals: HashMap::default(),
            chain: Vec::new(),
            count: 0,
            next_naming: FIRST_NAMING,
            lost: [0; 2],
        }
    }

    /// Takes a record of a process or of its code.
    fn change(&mut self, description: &Description, event: usize, time: Time, record: Record) {
        let (attribute, writer) = (&description.events.all[event], &mut self.writer);
        let mut record = record;
        match &mut record {
            Record::Mmap(Mmap { pid: u32::MAX, path, offset, .. }) => {
                let symbol = path.strip_prefix(b"[kernel.kallsyms]").filter(|_| !self.has_mappings);
                if symbol.is_some_and(|symbol| description.is_running_kernel(symbol, *offset)) {
                    self.converter.catalog = Catalog::new(Origin::ThisKernel);
                }
                self.has_mappings |= symbol.is_some();
            }
            Record::Mmap(mapping) => {
                self.has_mappings = true;
                if let (&[], Some(id)) = (mapping.build_id, description.build_ids.get(mapping.path))
                {
                    mapping.build_id = id;
                }
            }
            // perf makes one up for each task that was there before it, and lists their code apart.
            Record::Fork { .. } if time == 0 && attribute.format.sample_id_all => return,
            Record::Name { task, is_exec: true, .. } => {
                let old = self.converter.tasks.process(task.pid);
                old.into_iter().for_each(|old| self.heap.end_process(old, time, writer));
            }
            _ => {}
        }
        let converted = self.converter.convert(time, &record, &attribute.format, writer);
        let tasks = &mut self.converter.tasks;
        match (record, converted) {
            (_, Converted::ThreadEnded(thread)) if tasks.end_thread(thread) => {
                self.heap.end_process(tasks.process_of(thread), time, writer);
            }
            (Record::Name { task, name, is_exec: false }, _)
                if task.pid == task.tid && (time == 0 || !attribute.marks_exec()) =>
            {
                let process = tasks.ensure_process(task.pid, writer);
                tasks.name_process(process, &String::from_utf8_lossy(name), writer);
            }
            _ => {}
        }
    }

    #[inline]
    fn sample(
        &mut self,
        description: &Description,
        event: usize,
        time: Time,
        sample: SampleRecord,
    ) {
        let (attribute, architecture) = (&description.events.all[event], &description.architecture);
        let (format, writer) = (&attribute.format, &mut self.writer);
        let (raw, counts, weight) = (sample.raw, sample.counts, attribute.weight(sample.period));
        let (mut sample, mut is_truncated) = (sample, false);
        if !sample.stack.0.is_empty() && !foreign::is_native(architecture, format, &sample) {
            is_truncated = !foreign::follow(architecture, format, &sample, &mut self.chain);
            (sample.callchain, sample.stack) = (Words(&self.chain), Words::default());
            writer.note(
                "Only x86-64 stacks are unwound by DWARF. Those of arm64 follow frame pointers, and \
                 others keep their innermost frame; `perf record --call-graph fp` works everywhere.",
            );
        }
        if sample.task.pid == 0 && self.converter.tasks.process(0).is_none() {
            self.converter.tasks.start_process(0, 0, "swapper", writer);
        }
        self.has_mappings = true;
        let record = Record::Sample(sample);
        let Converted::Sample(observed) = self.converter.convert(time, &record, format, writer)
        else {
            return;
        };
        writer.loss("truncated-stacks", (is_truncated || observed.is_truncated).into());
        let kernel_frames = self.converter.kernel_frames().iter();
        let stack =
            kernel_frames.fold(observed.user_stack, |stack, &frame| writer.stack(stack, frame));
        let row = Sample { time, thread: observed.thread, stack, count: 1, ..Sample::default() };
        let mut counts = format.counts(counts).peekable();
        if counts.peek().is_none() {
            self.write(description, event, Sample { weight, ..row }, raw);
        }
        // One event samples for its whole group, and each member gets what it has counted since.
        for (id, total) in counts {
            let Some(member) = description.events.with_id(id) else { continue };
            let before = self.totals.insert(id, total).unwrap_or(0);
            if let weight @ 1.. = total.saturating_sub(before) {
                self.write(description, member, Sample { weight, ..row }, raw);
            }
        }
        if self.count >= self.next_naming {
            self.next_naming = self.count + self.count.min(MOST_BETWEEN_NAMINGS);
            self.converter.catalog.name_frames(&mut self.writer);
        }
    }

    #[inline]
    fn write(&mut self, description: &Description, event: usize, row: Sample, raw: &[u8]) {
        while self.events.len() < description.events.all.len() {
            let next = self.events.len();
            let attribute = &description.events.all[next];
            let tracepoint = attribute.tracepoint().and_then(|id| description.tracepoints.get(&id));
            let id = (!attribute.is_dummy()).then(|| self.define(description, next));
            self.events.push((id, tracepoint.and_then(Probe::new)));
        }
        let id = self.events[event].0.unwrap_or_else(|| self.define(description, event));
        self.events[event].0 = Some(id);
        self.writer.sample(Sample { event: id, ..row });
        self.count += 1;
        if let Some(probe) = &self.events[event].1 {
            let Sample { time, thread, stack, .. } = row;
            let process = self.converter.tasks.process_of(thread);
            self.heap.add(probe, &Hit { time, process, thread, stack, raw }, &mut self.writer);
        }
    }

    fn define(&mut self, description: &Description, event: usize) -> EventId {
        let attribute = &description.events.all[event];
        let tracepoint = attribute.tracepoint().and_then(|id| description.tracepoints.get(&id));
        let name = match (attribute.name.as_str(), tracepoint) {
            ("", Some(tracepoint)) => tracepoint.name.clone(),
            ("", None) => attribute.standard_name(),
            (name, _) => name.into(),
        };
        if name.contains("perfprofiler_") && tracepoint.is_none() {
            self.writer
                .note("The fields of the tracepoints are missing, so the heap is not tracked.");
        }
        // Two clocks count the same time, which must not be added twice.
        let is_cpu_time = attribute.is_clock() && !std::mem::replace(&mut self.has_clock, true);
        let event = Event {
            name: self.writer.name(&name),
            unit: if attribute.is_clock() { Unit::Nanoseconds } else { Unit::Count },
            role: if is_cpu_time { EventRole::Cpu } else { EventRole::Other },
        };
        self.writer.add_event(event)
    }
}
