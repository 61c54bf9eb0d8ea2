//! The values of a call tree's nodes.
//!
//! Most nodes have no value of their own and one child, so they share that child's row.

use crate::NodeId;

const ZEROS: u32 = 0;
const OWN: usize = 0;
const TOTAL: usize = 1;

pub(crate) struct Values {
    /// Each metric's place in a row, unless it is empty.
    columns: Vec<Option<usize>>,
    width: usize,
    /// Each node's rows.
    rows: Vec<[u32; 2]>,
    cells: Vec<u64>,
}

impl Values {
    /// Only the own values, from `weights` of a node and a metric each.
    pub fn new(metrics: usize, nodes: usize, weights: &[(NodeId, u32, u64)]) -> Self {
        let (mut columns, mut width) = (vec![None; metrics], 0);
        for &(_, metric, _) in weights {
            columns[metric as usize].get_or_insert_with(|| {
                width += 1;
                width - 1
            });
        }
        let mut values =
            Self { columns, width, rows: vec![[ZEROS; 2]; nodes], cells: vec![0; width] };
        for &(node, metric, sum) in weights {
            if values.rows[node.index()][OWN] == ZEROS {
                values.rows[node.index()][OWN] = values.copy_row(ZEROS);
            }
            let start = values.rows[node.index()][OWN] as usize * width;
            let cell = &mut values.cells[start + values.columns[metric as usize].unwrap_or(0)];
            *cell = cell.saturating_add(sum);
        }
        values
    }

    /// Gives `node` its totals, once its `children` have theirs.
    #[inline]
    pub fn add_up(&mut self, node: NodeId, children: &[NodeId]) {
        self.rows[node.index()][TOTAL] = match (self.rows[node.index()][OWN], children) {
            (own, []) => own,
            (ZEROS, [child]) => self.rows[child.index()][TOTAL],
            (own, _) => {
                let row = self.copy_row(own);
                let (earlier, totals) = self.cells.split_at_mut(row as usize * self.width);
                for child in children {
                    let part = &earlier[self.rows[child.index()][TOTAL] as usize * self.width..];
                    totals
                        .iter_mut()
                        .zip(part)
                        .for_each(|(sum, &part)| *sum = sum.saturating_add(part));
                }
                row
            }
        };
    }

    pub fn metrics(&self) -> usize {
        self.columns.len()
    }

    /// The own values that are not 0.
    pub fn weights(&self) -> Vec<(NodeId, u32, u64)> {
        let owners = (0..).zip(&self.rows).filter(|(_, rows)| rows[OWN] != ZEROS);
        let all = owners.flat_map(|(node, _)| {
            (0..self.metrics())
                .map(move |metric| (NodeId(node), metric as u32, self.own(NodeId(node), metric)))
        });
        all.filter(|&(_, _, value)| value > 0).collect()
    }

    #[inline]
    pub fn own(&self, node: NodeId, metric: usize) -> u64 {
        self.cell(self.rows[node.index()][OWN], metric)
    }

    #[inline]
    pub fn total(&self, node: NodeId, metric: usize) -> u64 {
        self.cell(self.rows[node.index()][TOTAL], metric)
    }

    #[inline]
    fn cell(&self, row: u32, metric: usize) -> u64 {
        self.columns[metric].map_or(0, |column| self.cells[row as usize * self.width + column])
    }

    fn copy_row(&mut self, row: u32) -> u32 {
        let (start, new) = (row as usize * self.width, self.cells.len().checked_div(self.width));
        self.cells.extend_from_within(start..start + self.width);
        new.unwrap_or(0) as u32
    }
}
