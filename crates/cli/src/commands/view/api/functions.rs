//! The table of functions, and one function's callers, callees and lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use emberline_profile::{CallTree, Label, LabelId, NodeId};
use foldhash::HashMap;
use serde_json::{Value, json};

use super::flame::{NO_METRIC, describe, matcher};
use super::{By, Question, Viewer, whole_name};

/// The table has this many of the greatest own values, and as many of the greatest totals.
const MOST_ROWS: usize = 150;
const MOST_NEIGHBOURS: usize = 50;
/// The lines shown around each that has a value.
const CONTEXT: u32 = 3;
const MOST_LINES: usize = 1000;

pub fn list(viewer: &Viewer, question: &Question) -> Result<Value> {
    let subjects = [Some(&viewer.subject), viewer.baseline.as_ref()].into_iter().flatten();
    let trees: Vec<_> =
        subjects.map(|subject| subject.tree(question, question.by, false)).collect();
    trees[0].metric(question).context(NO_METRIC)?;
    let matches = matcher(question.search.as_deref().unwrap_or_default());
    // The own value and the total, in the profile and in the baseline.
    let mut functions = HashMap::<u64, (&Label, [[u64; 2]; 2])>::default();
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
        rows[skipped..].sort_unstable_by_key(|(label, [now, before])| {
            (Reverse(now[figure].abs_diff(before[figure])), &label.text)
        });
    }
    let row = |(label, [now, before]): &(&Label, [[u64; 2]; 2])| {
        let mut row = json!(describe(label));
        (row["own"], row["total"]) = (now[0].into(), now[1].into());
        if viewer.has_baseline() {
            (row["ownBefore"], row["totalBefore"]) = (before[0].into(), before[1].into());
        }
        row
    };
    Ok(
        json!({ "count": count, "rows": Value::from_iter(rows.iter().take(2 * MOST_ROWS).map(row)) }),
    )
}

pub fn details(viewer: &Viewer, question: &Question) -> Result<Value> {
    let name = question.function.as_deref().context("name a function")?;
    let tree = viewer.subject.tree(question, question.by, false);
    let (calls, metric) = (&tree.calls, tree.metric(question).context(NO_METRIC)?);
    let is_named: Vec<bool> =
        calls.labels.all().iter().map(|label| whole_name(&label.text) == name).collect();
    let [callers, callees] = neighbours(calls, metric, &is_named).map(|values| {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_unstable_by_key(|&(label, value)| (Reverse(value), label));
        let row = |&(label, value): &(LabelId, u64)| {
            let mut row = json!(describe(&calls.labels[label]));
            row["total"] = value.into();
            row
        };
        Value::from_iter(values.iter().take(MOST_NEIGHBOURS).map(row))
    });
    let label = is_named.iter().position(|&is| is).map(|index| &calls.labels.all()[index]);
    let source = label.map(|label| source(viewer, question, label, metric));
    Ok(json!({ "callers": callers, "callees": callees, "source": source }))
}

/// The value that passes from each caller into the named labels, and from them into each callee. A
/// stack counts once for each, however often the call recurs in it.
fn neighbours(calls: &CallTree, metric: usize, is_named: &[bool]) -> [HashMap<LabelId, u64>; 2] {
    let mut values = [HashMap::default(), HashMap::default()];
    let call = |node: NodeId| Some((calls.label_id(calls.parent(node)?), calls.label_id(node)));
    for node in calls.nodes() {
        let Some((outer, inner)) = call(node) else { continue };
        let [is_called, is_calling] = [inner, outer].map(|label| is_named[label.0 as usize]);
        let mut earlier = std::iter::successors(calls.parent(node), |&node| calls.parent(node));
        if !(is_called || is_calling)
            || calls.total(node, metric) == 0
            || earlier.any(|node| call(node) == Some((outer, inner)))
        {
            continue;
        }
        let neighbours = [is_called.then_some(outer), is_calling.then_some(inner)];
        for (neighbour, values) in neighbours.into_iter().zip(&mut values) {
            if let Some(value) = neighbour.map(|label| values.entry(label).or_insert(0u64)) {
                *value = value.saturating_add(calls.total(node, metric));
            }
        }
    }
    values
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
