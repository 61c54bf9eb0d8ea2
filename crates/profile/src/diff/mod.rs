//! What changed between two profiles, and whether chance explains it.

mod noise;
mod tree;

use emberline_capture::{FrameKind, SpanKind, Unit};
use noise::Noise;
use serde::Serialize;
pub use tree::{Node, Tree, lasting_name};

use crate::{CallTree, Grouping, Metric, Selection, TreeOptions};

/// A change counts past this many standard deviations, which chance gives once in 740 times.
const DEVIATIONS: f64 = 3.0;

/// A value in both profiles.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Change {
    /// Before.
    pub old: u64,
    /// After.
    pub new: u64,
    /// The greatest difference that chance explains.
    pub noise: u64,
}

impl Change {
    /// The new value less the old.
    pub fn difference(&self) -> f64 {
        self.new as f64 - self.old as f64
    }

    /// That as a fraction of the old value. It is infinite for what is new.
    pub fn growth(&self) -> f64 {
        if self.new == self.old { 0.0 } else { self.difference() / self.old as f64 }
    }

    /// Whether chance does not explain it.
    pub fn is_significant(&self) -> bool {
        self.new.abs_diff(self.old) > self.noise
    }

    fn has_grown(&self) -> bool {
        self.new > self.old && self.is_significant()
    }
}

/// A function, a kernel or a range.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// Its name.
    pub name: String,
    /// `function`, `kernel`, `copy`, `range` or `process`.
    pub kind: &'static str,
    /// Its value as the innermost frame.
    #[serde(rename = "self")]
    pub own: Change,
    /// The value of the stacks that hold it.
    pub total: Change,
}

/// One metric in two profiles.
#[derive(Serialize)]
pub struct Diff {
    /// The metric's name.
    pub metric: String,
    /// Its unit.
    #[serde(skip)]
    pub unit: Unit,
    /// The frames that each profile presented, if both did. Old values are then scaled to the new
    /// number of frames.
    pub frames: Option<[u64; 2]>,
    /// The whole.
    pub total: Change,
    /// By the size of the change in their own value, then in their total.
    pub rows: Vec<Row>,
    /// The paths.
    #[serde(skip)]
    pub tree: Tree,
}

impl Diff {
    /// Compares the old selection with the new, each by its own metric of the same name.
    pub fn new(sides: [(&Selection, &Metric); 2]) -> Self {
        let options = TreeOptions { grouping: Grouping::Function, ..TreeOptions::default() };
        let trees = sides.map(|(selection, metric)| {
            CallTree::new(selection, std::slice::from_ref(metric), options)
        });
        let mut tree = Tree::new([&trees[0], &trees[1]]);
        drop(trees);
        let noise =
            [0, 1].map(|side| Noise::new(sides[side].0, sides[side].1, tree.nodes[0].total[side]));
        let frames = noise[0].frames.zip(noise[1].frames).map(<[u64; 2]>::from);
        let scale = frames.map_or(1.0, |[old, new]| new as f64 / old as f64);
        let scaled =
            |value: u64| if scale == 1.0 { value } else { (value as f64 * scale).round() as u64 };
        let change = |name: Option<&str>, [old, new]: [u64; 2]| {
            let variance =
                noise[0].variance(name, old) * scale * scale + noise[1].variance(name, new);
            Change { old: scaled(old), new, noise: (DEVIATIONS * variance.sqrt()).round() as u64 }
        };
        let operations = sides.iter().flat_map(|(selection, _)| {
            selection
                .tables
                .operations
                .rows()
                .iter()
                .map(|operation| (selection.name(operation.name), operation.kind))
        });
        let kinds: foldhash::HashMap<_, _> = operations
            .filter(|(_, kind)| matches!(kind, SpanKind::Kernel | SpanKind::Copy))
            .collect();
        let named =
            tree.names.iter().zip(tree.by_name()).filter(|(_, (_, total))| *total != [0; 2]);
        let rows = named.map(|((name, kind), (own, total))| Row {
            kind: match (kind, name.strip_prefix("[gpu] ")) {
                (None, _) => "process",
                (Some(FrameKind::Gpu), Some(name)) => {
                    kinds.get(name).map_or("range", |kind| kind.name())
                }
                (Some(FrameKind::Range), _) => "range",
                _ => "function",
            },
            name: name.clone(),
            own: change(Some(name), own),
            total: change((own == total).then_some(name), total),
        });
        let mut rows: Vec<Row> = rows.collect();
        let size = |row: &Row| [row.own, row.total].map(|change| change.new.abs_diff(change.old));
        rows.sort_by(|a, b| (size(b), &a.name).cmp(&(size(a), &b.name)));
        let total = change(None, tree.nodes[0].total);
        for node in &mut tree.nodes {
            (node.own[0], node.total[0]) = (scaled(node.own[0]), scaled(node.total[0]));
        }
        let metric = sides[1].1;
        Self { metric: metric.to_string(), unit: metric.unit(), frames, total, rows, tree }
    }

    /// Whether the whole grew by more than the fraction `limit`, and not by chance. One function's
    /// growth is easier to tell from chance than that of the whole, and is proof enough if it alone
    /// is over the limit.
    pub fn exceeds(&self, limit: f64) -> bool {
        let is_over = |change: &Change| change.difference() > limit * self.total.old as f64;
        let is_proof = |change: &Change| change.has_grown() && is_over(change);
        is_over(&self.total)
            && (self.total.has_grown()
                || self.rows.iter().any(|row| is_proof(&row.total) || is_proof(&row.own)))
    }

    /// What grew the most, with the change that shows it: first those that account for much of the
    /// growth and outgrew the whole, which their callers did less, and then the greatest own growth.
    pub fn causes(&self) -> Vec<(&Row, Change)> {
        const SHOWN: usize = 3;
        // Beyond its share of the growth. By rate alone, a small function would hide a large one.
        let excess = |row: &Row| {
            let share = row.total.old as f64 / self.total.old.max(1) as f64;
            row.total.difference() - share * self.total.difference()
        };
        let large = self.rows.iter().filter(|row| {
            (row.kind != "process" || row.own.new > 0)
                && row.total.difference() >= self.total.difference().max(1.0) / 3.0
        });
        let mut large: Vec<&Row> = large.collect();
        // Of a chain of calls that grew alike, the innermost has the own growth, and is first already.
        large.sort_by(|a, b| excess(b).total_cmp(&excess(a)));
        let leading = large.first().map_or(0.0, |row| row.total.growth());
        let halfway = self.total.growth().midpoint(leading).min(leading);
        let stand_out = large.into_iter().filter(|row| row.total.growth() >= halfway).take(SHOWN);
        let mut causes: Vec<_> = stand_out.map(|row| (row, row.total)).collect();
        let by_own = self.rows.iter().find(|row| row.own.new > row.own.old);
        let by_own = by_own.filter(|row| !causes.iter().any(|cause| std::ptr::eq(cause.0, *row)));
        causes.extend(by_own.map(|row| (row, row.own)));
        causes
    }
}
