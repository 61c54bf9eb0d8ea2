//! The events of a recording, and which of them wrote a record.

use foldhash::HashMap;
use perf_event_open_sys::bindings as sys;

use crate::{Format, Words};

/// More than any machine can open at once.
const MOST_EVENTS: usize = 1 << 16;

/// Bits of `perf_event_attr`'s flags.
const EXCLUDE_USER: u64 = 1 << 4;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const FREQUENCY: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const COMM_EXEC: u64 = 1 << 24;

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 11] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
    "bpf-output",
];

/// What is needed of a `perf_event_attr`.
pub(super) struct Attribute {
    pub format: Format,
    /// The name that the file gives it, or nothing.
    pub name: String,
    kind: u32,
    config: u64,
    period: u64,
    flags: u64,
}

#[derive(Default)]
pub(super) struct Events {
    pub all: Vec<Attribute>,
    by_id: HashMap<u64, usize>,
}

impl Events {
    /// Adds an event, whose records carry one of `ids`. An attribute grows with each kernel, and the
    /// fields that an old one lacks are 0.
    pub fn add(&mut self, attribute: &[u8], ids: &[u8]) -> Option<()> {
        let words = Words(attribute.as_chunks().0);
        let flags = words.get(5).filter(|_| self.all.len() < MOST_EVENTS)?;
        let word = |index| words.get(index).unwrap_or(0);
        let format = Format {
            sample_type: word(3),
            read_format: word(4),
            branch_sample_type: word(9),
            sample_regs_user: word(10),
            sample_id_all: flags & SAMPLE_ID_ALL != 0,
        };
        self.by_id.extend(Words(ids.as_chunks().0).iter().map(|id| (id, self.all.len())));
        let (kind, config, period) = (word(0) as u32, word(1), word(2));
        self.all.push(Attribute { format, name: String::new(), kind, config, period, flags });
        Some(())
    }

    /// The position of the event with this id.
    #[inline]
    pub fn with_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// The position of the event that wrote `record`. All events keep their id in the same place,
    /// and the records that perf makes up have none.
    #[inline]
    pub fn of(&self, record: &[u8]) -> Option<usize> {
        let first = self.all.first()?;
        match (self.all.len() > 1).then(|| first.format.id(record)).flatten() {
            None | Some(0) => Some(0),
            Some(id) => self.with_id(id),
        }
    }
}

impl Attribute {
    /// Its name, worked out for a file that gives none.
    pub fn standard_name(&self) -> String {
        let names = match self.kind {
            sys::PERF_TYPE_HARDWARE => &HARDWARE[..],
            sys::PERF_TYPE_SOFTWARE => &SOFTWARE[..],
            _ => &[],
        };
        let name = names.get(self.config as u32 as usize).map(|&name| name.to_owned());
        let name = name.unwrap_or_else(|| format!("event-{}-{:#x}", self.kind, self.config));
        match self.flags & (EXCLUDE_USER | EXCLUDE_KERNEL) {
            EXCLUDE_KERNEL => name + ":u",
            EXCLUDE_USER => name + ":k",
            _ => name,
        }
    }

    /// Whether it counts nanoseconds on a CPU.
    pub fn is_clock(&self) -> bool {
        self.kind == sys::PERF_TYPE_SOFTWARE && self.config <= sys::PERF_COUNT_SW_TASK_CLOCK.into()
    }

    /// Whether it counts nothing, and is only there for the records of processes and mappings.
    pub fn is_dummy(&self) -> bool {
        self.kind == sys::PERF_TYPE_SOFTWARE && self.config == sys::PERF_COUNT_SW_DUMMY.into()
    }

    /// The id of its tracepoint.
    pub fn tracepoint(&self) -> Option<u64> {
        (self.kind == sys::PERF_TYPE_TRACEPOINT).then_some(self.config)
    }

    /// Whether a new name tells if it came from `exec`, as it does since Linux 3.16.
    pub fn marks_exec(&self) -> bool {
        self.flags & COMM_EXEC != 0
    }

    /// What a sample stands for, given the period that it carries.
    #[inline]
    pub fn weight(&self, period: u64) -> u64 {
        if self.format.sample_type & u64::from(sys::PERF_SAMPLE_PERIOD) != 0 {
            period
        } else if self.flags & FREQUENCY == 0 {
            self.period
        } else if self.is_clock() {
            1_000_000_000 / self.period.max(1)
        } else {
            1
        }
    }
}
