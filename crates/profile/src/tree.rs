//! Stacks merged by their labels.

use std::sync::Arc;

use emberline_capture::{FrameKind, StackId, Trie};

use crate::inversion::{Links, invert};
use crate::values::Values;
use crate::weights::{Weight, Weights};
use crate::{Grouping, Label, LabelId, Labels, Metric, Selection};

/// How to build a [`CallTree`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TreeOptions {
    /// Which frames count as the same.
    pub grouping: Grouping,
    /// Whether the innermost frames come first.
    pub inverted: bool,
    /// If not 0, an inverted tree may end at nodes with less than one part in so many of every metric.
    pub resolution: u32,
    /// Whether to show the Python interpreter's own frames in stacks that have Python frames.
    pub interpreter_frames: bool,
    /// Whether such stacks lose their native frames too, which leaves GPU work right under Python.
    pub hides_native: bool,
}

/// A node of a [`CallTree`]. A parent's id is lower than its children's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

impl NodeId {
    /// The node of everything. Its children are the processes, by name.
    pub const ROOT: Self = Self(0);

    /// Its position among the nodes.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The values of some metrics for each path of labels. Metrics are numbered as they were given.
pub struct CallTree<'a> {
    /// Its labels.
    pub labels: Arc<Labels<'a>>,
    nodes: Links,
    values: Values,
    /// All nodes but the root, by parent and then from the heaviest.
    children: Vec<NodeId>,
    first_child: Vec<u32>,
}

struct Nodes {
    links: Links,
    ids: Trie<LabelId>,
}

impl Nodes {
    #[inline]
    fn child(&mut self, parent: NodeId, label: LabelId) -> NodeId {
        let (id, is_new) = self.ids.child(parent.0, label);
        if is_new {
            self.links.push((parent, label));
        }
        NodeId(id)
    }
}

impl<'a> CallTree<'a> {
    /// The tree of `metrics`, which is ordered by the first of them.
    pub fn new(selection: &Selection<'a>, metrics: &[Metric], options: TreeOptions) -> Self {
        Self::of_weights(&Weights::new(selection, metrics), options)
    }

    /// The same from `weights` that have been read before.
    pub fn of_weights(weights: &Weights<'a>, options: TreeOptions) -> Self {
        let &Weights { tables, metrics, all: ref sums, ref ancestry } = weights;
        let mut labels = Labels::new(tables, options.grouping);
        let root = (NodeId::ROOT, labels.plain("all"));
        let mut tree = Nodes { links: vec![root], ids: Trie::new(root.1) };
        let mut weights = Vec::with_capacity(sums.len());
        // The node of each stack, valid for the group whose number is beside it.
        let mut known = vec![(0u32, 0u32); ancestry.len()];
        let at = |stack| ancestry.position(stack);
        let mut unknown = Vec::new();
        for (group, number) in
            sums.chunk_by(|a, b| (a.process, a.has_python) == (b.process, b.has_python)).zip(1..)
        {
            let process = labels.plain(&tables.names[group[0].process]);
            let hides = group[0].has_python && !options.interpreter_frames;
            known[at(StackId::ROOT)] = (number, tree.child(NodeId::ROOT, process).0);
            for &Weight { mut stack, metric, sum, .. } in group {
                while known[at(stack)].0 != number {
                    unknown.push(stack);
                    stack = tables.stacks[stack].parent;
                }
                let mut node = NodeId(known[at(stack)].1);
                while let Some(stack) = unknown.pop() {
                    let frame = tables.stacks[stack].frame;
                    let is_hidden = match tables.frames[frame].kind {
                        FrameKind::Interpreter => hides,
                        FrameKind::Native | FrameKind::Kernel => hides && options.hides_native,
                        _ => false,
                    };
                    if !is_hidden {
                        node = labels
                            .of_frame(frame)
                            .iter()
                            .fold(node, |node, &label| tree.child(node, label));
                    }
                    known[at(stack)] = (number, node.0);
                }
                weights.push((node, metric, sum));
            }
        }
        let Nodes { links: mut nodes, ids } = tree;
        drop(ids);
        if options.inverted {
            nodes = invert(&nodes, &mut weights, options.resolution);
        }
        Self::finish(Arc::new(labels), metrics.max(1), nodes, &weights)
    }

    /// The inverted form of a tree that is not. See [`TreeOptions::resolution`].
    pub fn inverted(&self, resolution: u32) -> Self {
        let mut weights = self.values.weights();
        let nodes = invert(&self.nodes, &mut weights, resolution);
        Self::finish(self.labels.clone(), self.values.metrics(), nodes, &weights)
    }

    fn finish(
        labels: Arc<Labels<'a>>,
        metrics: usize,
        nodes: Links,
        weights: &[(NodeId, u32, u64)],
    ) -> Self {
        let mut first_child = vec![0u32; nodes.len() + 1];
        nodes[1..].iter().for_each(|(parent, _)| first_child[parent.index()] += 1);
        (1..first_child.len()).for_each(|index| first_child[index] += first_child[index - 1]);
        let mut children = vec![NodeId::ROOT; nodes.len() - 1];
        for (index, &(parent, _)) in nodes.iter().enumerate().skip(1) {
            first_child[parent.index()] -= 1;
            children[first_child[parent.index()] as usize] = NodeId(index as u32);
        }
        let mut values = Values::new(metrics, nodes.len(), weights);
        for (index, &[start, end]) in first_child.array_windows().enumerate().rev() {
            let children = &mut children[start as usize..end as usize];
            values.add_up(NodeId(index as u32), children);
            children.sort_unstable_by_key(|&node| {
                (u64::MAX - values.total(node, 0), &labels[nodes[node.index()].1].text)
            });
        }
        Self { labels, nodes, values, children, first_child }
    }

    /// All nodes, parents before their children.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    /// A node's parent. The root has none.
    #[inline]
    pub fn parent(&self, node: NodeId) -> Option<NodeId> {
        (node != NodeId::ROOT).then(|| self.nodes[node.index()].0)
    }

    /// A node's children, the heaviest first.
    #[inline]
    pub fn children(&self, node: NodeId) -> &[NodeId] {
        &self.children
            [self.first_child[node.index()] as usize..self.first_child[node.index() + 1] as usize]
    }

    /// The id of a node's label.
    #[inline]
    pub fn label_id(&self, node: NodeId) -> LabelId {
        self.nodes[node.index()].1
    }

    /// A node's label.
    #[inline]
    pub fn label(&self, node: NodeId) -> &Label<'a> {
        &self.labels[self.label_id(node)]
    }

    /// A node's value, its descendants included.
    #[inline]
    pub fn total(&self, node: NodeId, metric: usize) -> u64 {
        self.values.total(node, metric)
    }

    /// A node's value without its descendants.
    #[inline]
    pub fn own(&self, node: NodeId, metric: usize) -> u64 {
        self.values.own(node, metric)
    }

    /// Every node but the root with its depth, which is 0 for the root's children; each before its
    /// descendants. Those of a node that is not `wanted` are passed over with it.
    pub fn depth_first(
        &self,
        mut wanted: impl FnMut(NodeId) -> bool,
    ) -> impl Iterator<Item = (NodeId, usize)> {
        let mut levels = vec![self.children(NodeId::ROOT).iter()];
        std::iter::from_fn(move || {
            loop {
                match levels.last_mut()?.find(|&&node| wanted(node)) {
                    Some(&node) => {
                        levels.push(self.children(node).iter());
                        return Some((node, levels.len() - 2));
                    }
                    None => levels.pop(),
                };
            }
        })
    }
}
