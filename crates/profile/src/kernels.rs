//! GPU work by kernel or range, with its counters.

use emberline_capture::{
    Block, Id, Launch, OperationId, RATE_ENDING, SiteId, SpanKind, Subject, Time, TrackKind, Unit,
};
use foldhash::HashMap;

use crate::{Durations, Selection};

/// A column of counter values.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its unit.
    pub unit: Unit,
    /// Whether values of several spans can be added.
    pub additive: bool,
}

/// A counter's values over some spans.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Readings {
    /// How many there are.
    pub count: u64,
    /// Their sum.
    pub sum: f64,
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
    /// Whether they are estimates.
    pub estimated: bool,
}

impl Readings {
    /// Their mean, if there are any.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }

    /// Takes in `other`. Exact values put estimates aside.
    pub fn add(&mut self, other: &Self) {
        if self.count == 0 || (self.estimated && !other.estimated && other.count > 0) {
            *self = *other;
        } else if other.count > 0 && self.estimated == other.estimated {
            (self.count, self.sum) = (self.count + other.count, self.sum + other.sum);
            (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        }
    }
}

/// The counters of a profile.
pub struct Counters<'a> {
    /// The columns.
    pub columns: Vec<Counter<'a>>,
    column_of_series: Vec<usize>,
}

impl<'a> Counters<'a> {
    /// Those that were collected for GPUs.
    pub fn new(selection: &Selection<'a>) -> Self {
        let mut columns = Vec::new();
        let mut column_of = |series: &emberline_capture::Series| {
            if !matches!(series.subject, Subject::Device(_))
                || selection.name(series.name).ends_with(RATE_ENDING)
            {
                return usize::MAX;
            }
            let counter = Counter {
                name: selection.name(series.name),
                unit: series.unit,
                additive: series.additive,
            };
            columns.iter().position(|known| *known == counter).unwrap_or_else(|| {
                columns.push(counter);
                columns.len() - 1
            })
        };
        let column_of_series = selection.tables.series.rows().iter().map(&mut column_of).collect();
        Self { columns, column_of_series }
    }

    /// The readings of each column, grouped by what `key` makes of a span's site and start.
    pub fn grouped<K: Eq + std::hash::Hash>(
        &self,
        selection: &Selection,
        key: impl Fn(SiteId, Time) -> Option<K>,
    ) -> HashMap<K, Vec<Readings>> {
        let mut groups = HashMap::<K, Vec<Readings>>::default();
        for row in selection.blocks(&selection.profile.capture.measurements).flat_map(Block::decode)
        {
            let is_selected = selection.times.contains(&row.start)
                && selection.has_thread(selection.tables.sites[row.site].thread);
            let Some(key) = key(row.site, row.start).filter(|_| is_selected) else { continue };
            let readings =
                groups.entry(key).or_insert_with(|| vec![Readings::default(); self.columns.len()]);
            if let Some(readings) = readings.get_mut(self.column_of_series[row.series.index()]) {
                readings.add(&Readings {
                    count: 1,
                    sum: row.value,
                    min: row.value,
                    max: row.value,
                    estimated: row.estimated,
                });
            }
        }
        groups
    }
}

/// All runs of one kernel, or of one range.
#[derive(Clone, Debug)]
pub struct Kernel<'a> {
    /// Its name. A range's is joined to those around it by `/`.
    pub name: String,
    /// What it is.
    pub kind: SpanKind,
    /// How long it took.
    pub durations: Durations,
    /// The shape in which it took the most time.
    pub launch: Option<&'a Launch>,
    /// In how many shapes it ran.
    pub shapes: usize,
    /// The site from which it took the most time.
    pub site: SiteId,
    /// Its readings for each of [`Counters::columns`].
    pub readings: Vec<Readings>,
}

/// The name of a site's operation, after those of the ranges around it.
pub fn path_name(selection: &Selection, site: SiteId) -> String {
    let tables = selection.tables;
    let site = &tables.sites[site];
    let operation = &tables.operations[site.operation];
    let is_nested = site.depth > 0 && operation.kind != SpanKind::Kernel;
    let frames = tables.frames_of(site.stack).map(|frame| &tables.frames[frame]);
    let outer = frames
        .take_while(|frame| is_nested && frame.kind == emberline_capture::FrameKind::Gpu)
        .skip(1);
    let outer = outer
        .filter_map(|frame| frame.locations.first())
        .map(|location| selection.name(location.function));
    let mut names: Vec<_> = [selection.name(operation.name)].into_iter().chain(outer).collect();
    names.reverse();
    names.join("/")
}

/// The selected GPU work of the kinds that are `wanted`, the costliest first.
pub fn kernels<'a>(
    selection: &Selection<'a>,
    counters: &Counters,
    wanted: impl Fn(SpanKind) -> bool,
) -> Vec<Kernel<'a>> {
    let tables = selection.tables;
    let readings = counters.grouped(selection, |site, _| Some(site));
    let mut groups = HashMap::<(String, SpanKind), Vec<(SiteId, &Durations)>>::default();
    for (site, durations) in selection.sites() {
        let kind = tables.operations[tables.sites[site].operation].kind;
        if wanted(kind) && matches!(tables.tracks[durations.track].kind, TrackKind::Gpu(_)) {
            groups.entry((path_name(selection, site), kind)).or_default().push((site, durations));
        }
    }
    let summarise = |((name, kind), sites): ((String, SpanKind), Vec<(SiteId, &Durations)>)| {
        let costliest =
            sites.iter().max_by_key(|(_, durations)| durations.total).map(|&(site, _)| site);
        let mut kernel = Kernel {
            name,
            kind,
            durations: Durations::default(),
            launch: None,
            shapes: 0,
            site: costliest.unwrap_or_default(),
            readings: vec![Readings::default(); counters.columns.len()],
        };
        let mut shapes = HashMap::<&Launch, (u64, OperationId)>::default();
        for (site, durations) in sites {
            kernel.durations.add(durations);
            kernel
                .readings
                .iter_mut()
                .zip(readings.get(&site).into_iter().flatten())
                .for_each(|(all, one)| all.add(one));
            let operation = tables.sites[site].operation;
            if let Some(launch) = &tables.operations[operation].launch {
                shapes.entry(launch).or_insert((0, operation)).0 += durations.total;
            }
        }
        kernel.shapes = shapes.len();
        kernel.launch =
            shapes.into_iter().max_by_key(|&(_, weight)| weight).map(|(launch, _)| launch);
        kernel
    };
    let mut kernels: Vec<_> = groups.into_iter().map(summarise).collect();
    kernels.sort_by(|a, b| (b.durations.total, &a.name).cmp(&(a.durations.total, &b.name)));
    kernels
}
