//! The definitions of a capture, indexed by id.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Index;

use crate::{Stack, Time, definitions::*, ids::*};

/// A list indexed by one kind of id.
#[derive(Clone, Debug)]
pub struct Table<I, T>(Vec<T>, PhantomData<I>);

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<I: Id, T> Table<I, T> {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The rows with their ids.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> + ExactSizeIterator {
        self.0.iter().enumerate().map(|(index, row)| (I::from_index(index), row))
    }

    /// The rows in the order of their ids.
    pub fn rows(&self) -> &[T] {
        &self.0
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        &self.0[id.index()]
    }
}

macro_rules! tables {
    ($($field:ident: $id:ty => $row:ty,)*) => {
        /// Everything that a capture defines. Every id inside it is valid.
        #[derive(Clone, Debug)]
        pub struct Tables {
            $(
                #[doc = concat!("Indexed by [`", stringify!($id), "`].")]
                pub $field: Table<$id, $row>,
            )*
            /// Allocations that were refused.
            pub allocation_failures: Vec<AllocationFailure>,
            /// Shader statistics.
            pub shaders: Vec<Shader>,
            /// How much of each kind of data is missing or invalid.
            pub losses: BTreeMap<String, u64>,
            /// What the user should know about the recording.
            pub notes: Vec<String>,
            /// When the recording ended, if it came to its end.
            pub end: Option<Time>,
        }

        impl Default for Tables {
            fn default() -> Self {
                let mut tables = Self {
                    $($field: Table::default(),)*
                    allocation_failures: Vec::new(),
                    shaders: Vec::new(),
                    losses: BTreeMap::new(),
                    notes: Vec::new(),
                    end: None,
                };
                tables.names.0.push(String::new());
                tables.stacks.0.push(Stack::default());
                tables
            }
        }

        impl Tables {
            /// A relocation that only checks ids against these tables.
            pub(crate) fn bounds(&self) -> Relocation {
                let mut bounds = Relocation::default();
                $(bounds.lengths[<$id>::TABLE] = self.$field.len() as u32;)*
                bounds
            }

            /// Adds the rows of `other`, and tells where its ids went.
            pub(crate) fn append(&mut self, mut other: Self, time_shift: i64) -> Relocation {
                let mut to = Relocation { time_shift, bases: self.bounds().lengths, ..other.bounds() };
                other.names.0.remove(0);
                other.stacks.0.remove(0);
                to.bases[NameId::TABLE] -= 1;
                to.bases[StackId::TABLE] -= 1;
                $(extend(&mut self.$field.0, other.$field.0, &to);)*
                extend(&mut self.allocation_failures, other.allocation_failures, &to);
                self.shaders.extend(other.shaders);
                other.losses.into_iter().for_each(|(kind, count)| self.add_loss(kind, count));
                other.notes.into_iter().for_each(|note| self.add_note(note));
                self.end = self.end.max(other.end.map(|end| end.saturating_add_signed(time_shift)));
                to
            }
        }
    };
}

tables! {
    names: NameId => String,
    stacks: StackId => Stack,
    runs: RunId => Run,
    modules: ModuleId => Module,
    frames: FrameId => Frame,
    processes: ProcessId => Process,
    threads: ThreadId => Thread,
    events: EventId => Event,
    devices: DeviceId => Device,
    tracks: TrackId => Track,
    operations: OperationId => Operation,
    sites: SiteId => Site,
    pools: PoolId => Pool,
    series: SeriesId => Series,
}

fn extend<T: Relocate>(rows: &mut Vec<T>, more: Vec<T>, to: &Relocation) {
    rows.extend(more.into_iter().map(|mut row| {
        row.relocate(to).expect("ids are checked as they are read");
        row
    }));
}

fn push<T: Relocate>(rows: &mut Vec<T>, mut row: T, bounds: &Relocation) -> Option<()> {
    row.relocate(bounds)?;
    rows.push(row);
    Some(())
}

impl Tables {
    /// The frames of `stack`, from the innermost outwards.
    pub fn frames_of(&self, mut stack: StackId) -> impl Iterator<Item = FrameId> {
        std::iter::from_fn(move || {
            let node = (stack != StackId::ROOT).then(|| self.stacks[stack])?;
            stack = node.parent;
            Some(node.frame)
        })
    }

    /// Adds a definition, or gives `None` if it refers to something undefined.
    pub(crate) fn define(&mut self, definition: Definition) -> Option<()> {
        let bounds = &self.bounds();
        let checked = |mut name: NameId| bounds.id(&mut name).map(|()| name);
        match definition {
            Definition::Name(row) => self.names.0.push(row),
            Definition::Run(row) => self.runs.0.push(row),
            Definition::Module(row) => push(&mut self.modules.0, row, bounds)?,
            Definition::Frame(row) => push(&mut self.frames.0, row, bounds)?,
            Definition::Process(row) => push(&mut self.processes.0, row, bounds)?,
            Definition::Thread(row) => push(&mut self.threads.0, row, bounds)?,
            Definition::Event(row) => push(&mut self.events.0, row, bounds)?,
            Definition::Device(row) => push(&mut self.devices.0, row, bounds)?,
            Definition::Track(row) => push(&mut self.tracks.0, row, bounds)?,
            Definition::Operation(row) => push(&mut self.operations.0, row, bounds)?,
            Definition::Site(row) => push(&mut self.sites.0, row, bounds)?,
            Definition::Pool(row) => push(&mut self.pools.0, row, bounds)?,
            Definition::Series(row) => push(&mut self.series.0, row, bounds)?,
            Definition::FrameNames(id, kind, mut locations) => {
                locations.iter_mut().try_for_each(|location| location.relocate(bounds))?;
                let frame = self.frames.0.get_mut(id.index())?;
                (frame.kind, frame.locations) = (kind, locations);
            }
            Definition::ProcessName(id, name) => {
                self.processes.0.get_mut(id.index())?.name = checked(name)?;
            }
            Definition::ProcessRank(id, rank) => {
                self.processes.0.get_mut(id.index())?.rank = Some(rank)
            }
            Definition::ThreadName(id, name) => {
                self.threads.0.get_mut(id.index())?.name = checked(name)?;
            }
            Definition::TrackName(id, name) => {
                self.tracks.0.get_mut(id.index())?.name = checked(name)?;
            }
            Definition::ClockError(id, error) => {
                self.tracks.0.get_mut(id.index())?.clock_error = error;
            }
            Definition::AllocationFailure(row) => push(&mut self.allocation_failures, row, bounds)?,
            Definition::Shader(shader) => self.shaders.push(shader),
            Definition::Loss(kind, count) => self.add_loss(kind, count),
            Definition::Note(note) => self.add_note(note),
            Definition::End(time) => self.end = Some(time),
        }
        Some(())
    }

    /// Adds stacks, or gives `None` unless each has an earlier parent and a defined frame.
    pub(crate) fn define_stacks(&mut self, stacks: &[Stack]) -> Option<()> {
        for stack in stacks {
            let defined =
                stack.parent.index() < self.stacks.len() && stack.frame.index() < self.frames.len();
            self.stacks.0.push(defined.then_some(*stack)?);
        }
        Some(())
    }

    fn add_loss(&mut self, kind: String, count: u64) {
        let total = self.losses.entry(kind).or_default();
        *total = total.saturating_add(count);
    }

    pub(crate) fn add_note(&mut self, note: String) {
        const MOST_NOTES: usize = 1000;
        if self.notes.len() < MOST_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

macro_rules! relocate {
    ($($row:ty: $($field:ident)* $(| $optional:ident)? $(@ $time:ident)?;)*) => {$(
        impl Relocate for $row {
            #[inline]
            fn relocate(&mut self, _to: &Relocation) -> Option<()> {
                $(_to.id(&mut self.$field)?;)*
                $(_to.optional(&mut self.$optional)?;)?
                $(_to.time(&mut self.$time);)?
                Some(())
            }
        }
    )*};
}

relocate! {
    String:;
    Stack: parent frame;
    Run: @ start;
    Module: path;
    Location: function file;
    Process: run name;
    Thread: process name;
    Event: name;
    Device: run name;
    Operation: name;
    Site: operation thread stack;
    Pool: process | device;
    AllocationFailure: pool thread stack @ time;
    crate::Sample: thread event stack @ time;
    crate::MemoryChange: pool thread stack @ time;
    crate::Point: series @ time;
    crate::Measurement: series site @ start;
}

impl Relocate for Frame {
    fn relocate(&mut self, to: &Relocation) -> Option<()> {
        to.optional(&mut self.module)?;
        self.locations.iter_mut().try_for_each(|location| location.relocate(to))
    }
}

impl Relocate for Track {
    fn relocate(&mut self, to: &Relocation) -> Option<()> {
        match &mut self.kind {
            TrackKind::Gpu(device) => to.id(device)?,
            TrackKind::Thread(thread) => to.id(thread)?,
            TrackKind::Frames => {}
        }
        to.id(&mut self.process)?;
        to.id(&mut self.name)
    }
}

impl Relocate for Series {
    fn relocate(&mut self, to: &Relocation) -> Option<()> {
        match &mut self.subject {
            Subject::Process(process) => to.id(process)?,
            Subject::Device(device) => to.id(device)?,
        }
        to.id(&mut self.name)
    }
}

impl Relocate for crate::Span {
    #[inline]
    fn relocate(&mut self, to: &Relocation) -> Option<()> {
        if to.time_shift != 0 {
            to.time(&mut self.start);
            to.time(&mut self.end);
            if self.issued != 0 {
                to.time(&mut self.issued);
            }
        }
        to.id(&mut self.site)
    }
}
