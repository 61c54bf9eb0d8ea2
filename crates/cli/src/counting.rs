//! The user's choice of GPU counters, and what the machine has to choose from.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use ash::vk;
use emberline_counters::names::{self, Counter};
use emberline_counters::offers::{self, Offer};
use gpu_timer::counters::{Catalog, Source};

const MOST_FILE_BYTES: u64 = 1 << 20;

/// The counters that a set, a list or `@FILE` names.
pub fn parse(choice: &str, is_exact: bool) -> Result<Vec<String>> {
    let mut text = String::new();
    match choice.strip_prefix('@') {
        None => text += choice,
        Some(path) => {
            let read = std::fs::File::open(path).and_then(|file| {
                emberline_formats::decoded(file).take(MOST_FILE_BYTES + 1).read_to_string(&mut text)
            });
            if read.with_context(|| format!("cannot read {path}"))? as u64 > MOST_FILE_BYTES {
                bail!("{path} is over 1 MiB, so it is no list of counters");
            }
        }
    }
    let lines = text.split(['\n', '\r']).filter_map(|line| line.split('#').next());
    let names = names::expand(
        lines.flat_map(|line| line.split(',')).map(str::trim).filter(|word| !word.is_empty()),
        is_exact,
    );
    if names.is_empty() {
        bail!("{choice:?} names no counter; `emberline counters` lists them");
    }
    Ok(names)
}

/// Refuses a name that none of the `offers` has, with the nearest that there are. They are asked only
/// if need be, since that takes a second.
pub fn check<'a>(wanted: &[String], offers: impl FnOnce() -> &'a Offers) -> Result<(), String> {
    let mut unknown =
        wanted.iter().filter(|name| names::known().all(|known| known != **name)).peekable();
    let Some(offers) = unknown.peek().map(|_| offers()) else { return Ok(()) };
    let Some(name) = unknown.find(|name| !offers.iter().flatten().any(|offer| offer.has(name)))
    else {
        return Ok(());
    };
    let offered =
        offers.iter().flatten().flat_map(|offer| offer.counters(true)).map(|counter| counter.name);
    let mut all: Vec<String> =
        offered.chain(names::known()).chain(names::SETS.map(|set| set.0.into())).collect();
    all.sort_by_cached_key(|other| {
        (strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase()), other.clone())
    });
    all.dedup();
    let cause = offers
        .iter()
        .find_map(|offer| offer.as_ref().err())
        .map_or(String::new(), |cause| format!(" ({cause})"));
    Err(format!(
        "no GPU here has a counter {name:?}{cause}; the nearest are {}",
        all[..3].join(", ")
    ))
}

/// For each GPU and interface, its counters or why they are not known.
pub type Offers = Vec<Result<Box<dyn Offer>, String>>;

/// Those of this machine, for `program` if there is one.
pub fn offers(program: Option<&Path>) -> Offers {
    offers::compute(program, None)
        .into_iter()
        .chain(vulkan().into_iter().flatten().map(Ok))
        .collect()
}

struct Vulkan(String, Catalog);

impl Offer for Vulkan {
    fn title(&self) -> String {
        let source = if self.1.source() == Source::Hardware {
            "performance queries"
        } else {
            "pipeline statistics"
        };
        format!("{}, through Vulkan's {source}", self.0)
    }

    fn counters(&self, _: bool) -> Vec<Counter> {
        self.1.counters().iter().map(Counter::from).collect()
    }

    fn passes(&self, names: &[String]) -> Option<u32> {
        let selection =
            self.1.select(names.iter().map(String::as_str).filter(|name| self.has(name))).ok()?;
        Some(selection.passes).filter(|&passes| passes > 0)
    }
}

/// The instance is kept until the process ends, since the catalogs go on using it.
fn vulkan() -> Option<Vec<Box<dyn Offer>>> {
    let mut offers = Vec::<Box<dyn Offer>>::new();
    // SAFETY: the system's loader is trusted, and each object is used as the specification says.
    unsafe {
        let entry = &*Box::leak(Box::new(ash::Entry::load().ok()?));
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
        let instance = entry
            .create_instance(
                &vk::InstanceCreateInfo::default().application_info(&application),
                None,
            )
            .ok()?;
        for physical in instance.enumerate_physical_devices().ok()? {
            let properties = instance.get_physical_device_properties(physical);
            let name = properties.device_name_as_c_str().unwrap_or_default().to_string_lossy();
            let catalogs = [Source::Hardware, Source::Statistics].map(|source| {
                Catalog::new(
                    entry.static_fn().get_instance_proc_addr,
                    &instance,
                    physical,
                    0,
                    source,
                )
            });
            for catalog in catalogs.into_iter().filter(|catalog| !catalog.counters().is_empty()) {
                offers.push(Box::new(Vulkan(name.to_string(), catalog)));
            }
        }
    }
    Some(offers)
}
