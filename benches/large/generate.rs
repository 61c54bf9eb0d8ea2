//! Writes made-up captures for the viewer's benchmark and tests. The same arguments give the same file.
//!
//! `generate spans COUNT FILE`: a training job on two GPUs, with nested ranges and overlapping kernels.
//! `generate tree NODES FILE`: samples whose call tree has that many nodes.
//! `generate markup COUNT FILE`: a little of everything, with HTML in every name.

use std::fs::File;
use std::io::BufWriter;

use anyhow::{Result, bail};
use emberline_capture::*;

const START: Time = 1_000_000_000;
const MARKUP: &str = "</script><img src=x onerror=\"document.title='run'\"><b>&amp;";
const KERNELS: [&str; 8] =
    ["gemm", "softmax", "layer_norm", "gelu", "attention", "reduce", "scatter", "adam"];

struct Generator {
    writer: Writer,
    /// Ends every name.
    suffix: &'static str,
    random: u64,
    process: ProcessId,
}

/// The tracks of one stream and of the thread that feeds it.
struct Stream {
    gpu: TrackId,
    cpu: TrackId,
    thread: ThreadId,
    device: DeviceId,
    step: SiteId,
    wait: SiteId,
    /// Each layer's range and its kernels.
    layers: Vec<(SiteId, Vec<SiteId>)>,
    now: Time,
}

impl Generator {
    fn new(path: &str, suffix: &'static str) -> Result<Self> {
        let run =
            Run { command: vec![format!("generated{suffix}")], start: START, ..Run::default() };
        let mut writer = Writer::new(BufWriter::new(File::create(path)?), run);
        let name = writer.name(&format!("generated{suffix}"));
        let process = writer.add_process(Process { run: RunId(0), pid: 100, name, rank: None });
        Ok(Self { writer, suffix, random: 0x2545_f491_4f6c_dd1d, process })
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        self.random % limit
    }

    fn name(&mut self, text: &str) -> NameId {
        self.writer.name(&format!("{text}{}", self.suffix))
    }

    fn call(&mut self, parent: StackId, kind: FrameKind, function: &str) -> StackId {
        let (function, file) = (self.name(function), self.name("model.cpp"));
        let frame = self.writer.frame_at(kind, Location { function, file, line: 1 + function.0 });
        self.writer.stack(parent, frame)
    }

    fn thread(&mut self, number: u32) -> ThreadId {
        let name = self.name("worker");
        self.writer.add_thread(Thread { process: self.process, tid: 100 + number, name })
    }

    fn cpu_clock(&mut self) -> EventId {
        let name = self.name("cpu-clock");
        self.writer.add_event(Event { name, unit: Unit::Nanoseconds, role: EventRole::Cpu })
    }

    fn track(&mut self, kind: TrackKind, name: &str) -> TrackId {
        let name = self.name(name);
        self.writer.add_track(Track { process: self.process, kind, name, clock_error: 0 })
    }

    fn site(
        &mut self,
        thread: ThreadId,
        caller: StackId,
        kind: SpanKind,
        name: &str,
        depth: u16,
    ) -> SiteId {
        let (stack, name) = (self.call(caller, FrameKind::Gpu, name), self.name(name));
        let operation = self.writer.operation(&Operation { kind, name, launch: None });
        self.writer.site(Site { operation, thread, stack, depth })
    }

    fn stream(&mut self, number: u32, device: DeviceId) -> Stream {
        let (thread, main) =
            (self.thread(number), self.call(StackId::ROOT, FrameKind::Native, "main"));
        let layer = |layer| {
            let caller = self.call(main, FrameKind::Native, &format!("layer_{layer}"));
            let kernels = KERNELS.map(|name| self.site(thread, caller, SpanKind::Kernel, name, 2));
            (
                self.site(thread, caller, SpanKind::Range, &format!("layer {layer}"), 1),
                kernels.into(),
            )
        };
        Stream {
            layers: (0..24).map(layer).collect(),
            gpu: self.track(TrackKind::Gpu(device), &format!("stream {number}")),
            cpu: self.track(TrackKind::Thread(thread), ""),
            step: self.site(thread, main, SpanKind::Range, "step", 0),
            wait: self.site(thread, main, SpanKind::Wait, "synchronize", 0),
            thread,
            device,
            now: START + 100_000,
        }
    }

    /// Writes one step, children before their parents as a recorder does. Gives the count of spans.
    fn step(&mut self, stream: &mut Stream) -> u64 {
        let (step_start, mut count) = (stream.now, 2);
        for (range, kernels) in &stream.layers {
            let (start, length) = (stream.now, 20 + self.below(40));
            for index in 0..length {
                let kind = index % kernels.len() as u64;
                let end = stream.now + 2_000 * (kind + 1) + self.below(6_000);
                let (site, issued) =
                    (kernels[kind as usize], stream.now - 5_000 - self.below(60_000));
                self.writer.span(
                    stream.gpu,
                    Span { start: stream.now, end, site, issued, ..Span::default() },
                );
                // One kernel in 64 is still running as the next begins.
                let overlaps = self.below(64) == 0 && index + 1 < length;
                stream.now = if overlaps { end - 1_000 } else { end + self.below(2_000) };
            }
            let (end, nested) = (stream.now, stream.now - start);
            self.writer
                .span(stream.gpu, Span { start, end, site: *range, nested, ..Span::default() });
            count += length + 1;
        }
        let (start, end) = (step_start, stream.now);
        let whole = Span { start, end, site: stream.step, nested: end - start, ..Span::default() };
        self.writer.span(stream.gpu, whole);
        self.writer
            .span(stream.cpu, Span { start: end - 60_000, site: stream.wait, nested: 0, ..whole });
        stream.now += 100_000 + self.below(3_000_000);
        count
    }

    fn spans(&mut self, count: u64) -> Vec<Stream> {
        let devices = [0, 1].map(|index| {
            let name = self.name("Generated GPU");
            self.writer.add_device(Device { run: RunId(0), name, index })
        });
        let mut streams: Vec<_> =
            (0..4).map(|number| self.stream(number, devices[number as usize / 2])).collect();
        let mut written = 0;
        while written < count {
            written += streams.iter_mut().map(|stream| self.step(stream)).sum::<u64>();
        }
        streams
    }

    /// Each node is called by a recent one, which gives the depth of a real program.
    fn tree(&mut self, nodes: u64) -> Time {
        let (thread, event) = (self.thread(0), self.cpu_clock());
        let mut stacks = vec![self.call(StackId::ROOT, FrameKind::Native, "main")];
        let mut time = START;
        while (stacks.len() as u64) < nodes {
            let recent = self.below(stacks.len() as u64 / 3 + 1) as usize;
            let (parent, function) = (stacks[stacks.len() - 1 - recent], self.below(20_000));
            let stack = self.call(parent, FrameKind::Native, &format!("function_{function}"));
            if stack > stacks[stacks.len() - 1] {
                stacks.push(stack);
            }
            time += 1_000_000;
            self.writer.sample(Sample { time, thread, event, stack, count: 1, weight: 1_000_000 });
        }
        time
    }

    /// Frames, samples, memory, counters and a note, during the work of `stream`.
    fn everything_else(&mut self, stream: &Stream) {
        let (thread, process, event) = (stream.thread, self.process, self.cpu_clock());
        let (frames, stack) = (
            self.track(TrackKind::Frames, "swapchain"),
            self.call(StackId::ROOT, FrameKind::Native, "update"),
        );
        let site = self.site(thread, stack, SpanKind::Frame, "frame", 0);
        let pool = self.writer.add_pool(Pool { kind: PoolKind::Heap, process, device: None });
        let (name, subject) = (self.name("counter"), Subject::Device(stream.device));
        let series =
            self.writer.add_series(Series { name, unit: Unit::Percent, subject, additive: false });
        let length = (stream.now - START) / 20;
        for amount in 0..20 {
            let (time, growth) = (START + amount * length, 1 << 20);
            self.writer.span(
                frames,
                Span { start: time, end: time + length, site, amount, ..Span::default() },
            );
            self.writer.sample(Sample {
                time: time + length,
                thread,
                event,
                stack,
                count: 1,
                weight: length,
            });
            self.writer.point(Point { time, series, value: amount as f64 });
            self.writer.memory_change(MemoryChange {
                allocations: 1,
                bytes: growth as u64,
                at_kind_peak: growth,
                at_pool_peak: growth,
                ..MemoryChange { time, pool, thread, stack, growth, ..MemoryChange::default() }
            });
        }
        for name in ["memory-throughput", "compute-throughput"] {
            let name = self.writer.name(name);
            let series = self.writer.add_series(Series {
                name,
                unit: Unit::Percent,
                subject,
                additive: false,
            });
            for &site in &stream.layers[0].1 {
                let value = self.below(100) as f64;
                self.writer.point(Point {
                    time: START + u64::from(site.0) * length,
                    series,
                    value,
                });
                self.writer.measurement(Measurement {
                    start: START,
                    site,
                    series,
                    value,
                    ..Measurement::default()
                });
            }
        }
        self.writer.note(format!("A note{}", self.suffix));
        self.writer.loss("dropped-gpu-records", 7);
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kind, count, path] = &arguments[..] else {
        bail!("usage: generate spans|tree|markup COUNT FILE");
    };
    let mut generator = Generator::new(path, if kind == "markup" { MARKUP } else { "" })?;
    let end = match kind.as_str() {
        "tree" => generator.tree(count.parse()?),
        "spans" | "markup" => {
            let streams = generator.spans(count.parse()?);
            if kind == "markup" {
                generator.everything_else(&streams[0]);
            }
            streams.iter().map(|stream| stream.now).fold(START, Time::max)
        }
        _ => bail!("{kind} is not spans, tree or markup"),
    };
    Ok(generator.writer.finish(Some(end))?)
}
