//! Splits counters into sets that the hardware counts at once, and takes them in turn.

use foldhash::HashMap;
use gpu_timer::counters::scheduler::{Limits, Request, Scheduler};

use super::api::{Id, Record};
use super::{Gpu, Metric, Sdk};
use crate::names::{self, Counter};

/// The vendor's counter for each common name that it has one for, and what that is multiplied by.
const COMMON: [(&str, &str, f64); 7] = [
    ("dram-read-bytes", "FETCH_SIZE", 1024.0),
    ("dram-write-bytes", "WRITE_SIZE", 1024.0),
    ("compute-throughput", "VALUBusy", 1.0),
    ("tensor-active", "MfmaUtil", 1.0),
    ("achieved-occupancy", "OccupancyPercent", 1.0),
    ("instructions", "SQ_INSTS", 1.0),
    ("l2-hit-rate", "L2CacheHit", 1.0),
];

struct Set {
    config: Id,
    /// Positions in the plan's counters.
    members: Vec<usize>,
}

/// How some counters are collected on one GPU.
#[derive(Default)]
pub struct Plan {
    /// Those that the GPU has.
    pub counters: Vec<Counter>,
    /// For each, its metric and its factor.
    sources: Vec<(Id, f64)>,
    sets: Vec<Set>,
}

impl Metric {
    /// The counter `name` among `metrics`, with its source and its factor.
    pub fn named(metrics: &[Self], name: &str) -> Option<(Counter, (Id, f64))> {
        let common = COMMON.iter().find(|common| common.0 == name);
        let &(_, theirs, factor) = common.unwrap_or(&(name, name, 1.0));
        let metric = metrics.iter().find(|metric| metric.counter.name == theirs)?;
        let counter = names::common().find(|counter| counter.name == name);
        Some((counter.unwrap_or_else(|| metric.counter.clone()), (metric.id, factor)))
    }
}

impl Plan {
    /// For those of `names` that `gpu` has. Each joins the first set that has room for it.
    pub fn new(sdk: &Sdk, gpu: &Gpu, names: &[String]) -> Self {
        let (metrics, mut plan) = (sdk.metrics(gpu), Self::default());
        for (counter, source) in names.iter().filter_map(|name| Metric::named(&metrics, name)) {
            let create = |members: &[usize]| {
                let mut ids: Vec<_> =
                    members.iter().map(|&at| plan.sources[at].0).chain([source.0]).collect();
                ids.sort_unstable();
                ids.dedup();
                let mut config = 0;
                // SAFETY: the call reads so many ids, and writes the handle.
                let status =
                    unsafe { (sdk.create_config)(gpu.id, ids.as_ptr(), ids.len(), &mut config) };
                (status == 0).then_some(config)
            };
            let joined = plan
                .sets
                .iter()
                .enumerate()
                .find_map(|(at, set)| Some((at, create(&set.members)?)));
            let Some((at, config)) = joined.or_else(|| Some((plan.sets.len(), create(&[])?)))
            else {
                continue;
            };
            plan.sets
                .resize_with(plan.sets.len().max(at + 1), || Set { config, members: Vec::new() });
            plan.sets[at].config = config;
            plan.sets[at].members.push(plan.counters.len());
            plan.counters.push(counter);
            plan.sources.push(source);
        }
        plan
    }

    /// The dispatches that it takes to count everything once.
    pub fn passes(&self) -> u32 {
        self.sets.len() as u32
    }

    /// What the SDK knows `pass` by.
    pub fn config(&self, pass: u32) -> Id {
        self.sets[pass as usize].config
    }

    /// The position and the value of each counter of `pass` that `records` have. A counter has a record
    /// for each unit of the hardware: counts are added, and the rest are averaged.
    pub fn values(&self, sdk: &Sdk, pass: u32, records: &[Record]) -> Vec<(usize, f64)> {
        let mut totals = HashMap::<Id, (f64, f64)>::default();
        for record in records {
            let mut metric = 0;
            // SAFETY: the call only writes the id.
            if unsafe {
                (sdk.functions.rocprofiler_query_record_counter_id)(record.instance, &mut metric)
            } == 0
            {
                let (sum, count) = totals.entry(metric).or_default();
                (*sum, *count) = (*sum + record.value, *count + 1.0);
            }
        }
        let value = |&at: &usize| {
            let (metric, factor) = self.sources[at];
            let (sum, count) = totals.get(&metric)?;
            let value = factor * if self.counters[at].additive { *sum } else { sum / count };
            value.is_finite().then_some((at, value))
        };
        self.sets[pass as usize].members.iter().filter_map(value).collect()
    }
}

/// Whose turn it is among the passes of a plan, for one kernel.
pub struct Rotation(Scheduler<()>);

impl Rotation {
    /// For `plan`, which has some counters.
    pub fn new(plan: &Plan) -> Self {
        let mut scheduler = Scheduler::new(Limits { ranges: 0, passes_in_flight: usize::MAX });
        let _ = scheduler.enqueue(Request {
            config: (),
            counters: 0,
            pipelined: plan.passes(),
            isolated: 0,
            levels: 1,
            samples: u32::MAX,
        });
        Self(scheduler)
    }

    /// The pass of the kernel's next dispatch.
    pub fn submit(&mut self) -> Option<u32> {
        let pass = self.0.begin_pass().and_then(|_| self.0.end_pass());
        Some(pass.ok()??.index)
    }

    /// Says that a dispatch has finished. Its values are its own, and wait for no other pass.
    pub fn finish(&mut self) {
        let _ = self.0.decode(|(), _, _| true);
    }
}
