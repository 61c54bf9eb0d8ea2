//! Inlined functions, files and lines, from DWARF that may be compressed, shared or split.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, EndianSlice, LittleEndian, SectionId};
use typed_arena::Arena;

use crate::binary::Elf;
use crate::sections::{kept_section, section};
use crate::units::Units;
use crate::{FileBytes, Symbol, debug_files, demangle};

pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Owns the files and unpacked sections that a [`DebugInfo`] borrows.
#[derive(Default)]
pub(crate) struct Storage(Arena<FileBytes>);

impl Storage {
    pub fn elf(&self, bytes: FileBytes) -> Option<Elf<'_>> {
        Elf::parse(&**self.0.alloc(bytes)).ok()
    }

    fn section<'a>(
        &'a self,
        elf: &Elf<'a>,
        id: SectionId,
        name: Option<&str>,
        is_system: bool,
    ) -> gimli::Result<Slice<'a>> {
        // These are large, and tell only of variables, macros and types.
        use SectionId::{
            DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes,
        };
        let is_unused = matches!(
            id,
            DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
        );
        let name = name.filter(|_| !is_unused);
        if let Some(bytes) = name.filter(|_| is_system).and_then(|name| kept_section(elf, name)) {
            return Ok(EndianSlice::new(self.0.alloc(bytes), LittleEndian));
        }
        let bytes = match name.and_then(|name| section(elf, name)) {
            Some(Cow::Borrowed(bytes)) => bytes,
            Some(Cow::Owned(bytes)) => self.0.alloc(FileBytes::Owned(bytes)),
            None => &[],
        };
        Ok(EndianSlice::new(bytes, LittleEndian))
    }

    fn dwarf<'a>(
        &'a self,
        elf: &Elf<'a>,
        name: fn(SectionId) -> Option<&'static str>,
        is_system: bool,
    ) -> Option<Dwarf<Slice<'a>>> {
        Dwarf::load(|id| self.section(elf, id, name(id), is_system)).ok()
    }
}

pub(crate) struct DebugInfo<'a> {
    units: Units<'a>,
    package: Option<DwarfPackage<Slice<'a>>>,
    storage: &'a Storage,
    folder: PathBuf,
}

impl<'a> DebugInfo<'a> {
    /// The DWARF in `elf`, which lies at `path` and describes the binary at `binary`.
    pub fn new(storage: &'a Storage, elf: &Elf<'a>, path: &Path, binary: &Path) -> Option<Self> {
        let is_system = path.starts_with(debug_files::SYSTEM_FOLDER);
        let load = |elf: &Elf<'a>| storage.dwarf(elf, |id| Some(id.name()), is_system);
        let mut dwarf = load(elf)?;
        let supplement = debug_files::supplement(elf, path).and_then(|bytes| storage.elf(bytes));
        if let Some(shared) = supplement.and_then(|elf| load(&elf)) {
            dwarf.set_sup(shared);
        }
        let package = debug_files::map(&binary.with_added_extension("dwp")).and_then(|bytes| {
            let elf = storage.elf(bytes)?;
            let empty = EndianSlice::new(&[], LittleEndian);
            DwarfPackage::load(|id| storage.section(&elf, id, id.dwo_name(), false), empty).ok()
        });
        let folder = binary.with_file_name("");
        Some(Self { units: Units::new(dwarf), package, storage, folder })
    }

    /// The function at `address`, then those inlined into it.
    pub fn symbols(&self, address: u64) -> Vec<Symbol> {
        let Some(context) = self.units.context(address) else { return Vec::new() };
        let mut lookup = context.find_frames(address);
        let mut frames = loop {
            lookup = match lookup {
                LookupResult::Output(Ok(frames)) => break frames,
                LookupResult::Output(Err(_)) => return Vec::new(),
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.split_unit(&load).map(Arc::new))
                }
            };
        };
        let mut symbols = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            let name = frame.function.as_ref().map(|function| function.name.to_string_lossy());
            let name = name.unwrap_or_default();
            symbols.push(Symbol {
                // glibc calls itself by these hidden aliases.
                function: demangle(name.strip_prefix("__GI_").unwrap_or(&name)).into_owned(),
                file: frame
                    .location
                    .as_ref()
                    .and_then(|place| place.file)
                    .unwrap_or_default()
                    .into(),
                line: frame.location.and_then(|place| place.line).unwrap_or(0),
            });
        }
        symbols.reverse();
        symbols
    }

    fn split_unit(&self, load: &SplitDwarfLoad<Slice<'a>>) -> Option<Dwarf<Slice<'a>>> {
        let packaged = self
            .package
            .as_ref()
            .and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
        packaged.or_else(|| {
            let as_path = |bytes: Slice<'a>| Path::new(OsStr::from_bytes(bytes.slice()));
            let name = as_path(load.path?);
            let built = load.comp_dir.map_or(name.into(), |folder| as_path(folder).join(name));
            [built, self.folder.join(name.file_name()?)].iter().find_map(|path| {
                let elf = self.storage.elf(debug_files::map(path)?)?;
                let mut dwarf = self.storage.dwarf(&elf, SectionId::dwo_name, false)?;
                let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
                dwarf.make_dwo(&load.parent);
                (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
            })
        })
    }
}
