//! What the GPUs of this machine can count, whatever the vendor.

use std::path::Path;

use crate::cupti::{self, Chip, Driver, Method, Plan, Profiling};
use crate::names::{self, Counter};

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

/// What the GPUs offer to compute programs such as `program`, or the NVIDIA `chip` with this name would.
/// An error names the cause and the remedy.
pub fn compute(program: Option<&Path>, chip: Option<&str>) -> Vec<Result<Box<dyn Offer>, String>> {
    let driver = chip.is_none().then(Driver::start).flatten();
    if chip.is_none() && driver.is_none() {
        return Vec::new();
    }
    let Some(found) = cupti::find(driver.as_ref().map_or(u32::MAX, Driver::major_version), program)
    else {
        return vec![Err(cupti::MISSING.into())];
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
