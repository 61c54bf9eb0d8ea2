//! Call trees, with what is kept of them between questions.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Arc, OnceLock};

use emberline_profile::diff::lasting_name;
use emberline_profile::{
    CallTree, Grouping, Hotspot, Label, Metric, NodeId, TreeOptions, Weights, hotspots,
};
use foldhash::HashMap;

use super::{By, Question, Subject, whole_name};

pub const NO_METRIC: &str = "the profile has no such metric";

/// A call tree of every metric, so that a node has all its figures and keeps its place.
pub struct Tree {
    pub calls: CallTree<'static>,
    pub metrics: Vec<Metric>,
    /// A hash of each node's path, which names it in URLs and finds it in another profile.
    pub keys: Vec<u64>,
    /// Likewise for each label.
    pub hashes: Vec<u64>,
    by_key: OnceLock<HashMap<u64, NodeId>>,
    by_name: OnceLock<HashMap<String, Vec<NodeId>>>,
    hotspots: Vec<OnceLock<Vec<Hotspot>>>,
    /// If not 0, nodes with less than one part in so many have no true values.
    pub resolution: u32,
}

impl Tree {
    fn new(subject: &Subject, question: &Question, by: By) -> Self {
        let selection = subject.select(question);
        let grouping = [Grouping::Function, Grouping::Line, Grouping::Address][by as usize];
        let metrics = selection.metrics();
        let options =
            TreeOptions { grouping, hides_native: question.python, ..TreeOptions::default() };
        let read = || Weights::new(&selection, &metrics);
        let weights = subject.weights.get((question.from, question.to), read);
        let calls = CallTree::of_weights(&weights, options);
        let hashes = label_hashes(calls.labels.all(), by);
        Self::of_calls(calls, metrics, hashes, 0)
    }

    fn inverted(&self, resolution: u32) -> Self {
        Self::of_calls(
            self.calls.inverted(resolution),
            self.metrics.clone(),
            self.hashes.clone(),
            resolution,
        )
    }

    fn of_calls(
        calls: CallTree<'static>,
        metrics: Vec<Metric>,
        hashes: Vec<u64>,
        resolution: u32,
    ) -> Self {
        let mut keys = vec![0u64; calls.nodes().len()];
        for node in calls.nodes().skip(1) {
            let parent = keys[calls.parent(node).unwrap_or_default().index()];
            let mixed = parent.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
            keys[node.index()] = mixed ^ hashes[calls.label_id(node).0 as usize];
        }
        let hotspots = vec![OnceLock::new(); metrics.len()];
        let (by_key, by_name) = Default::default();
        Self { calls, metrics, keys, hashes, by_key, by_name, hotspots, resolution }
    }

    pub fn hotspots(&self, metric: usize) -> &[Hotspot] {
        self.hotspots[metric].get_or_init(|| hotspots(&self.calls, metric))
    }

    /// The number of the metric that `question` asks for, if the profile has it.
    pub fn metric(&self, question: &Question) -> Option<usize> {
        self.metrics.iter().position(|metric| Some(metric.to_string()) == question.metric)
    }

    pub fn node_at(&self, key: u64) -> Option<NodeId> {
        let by_key = || self.keys.iter().copied().zip(self.calls.nodes()).collect();
        self.by_key.get_or_init(by_key).get(&key).copied()
    }

    /// The nodes whose labels have this [`whole_name`].
    pub fn nodes_named(&self, name: &str) -> &[NodeId] {
        let by_name = || {
            let (calls, mut by_name) = (&self.calls, HashMap::<_, Vec<_>>::default());
            let mut by_label = vec![Vec::new(); calls.labels.all().len()];
            calls.nodes().for_each(|node| by_label[calls.label_id(node).0 as usize].push(node));
            for (label, nodes) in calls.labels.all().iter().zip(by_label) {
                by_name.entry(whole_name(&label.text).into_owned()).or_default().extend(nodes);
            }
            by_name
        };
        self.by_name.get_or_init(by_name).get(name).map_or(&[], Vec::as_slice)
    }
}

/// A label's text with its file's name in place of its path.
pub fn without_folder<'a>(label: &'a Label) -> Cow<'a, str> {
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

impl Subject {
    pub fn tree(&self, question: &Question, by: By, inverted: bool) -> Arc<Tree> {
        let key = ((question.from, question.to), by, inverted, question.python);
        self.trees.get(key, || match inverted {
            true => self.tree(question, by, false).inverted(self.resolution),
            false => Tree::new(self, question, by),
        })
    }
}
