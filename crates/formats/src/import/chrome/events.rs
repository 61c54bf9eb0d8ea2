//! What each phase of event means.

use std::collections::BTreeMap;
use std::fmt::Display;

use emberline_capture::FrameKind;
use foldhash::HashMap;

use super::fields::{Event, nanoseconds, text};
use super::torch::{self, Category};
use crate::import::timeline::{Index, Key, Moment, Timeline};

/// The beginning of a slice with its label, or an end.
type Mark = (Moment, Option<Index>);

/// The process, category, id and label that the marks of an asynchronous slice share.
type AsyncKey = (Key, String, String, Index);

pub(super) struct Events {
    timeline: Timeline,
    /// For each category, the label of each name.
    labels: [HashMap<Box<str>, Index>; Category::COUNT],
    /// The keys of processes and threads that have a name for an id.
    keys: HashMap<String, Key>,
    /// By thread.
    marks: BTreeMap<Index, Vec<Mark>>,
    /// With the thread of the first.
    async_marks: BTreeMap<AsyncKey, (Index, Vec<Mark>)>,
    /// torch.profiler's slices for its own span of time.
    windows: Vec<(Index, Moment, Moment)>,
    latest: Moment,
}

impl Events {
    pub fn new(timeline: Timeline) -> Self {
        let (labels, keys, marks, async_marks, windows) = Default::default();
        Self { timeline, labels, keys, marks, async_marks, windows, latest: Moment::MIN }
    }

    pub fn unreadable(&mut self, cause: impl Display) {
        self.timeline.writer().loss("unreadable-events", 1);
        self.timeline.import.damaged(cause);
    }

    /// Tells whether it was an event at all.
    #[inline]
    pub fn add(&mut self, event: &Event) -> bool {
        let Some(phase) = event.ph.bytes().next() else { return false };
        match phase {
            b'M' => self.metadata(event),
            b'X' | b'B' | b'E' | b'b' | b'e' | b'S' | b'F' | b'C' => match nanoseconds(event.ts) {
                Some(time) => self.timed(phase, event, time),
                None => self.unreadable("an event has no time"),
            },
            b's' if event.cat == "fwdbwd" => {
                let thread = self.thread(event);
                self.timeline.runs_forward(thread);
            }
            b'P' => self.timeline.writer().note("The trace's JavaScript samples are not read."),
            _ => {}
        }
        true
    }

    #[inline]
    fn timed(&mut self, phase: u8, event: &Event, start: Moment) {
        self.latest = self.latest.max(start);
        if phase == b'C' {
            return self.counter(event, start);
        }
        let category = Category::of(event.cat);
        if phase == b'X' {
            let length = nanoseconds(event.dur);
            self.timeline.writer().loss("unfinished-slices", length.is_none().into());
            let end = start.saturating_add(length.unwrap_or(0));
            self.latest = self.latest.max(end);
            return self.complete(event, category, start, end);
        }
        let thread = self.thread(event);
        if phase == b'E' {
            return self.marks.entry(thread).or_default().push((start, None));
        }
        let label = self.label(category, event.name);
        if phase == b'B' {
            return self.marks.entry(thread).or_default().push((start, Some(label)));
        }

        let key = (self.key(event.pid), event.cat.into(), event.id.into(), label);
        let mark = (start, matches!(phase, b'b' | b'S').then_some(label));
        self.async_marks.entry(key).or_insert((thread, Vec::new())).1.push(mark);
    }

    #[inline]
    fn complete(&mut self, event: &Event, category: Category, start: Moment, end: Moment) {
        if category.is_on_gpu() {
            return torch::add_work(&mut self.timeline, event, category, start, end);
        }
        let label = self.label(category, event.name);
        if category == Category::Window {
            return self.windows.push((label, start, end));
        }
        let thread = self.thread(event);
        match (category == Category::Call).then(|| torch::correlation(event)).flatten() {
            Some(id) => self.timeline.call(thread, label, (start, end), id, Default::default()),
            None => self.timeline.slice(thread, label, start, end),
        }
    }

    #[inline]
    fn label(&mut self, category: Category, name: &str) -> Index {
        let labels = &mut self.labels[category as usize];
        labels.get(name).copied().unwrap_or_else(|| {
            let text = text(name);
            let label = torch::label(&mut self.timeline, category, &text).unwrap_or_else(|| {
                let label = self.timeline.plain(FrameKind::Native, &text, 0);
                self.timeline.label(label)
            });
            *labels.entry(name.into()).or_insert(label)
        })
    }

    #[inline]
    fn key(&mut self, text: &str) -> Key {
        crate::import::number::<u32>(text)
            .or(text.is_empty().then_some(0))
            .map(Key::from)
            .or_else(|| self.keys.get(text).copied())
            .unwrap_or_else(|| {
                // The low half is shown as the id, and should not be that of a real thread.
                let key = (3 << 31) + self.keys.len() as Key;
                self.timeline.process_names.insert(key, text.into());
                *self.keys.entry(text.into()).or_insert(key)
            })
    }

    #[inline]
    fn thread(&mut self, event: &Event) -> Index {
        let (process, thread) = (self.key(event.pid), self.key(event.tid));
        if thread > u32::MAX.into() {
            let name = || event.tid.into();
            self.timeline.thread_names.entry((process, thread)).or_insert_with(name);
        }
        self.timeline.thread(process, thread)
    }

    fn metadata(&mut self, event: &Event) {
        let mut name = None;
        event.each_argument(|key, value| name = name.or((key == b"name").then_some(value)));
        let Some(name) = name.map(text) else { return };
        let (process, thread) = (self.key(event.pid), self.key(event.tid));
        match text(event.name).trim() {
            "process_name" => self.timeline.process_names.insert(process, name.into()),
            "thread_name" => self.timeline.thread_names.insert((process, thread), name.into()),
            _ => None,
        };
    }

    fn counter(&mut self, event: &Event, time: Moment) {
        let (process, name) = (self.key(event.pid), text(event.name));
        // Each series repeats the name, which must not make a short event cost much.
        let name: String = name.chars().take(200).collect();
        for (series, value) in torch::numbers(event) {
            let name = self.timeline.writer().name(&format!("{name} {series}"));
            self.timeline.point(process, name, time, value);
        }
    }

    /// Pairs the marks, now that all are known: they may come in any order.
    pub fn finish(mut self) -> Timeline {
        let timeline = &mut self.timeline;
        for (thread, marks) in self.marks {
            for (label, start, end) in pair(marks, self.latest, timeline) {
                timeline.slice(thread, label, start, end);
            }
        }
        for (thread, marks) in self.async_marks.into_values() {
            for (label, start, end) in pair(marks, self.latest, timeline) {
                timeline.aside(thread, label, start, end);
            }
        }
        if !self.windows.is_empty() {
            let thread = timeline.first_thread();
            for (label, start, end) in self.windows {
                timeline.aside(thread, label, start, end);
            }
        }
        self.timeline
    }
}

/// The slices in the order of their beginnings. One that never ends lasts until `latest`.
fn pair(
    mut marks: Vec<Mark>,
    latest: Moment,
    timeline: &mut Timeline,
) -> Vec<(Index, Moment, Moment)> {
    marks.sort_by_key(|mark| mark.0);
    let (mut slices, mut open) = (Vec::new(), Vec::new());
    for (time, label) in marks {
        if let Some(label) = label {
            open.push(slices.len());
            slices.push((label, time, latest));
        } else if let Some(position) = open.pop() {
            slices[position].2 = time;
        } else {
            timeline.writer().loss("unmatched-ends", 1);
        }
    }
    timeline.writer().loss("unfinished-slices", open.len() as u64);
    slices
}
