//! What each stack adds to some metrics. Reading that is the slow part of building a call tree.

use emberline_capture::{FrameKind, Id, NameId, StackId, Tables};
use foldhash::HashMap;

use crate::ancestry::Ancestry;
use crate::{Metric, Selection};

/// One stack's sum of one metric, over the processes of one name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Weight {
    pub process: NameId,
    pub has_python: bool,
    pub stack: StackId,
    pub metric: u32,
    pub sum: u64,
}

/// All that any [`CallTree`](crate::CallTree) of some metrics is built from.
pub struct Weights<'a> {
    pub(crate) tables: &'a Tables,
    pub(crate) metrics: usize,
    /// Those that are not 0, in order.
    pub(crate) all: Vec<Weight>,
    /// Their stacks.
    pub(crate) ancestry: Ancestry,
}

/// For each of the stacks, whether it has a Python frame. Empty if none has.
fn with_python(tables: &Tables, ancestry: &Ancestry) -> Vec<bool> {
    if !tables.frames.rows().iter().any(|frame| frame.kind == FrameKind::Python) {
        return Vec::new();
    }
    let mut found = vec![false];
    for stack in ancestry.stacks().skip(1).map(|id| tables.stacks[id]) {
        found.push(
            found[ancestry.position(stack.parent)]
                || tables.frames[stack.frame].kind == FrameKind::Python,
        );
    }
    found
}

impl<'a> Weights<'a> {
    /// Reads `metrics`, which keep their numbers.
    pub fn new(selection: &Selection<'a>, metrics: &[Metric]) -> Self {
        let tables = selection.tables;
        let threads = tables.threads.rows().iter();
        let names: Vec<_> = threads.map(|thread| tables.processes[thread.process].name).collect();
        let (mut positions, mut sums) = (HashMap::default(), Vec::<i64>::new());
        let mut latest = None;
        selection.weigh_all(metrics, |metric, thread, stack, weight| {
            let key = (names[thread.index()], stack);
            let (_, first) =
                *latest.insert(latest.filter(|&(known, _)| known == key).unwrap_or_else(|| {
                    let first = *positions.entry(key).or_insert(sums.len());
                    sums.resize(sums.len().max(first + metrics.len()), 0);
                    (key, first)
                }));
            sums[first + metric] = sums[first + metric].saturating_add(weight);
        });
        let mut all = Vec::new();
        for ((process, stack), first) in positions {
            let positive =
                sums[first..first + metrics.len()].iter().zip(0..).filter(|&(&sum, _)| sum > 0);
            all.extend(positive.map(|(&sum, metric)| Weight {
                process,
                has_python: false,
                stack,
                metric,
                sum: sum as u64,
            }));
        }
        all.sort_unstable();
        let ancestry = Ancestry::of(tables, all.iter().map(|weight| weight.stack));
        let python = with_python(tables, &ancestry);
        if !python.is_empty() {
            all.iter_mut().for_each(|it| it.has_python = python[ancestry.position(it.stack)]);
            all.sort_by_key(|weight| (weight.process, weight.has_python));
        }
        Self { tables, metrics: metrics.len(), all, ancestry }
    }
}
