//! Events by the names that `perf list` gives them.

use perf_event_open_sys::bindings::*;

/// Something that the kernel can count and sample.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedEvent {
    /// The name that it was asked for by.
    pub name: String,
    pub(super) kind: u32,
    pub(super) config: u64,
}

const fn cache(level: u32, result: u32) -> u32 {
    level | PERF_COUNT_HW_CACHE_OP_READ << 8 | result << 16
}

const MISS: u32 = PERF_COUNT_HW_CACHE_RESULT_MISS;
const ACCESS: u32 = PERF_COUNT_HW_CACHE_RESULT_ACCESS;

const KNOWN: &[(&str, u32, u32)] = &[
    ("cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
    ("instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS),
    ("cache-references", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES),
    ("cache-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES),
    ("branches", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    ("branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES),
    ("stalled-cycles-frontend", PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
    ("stalled-cycles-backend", PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
    ("ref-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES),
    ("L1-dcache-loads", PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_L1D, ACCESS)),
    ("L1-dcache-load-misses", PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_L1D, MISS)),
    ("L1-icache-load-misses", PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_L1I, MISS)),
    ("LLC-loads", PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_LL, ACCESS)),
    ("LLC-load-misses", PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_LL, MISS)),
    ("dTLB-load-misses", PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_DTLB, MISS)),
    ("iTLB-load-misses", PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_ITLB, MISS)),
    ("page-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS),
    ("minor-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ("major-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ),
];

impl std::str::FromStr for NamedEvent {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = KNOWN
            .iter()
            .find(|known| known.0 == name)
            .map(|&(_, kind, config)| (kind, config.into()));
        let raw = || Some((PERF_TYPE_RAW, u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?));
        let (kind, config) = known.or_else(raw).ok_or_else(|| {
            let names: Vec<_> = KNOWN.iter().map(|known| known.0).collect();
            format!("the events are {}, and raw ones such as r01c2", names.join(", "))
        })?;
        Ok(Self { name: name.into(), kind, config })
    }
}
