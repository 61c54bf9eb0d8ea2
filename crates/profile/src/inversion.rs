//! Turns the paths of a tree backwards.
//!
//! Backwards they share little, so the result can have a node for each frame of each stack. It is built
//! from the root, which lets it stop where nothing is wide enough to matter.

use crate::{LabelId, NodeId};

/// A tree, as each node's parent and label.
pub(crate) type Links = Vec<(NodeId, LabelId)>;

/// A path on its way backwards.
struct Path {
    /// The node at which it ends in the old tree, and the next of its ancestors to be added.
    leaf: NodeId,
    next: NodeId,
    /// The greatest share that it has of any metric.
    share: f32,
}

/// The tree whose paths are those of `weights` backwards, to which it moves them. A node gets no
/// children if it has less than one part in `resolution` of every metric, unless that is 0.
pub(crate) fn invert(links: &Links, weights: &mut [(NodeId, u32, u64)], resolution: u32) -> Links {
    let least_share = if resolution == 0 { 0.0 } else { 0.99 / resolution as f32 };
    let metrics = weights.iter().map(|weight| weight.1 as usize + 1).max().unwrap_or(0);
    let (mut totals, mut own) = (vec![0.0; metrics], vec![0.0f32; links.len()]);
    weights.iter().for_each(|&(_, metric, value)| totals[metric as usize] += value as f64);
    weights.sort_unstable();
    for same in weights.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let share =
            same.iter().map(|weight| weight.2 as f64).sum::<f64>() / totals[same[0].1 as usize];
        own[same[0].0.index()] = own[same[0].0.index()].max(share as f32);
    }
    let leaves = weights.chunk_by(|a, b| a.0 == b.0).map(|same| same[0].0);
    let mut paths: Vec<_> =
        leaves.map(|leaf| Path { leaf, next: leaf, share: own[leaf.index()] }).collect();
    let (mut inverted, mut ends) = (vec![links[0]], vec![NodeId::ROOT; links.len()]);
    let label = |path: &Path| (path.next != NodeId::ROOT).then(|| links[path.next.index()].1);
    let mut waiting = vec![(NodeId::ROOT, &mut paths[..])];
    while let Some((node, paths)) = waiting.pop() {
        let is_wide =
            paths.iter().map(|path| f64::from(path.share)).sum::<f64>() >= least_share.into();
        let label = |path: &Path| label(path).filter(|_| is_wide);
        paths.sort_unstable_by_key(|path| label(path).map(|label| label.0));
        for alike in paths.chunk_by_mut(move |a, b| label(a) == label(b)) {
            let Some(label) = label(&alike[0]) else {
                alike.iter().for_each(|path| ends[path.leaf.index()] = node);
                continue;
            };
            alike.iter_mut().for_each(|path| path.next = links[path.next.index()].0);
            waiting.push((NodeId(inverted.len() as u32), alike));
            inverted.push((node, label));
        }
    }
    weights.iter_mut().for_each(|weight| weight.0 = ends[weight.0.index()]);
    inverted
}
