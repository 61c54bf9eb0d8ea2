//! A profile, and the part of it that the user asked about.

use std::ops::Range;
use std::sync::OnceLock;

use emberline_capture::{
    Block, Capture, Id, NameId, ProcessId, Row, Sample, Tables, ThreadId, Time,
};

use crate::Durations;
use crate::memory::Peaks;

/// One or more opened captures.
pub struct Profile {
    /// Their tables and blocks.
    pub capture: Capture,
    /// When the first of them began. Times are shown from here.
    pub start: Time,
    /// When the last of them ended.
    pub end: Time,
}

/// Which part of a profile to read. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    /// Leave out what began earlier than so many nanoseconds after the start.
    pub from: Option<u64>,
    /// Leave out what began this late or later.
    pub to: Option<u64>,
    /// Keep the processes with this id or name.
    pub process: Option<String>,
    /// Keep the threads with this id or name.
    pub thread: Option<String>,
}

/// Why a filter makes no sense.
#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    /// Nothing has that id or name.
    #[error("no {kind} has the id or name {wanted:?}; there are {known}")]
    NoSuch {
        /// `process` or `thread`.
        kind: &'static str,
        /// What was asked for.
        wanted: String,
        /// Some of those that there are.
        known: String,
    },
    /// The range is backwards.
    #[error("--from must be earlier than --to")]
    EmptyRange,
}

/// The part of a profile that a filter leaves. It keeps what several questions need.
pub struct Selection<'a> {
    /// The whole.
    pub profile: &'a Profile,
    /// Its tables.
    pub tables: &'a Tables,
    /// The times at which selected things begin.
    pub times: Range<Time>,
    processes: Vec<bool>,
    threads: Vec<bool>,
    pub(crate) site_durations: OnceLock<Vec<Durations>>,
    pub(crate) peaks: OnceLock<Peaks>,
}

impl Profile {
    /// The profile of `capture`.
    pub fn new(capture: Capture) -> Self {
        fn extents<R>(blocks: &[Block<R>]) -> impl Iterator<Item = (Time, Time)> {
            blocks.iter().map(|block| (block.first, block.last))
        }
        let rows = extents(&capture.samples)
            .chain(extents(&capture.spans))
            .chain(extents(&capture.memory));
        let rows = rows.chain(extents(&capture.points));
        let (first, last) =
            rows.fold((Time::MAX, 0), |all, one| (all.0.min(one.0), all.1.max(one.1)));
        // An importer may not know when its file begins until it has read all of it.
        let starts =
            capture.tables.runs.rows().iter().map(|run| run.start).filter(|&start| start != 0);
        let start = starts.min().unwrap_or(first.min(last));
        let end = capture.tables.end.unwrap_or(0).max(last).max(start);
        Self { capture, start, end }
    }

    /// All of it.
    pub fn all(&self) -> Selection<'_> {
        self.select(&Filter::default()).expect("the empty filter is valid")
    }

    /// The part that `filter` leaves.
    pub fn select(&self, filter: &Filter) -> Result<Selection<'_>, FilterError> {
        let tables = &self.capture.tables;
        let processes = tables.processes.rows().iter().map(|process| (process.pid, process.name));
        let mut processes = matching("process", filter.process.as_deref(), processes, tables)?;
        let threads = tables.threads.rows().iter().map(|thread| (thread.tid, thread.name));
        let mut threads = matching("thread", filter.thread.as_deref(), threads, tables)?;
        let mut has_thread = vec![filter.thread.is_none(); processes.len()];
        for (is_selected, thread) in threads.iter_mut().zip(tables.threads.rows()) {
            *is_selected &= processes[thread.process.index()];
            has_thread[thread.process.index()] |= *is_selected;
        }
        processes.iter_mut().zip(has_thread).for_each(|(is_selected, has)| *is_selected &= has);
        let after_start = |offset| self.start.saturating_add(offset);
        let times = filter.from.map_or(0, after_start)..filter.to.map_or(Time::MAX, after_start);
        if times.is_empty() {
            return Err(FilterError::EmptyRange);
        }
        let (site_durations, peaks) = Default::default();
        Ok(Selection { profile: self, tables, times, processes, threads, site_durations, peaks })
    }
}

fn matching(
    kind: &'static str,
    wanted: Option<&str>,
    tasks: impl Iterator<Item = (u32, NameId)> + Clone,
    tables: &Tables,
) -> Result<Vec<bool>, FilterError> {
    const MOST_LISTED: usize = 12;
    let Some(wanted) = wanted else { return Ok(tasks.map(|_| true).collect()) };
    let matches =
        |(id, name): (u32, NameId)| wanted.parse() == Ok(id) || tables.names[name] == wanted;
    let selected: Vec<bool> = tasks.clone().map(matches).collect();
    if selected.contains(&true) {
        return Ok(selected);
    }
    let known = tasks.take(MOST_LISTED).map(|(id, name)| format!("{id} {:?}", tables.names[name]));
    let more = if selected.len() > MOST_LISTED { " and more" } else { "" };
    Err(FilterError::NoSuch {
        kind,
        wanted: wanted.into(),
        known: known.collect::<Vec<_>>().join(", ") + more,
    })
}

impl<'a> Selection<'a> {
    /// Whether the process is selected.
    #[inline]
    pub fn has_process(&self, process: ProcessId) -> bool {
        self.processes[process.index()]
    }

    /// Whether the thread is selected.
    #[inline]
    pub fn has_thread(&self, thread: ThreadId) -> bool {
        self.threads[thread.index()]
    }

    /// The selected time that the profile covers.
    pub fn extent(&self) -> Range<Time> {
        let start = self.times.start.max(self.profile.start);
        start..self.times.end.min(self.profile.end).max(start)
    }

    /// The text of a name.
    #[inline]
    pub fn name(&self, name: NameId) -> &'a str {
        &self.tables.names[name]
    }

    /// Those of `blocks` that may have rows in the selected time.
    pub fn blocks<R: Row>(&self, blocks: &'a [Block<R>]) -> impl Iterator<Item = &'a Block<R>> {
        blocks.iter().filter(|block| block.first < self.times.end && block.last >= self.times.start)
    }

    /// The selected samples, in no particular order.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let rows = self.blocks(&self.profile.capture.samples).flat_map(Block::decode);
        rows.filter(|sample| self.times.contains(&sample.time) && self.has_thread(sample.thread))
    }
}
