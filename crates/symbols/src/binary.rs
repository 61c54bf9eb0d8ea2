//! An ELF file, with its unwind tables.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::OnceLock;

use emberline_unwind::Cfi;
use object::elf::{PT_GNU_EH_FRAME, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection};

use crate::sections::section;

pub(crate) type Elf<'a> = ElfFile64<'a, Endianness>;

/// The contents of a file.
pub enum FileBytes {
    /// Mapped, so reading faults if the file is cut meanwhile.
    Mapped(memmap2::Mmap),
    /// Copied.
    Owned(Vec<u8>),
}

impl FileBytes {
    /// Maps a regular file.
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the bytes are only parsed, by code that trusts none of them. Files that are apt to
        // be rewritten while we run are copied instead, or checked before each use.
        unsafe { memmap2::Mmap::map(file) }.map(Self::Mapped)
    }
}

impl Deref for FileBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for FileBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

struct Tables<'a> {
    eh_frame: Option<Cfi<'a>>,
    segments: Vec<Segment>,
}

self_cell::self_cell!(
    struct Parsed {
        owner: FileBytes,
        #[covariant]
        dependent: Tables,
    }
);

self_cell::self_cell!(
    struct DebugFrame {
        owner: Vec<u8>,
        #[covariant]
        dependent: Cfi,
    }
);

struct Segment {
    file: Range<u64>,
    address: u64,
}

/// An executable or a shared library.
pub struct Binary {
    parsed: Parsed,
    debug_frame: OnceLock<Option<DebugFrame>>,
    /// A mapped file, with its size and time of change when it was opened.
    watched: Option<(File, (u64, i64, i64))>,
}

fn version(file: &File) -> Option<(u64, i64, i64)> {
    file.metadata().ok().map(|about| (about.len(), about.mtime(), about.mtime_nsec()))
}

pub(crate) fn build_id(bytes: &[u8]) -> Option<&[u8]> {
    Elf::parse(bytes).ok()?.build_id().ok()?
}

impl Binary {
    /// Opens `file`. With `may_be_rewritten`, a small one is copied, since `cp` rewrites in place.
    pub(crate) fn open(file: File, may_be_rewritten: bool) -> Option<Self> {
        const MOST_COPIED: u64 = 16 << 20;
        let opened = version(&file)?;
        if may_be_rewritten && opened.0 <= MOST_COPIED {
            let mut bytes = vec![0; opened.0 as usize];
            file.read_exact_at(&mut bytes, 0).ok()?;
            return Self::parse(FileBytes::Owned(bytes));
        }
        let binary = Self::parse(FileBytes::map(&file).ok()?)?;
        Some(Self { watched: Some((file, opened)), ..binary })
    }

    /// The code that the kernel maps into every process, as it is in ours.
    pub(crate) fn own_vdso() -> Option<Self> {
        let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
        let range = maps.lines().find(|line| line.ends_with("[vdso]"))?.split(' ').next()?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|text| usize::from_str_radix(text, 16).unwrap_or(0));
        // SAFETY: the kernel says that this range is mapped, and it never changes.
        let bytes = unsafe { std::slice::from_raw_parts(start as *const u8, end - start) };
        Self::parse(FileBytes::Owned(bytes.to_vec()))
    }

    fn parse(bytes: FileBytes) -> Option<Self> {
        let parsed = Parsed::try_new(bytes, |bytes| Tables::read(bytes).ok_or(()));
        Some(Self { parsed: parsed.ok()?, debug_frame: OnceLock::new(), watched: None })
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        self.parsed.borrow_owner()
    }

    /// Whether its file has been rewritten since it was opened, so that it must not be read.
    pub fn is_stale(&self) -> bool {
        self.watched.as_ref().is_some_and(|(file, opened)| version(file) != Some(*opened))
    }

    /// The address that the ELF headers give to this offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segments = &self.parsed.borrow_dependent().segments;
        let segment = segments.iter().find(|segment| segment.file.contains(&offset))?;
        Some(segment.address.wrapping_add(offset - segment.file.start))
    }

    /// The first answer that one of its unwind tables gives.
    pub fn with_cfi<T>(&self, mut ask: impl FnMut(&Cfi) -> Option<T>) -> Option<T> {
        self.parsed.borrow_dependent().eh_frame.as_ref().and_then(&mut ask).or_else(|| {
            let table = self.debug_frame.get_or_init(|| {
                let bytes = section(&Elf::parse(self.bytes()).ok()?, ".debug_frame")?;
                Some(DebugFrame::new(bytes.into_owned(), |bytes| Cfi::from_debug_frame(bytes)))
            });
            ask(table.as_ref()?.borrow_dependent())
        })
    }
}

impl<'a> Tables<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let elf = Elf::parse(bytes).ok()?;
        let endian = elf.endian();
        let headers =
            |kind| elf.elf_program_headers().iter().filter(move |h| h.p_type(endian) == kind);
        let segments: Vec<_> = headers(PT_LOAD)
            .map(|header| {
                let (start, size) = header.file_range(endian);
                Segment { file: start..start.saturating_add(size), address: header.p_vaddr(endian) }
            })
            .collect();
        let bytes_at = |address: u64| {
            let segment = segments.iter().rfind(|segment| segment.address <= address)?;
            let start = segment.file.start.checked_add(address - segment.address)?;
            bytes.get(start as usize..segment.file.end as usize)
        };
        let header = headers(PT_GNU_EH_FRAME).next().map(|header| header.p_vaddr(endian));
        let eh_frame =
            header.and_then(|address| Cfi::from_header(address, bytes_at)).or_else(|| {
                let section = elf.section_by_name(".eh_frame")?;
                Some(Cfi::from_eh_frame(section.address(), section.data().ok()?))
            });
        Some(Self { eh_frame: eh_frame.map(|cfi| cfi.entered_at(elf.entry())), segments })
    }
}
