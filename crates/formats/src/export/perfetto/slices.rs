//! Spans as slices. On one of Perfetto's tracks slices must nest, so those that overlap get more.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use emberline_capture::{Id, Launch, Span, SpanKind, Time, TrackId, TrackKind};
use emberline_profile::Places;
use emberline_profile::kernels::Counters;
use foldhash::HashSet;

use super::Packets;
use super::messages::*;

/// The tracks that show one of ours.
#[derive(Default)]
struct Lanes {
    /// The one that takes whatever nests, or 0 until it is needed.
    main: u64,
    /// The ends of its open slices, the outermost first.
    open: Vec<Time>,
    /// The others, by when they are free.
    spare: BinaryHeap<Reverse<(Time, u64)>>,
}

fn number(name: &str, value: f64) -> Annotation {
    Annotation { name: name.into(), number: Some(value), text: None }
}

fn text(name: &str, text: String) -> Annotation {
    Annotation { name: name.into(), number: None, text: Some(text) }
}

fn describe(launch: &Launch) -> impl Iterator<Item = Annotation> {
    let shape =
        |name, shape: Option<[u32; 3]>| shape.map(|[x, y, z]| text(name, format!("{x}x{y}x{z}")));
    let facts = [
        shape("grid", launch.grid),
        shape("block", launch.block),
        launch.registers.map(|count| number("registers", count.into())),
        launch.shared_bytes.map(|bytes| number("shared_bytes", bytes.into())),
        launch.occupancy.as_ref().map(|occupancy| number("occupancy", occupancy.fraction())),
    ];
    facts.into_iter().flatten()
}

pub(super) fn write(trace: &mut Packets) -> io::Result<()> {
    let (selection, tables) = (trace.selection, trace.selection.tables);
    let (places, counters) = (Places::new(tables), Counters::new(selection));
    let readings = counters.grouped(selection, |site, start| Some((site, start)));
    let mut lanes: Vec<Lanes> = tables.tracks.iter().map(|_| Lanes::default()).collect();
    let mut named = HashSet::default();
    let mut intern = |trace: &mut Packets, id: u64, text: &str| {
        if named.insert(id) {
            let event_names = vec![Name { id, text: text.into() }];
            let interned = Some(Interned { event_names, ..Interned::default() });
            trace.write(Packet { interned, ..Packet::default() })?;
        }
        io::Result::Ok(id)
    };
    for ((track, span), flow) in selection.spans_in_order(|_| true).zip(1..) {
        let site = tables.sites[span.site];
        let operation = &tables.operations[site.operation];
        let name =
            intern(trace, operation.name.index() as u64 + 2, selection.name(operation.name))?;
        let category = operation.kind.name().into();
        let mut begin = TrackEvent { kind: SLICE_BEGIN, name, category, ..TrackEvent::default() };
        if let TrackKind::Gpu(_) = tables.tracks[track].kind {
            begin.annotations.push(text("from", places.of(site.stack).to_string()));
            begin.annotations.extend(operation.launch.iter().flat_map(describe));
            let values = counters
                .columns
                .iter()
                .zip(readings.get(&(span.site, span.start)).into_iter().flatten());
            begin.annotations.extend(
                values.filter_map(|(counter, value)| Some(number(counter.name, value.mean()?))),
            );
            if span.issued != 0 && site.depth == 0 {
                let launch = TrackEvent {
                    kind: INSTANT,
                    name: intern(trace, 1, "launch")?,
                    category: "launch".into(),
                    track: trace.threads[site.thread.index()].0,
                    begins_flow: Some(flow),
                    ..TrackEvent::default()
                };
                // Perfetto drops a flow that runs backwards, as one does between clocks that differ.
                trace.event(span.issued.min(span.start), launch)?;
                begin.ends_flow = Some(flow);
            }
        }
        begin.annotations.extend(match operation.kind {
            SpanKind::Copy => Some(number("bytes", span.amount as f64)),
            SpanKind::Frame | SpanKind::Submit => Some(number("number", span.amount as f64)),
            _ => None,
        });
        lanes[track.index()].add(trace, track, &span, begin)?;
    }
    lanes.iter_mut().try_for_each(|lanes| lanes.close(trace, Time::MAX))
}

fn end(trace: &mut Packets, track: u64, time: Time) -> io::Result<()> {
    trace.event(time, TrackEvent { kind: SLICE_END, track, ..TrackEvent::default() })
}

fn new_lane(trace: &mut Packets, track: TrackId) -> io::Result<u64> {
    let (selection, row) = (trace.selection, &trace.selection.tables.tracks[track]);
    let (name, process) = (selection.name(row.name), trace.processes[row.process.index()].0);
    let (name, parent) = match row.kind {
        TrackKind::Gpu(device) => {
            (format!("GPU {} {name}", selection.tables.devices[device].index), process)
        }
        TrackKind::Thread(thread) => (
            if name.is_empty() { "overlapping" } else { name }.into(),
            trace.threads[thread.index()].0,
        ),
        TrackKind::Frames => (name.into(), process),
    };
    trace.track(Track { name, parent, ..Track::default() })
}

impl Lanes {
    /// Events of one track and one time are taken in the order of the file, so ends must go first.
    fn close(&mut self, trace: &mut Packets, until: Time) -> io::Result<()> {
        while let Some(time) = self.open.pop_if(|end| *end <= until) {
            end(trace, self.main, time)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        trace: &mut Packets,
        track: TrackId,
        span: &Span,
        begin: TrackEvent,
    ) -> io::Result<()> {
        self.close(trace, span.start)?;
        if self.open.last().is_none_or(|&end| span.end <= end) {
            let row = &trace.selection.tables.tracks[track];
            self.main = match row.kind {
                _ if self.main != 0 => self.main,
                TrackKind::Thread(thread) if row.name.index() == 0 => {
                    trace.threads[thread.index()].0
                }
                _ => new_lane(trace, track)?,
            };
            self.open.push(span.end);
            return trace.event(span.start, TrackEvent { track: self.main, ..begin });
        }
        let is_free = self.spare.peek().is_some_and(|first| first.0.0 <= span.start);
        let free = is_free.then(|| self.spare.pop()).flatten();
        let lane = free.map_or_else(|| new_lane(trace, track), |Reverse((_, lane))| Ok(lane))?;
        self.spare.push(Reverse((span.end, lane)));
        trace.event(span.start, TrackEvent { track: lane, ..begin })?;
        end(trace, lane, span.end)
    }
}
