//! The table of functions, and one function's callers, callees and lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use emberline_profile::{Label, LabelId, NodeId};
use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::flame::{Description, describe, matcher};
use super::tree::{NO_METRIC, Tree};
use super::{By, Question, Viewer};

/// The table has this many of the greatest own values, and as many of the greatest totals.
const MOST_ROWS: usize = 150;
const MOST_NEIGHBOURS: usize = 50;
/// The lines shown around each that has a value.
const CONTEXT: u32 = 3;
const MOST_LINES: usize = 1000;

/// A function's own value and its total, in the profile and in the baseline.
type Figures<'a> = (&'a Label<'a>, [[u64; 2]; 2]);

#[derive(Serialize)]
struct List<'a> {
    count: usize,
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    #[serde(flatten)]
    label: Description<'a>,
    own: u64,
    total: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    own_before: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_before: Option<u64>,
}

#[derive(Serialize)]
struct Details<'a> {
    callers: Vec<Neighbour<'a>>,
    callees: Vec<Neighbour<'a>>,
    source: Option<Value>,
}

#[derive(Serialize)]
struct Neighbour<'a> {
    #[serde(flatten)]
    label: Description<'a>,
    total: u64,
}

pub fn list(viewer: &Viewer, question: &Question) -> Result<String> {
    let subjects = [Some(&viewer.subject), viewer.baseline.as_ref()].into_iter().flatten();
    let trees: Vec<_> =
        subjects.map(|subject| subject.tree(question, question.by, false)).collect();
    trees[0].metric(question).context(NO_METRIC)?;
    let matches = matcher(question.search.as_deref().unwrap_or_default());
    let mut functions = HashMap::<u64, Figures>::default();
    for (side, tree) in trees.iter().enumerate() {
        for spot in tree.metric(question).into_iter().flat_map(|metric| tree.hotspots(metric)) {
            let label = &tree.calls.labels[spot.label];
            if matches(label) {
                let entry = functions.entry(tree.hashes[spot.label.0 as usize]);
                entry.or_insert((label, [[0; 2]; 2])).1[side] = [spot.own, spot.total];
            }
        }
    }
    let mut rows: Vec<_> = functions.into_values().collect();
    let count = rows.len();
    for (skipped, figure) in [(0, 0), (MOST_ROWS.min(count), 1)] {
        let order = |(one, these): &Figures, (other, those): &Figures| {
            let change = |[now, before]: &[[u64; 2]; 2]| now[figure].abs_diff(before[figure]);
            change(those).cmp(&change(these)).then_with(|| one.text.cmp(&other.text))
        };
        let rest = &mut rows[skipped..];
        let kept = if rest.len() > MOST_ROWS {
            rest.select_nth_unstable_by(MOST_ROWS, order).0
        } else {
            rest
        };
        kept.sort_unstable_by(order);
    }
    let rows = rows.into_iter().take(2 * MOST_ROWS).map(|(label, [[own, total], before])| {
        let [own_before, total_before] = before.map(|value| viewer.has_baseline().then_some(value));
        Row { label: describe(label), own, total, own_before, total_before }
    });
    Ok(serde_json::to_string(&List { count, rows: rows.collect() })?)
}

pub fn details(viewer: &Viewer, question: &Question) -> Result<String> {
    let name = question.function.as_deref().context("name a function")?;
    let tree = viewer.subject.tree(question, question.by, false);
    let (calls, metric) = (&tree.calls, tree.metric(question).context(NO_METRIC)?);
    let [callers, callees] = neighbours(&tree, metric, name).map(|values| {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_unstable_by_key(|&(label, value)| (Reverse(value), label));
        let row = |(label, total)| Neighbour { label: describe(&calls.labels[label]), total };
        values.into_iter().take(MOST_NEIGHBOURS).map(row).collect()
    });
    let first = tree.nodes_named(name).first();
    let source = first.map(|&node| source(viewer, question, calls.label(node), metric));
    Ok(serde_json::to_string(&Details { callers, callees, source })?)
}

/// The value that passes from each caller into the function with this name, and from it into each
/// callee. A stack counts once for each, however often the call recurs in it.
fn neighbours(tree: &Tree, metric: usize, name: &str) -> [HashMap<LabelId, u64>; 2] {
    let (calls, [mut callers, mut callees]) =
        (&tree.calls, [HashMap::default(), HashMap::default()]);
    let call = |node: NodeId| Some((calls.label_id(calls.parent(node)?), calls.label_id(node)));
    let add = |values: &mut HashMap<LabelId, u64>, neighbour: NodeId, called: NodeId| {
        let total = calls.total(called, metric);
        let mut earlier = std::iter::successors(calls.parent(called), |&node| calls.parent(node));
        if total > 0 && !earlier.any(|node| call(node) == call(called)) {
            let value = values.entry(calls.label_id(neighbour)).or_default();
            *value = value.saturating_add(total);
        }
    };
    for &node in tree.nodes_named(name).iter().filter(|&&node| calls.total(node, metric) > 0) {
        calls.parent(node).into_iter().for_each(|parent| add(&mut callers, parent, node));
        calls.children(node).iter().for_each(|&child| add(&mut callees, child, child));
    }
    [callers, callees]
}

/// The function's lines that have a value. With its file at hand, their text and those around them.
fn source(viewer: &Viewer, question: &Question, function: &Label, metric: usize) -> Value {
    if function.file.is_empty() {
        return json!({ "file": "", "lines": [], "problem": "No source file is known. Native code has one if it is built with -g." });
    }
    let tree = viewer.subject.tree(question, By::Line, false);
    let mut values = BTreeMap::<u32, (u64, u64)>::new();
    for spot in tree.hotspots(metric) {
        let label = &tree.calls.labels[spot.label];
        if (label.function, label.file) == (function.function, function.file) && label.line > 0 {
            values.insert(label.line, (spot.own, spot.total));
        }
    }
    let file = viewer.project.read(function.file, function.function);
    let text: Vec<&str> = file.iter().flat_map(|file| file.text.lines()).collect();
    for line in values.keys().copied().collect::<Vec<_>>() {
        let last = line.saturating_add(CONTEXT).min(text.len() as u32);
        (line.saturating_sub(CONTEXT).max(1)..=last)
            .for_each(|near| _ = values.entry(near).or_default());
    }
    let line = |(&number, &(own, total)): (&u32, &(u64, u64))| {
        let text =
            text.get(number as usize - 1).map(|text| text.chars().take(400).collect::<String>());
        json!({ "number": number, "own": own, "total": total, "text": text })
    };
    json!({
        "file": file.as_ref().map_or(function.file, |file| &file.path),
        "lines": Value::from_iter(values.iter().take(MOST_LINES).map(line)),
        "problem": file.as_ref().err(),
    })
}
