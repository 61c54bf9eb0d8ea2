//! What the timeline shows in one window, and the details of one slice.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use emberline_capture::{Id, Span, SpanKind, ThreadId, Time, TrackId, TrackKind};
use emberline_profile::Selection;
use emberline_profile::kernels::Counters;
use emberline_profile::timeline::{Curve, Window};
use foldhash::HashMap;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use super::table::table;
use super::tracks::Content;
use super::{Question, Viewer, moment, offset, short, stack_frames, whole_name};
use crate::commands::kernels::{LAUNCH_COLUMNS, counter_cells, counter_columns, launch_cells};
use crate::sheet::{Cell, Column};

const MOST_PIXELS: u32 = 8192;
/// More than any screen has.
const MOST_ROWS: usize = 512;

/// What one track shows. Numbers are in flat lists, which are several times faster to parse.
#[derive(Default, Serialize)]
pub struct Shown<'a> {
    track: usize,
    first: usize,
    /// For each item: the time since the start of the one before, its length, its busy time, how
    /// many slices it holds, and the position of its name.
    rows: Vec<Vec<i64>>,
    names: Vec<Cow<'a, str>>,
    steps: Vec<f64>,
    #[serde(skip)]
    name_positions: HashMap<usize, usize>,
}

impl<'a> Shown<'a> {
    fn add_row(
        &mut self,
        selection: &Selection,
        items: impl Iterator<Item = (Time, Time, u64, usize, usize)>,
        name_of: impl Fn(usize) -> Cow<'a, str>,
    ) {
        let (mut row, mut previous) = (Vec::new(), 0);
        for (start, end, busy, count, name) in items {
            let name = *self.name_positions.entry(name).or_insert_with(|| {
                self.names.push(name_of(name));
                self.names.len() - 1
            });
            let gap = offset(selection, start).wrapping_sub(previous);
            row.extend([gap, (end - start) as i64, busy as i64, count as i64, name as i64]);
            previous = offset(selection, start);
        }
        self.rows.push(row);
    }
}

/// For each step: its time, its highest value and its last.
pub fn flat_steps(selection: &Selection, curve: &Curve, window: &Window) -> Vec<f64> {
    let steps = curve.steps(window).into_iter();
    steps.flat_map(|step| [offset(selection, step.time) as f64, step.high, step.value]).collect()
}

fn wanted_rows(text: &str) -> Option<Vec<[usize; 3]>> {
    let one = |part: &str| {
        let numbers: Option<Vec<usize>> = part.split('.').map(|text| text.parse().ok()).collect();
        numbers?.try_into().ok()
    };
    text.split_terminator(',').take(MOST_ROWS).map(one).collect()
}

pub fn window(viewer: &'static Viewer, question: &Question) -> Result<Vec<Shown<'static>>> {
    let (selection, tracks, places) = (&*viewer.subject.whole, viewer.tracks(), viewer.places());
    let (tables, timeline, extent) = (selection.tables, &tracks.timeline, selection.extent());
    let time = |given: Option<i64>, default| given.map_or(default, |at| moment(selection, at));
    let window = Window::new(
        time(question.from, extent.start)..time(question.to, extent.end.saturating_add(1)),
        question.pixels.unwrap_or(1000).min(MOST_PIXELS),
    );
    let wanted = wanted_rows(question.rows.as_deref().unwrap_or_default())
        .context("rows are TRACK.FIRST.END, joined by commas")?;
    let show = |[track, first, end]: [usize; 3]| {
        let mut shown = Shown { track, first, ..Shown::default() };
        match tracks.list.get(track).context("there is no such track")?.content {
            Content::Spans(id) => {
                let rows = first..end.min(first.saturating_add(MOST_ROWS));
                for items in timeline.spans[&id].items(&window, rows) {
                    let items = items.iter().map(|item| {
                        let name = tables.operations[tables.sites[item.site].operation].name;
                        (item.start, item.end, item.busy, item.count as usize, name.index())
                    });
                    shown.add_row(selection, items, |name| short(&tables.names.rows()[name]));
                }
            }
            Content::Samples(thread) => {
                let bursts = timeline.samples.get(&thread).map(|index| index.bursts(&window));
                let items = bursts
                    .into_iter()
                    .flatten()
                    .map(|one| (one.start, one.end, one.busy, one.count, places.index(one.stack)));
                shown.add_row(selection, items, |place| places.all()[place].to_string().into());
            }
            Content::Memory(key) => {
                shown.steps = flat_steps(selection, &timeline.memory[&key], &window);
            }
            Content::Series(id) => {
                shown.steps = flat_steps(selection, &timeline.series[&id], &window);
            }
        }
        Ok(shown)
    };
    wanted.into_par_iter().map(show).collect()
}

/// Null if nothing begins there, as when a link was made for another profile.
pub fn details(viewer: &'static Viewer, question: &Question) -> Result<Value> {
    let (Some(track), Some(row), Some(at)) = (question.track, question.row, question.at) else {
        bail!("a slice needs its track, its row and its start");
    };
    let (selection, tracks) = (&*viewer.subject.whole, viewer.tracks());
    let start = moment(selection, at);
    let details = match tracks.list.get(track).map(|track| track.content) {
        Some(Content::Spans(id)) => {
            let span = tracks.timeline.spans[&id].span(row, start);
            span.map(|span| span_details(viewer, id, &span))
        }
        Some(Content::Samples(thread)) => sample_details(viewer, thread, start),
        _ => None,
    };
    Ok(details.unwrap_or_default())
}

fn thread_cell(selection: &Selection, thread: ThreadId) -> Cell<'static> {
    let thread = &selection.tables.threads[thread];
    Cell::text(format!("{} {}", selection.name(thread.name), thread.tid))
}

fn sample_details(viewer: &'static Viewer, thread: ThreadId, start: Time) -> Option<Value> {
    let (selection, places) = (&*viewer.subject.whole, viewer.places());
    let window = Window::new(start..start.saturating_add(1), 2);
    let sample = viewer.tracks().timeline.samples.get(&thread)?.bursts(&window).pop()?;
    let cells = vec![
        Cell::text("CPU sample"),
        thread_cell(selection, thread),
        Cell::or_empty(Some(sample.busy).filter(|&time| time > 0), Cell::Time),
    ];
    Some(json!({
        "name": whole_name(places.of(sample.stack).function),
        "from": offset(selection, sample.start),
        "to": offset(selection, sample.end),
        "facts": table(&["kind", "thread", "stands_for"].map(|name| (name, "")), [cells]),
        "stack": stack_frames(selection, places, sample.stack),
    }))
}

fn span_details(viewer: &'static Viewer, track: TrackId, span: &Span) -> Value {
    let (selection, tables) = (&*viewer.subject.whole, viewer.subject.whole.tables);
    let (site, track) = (&tables.sites[span.site], &tables.tracks[track]);
    let operation = &tables.operations[site.operation];
    let issued =
        Some(span.issued).filter(|&time| time != 0 && matches!(track.kind, TrackKind::Gpu(_)));
    let amount = |kinds: &[SpanKind]| kinds.contains(&operation.kind).then_some(span.amount);
    let facts = [
        ("kind", Cell::text(operation.kind.name())),
        ("number", Cell::or_empty(amount(&[SpanKind::Frame, SpanKind::Submit]), Cell::Id)),
        ("duration", Cell::Time(span.duration())),
        ("self", Cell::or_empty((span.nested > 0).then(|| span.own_time()), Cell::Time)),
        (
            "after_launch",
            Cell::or_empty(issued.and_then(|at| span.start.checked_sub(at)), Cell::Time),
        ),
        (
            "clock_error",
            Cell::or_empty(Some(track.clock_error).filter(|&most| most > 0), Cell::Time),
        ),
        ("size", Cell::or_empty(amount(&[SpanKind::Copy]).filter(|&size| size > 0), Cell::Bytes)),
        ("thread", thread_cell(selection, site.thread)),
    ];
    let (mut instant, counters) = (selection.profile.all(), Counters::new(selection));
    instant.times = span.start..span.start.saturating_add(1);
    let readings = counters.grouped(&instant, |site, _| (site == span.site).then_some(()));
    let columns = facts.iter().map(|&(name, _)| (name, ""));
    let columns: Vec<Column> =
        columns.chain(LAUNCH_COLUMNS).chain(counter_columns(&counters)).collect();
    let cells =
        facts.into_iter().map(|(_, cell)| cell).chain(launch_cells(operation.launch.as_ref()));
    let cells = cells.chain(counter_cells(&counters, readings.get(&()).map(Vec::as_slice)));
    let launch = issued.zip(viewer.tracks().of_thread(selection, site.thread));
    json!({
        "name": whole_name(selection.name(operation.name)),
        "from": offset(selection, span.start),
        "to": offset(selection, span.end),
        "facts": table(&columns, [cells.collect()]),
        "stack": stack_frames(selection, viewer.places(), site.stack),
        "launch": launch.map(|(at, track)| json!({ "at": offset(selection, at), "track": track })),
    })
}
