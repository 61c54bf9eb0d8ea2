//! The part of a call tree that is wide enough to see.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Context, Result};
use emberline_capture::FrameKind;
use emberline_profile::{CallTree, Label, NodeId};
use foldhash::HashMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::tree::{NO_METRIC, Tree, without_folder};
use super::{Question, Subject, Viewer, short, unit_name, whole_name};

const MOST_NODES: usize = 20_000;

impl Tree {
    /// The way to `focus` and then its widest descendants.
    fn widest(&self, focus: NodeId, metric: usize, question: &Question) -> Vec<NodeId> {
        let calls = &self.calls;
        let most = question.nodes.unwrap_or(MOST_NODES).min(MOST_NODES);
        let least = question
            .pixels
            .map_or(0, |pixels| calls.total(focus, metric) / u64::from(pixels.max(1)));
        let resolved = calls.total(NodeId::ROOT, metric).checked_div(self.resolution.into());
        let least = least.max(resolved.map_or(0, |width| width + 1));
        let mut nodes: Vec<_> =
            std::iter::successors(calls.parent(focus), |&node| calls.parent(node)).collect();
        nodes.reverse();
        let (most, mut waiting) = (nodes.len() + most, BinaryHeap::from([(0, Reverse(focus))]));
        while let Some((_, Reverse(node))) = waiting.pop().filter(|_| nodes.len() < most) {
            nodes.push(node);
            let children = calls.children(node).iter();
            let children = children.map(|&child| (calls.total(child, metric), Reverse(child)));
            waiting.extend(children.filter(|&(total, _)| total >= least.max(1)));
        }
        nodes
    }

    /// The value of the stacks that hold a label with `search` in it, each counted once.
    fn matched(&self, search: &str, metric: usize) -> u64 {
        let calls = &self.calls;
        let labels: Vec<bool> = calls.labels.all().iter().map(matcher(search)).collect();
        let (mut is_under, mut sum) = (vec![false; self.keys.len()], 0u64);
        for node in calls.nodes().skip(1) {
            let parent = calls.parent(node).unwrap_or_default();
            is_under[node.index()] =
                is_under[parent.index()] || labels[calls.label_id(node).0 as usize];
            if is_under[node.index()] {
                sum = sum.saturating_add(calls.own(node, metric));
            }
        }
        sum
    }
}

pub fn matcher(search: &str) -> impl Fn(&Label) -> bool {
    let search = search.to_lowercase();
    move |label| search.is_empty() || label.text.to_lowercase().contains(&search)
}

/// The numbers and descriptions of the metrics that are not empty.
fn filled_metrics(tree: &Tree) -> (Vec<usize>, Value) {
    let total = |number| tree.calls.total(NodeId::ROOT, number);
    let numbers: Vec<usize> = (0..tree.metrics.len()).filter(|&number| total(number) > 0).collect();
    let describe = |&number: &usize| {
        let metric = &tree.metrics[number];
        json!({ "name": metric.to_string(), "unit": unit_name(metric.unit()), "total": total(number) })
    };
    let described = numbers.iter().map(describe).collect();
    (numbers, described)
}

pub fn metrics(viewer: &Viewer, question: &Question) -> Value {
    filled_metrics(&viewer.subject.tree(question, question.by, false)).1
}

/// A value for each metric, but for the zeros at the end.
type Values = Vec<u64>;

fn values<M: Copy>(metrics: &[M], value: impl Fn(M) -> u64) -> Values {
    let length = metrics.iter().rposition(|&metric| value(metric) > 0).map_or(0, |last| last + 1);
    metrics[..length].iter().map(|&metric| value(metric)).collect()
}

/// A key, the positions of a parent and a label, the totals unless they are the parent's, the own
/// values, and the totals in the other profile.
#[derive(Serialize)]
struct Node(
    #[serde(serialize_with = "hex")] u64,
    usize,
    usize,
    Option<Values>,
    Values,
    Option<Values>,
);

fn hex<S: Serializer>(key: &u64, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{key:x}"))
}

fn totals_unless_inherited(calls: &CallTree, node: NodeId, metrics: &[usize]) -> Option<Values> {
    let is_like =
        |parent| metrics.iter().all(|&one| calls.total(node, one) == calls.total(parent, one));
    (!calls.parent(node).is_some_and(is_like))
        .then(|| values(metrics, |one| calls.total(node, one)))
}

#[derive(Serialize)]
struct Flame<'a> {
    metrics: Value,
    labels: Vec<Description<'a>>,
    nodes: Vec<Node>,
    matched: Option<u64>,
}

/// A question with no metric gets the widest nodes of them all.
pub fn answer(viewer: &Viewer, question: &Question) -> Result<String> {
    let tree_of = |subject: &Subject| subject.tree(question, question.by, question.inverted);
    let (mut tree, mut other) = (tree_of(&viewer.subject), viewer.baseline.as_ref().map(tree_of));
    if let Some(baseline) = other.as_mut().filter(|_| question.swapped) {
        std::mem::swap(&mut tree, baseline);
    }
    let (calls, (numbers, metrics)) = (&tree.calls, filled_metrics(&tree));
    let chosen =
        question.metric.as_ref().map(|_| tree.metric(question).context(NO_METRIC)).transpose()?;
    let other = other.as_ref().map(|other| {
        let twin = |&number: &usize| {
            other.metrics.iter().position(|one| one.to_string() == tree.metrics[number].to_string())
        };
        (other, Vec::from_iter(numbers.iter().map(twin)))
    });
    let zoom = question.zoom.as_ref().and_then(|key| u64::from_str_radix(key, 16).ok());
    let focus = zoom.and_then(|zoom| tree.keys.iter().position(|&key| key == zoom));
    let widest = |&metric: &usize| {
        let focus =
            focus.map(|index| NodeId(index as u32)).filter(|&node| calls.total(node, metric) > 0);
        tree.widest(focus.unwrap_or_default(), metric, question)
    };
    let (mut labels, mut nodes) = (Vec::new(), Vec::new());
    let mut label_positions = vec![None; calls.labels.all().len()];
    let mut positions = HashMap::<NodeId, usize>::default();
    for node in chosen.as_ref().map_or(&numbers[..], std::slice::from_ref).iter().flat_map(widest) {
        if *positions.entry(node).or_insert(nodes.len()) < nodes.len() {
            continue;
        }
        let label = *label_positions[calls.label_id(node).0 as usize].get_or_insert_with(|| {
            labels.push(describe(calls.label(node)));
            labels.len() - 1
        });
        let key = tree.keys[node.index()];
        nodes.push(Node(
            key,
            calls.parent(node).map_or(0, |parent| positions[&parent]),
            label,
            totals_unless_inherited(calls, node, &numbers),
            values(&numbers, |number| calls.own(node, number)),
            other.as_ref().map(|(other, twins)| {
                let node = other.node_at(key);
                values(twins, |twin| {
                    node.zip(twin).map_or(0, |(node, twin)| other.calls.total(node, twin))
                })
            }),
        ));
    }
    let matched =
        question.search.as_ref().zip(chosen).map(|(search, metric)| tree.matched(search, metric));
    Ok(serde_json::to_string(&Flame { metrics, labels, nodes, matched })?)
}

#[derive(Serialize)]
pub struct Description<'a> {
    name: Cow<'a, str>,
    short: String,
    kind: Option<FrameKind>,
    r#where: &'a str,
    inlined: bool,
}

pub fn describe<'a>(label: &'a Label) -> Description<'a> {
    Description {
        name: whole_name(&label.text),
        short: short(&without_folder(label)).into(),
        kind: label.kind,
        r#where: if label.file.is_empty() { label.module } else { label.file },
        inlined: label.is_inlined,
    }
}
