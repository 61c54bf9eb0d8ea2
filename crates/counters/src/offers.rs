//! What the GPUs of this machine can count, whatever the vendor.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::cupti::{self, Chip, Driver, Method, Plan, Profiling};
use crate::names::{self, Counter};
use crate::rocprofiler::{self, Metric, Sdk};

/// The counters of one GPU through one interface.
pub trait Offer {
    /// The GPU and the interface.
    fn title(&self) -> String;
    /// Those with a short name, or with `all`, the vendor's own too.
    fn counters(&self, all: bool) -> Vec<Counter>;
    /// Whether it has a counter of this name.
    fn has(&self, name: &str) -> bool {
        self.counters(true).iter().any(|counter| counter.name == name)
    }
    /// The passes that those of `names` which it has need together, for exact values.
    fn passes(&self, names: &[String]) -> Option<u32>;
    /// Those of `names` that it can sample together.
    fn sampled(&self, _names: &[String]) -> Vec<String> {
        Vec::new()
    }
}

struct Nvidia {
    name: String,
    exact: Chip,
    sampled: Option<Chip>,
}

fn collected(chip: &Chip, names: &[String]) -> Vec<Counter> {
    Plan::new(chip, names).map_or(Vec::new(), |plan| plan.counters)
}

impl Offer for Nvidia {
    fn title(&self) -> String {
        format!("{}, through CUPTI", self.name)
    }

    fn counters(&self, all: bool) -> Vec<Counter> {
        let common: Vec<_> = names::common().map(|counter| counter.name).collect();
        [collected(&self.exact, &common), if all { self.exact.metrics() } else { Vec::new() }]
            .concat()
    }

    fn has(&self, name: &str) -> bool {
        let has = |chip: &Chip| chip.metric(name).is_some();
        has(&self.exact)
            || self.sampled.as_ref().is_some_and(has)
            || !collected(&self.exact, &[name.into()]).is_empty()
    }

    fn passes(&self, names: &[String]) -> Option<u32> {
        Plan::new(&self.exact, names).ok().map(|plan| plan.passes())
    }

    fn sampled(&self, names: &[String]) -> Vec<String> {
        self.sampled
            .iter()
            .flat_map(|chip| collected(chip, names))
            .map(|counter| counter.name)
            .collect()
    }
}

struct Amd {
    sdk: Rc<Sdk>,
    gpu: rocprofiler::Gpu,
    metrics: Vec<Metric>,
}

impl Offer for Amd {
    fn title(&self) -> String {
        format!("{}, through rocprofiler-sdk", self.gpu.name)
    }

    fn counters(&self, all: bool) -> Vec<Counter> {
        let common =
            names::common().filter(|one| Metric::named(&self.metrics, &one.name).is_some());
        common
            .chain(self.metrics.iter().filter(|_| all).map(|metric| metric.counter.clone()))
            .collect()
    }

    fn passes(&self, names: &[String]) -> Option<u32> {
        Some(rocprofiler::Plan::new(&self.sdk, &self.gpu, names).passes())
            .filter(|&passes| passes > 0)
    }
}

/// The variables that a program needs for its counters to reach `entry`, the agent's library for ROCm.
/// There are none without the SDK, since ROCm would then abort the program.
pub fn variables(entry: &Path) -> Vec<(&'static str, PathBuf)> {
    Sdk::find().map_or(Vec::new(), |sdk| {
        vec![("ROCPROFILER_REGISTER_LIBRARY", sdk.path), ("ROCP_TOOL_LIBRARIES", entry.into())]
    })
}

/// What the GPUs offer to compute programs such as `program`, or the NVIDIA `chip` with this name would.
/// An error names the cause and the remedy.
pub fn compute(program: Option<&Path>, chip: Option<&str>) -> Vec<Result<Box<dyn Offer>, String>> {
    let sdk = chip.is_none().then(Sdk::find).flatten().map(Rc::new);
    let amd = sdk.iter().flat_map(|sdk| {
        sdk.gpus().into_iter().map(|gpu| {
            Ok(Box::new(Amd { sdk: sdk.clone(), metrics: sdk.metrics(&gpu), gpu })
                as Box<dyn Offer>)
        })
    });
    nvidia(program, chip).into_iter().chain(amd).collect()
}

fn nvidia(program: Option<&Path>, chip: Option<&str>) -> Vec<Result<Box<dyn Offer>, String>> {
    let driver = chip.is_none().then(Driver::start).flatten();
    if chip.is_none() && driver.is_none() {
        return Vec::new();
    }
    let found = match cupti::find(driver.as_ref().map_or(u32::MAX, Driver::major_version), program)
    {
        Ok(found) => found,
        Err(why) => return vec![Err(why.into())],
    };
    let cupti = Profiling::new(&found);
    let offer = |name: &str, open: &dyn Fn(Method) -> Result<Chip, cupti::Refusal>| {
        let exact = open(Method::Exact).map_err(|refusal| format!("{name}: {refusal}"))?;
        Ok(Box::new(Nvidia { name: name.into(), exact, sampled: open(Method::Sampled).ok() })
            as Box<dyn Offer>)
    };
    let devices = driver.iter().flat_map(Driver::devices).zip(0..);
    let real = devices.map(|(device, ordinal)| {
        offer(&device.name, &|method| {
            cupti.initialize().and_then(|()| Chip::of_device(cupti, method, ordinal, Vec::new()))
        })
    });
    real.chain(
        chip.map(|name| offer(name, &|method| Chip::named(cupti, method, &name.to_uppercase()))),
    )
    .collect()
}
