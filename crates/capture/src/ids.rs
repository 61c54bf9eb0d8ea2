//! Typed indices into the tables, and their translation when captures are checked or merged.

use serde::{Deserialize, Serialize};

/// A position in one of the [`Tables`](crate::Tables).
pub trait Id: Copy {
    /// Which table the id belongs to.
    const TABLE: usize;
    /// The id of the row at `index`.
    fn from_index(index: usize) -> Self;
    /// The row that the id names.
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($table:literal $name:ident $doc:literal)*) => {$(
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl Id for $name {
            const TABLE: usize = $table;
            #[inline]
            fn from_index(index: usize) -> Self {
                Self(index as u32)
            }
            #[inline]
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    0 NameId "A string. Id 0 is the empty one."
    1 StackId "A [`Stack`](crate::Stack). Id 0 is the empty one."
    2 RunId "A [`Run`](crate::Run)."
    3 ModuleId "A [`Module`](crate::Module)."
    4 FrameId "A [`Frame`](crate::Frame)."
    5 ProcessId "A [`Process`](crate::Process)."
    6 ThreadId "A [`Thread`](crate::Thread)."
    7 EventId "An [`Event`](crate::Event)."
    8 DeviceId "A [`Device`](crate::Device)."
    9 TrackId "A [`Track`](crate::Track)."
    10 OperationId "An [`Operation`](crate::Operation)."
    11 SiteId "A [`Site`](crate::Site)."
    12 PoolId "A [`Pool`](crate::Pool)."
    13 SeriesId "A [`Series`](crate::Series)."
}

pub(crate) const TABLES: usize = 14;

impl NameId {
    /// The empty string.
    pub const EMPTY: Self = Self(0);
}

impl StackId {
    /// The stack with no frames, which is the parent of every outermost frame.
    pub const ROOT: Self = Self(0);
}

/// Checks the ids of one file, and moves them and its times to their place among other files.
#[derive(Clone, Debug, Default)]
pub struct Relocation {
    pub(crate) lengths: [u32; TABLES],
    pub(crate) bases: [u32; TABLES],
    pub(crate) time_shift: i64,
}

impl Relocation {
    /// Moves `id`, or gives `None` if the file never defined it.
    #[inline]
    pub(crate) fn id<I: Id>(&self, id: &mut I) -> Option<()> {
        let index = id.index();
        if index >= self.lengths[I::TABLE] as usize {
            return None;
        }
        let shared_by_all_files = index == 0 && I::TABLE <= StackId::TABLE;
        if !shared_by_all_files {
            *id = I::from_index(index + self.bases[I::TABLE] as usize);
        }
        Some(())
    }

    pub(crate) fn optional<I: Id>(&self, id: &mut Option<I>) -> Option<()> {
        id.as_mut().map_or(Some(()), |id| self.id(id))
    }

    #[inline]
    pub(crate) fn time(&self, time: &mut crate::Time) {
        *time = time.saturating_add_signed(self.time_shift);
    }
}

/// Something that holds ids or times.
pub trait Relocate {
    /// Applies `to` to each of them. `None` means that one is undefined.
    fn relocate(&mut self, to: &Relocation) -> Option<()>;
}
