//! The table of kernels and ranges.

use emberline_profile::kernels::{Counters, Kernel, kernels};
use emberline_profile::verdict::Verdict;
use emberline_profile::{Places, Selection};
use serde_json::{Value, json};

use super::table::table;
use crate::commands::kernels::{
    LAUNCH_COLUMNS, VERDICT_COLUMNS, counter_cells, counter_columns, launch_cells, verdict_cells,
};
use crate::sheet::{Cell, Column};

const MOST_ROWS: usize = 2000;

const COLUMNS: [Column; 11] = [
    ("name", "name"),
    ("kind", "kind"),
    ("share", "share"),
    ("self", "self"),
    ("total", "total"),
    ("count", "count"),
    ("mean", "mean"),
    ("max", "max"),
    ("min", ""),
    ("deviation", ""),
    ("mostly_from", ""),
];

pub fn answer(selection: &Selection, places: &Places) -> Value {
    let counters = Counters::new(selection);
    let mut kernels = kernels(selection, &counters, |_| true);
    kernels.sort_by_key(|kernel| u64::MAX - kernel.durations.own);
    let gpu_time = kernels.iter().map(|kernel| kernel.durations.own).fold(0, u64::saturating_add);
    let row = |kernel: &Kernel| {
        let (all, stack) = (&kernel.durations, selection.tables.sites[kernel.site].stack);
        let cells = [
            Cell::name(kernel.name.clone()),
            Cell::text(kernel.kind.name()),
            Cell::share(all.own, gpu_time),
            Cell::Time(all.own),
            Cell::Time(all.total),
            Cell::Count(all.count),
        ];
        let cells = cells.into_iter();
        cells
            .chain([all.mean(), all.max, all.min, all.deviation()].map(Cell::Time))
            .chain([Cell::text(places.of(stack).to_string())])
            .chain(verdict_cells(Verdict::of(kernel, &counters)))
            .chain(launch_cells(kernel.launch))
            .chain(counter_cells(&counters, Some(&kernel.readings)))
            .collect()
    };
    let columns: Vec<Column> = COLUMNS
        .into_iter()
        .chain(VERDICT_COLUMNS)
        .chain(LAUNCH_COLUMNS)
        .chain(counter_columns(&counters))
        .collect();
    json!({ "count": kernels.len(), "table": table(&columns, kernels.iter().take(MOST_ROWS).map(row)) })
}
