//! The part of a call tree that is wide enough to see.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use emberline_capture::FrameKind;
use emberline_profile::diff::lasting_name;
use emberline_profile::{
    CallTree, Grouping, Hotspot, Label, LabelId, Metric, NodeId, TreeOptions, Weights, hotspots,
};
use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::{By, Question, Subject, Viewer, short, unit_name, whole_name};

const MOST_NODES: usize = 20_000;

/// A call tree of every metric, so that a node has all its figures and keeps its place.
pub struct Tree {
    pub calls: CallTree<'static>,
    metrics: Vec<Metric>,
    /// A hash of each node's path, which names it in URLs and finds it in another profile.
    keys: Vec<u64>,
    by_key: OnceLock<HashMap<u64, NodeId>>,
    /// Likewise for each label.
    pub hashes: Vec<u64>,
    hotspots: Vec<OnceLock<Vec<Hotspot>>>,
    /// If not 0, nodes with less than one part in so many have no true values.
    resolution: u32,
}

impl Tree {
    fn new(subject: &Subject, question: &Question, by: By, inverted: bool) -> Self {
        let selection = subject.select(question);
        let grouping = [Grouping::Function, Grouping::Line, Grouping::Address][by as usize];
        let metrics = selection.metrics();
        let options = TreeOptions {
            grouping,
            inverted,
            resolution: subject.resolution,
            interpreter_frames: false,
            hides_native: question.python,
        };
        let read = || Weights::new(&selection, &metrics);
        let weights = subject.weights.get((question.from, question.to), read);
        let calls = CallTree::of_weights(&weights, options);
        let hashes = label_hashes(calls.labels.all(), by);
        let mut keys = vec![0u64; calls.nodes().len()];
        for node in calls.nodes().skip(1) {
            let parent = keys[calls.parent(node).unwrap_or_default().index()];
            let mixed = parent.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
            keys[node.index()] = mixed ^ hashes[calls.label_id(node).0 as usize];
        }
        let resolution = if inverted { subject.resolution } else { 0 };
        let hotspots = vec![OnceLock::new(); metrics.len()];
        Self { calls, metrics, keys, by_key: OnceLock::new(), hashes, hotspots, resolution }
    }

    pub fn hotspots(&self, metric: usize) -> &[Hotspot] {
        self.hotspots[metric].get_or_init(|| hotspots(&self.calls, metric))
    }

    /// The number of the metric that `question` asks for, if the profile has it.
    pub fn metric(&self, question: &Question) -> Option<usize> {
        self.metrics.iter().position(|metric| Some(metric.to_string()) == question.metric)
    }

    fn total_at(&self, key: u64, metric: Option<usize>) -> u64 {
        let by_key = || self.keys.iter().copied().zip(self.calls.nodes()).collect();
        let node = self.by_key.get_or_init(by_key).get(&key);
        node.zip(metric).map_or(0, |(&node, metric)| self.calls.total(node, metric))
    }

    /// The way to `focus` and then its widest descendants. Siblings come from the widest.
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

/// A label's text with its file's name in place of its path.
fn without_folder<'a>(label: &'a Label) -> Cow<'a, str> {
    match label.file.rsplit_once('/') {
        Some((_, name)) => label.text.replace(label.file, name).into(),
        None => Cow::Borrowed(&label.text),
    }
}

/// Two builds of one program often differ in names, folders and addresses, and should still be
/// compared. So those count only where they tell two labels apart.
fn label_hashes(labels: &[Label], by: By) -> Vec<u64> {
    fn hash(value: impl Hash) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
    }
    let name = if by == By::Function { lasting_name } else { without_folder };
    // The first label is the root's.
    let loose = labels
        .iter()
        .enumerate()
        .map(|(index, label)| hash((index == 0, label.kind.map(|kind| (kind, name(label))))));
    let (mut hashes, mut counts) = (Vec::from_iter(loose), HashMap::<u64, u32>::default());
    hashes.iter().for_each(|&loose| *counts.entry(loose).or_default() += 1);
    for (shared, label) in hashes.iter_mut().zip(labels).filter(|(loose, _)| counts[*loose] > 1) {
        *shared = hash((label.kind, &label.text));
    }
    hashes
}

pub fn matcher(search: &str) -> impl Fn(&Label) -> bool {
    let search = search.to_lowercase();
    move |label| search.is_empty() || label.text.to_lowercase().contains(&search)
}

impl Subject {
    pub fn tree(&self, question: &Question, by: By, inverted: bool) -> Arc<Tree> {
        let key = ((question.from, question.to), by, inverted, question.python);
        self.trees.get(key, || Tree::new(self, question, by, inverted))
    }
}

pub const NO_METRIC: &str = "the profile has no such metric";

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

/// A key, the positions of a parent and a label, the totals and own values of each metric, and the
/// total in the other profile.
type Node = (String, usize, usize, Vec<u64>, Vec<u64>, Option<u64>);

#[derive(Serialize)]
struct Flame<'a> {
    metrics: Value,
    labels: Vec<Description<'a>>,
    nodes: Vec<Node>,
    matched: Option<u64>,
}

pub fn answer(viewer: &Viewer, question: &Question) -> Result<String> {
    let tree_of = |subject: &Subject| subject.tree(question, question.by, question.inverted);
    let (mut tree, mut other) = (tree_of(&viewer.subject), viewer.baseline.as_ref().map(tree_of));
    if let Some(baseline) = other.as_mut().filter(|_| question.swapped) {
        std::mem::swap(&mut tree, baseline);
    }
    let (calls, metric) = (&tree.calls, tree.metric(question).context(NO_METRIC)?);
    let other = other.as_ref().map(|other| (other, other.metric(question)));
    let zoom = question.zoom.as_ref().and_then(|key| u64::from_str_radix(key, 16).ok());
    let focus = zoom.and_then(|zoom| tree.keys.iter().position(|&key| key == zoom));
    let focus =
        focus.map(|index| NodeId(index as u32)).filter(|&node| calls.total(node, metric) > 0);
    let (numbers, metrics) = filled_metrics(&tree);
    let (mut labels, mut nodes) = (Vec::new(), Vec::new());
    let mut label_positions = HashMap::<LabelId, usize>::default();
    let mut positions = HashMap::<NodeId, usize>::default();
    for node in tree.widest(focus.unwrap_or_default(), metric, question) {
        positions.insert(node, nodes.len());
        let label = *label_positions.entry(calls.label_id(node)).or_insert_with(|| {
            labels.push(describe(calls.label(node)));
            labels.len() - 1
        });
        let key = tree.keys[node.index()];
        nodes.push((
            format!("{key:x}"),
            calls.parent(node).map_or(0, |parent| positions[&parent]),
            label,
            numbers.iter().map(|&number| calls.total(node, number)).collect(),
            numbers.iter().map(|&number| calls.own(node, number)).collect(),
            other.map(|(other, metric)| other.total_at(key, metric)),
        ));
    }
    let matched = question.search.as_ref().map(|search| tree.matched(search, metric));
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
