//! The counters that have one name on every GPU, and the sets of them.

use emberline_capture::Unit;

/// Something that a GPU can count.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    /// Its name in tables.
    pub name: String,
    /// The unit of its values.
    pub unit: Unit,
    /// Whether the values of two kernels can be added.
    pub additive: bool,
    /// What it counts.
    pub description: String,
}

const COMMON: [(&str, Unit, &str); 11] = [
    ("dram-read-bytes", Unit::Bytes, "Bytes read from the GPU's memory"),
    ("dram-write-bytes", Unit::Bytes, "Bytes written to the GPU's memory"),
    ("memory-throughput", Unit::Percent, "Traffic to the GPU's memory, as a share of its peak"),
    (
        "compute-throughput",
        Unit::Percent,
        "The busiest part of the compute units, as a share of its peak",
    ),
    ("sm-active", Unit::Percent, "The time in which a compute unit had work"),
    ("tensor-active", Unit::Percent, "The time in which the matrix units worked"),
    ("achieved-occupancy", Unit::Percent, "Resident warps or waves, as a share of the most"),
    ("instructions", Unit::Count, "Instructions, each counted once for a warp or wave"),
    ("l1-hit-rate", Unit::Percent, "Requests that the first cache served"),
    ("l2-hit-rate", Unit::Percent, "Requests that the second cache served"),
    ("l2-throughput", Unit::Percent, "Traffic to the second cache, as a share of its peak"),
];

/// The sets, by name. `default` stands for one of the first two.
pub const SETS: [(&str, &[&str]); 6] = [
    (
        "sampled",
        &[
            "dram-read-bytes",
            "dram-write-bytes",
            "memory-throughput",
            "compute-throughput",
            "sm-active",
            "tensor-active",
            "achieved-occupancy",
        ],
    ),
    (
        "exact",
        &[
            "dram-read-bytes",
            "dram-write-bytes",
            "instructions",
            "memory-throughput",
            "compute-throughput",
            "achieved-occupancy",
            "l1-hit-rate",
            "l2-hit-rate",
        ],
    ),
    ("memory", &["dram-read-bytes", "dram-write-bytes", "memory-throughput"]),
    (
        "compute",
        &["compute-throughput", "sm-active", "tensor-active", "achieved-occupancy", "instructions"],
    ),
    ("cache", &["l1-hit-rate", "l2-hit-rate", "l2-throughput"]),
    ("pipeline", &gpu_timer::counters::STATISTICS_NAMES),
];

/// All that have one name on every GPU.
pub fn common() -> impl Iterator<Item = Counter> {
    COMMON.into_iter().map(|(name, unit, description)| Counter {
        name: name.into(),
        unit,
        additive: unit != Unit::Percent,
        description: description.into(),
    })
}

/// The names that are counters on some GPU, as far as is known without asking one.
pub fn known() -> impl Iterator<Item = String> {
    SETS.iter().flat_map(|set| set.1).map(|&name| name.into()).chain(crate::cupti::usual_metrics())
}

/// The counters that `words` stand for, each once. A word is a counter or a set.
pub fn expand<'a>(words: impl IntoIterator<Item = &'a str>, is_exact: bool) -> Vec<String> {
    let mut names = Vec::<String>::new();
    for word in words {
        let set = if word == "default" { SETS[usize::from(is_exact)].0 } else { word };
        let alone = [word];
        for &name in SETS.iter().find(|known| known.0 == set).map_or(&alone[..], |known| known.1) {
            if !names.iter().any(|known| known == name) {
                names.push(name.into());
            }
        }
    }
    names
}

impl From<&gpu_timer::counters::Counter> for Counter {
    fn from(counter: &gpu_timer::counters::Counter) -> Self {
        use gpu_timer::counters::Unit as Theirs;
        let unit = match counter.unit {
            Theirs::PERCENTAGE => Unit::Percent,
            Theirs::NANOSECONDS => Unit::Nanoseconds,
            Theirs::BYTES => Unit::Bytes,
            Theirs::BYTES_PER_SECOND => Unit::BytesPerSecond,
            _ => Unit::Count,
        };
        Self {
            name: counter.name.clone(),
            unit,
            additive: counter.is_additive(),
            description: counter.description.clone(),
        }
    }
}
