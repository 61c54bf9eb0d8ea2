//! The rows of the tables of tasks and events.

use std::collections::BTreeMap;

use emberline_capture::*;
use emberline_profile::frames::Frames;
use emberline_profile::memory::Figures;
use emberline_profile::{Measure, Place};

use super::{Sink, Source, Value};

macro_rules! row {
    ($($value:expr),* $(,)?) => { [$(Value::from($value)),*] };
}

impl<'a> Source<'a> {
    /// Gives `sink` a row of a thread's stack, which begins with who and where.
    fn row(&self, sink: Sink, thread: ThreadId, stack: StackId, place: Place, rest: &[Value]) {
        let (process, tid) = (self.process_of(thread), self.selection.tables.threads[thread].tid);
        let (id, line) = (
            Value::Integer(self.stack_ids[stack.index()]),
            Some(place.line).filter(|&line| line > 0),
        );
        let start = row![self.pid(process), tid, id, place.function, place.file, line];
        sink(process, &[&start, rest].concat());
    }

    fn site_row(&self, sink: Sink, site: SiteId, rest: &[Value]) {
        let Site { thread, stack, .. } = self.selection.tables.sites[site];
        self.row(sink, thread, stack, self.places.of(stack), rest);
    }

    fn operation(&self, site: SiteId) -> &'a Operation {
        &self.selection.tables.operations[self.selection.tables.sites[site].operation]
    }

    fn gpu(&self, device: Option<DeviceId>) -> Option<u32> {
        device.map(|device| self.selection.tables.devices[device].index)
    }

    /// Visits each selected span with its GPU and the name of its track.
    fn each_span(&self, mut visit: impl FnMut(&Span, Option<u32>, &'a str)) {
        for block in self.selection.span_blocks(|_| true) {
            let track = &self.selection.tables.tracks[block.track];
            let gpu =
                self.gpu(if let TrackKind::Gpu(device) = track.kind { Some(device) } else { None });
            for span in block.decode().iter().filter(|span| self.selection.has_span(span)) {
                visit(span, gpu, self.selection.name(track.name));
            }
        }
    }

    fn launch_time(&self, span: &Span) -> Option<Value<'a>> {
        (span.issued != 0).then(|| self.time(span.issued))
    }
}

pub(super) fn processes(source: &Source, sink: Sink) {
    let (selection, tables) = (source.selection, source.selection.tables);
    for (id, process) in tables.processes.iter().filter(|&(id, _)| selection.has_process(id)) {
        sink(id, &row![process.pid, selection.name(process.name), &*tables.runs[process.run].host]);
    }
}

pub(super) fn threads(source: &Source, sink: Sink) {
    let selection = source.selection;
    for (_, thread) in selection.tables.threads.iter().filter(|&(id, _)| selection.has_thread(id)) {
        sink(
            thread.process,
            &row![source.pid(thread.process), thread.tid, selection.name(thread.name)],
        );
    }
}

pub(super) fn samples(source: &Source, sink: Sink) {
    let (selection, tables) = (source.selection, source.selection.tables);
    for Sample { time, thread, event, stack, count, weight } in selection.samples() {
        let innermost =
            tables.frames_of(stack).next().and_then(|frame| tables.frames[frame].locations.last());
        let Location { function, file, line } = innermost.copied().unwrap_or_default();
        let place = Place { function: selection.name(function), file: selection.name(file), line };
        let Event { name, role, .. } = tables.events[event];
        let [count, cpu, wall] = match role {
            EventRole::Cpu => [count, weight, weight],
            EventRole::Wall => [0, 0, weight],
            EventRole::Other => [count, 0, 0],
        };
        let rest = row![source.time(time), selection.name(name), count, weight, cpu, wall];
        source.row(sink, thread, stack, place, &rest);
    }
}

pub(super) fn spans(source: &Source, sink: Sink) {
    source.each_span(|span, gpu, track| {
        let (operation, site) =
            (source.operation(span.site), source.selection.tables.sites[span.site]);
        let rest = row![
            source.selection.name(operation.name),
            operation.kind.name(),
            gpu,
            track,
            source.time(span.start),
            span.duration(),
            span.own_time(),
            source.launch_time(span),
            u32::from(site.depth),
            span.amount,
        ];
        source.site_row(sink, span.site, &rest);
    });
}

pub(super) fn kernels(source: &Source, sink: Sink) {
    let unknown = Launch::default();
    source.each_span(|span, gpu, track| {
        let operation = source.operation(span.site);
        if operation.kind != SpanKind::Kernel {
            return;
        }
        let (name, launch) =
            (source.selection.name(operation.name), operation.launch.as_ref().unwrap_or(&unknown));
        let when = row![
            name,
            gpu,
            track,
            source.time(span.start),
            span.duration(),
            source.launch_time(span)
        ];
        let shapes = [launch.grid, launch.block]
            .map(|shape| [0, 1, 2].map(|axis| shape.map(|s| s[axis]).into()));
        let occupancy = launch.occupancy.as_ref();
        let needs = row![
            launch.registers,
            launch.shared_bytes,
            launch.local_bytes,
            occupancy.map(Occupancy::fraction),
            occupancy.map(|occupancy| occupancy.limiter().name()),
        ];
        source.site_row(sink, span.site, &[&when, shapes.as_flattened(), &needs].concat());
    });
}

pub(super) fn measurements(source: &Source, sink: Sink) {
    let (selection, tables) = (source.selection, source.selection.tables);
    for one in selection.blocks(&selection.profile.capture.measurements).flat_map(Block::decode) {
        if selection.times.contains(&one.start)
            && selection.has_thread(tables.sites[one.site].thread)
        {
            let [name, counter] = [source.operation(one.site).name, tables.series[one.series].name]
                .map(|name| selection.name(name));
            let rest =
                row![name, source.time(one.start), counter, one.value, u32::from(one.estimated)];
            source.site_row(sink, one.site, &rest);
        }
    }
}

pub(super) fn frames(source: &Source, sink: Sink) {
    for frame in Frames::new(source.selection).frames {
        let row = row![
            source.pid(frame.process),
            frame.number,
            source.time(frame.times.start),
            frame.interval(),
            frame.cpu_time(),
            frame.gpu.span(),
            frame.gpu.length,
            frame.bound().name(),
        ];
        sink(frame.process, &row);
    }
}

pub(super) fn memory(source: &Source, sink: Sink) {
    let mut sums = BTreeMap::<(PoolId, ThreadId, StackId), Figures>::new();
    source.selection.memory_figures(|_, row, figures| {
        *sums.entry((row.pool, row.thread, row.stack)).or_default() += figures
    });
    for ((pool, thread, stack), figures) in sums {
        let pool = source.selection.tables.pools[pool];
        let figures = Measure::ALL.map(|measure| Value::Integer(figures[measure]));
        let rest = [&row![pool.kind.name(), source.gpu(pool.device)][..], &figures].concat();
        source.row(sink, thread, stack, source.places.of(stack), &rest);
    }
}

pub(super) fn counters(source: &Source, sink: Sink) {
    let (selection, tables) = (source.selection, source.selection.tables);
    // A GPU's values go with the first process of its recording.
    let mut owners = vec![None; tables.runs.len()];
    for (id, process) in tables.processes.iter().rev().filter(|&(id, _)| selection.has_process(id))
    {
        owners[process.run.index()] = Some(id);
    }
    for point in selection.points(|_| true) {
        let series = &tables.series[point.series];
        let (owner, pid, device) = match series.subject {
            Subject::Process(process) => (Some(process), source.pid(process), None),
            Subject::Device(device) => {
                (owners[tables.devices[device].run.index()], Value::Null, Some(device))
            }
        };
        if let Some(owner) = owner.filter(|&owner| selection.has_process(owner)) {
            let name = selection.name(series.name);
            sink(owner, &row![pid, source.gpu(device), name, source.time(point.time), point.value]);
        }
    }
}

pub(super) fn losses(source: &Source, sink: Sink) {
    let (selection, tables) = (source.selection, source.selection.tables);
    let Some((first, _)) = tables.processes.iter().find(|&(id, _)| selection.has_process(id))
    else {
        return;
    };
    let losses = tables.losses.iter().map(|(kind, &count)| (kind.as_str(), count));
    for (kind, count) in
        losses.chain((!selection.profile.capture.is_complete()).then_some(("incomplete", 1)))
    {
        sink(first, &row![kind, count]);
    }
}
