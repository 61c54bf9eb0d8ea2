//! The page's questions and their answers in JSON. `viewer/src/answers.ts` has the other side.
//!
//! Times are nanoseconds from the start of the profile. Every answer is bounded, whatever the size
//! of the profile.

mod cache;
mod flame;
mod frames;
mod functions;
mod kernels;
mod memory;
mod table;
mod timeline;
mod tracks;
mod tree;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use cache::Cache;
use emberline_capture::{Frame, FrameKind, PoolKind, StackId, Time, TrackKind, Unit};
use emberline_profile::{Filter, Places, Profile, Selection, Summary, Weights, units};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::source::Project;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    About,
    Summary,
    Tracks,
    Window,
    Span,
    Metrics,
    Flame,
    Functions,
    Function,
    Kernels,
    Frames,
    Memory,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum By {
    #[default]
    Function,
    Line,
    Address,
}

/// The parameters of all topics. Each reads those that concern it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    /// The selected time, or for [`Topic::Window`] the time on screen.
    pub from: Option<i64>,
    pub to: Option<i64>,
    pub pixels: Option<u32>,
    /// Tracks and their rows, as `TRACK.FIRST.END`, joined by commas.
    pub rows: Option<String>,
    pub track: Option<usize>,
    pub row: Option<usize>,
    /// The start of a span or a sample, or the moment at which memory is held.
    pub at: Option<i64>,
    pub metric: Option<String>,
    pub by: By,
    pub inverted: bool,
    /// Whether stacks with Python frames lose their native ones.
    pub python: bool,
    /// Whether the baseline gives a flame graph its shape.
    pub swapped: bool,
    /// The key of the node that fills the width.
    pub zoom: Option<String>,
    pub nodes: Option<usize>,
    pub search: Option<String>,
    pub function: Option<String>,
    /// The name of a kind of memory.
    pub pool: Option<String>,
}

type Range = (Option<i64>, Option<i64>);

/// A profile, and what is kept between questions about it.
struct Subject {
    /// All that the command line selected.
    whole: Arc<Selection<'static>>,
    filter: Filter,
    selections: Cache<Range, Selection<'static>>,
    weights: Cache<Range, Weights<'static>>,
    trees: Cache<(Range, By, bool, bool), tree::Tree>,
    /// See [`TreeOptions::resolution`](emberline_profile::TreeOptions::resolution).
    resolution: u32,
}

impl Subject {
    fn new(profile: &'static Profile, filter: Filter, resolution: u32) -> Result<Self> {
        let whole = Arc::new(profile.select(&filter)?);
        Ok(Self {
            whole,
            filter,
            selections: Cache::new(2),
            weights: Cache::new(1),
            trees: Cache::new(3),
            resolution,
        })
    }

    fn select(&self, question: &Question) -> Arc<Selection<'static>> {
        if (question.from, question.to) == (None, None) {
            return self.whole.clone();
        }
        self.selections.get((question.from, question.to), || {
            let (profile, times) = (self.whole.profile, &self.whole.times);
            let mut part = profile.select(&self.filter).expect("the filter was checked");
            let inside = |time| moment(&self.whole, time).clamp(times.start, times.end);
            let start = question.from.map_or(times.start, inside);
            part.times = start..question.to.map_or(times.end, inside).max(start);
            part
        })
    }
}

pub struct Viewer {
    subject: Subject,
    baseline: Option<Subject>,
    project: Project,
    places: OnceLock<Places<'static>>,
    tracks: OnceLock<tracks::Tracks>,
    /// The answers that take a pass over all spans.
    slow: Cache<(Topic, Range), Value>,
}

impl Viewer {
    pub fn new(
        profile: &'static Profile,
        baseline: Option<&'static Profile>,
        filter: Filter,
        project: Project,
        resolution: u32,
    ) -> Result<&'static Self> {
        // What is narrow in one profile may be wide in the other.
        let resolution = if baseline.is_some() { 0 } else { resolution };
        let baseline = baseline.map(|baseline| Subject::new(baseline, filter.clone(), resolution));
        Ok(Box::leak(Box::new(Self {
            subject: Subject::new(profile, filter, resolution)?,
            baseline: baseline.transpose().context("the baseline")?,
            project,
            places: OnceLock::new(),
            tracks: OnceLock::new(),
            slow: Cache::new(12),
        })))
    }

    pub fn has_baseline(&self) -> bool {
        self.baseline.is_some()
    }

    /// Indexes the timeline, which can be done while the browser starts.
    pub fn prepare(&'static self) {
        self.tracks();
    }

    pub fn answer(&'static self, topic: Topic, question: &Question) -> Result<String> {
        let selection = || self.subject.select(question);
        let kept = |make: &dyn Fn(&Selection<'static>) -> Value| {
            self.slow.get((topic, (question.from, question.to)), || make(&selection())).to_string()
        };
        Ok(match topic {
            Topic::About => self.about().to_string(),
            Topic::Summary => kept(&|selection| json!(Summary::new(selection))),
            Topic::Kernels => kept(&|selection| kernels::answer(selection, self.places())),
            Topic::Frames => kept(&frames::answer),
            Topic::Tracks => serde_json::to_string(&self.tracks().list)?,
            Topic::Window => serde_json::to_string(&timeline::window(self, question)?)?,
            Topic::Span => timeline::details(self, question)?.to_string(),
            Topic::Metrics => flame::metrics(self, question).to_string(),
            Topic::Flame => flame::answer(self, question)?,
            Topic::Functions => functions::list(self, question)?,
            Topic::Function => functions::details(self, question)?,
            Topic::Memory => memory::answer(self, &selection(), question).to_string(),
        })
    }

    fn places(&self) -> &Places<'static> {
        self.places.get_or_init(|| Places::new(self.subject.whole.tables))
    }

    fn tracks(&'static self) -> &'static tracks::Tracks {
        self.tracks.get_or_init(|| tracks::Tracks::new(&self.subject.whole))
    }

    /// What the page needs before it shows anything, so this decodes no block.
    fn about(&self) -> Value {
        let (whole, tables) = (&self.subject.whole, self.subject.whole.tables);
        let command = |subject: &Subject| subject.whole.tables.runs.rows()[0].command.join(" ");
        let is_complete = |subject: &Subject| subject.whole.profile.capture.is_complete();
        let capture = &whole.profile.capture;
        let has_gpu =
            !whole.span_blocks(|track| matches!(track.kind, TrackKind::Gpu(_))).is_empty();
        let first_view = if self.has_baseline() {
            "flame"
        } else if !has_gpu && tables.pools.rows().iter().any(|pool| pool.kind == PoolKind::Heap) {
            "memory"
        } else if !whole.span_blocks(|_| true).is_empty() {
            "timeline"
        } else if !capture.samples.is_empty() || !capture.memory.is_empty() {
            "flame"
        } else {
            "overview"
        };
        json!({
            "command": command(&self.subject),
            "baseline": self.baseline.as_ref().map(command),
            "from": offset(whole, whole.extent().start),
            "to": offset(whole, whole.extent().end),
            "complete": is_complete(&self.subject) && self.baseline.iter().all(is_complete),
            "hasLosses": tables.losses.values().any(|&count| count > 0),
            "hasPython": tables.frames.rows().iter().any(|frame| frame.kind == FrameKind::Python),
            "firstView": first_view,
        })
    }
}

/// The page's number for `time`.
fn offset(selection: &Selection, time: Time) -> i64 {
    time.wrapping_sub(selection.profile.start) as i64
}

/// Undoes [`offset`].
fn moment(selection: &Selection, offset: i64) -> Time {
    selection.profile.start.saturating_add_signed(offset)
}

/// A name as it fits a label. The whole is for tooltips and details.
fn short(name: &str) -> std::borrow::Cow<'_, str> {
    units::short_name(name, 90)
}

/// A name cut to a length that no real one has, so that answers stay bounded.
fn whole_name(name: &str) -> std::borrow::Cow<'_, str> {
    units::short_name(name, 2000)
}

fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Count => "count",
        Unit::Nanoseconds => "time",
        Unit::Bytes => "bytes",
        Unit::BytesPerSecond => "rate",
        Unit::Percent => "percent",
    }
}

/// The frames of `stack` from the innermost, with the user's own line marked.
fn stack_frames(selection: &Selection, places: &Places, stack: StackId) -> Vec<Value> {
    const MOST_FRAMES: usize = 300;
    let (tables, own) = (selection.tables, places.of(stack));
    let frames = || tables.frames_of(stack).map(|frame| &tables.frames[frame]);
    let has_python = frames().any(|frame| frame.kind == FrameKind::Python);
    let shown = frames().filter(|frame| !has_python || frame.kind != FrameKind::Interpreter);
    let describe = |frame: &Frame| -> Vec<Value> {
        if frame.locations.is_empty() {
            let module = frame.module.map_or("", |id| selection.name(tables.modules[id].path));
            let function = format!("{:#x}", frame.address);
            return vec![json!({ "function": function, "file": module, "line": 0, "own": false })];
        }
        let named = frame.locations.iter().rev().map(|at| {
            let (function, file) = (selection.name(at.function), selection.name(at.file));
            let is_own = (function, file, at.line) == (own.function, own.file, own.line);
            json!({ "function": short(function), "file": file, "line": at.line, "own": is_own })
        });
        named.collect()
    };
    shown.flat_map(describe).take(MOST_FRAMES).collect()
}
