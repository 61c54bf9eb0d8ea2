//! A profile as flat tables, which both SQL and Parquet hold. `docs/sql.md` describes them.
//!
//! Rows have names in place of ids, so that most questions need no join. Only stacks are apart, and
//! a stack's id is a hash of its frames, so that it means the same in every export.

mod events;
mod stacks;

use emberline_capture::{NameId, ProcessId, ThreadId, Time};
use emberline_profile::{Places, Selection};
pub(crate) use stacks::hash;

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Type {
    Integer,
    Real,
    Text,
}

/// One cell.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(&'a str),
    /// A text that the capture has an id for, by which it is cheaper to recognise.
    Name(NameId, &'a str),
}

impl From<u64> for Value<'_> {
    fn from(value: u64) -> Self {
        Self::Integer(value.min(i64::MAX as u64) as i64)
    }
}

impl From<u32> for Value<'_> {
    fn from(value: u32) -> Self {
        Self::Integer(value.into())
    }
}

impl From<f64> for Value<'_> {
    fn from(value: f64) -> Self {
        Self::Real(value)
    }
}

/// An empty text is an unknown one.
impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        if text.is_empty() { Self::Null } else { Self::Text(text) }
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Takes a row, with the process by which it is partitioned.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(ProcessId, &[Value]);

pub(crate) struct Table {
    pub name: &'static str,
    /// Names of integer columns, and of others with `:text` or `:real`.
    columns: &'static str,
    pub rows: fn(&Source, Sink),
    /// Whether its rows belong to no rank, though each partition repeats those that it needs.
    pub is_shared: bool,
}

impl Table {
    const fn new(name: &'static str, rows: fn(&Source, Sink), columns: &'static str) -> Self {
        Self { name, columns, rows, is_shared: false }
    }

    pub fn columns(&self) -> impl Iterator<Item = (&'static str, Type)> + use<> {
        self.columns.split_whitespace().map(|column| match column.split_once(':') {
            Some((name, "text")) => (name, Type::Text),
            Some((name, _)) => (name, Type::Real),
            None => (column, Type::Integer),
        })
    }
}

pub(crate) const TABLES: [Table; 12] = [
    Table::new("processes", events::processes, "pid name:text host:text"),
    Table::new("threads", events::threads, "pid tid name:text"),
    Table::new(
        "samples",
        events::samples,
        "pid tid stack_id function:text file:text line time event:text count weight cpu_ns wall_ns",
    ),
    Table::new(
        "spans",
        events::spans,
        "pid tid stack_id function:text file:text line name:text kind:text gpu track:text start_ns \
         duration_ns self_ns launch_ns depth amount",
    ),
    Table::new(
        "kernels",
        events::kernels,
        "pid tid stack_id function:text file:text line name:text gpu track:text start_ns duration_ns \
         launch_ns grid_x grid_y grid_z block_x block_y block_z registers shared_bytes local_bytes \
         occupancy:real limiter:text",
    ),
    Table::new(
        "measurements",
        events::measurements,
        "pid tid stack_id function:text file:text line name:text start_ns counter:text value:real estimated",
    ),
    Table::new(
        "frames",
        events::frames,
        "pid number start_ns duration_ns cpu_ns gpu_span_ns gpu_busy_ns bound:text",
    ),
    Table::new(
        "memory",
        events::memory,
        "pid tid stack_id function:text file:text line pool:text gpu peak leaked bytes allocations \
         temporary releases guessed_releases lost_requests",
    ),
    Table::new("counters", events::counters, "pid gpu name:text time value:real"),
    Table { is_shared: true, ..Table::new("stacks", stacks::stacks, "stack_id depth stack:text") },
    Table {
        is_shared: true,
        ..Table::new(
            "stack_frames",
            stacks::frames,
            "stack_id depth function:text file:text line module:text kind:text inlined",
        )
    },
    Table { is_shared: true, ..Table::new("losses", events::losses, "kind:text count") },
];

/// What rows are made from.
pub(crate) struct Source<'a> {
    pub selection: &'a Selection<'a>,
    /// Whether each process that needs a shared row gets it, and not only the first.
    is_partitioned: bool,
    places: Places<'a>,
    stack_ids: Vec<i64>,
}

impl<'a> Source<'a> {
    pub fn new(selection: &'a Selection<'a>, is_partitioned: bool) -> Self {
        let (places, stack_ids) = (Places::new(selection.tables), stacks::ids(selection.tables));
        Self { selection, is_partitioned, places, stack_ids }
    }

    fn process_of(&self, thread: ThreadId) -> ProcessId {
        self.selection.tables.threads[thread].process
    }

    fn pid(&self, process: ProcessId) -> Value<'a> {
        self.selection.tables.processes[process].pid.into()
    }

    fn name(&self, id: NameId) -> Value<'a> {
        let text = self.selection.name(id);
        if text.is_empty() { Value::Null } else { Value::Name(id, text) }
    }

    /// A moment as the time since the profile began, which is what `--from` and `--to` take.
    fn time(&self, time: Time) -> Value<'a> {
        Value::Integer(time.wrapping_sub(self.selection.profile.start) as i64)
    }
}
