//! What a flame graph can measure, and how much of it each stack has.

use std::fmt;

use emberline_capture::{
    Block, Event, EventRole, Id, PoolKind, Site, SpanKind, StackId, ThreadId, TrackKind, Unit,
};

use crate::Selection;

/// Something that can be measured of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    /// Bytes live when the whole pool first reached its maximum.
    Peak,
    /// Bytes never released.
    Leaked,
    /// Bytes obtained.
    Bytes,
    /// Blocks obtained.
    Allocations,
    /// Blocks released by the thread's very next call.
    Temporary,
    /// Releases, on the releasing stack.
    Releases,
    /// Releases that were not seen, or of blocks that were not.
    GuessedReleases,
    /// Blocks whose request was not seen.
    LostRequests,
}

impl Measure {
    /// Every measure, in the order of their discriminants.
    pub const ALL: [Self; 8] = [
        Self::Peak,
        Self::Leaked,
        Self::Bytes,
        Self::Allocations,
        Self::Temporary,
        Self::Releases,
        Self::GuessedReleases,
        Self::LostRequests,
    ];

    /// The second part of its metrics' names.
    pub fn name(self) -> &'static str {
        [
            "peak",
            "leaked",
            "bytes",
            "allocations",
            "temporary",
            "releases",
            "guessed-releases",
            "lost-requests",
        ][self as usize]
    }
}

/// Something that adds up over stacks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    /// The number of samples.
    Samples,
    /// Time on a CPU.
    CpuTime,
    /// Time on a CPU, waiting for one, or blocked.
    WallTime,
    /// The sum of kernels, copies and ranges, each less its children.
    GpuTime,
    /// A measure of a kind of memory.
    Memory(PoolKind, Measure),
    /// The weights of the events with this name.
    Event(String, Unit),
    /// An additive GPU counter.
    Counter(String, Unit),
}

/// A name that is no metric of the profile.
#[derive(Debug, thiserror::Error)]
#[error("there is no metric {wanted:?}; this profile has {known}")]
pub struct MetricError {
    wanted: String,
    known: String,
}

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Samples => formatter.write_str("samples"),
            Self::CpuTime => formatter.write_str("cpu-time"),
            Self::WallTime => formatter.write_str("wall-time"),
            Self::GpuTime => formatter.write_str("gpu-time"),
            Self::Memory(pool, measure) => write!(formatter, "{}-{}", pool.name(), measure.name()),
            Self::Event(name, _) | Self::Counter(name, _) => formatter.write_str(name),
        }
    }
}

impl Metric {
    /// The unit of its values.
    pub fn unit(&self) -> Unit {
        match *self {
            Self::CpuTime | Self::WallTime | Self::GpuTime => Unit::Nanoseconds,
            Self::Memory(_, Measure::Peak | Measure::Leaked | Measure::Bytes) => Unit::Bytes,
            Self::Samples | Self::Memory(..) => Unit::Count,
            Self::Event(_, unit) | Self::Counter(_, unit) => unit,
        }
    }

    /// How to record it, for when a profile has none.
    pub fn advice(&self) -> &'static str {
        match self {
            Self::Memory(PoolKind::Heap | PoolKind::Mmap, _) => {
                "`record --heap` tracks the heap and mappings"
            }
            Self::GpuTime | Self::Memory(..) => {
                "it comes from programs that use Vulkan, CUDA or ROCm"
            }
            Self::Counter(..) => "`record --counters` collects counters",
            _ => "a program must run for some milliseconds to be sampled",
        }
    }

    fn standard() -> impl Iterator<Item = Self> {
        let memory = PoolKind::ALL
            .into_iter()
            .flat_map(|pool| Measure::ALL.map(|measure| Self::Memory(pool, measure)));
        [Self::CpuTime, Self::Samples, Self::WallTime, Self::GpuTime].into_iter().chain(memory)
    }
}

impl Selection<'_> {
    /// The metrics that the profile has sources for, the most useful first.
    pub fn metrics(&self) -> Vec<Metric> {
        let tables = self.tables;
        let has_role = |roles: &[EventRole]| {
            tables.events.rows().iter().any(|event| roles.contains(&event.role))
        };
        let mut metrics: Vec<_> = Metric::standard()
            .filter(|metric| match metric {
                Metric::Samples => has_role(&[EventRole::Cpu, EventRole::Other]),
                Metric::CpuTime => has_role(&[EventRole::Cpu]),
                Metric::WallTime => has_role(&[EventRole::Wall]),
                Metric::Memory(kind, _) => {
                    tables.pools.rows().iter().any(|pool| pool.kind == *kind)
                }
                _ => {
                    tables.tracks.rows().iter().any(|track| matches!(track.kind, TrackKind::Gpu(_)))
                }
            })
            .collect();
        let events = tables.events.rows().iter().filter(|event| event.role != EventRole::Wall);
        let events = events.map(|event| Metric::Event(self.name(event.name).into(), event.unit));
        let counters = tables.series.rows().iter().filter(|series| series.additive);
        let counters =
            counters.map(|series| Metric::Counter(self.name(series.name).into(), series.unit));
        let mut names: foldhash::HashSet<String> = metrics.iter().map(Metric::to_string).collect();
        metrics.extend(events.chain(counters).filter(|metric| names.insert(metric.to_string())));
        metrics
    }

    /// The metric with this name. The standard ones always exist, though they may be empty.
    pub fn metric(&self, name: &str) -> Result<Metric, MetricError> {
        let known = self.metrics();
        known
            .iter()
            .cloned()
            .chain(Metric::standard())
            .find(|metric| metric.to_string() == name)
            .ok_or_else(|| {
                let known: Vec<_> = known.iter().map(Metric::to_string).collect();
                MetricError {
                    wanted: name.into(),
                    known: if known.is_empty() { "none".into() } else { known.join(", ") },
                }
            })
    }

    /// The first metric that is not empty.
    pub fn default_metric(&self) -> Metric {
        self.metrics().into_iter().find(|metric| self.total(metric) > 0).unwrap_or(Metric::Samples)
    }

    /// The sum of `metric` over all stacks.
    pub fn total(&self, metric: &Metric) -> u64 {
        let mut total = 0i64;
        self.weigh(metric, |_, _, weight| total = total.saturating_add(weight));
        total.max(0) as u64
    }

    /// Those of its metrics that are not empty.
    pub fn filled_metrics(&self) -> Vec<Metric> {
        let metrics = self.metrics();
        let mut totals = vec![0i64; metrics.len()];
        self.weigh_all(&metrics, |at, _, _, weight| totals[at] = totals[at].saturating_add(weight));
        metrics
            .into_iter()
            .zip(totals)
            .filter_map(|(metric, total)| (total > 0).then_some(metric))
            .collect()
    }

    /// Like [`weigh`](Self::weigh), with each weight's position in `metrics`. Memory is read only once.
    pub fn weigh_all(
        &self,
        metrics: &[Metric],
        mut add: impl FnMut(usize, ThreadId, StackId, i64),
    ) {
        let mut measures = vec![Vec::new(); PoolKind::ALL.len()];
        for (at, metric) in metrics.iter().enumerate() {
            match *metric {
                Metric::Memory(kind, measure) => measures[kind as usize].push((at, measure)),
                _ => self.weigh(metric, |thread, stack, weight| add(at, thread, stack, weight)),
            }
        }
        if measures.iter().any(|wanted| !wanted.is_empty()) {
            self.memory_figures(|pool, row, figures| {
                for &(at, measure) in &measures[pool.kind as usize] {
                    if figures[measure] != 0 {
                        add(at, row.thread, row.stack, figures[measure]);
                    }
                }
            });
        }
    }

    /// Gives `add` the weights of `metric`. A stack may come many times, and with negative weights,
    /// but its sum is never negative.
    pub fn weigh(&self, metric: &Metric, mut add: impl FnMut(ThreadId, StackId, i64)) {
        let mut add_unsigned = |thread, stack, weight: u64| {
            if weight > 0 {
                add(thread, stack, weight.min(i64::MAX as u64) as i64);
            }
        };
        match metric {
            Metric::GpuTime => {
                for (site, durations) in self.sites() {
                    if matches!(self.tables.tracks[durations.track].kind, TrackKind::Gpu(_)) {
                        let Site { thread, stack, .. } = self.tables.sites[site];
                        add_unsigned(thread, stack, durations.own);
                    }
                }
            }
            &Metric::Memory(kind, measure) => self.memory_figures(|pool, row, figures| {
                if pool.kind == kind && figures[measure] != 0 {
                    add(row.thread, row.stack, figures[measure]);
                }
            }),
            Metric::Counter(name, _) => self.weigh_counter(name, add_unsigned),
            _ => {
                let events = self.tables.events.rows().iter();
                let counts: Vec<bool> =
                    events.map(|event| self.counts_event(metric, event)).collect();
                for sample in self.samples().filter(|sample| counts[sample.event.0 as usize]) {
                    let weight =
                        if *metric == Metric::Samples { sample.count } else { sample.weight };
                    add_unsigned(sample.thread, sample.stack, weight);
                }
            }
        }
    }

    /// Whether the samples of `event` add to `metric`.
    pub fn counts_event(&self, metric: &Metric, event: &Event) -> bool {
        match metric {
            Metric::Samples => event.role != EventRole::Wall,
            Metric::CpuTime => event.role == EventRole::Cpu,
            Metric::WallTime => event.role != EventRole::Other,
            Metric::Event(name, _) => name == self.name(event.name),
            _ => false,
        }
    }

    /// Runs that have no value count as the mean of their site, or else of their kernel in that shape.
    fn weigh_counter(&self, name: &str, mut add: impl FnMut(ThreadId, StackId, u64)) {
        let tables = self.tables;
        let is_wanted: Vec<bool> =
            tables.series.rows().iter().map(|series| self.name(series.name) == name).collect();
        let (mut by_site, mut by_operation) =
            (vec![(0.0, 0.0); tables.sites.len()], vec![(0.0, 0.0); tables.operations.len()]);
        for row in self.blocks(&self.profile.capture.measurements).flat_map(Block::decode) {
            if is_wanted[row.series.index()] && self.times.contains(&row.start) {
                for (sum, count) in [
                    &mut by_site[row.site.index()],
                    &mut by_operation[tables.sites[row.site].operation.index()],
                ] {
                    (*sum, *count) = (*sum + row.value - row.nested, *count + 1.0);
                }
            }
        }
        for (site, durations) in self.sites() {
            let Site { thread, stack, operation, .. } = tables.sites[site];
            let (sum, count) = match by_site[site.index()] {
                (_, 0.0) if tables.operations[operation].kind == SpanKind::Kernel => {
                    by_operation[operation.index()]
                }
                own => own,
            };
            add(thread, stack, (sum * durations.count as f64 / count).round() as u64);
        }
    }
}
