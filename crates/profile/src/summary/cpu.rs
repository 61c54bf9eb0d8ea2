//! The summary of samples.

use std::collections::BTreeMap;

use emberline_capture::{EventRole, FrameKind, Id, StackId};
use serde::Serialize;

use super::TOP;
use crate::{CallTree, Grouping, Metric, Place, Places, Selection, TreeOptions, hotspots};

#[derive(Serialize)]
pub struct Cpu<'a> {
    pub metric: String,
    #[serde(skip)]
    pub unit: emberline_capture::Unit,
    pub total: u64,
    /// By their own value.
    pub functions: Vec<Function>,
    /// By their value with their callees.
    pub callers: Vec<Function>,
    pub lines: Vec<Line<'a>>,
}

#[derive(Serialize)]
pub struct Function {
    pub function: String,
    #[serde(rename = "self")]
    pub own: u64,
    pub total: u64,
}

#[derive(Serialize)]
pub struct Line<'a> {
    #[serde(flatten)]
    pub place: Place<'a>,
    #[serde(rename = "self")]
    pub own: u64,
}

impl<'a> Cpu<'a> {
    pub(super) fn new(selection: &Selection<'a>, totals: &BTreeMap<String, u64>) -> Option<Self> {
        let is_sampled = |metric: &Metric| {
            !matches!(metric, Metric::GpuTime | Metric::Memory(..) | Metric::Counter(..))
        };
        let metric = selection
            .metrics()
            .into_iter()
            .find(|metric| is_sampled(metric) && totals[&metric.to_string()] > 0)?;
        let tree = |grouping| {
            CallTree::new(
                selection,
                std::slice::from_ref(&metric),
                TreeOptions { grouping, ..Default::default() },
            )
        };
        let by_function = tree(Grouping::Function);
        let mut spots = hotspots(&by_function, 0);
        let describe = |spot: &crate::Hotspot| {
            let label = &by_function.labels[spot.label];
            let function = match label.kind {
                Some(FrameKind::Python) => {
                    format!("{} ({})", label.function, crate::labels::base_name(label.file))
                }
                _ => label.text.to_string(),
            };
            Function { function, own: spot.own, total: spot.total }
        };
        let functions = spots.iter().filter(|spot| spot.own > 0).take(TOP).map(describe).collect();
        spots.retain(|spot| !is_start_up(by_function.labels[spot.label].function));
        spots.sort_by_key(|spot| u64::MAX - spot.total);
        let callers = spots.iter().take(TOP).map(describe).collect();
        drop(by_function);
        let by_line = tree(Grouping::Line);
        let lines =
            hotspots(&by_line, 0).into_iter().map(|spot| (&by_line.labels[spot.label], spot.own));
        let lines = lines.filter(|&(label, own)| label.line != 0 && own > 0).take(TOP);
        let lines = lines.map(|(label, own)| Line {
            place: Place { function: label.function, file: label.file, line: label.line },
            own,
        });
        Some(Self {
            total: totals[&metric.to_string()],
            unit: metric.unit(),
            metric: metric.to_string(),
            functions,
            callers,
            lines: lines.collect(),
        })
    }
}

/// Every stack begins with these, so that their totals say nothing.
fn is_start_up(function: &str) -> bool {
    const STARTS: [&str; 9] = [
        "_start",
        "__libc_start",
        "clone",
        "__clone",
        "start_thread",
        "std::rt::",
        "std::panic",
        "std::sys::backtrace",
        "libc.so.6+",
    ];
    STARTS.iter().any(|start| function.starts_with(start))
}

/// What one pass over the samples gives.
pub(super) struct SampleTotals {
    /// The count and the weight of each event.
    pub by_event: Vec<(u64, u64)>,
    /// Blocked time by place.
    pub blocked: Vec<i64>,
}

impl SampleTotals {
    pub fn new(selection: &Selection, places: &Places) -> Self {
        let events = selection.tables.events.rows();
        let is_blocked: Vec<bool> = events
            .iter()
            .map(|event| event.role == EventRole::Wall && selection.name(event.name) == "blocked")
            .collect();
        let mut totals =
            Self { by_event: vec![(0, 0); events.len()], blocked: vec![0; places.all().len()] };
        for sample in selection.samples() {
            let (count, weight) = &mut totals.by_event[sample.event.index()];
            (*count, *weight) =
                (count.saturating_add(sample.count), weight.saturating_add(sample.weight));
            if is_blocked[sample.event.index()] && sample.stack != StackId::ROOT {
                let time = &mut totals.blocked[places.index(sample.stack)];
                *time = time.saturating_add_unsigned(sample.weight);
            }
        }
        totals
    }

    pub fn total(&self, selection: &Selection, metric: &Metric) -> u64 {
        let events = selection.tables.events.rows().iter().zip(&self.by_event);
        let counted = events.filter(|(event, _)| selection.counts_event(metric, event));
        counted
            .map(|(_, &(count, weight))| if *metric == Metric::Samples { count } else { weight })
            .fold(0, u64::saturating_add)
    }
}
