//! A tree's values by label, wherever the label appears.

use crate::{CallTree, LabelId};

/// The values of one label.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hotspot {
    /// The function or line.
    pub label: LabelId,
    /// Its value as the innermost frame.
    pub own: u64,
    /// The value of the stacks that hold it, each counted once however often it recurs.
    pub total: u64,
}

/// The frames of a tree that is not inverted, from the greatest own value of `metric`.
pub fn hotspots(tree: &CallTree, metric: usize) -> Vec<Hotspot> {
    let mut spots = vec![Hotspot::default(); tree.labels.all().len()];
    let mut on_path = vec![0u32; spots.len()];
    let mut path: Vec<usize> = Vec::new();
    for (node, depth) in tree.depth_first(|node| tree.total(node, metric) > 0) {
        path.drain(depth..).for_each(|left| on_path[left] -= 1);
        let label = tree.label_id(node);
        let (index, spot) = (label.0 as usize, &mut spots[label.0 as usize]);
        (spot.label, spot.own) = (label, spot.own.saturating_add(tree.own(node, metric)));
        if on_path[index] == 0 {
            spot.total = spot.total.saturating_add(tree.total(node, metric));
        }
        on_path[index] += 1;
        path.push(index);
    }
    spots.retain(|spot| spot.total > 0 && tree.labels[spot.label].kind.is_some());
    spots.sort_by_key(|spot| {
        (u64::MAX - spot.own, u64::MAX - spot.total, &tree.labels[spot.label].text)
    });
    spots
}
