//! Finds the loaded module that holds an address.
//!
//! `dl_iterate_phdr` takes a lock, which can deadlock in a signal handler or after `fork`. So this
//! reads the dynamic linker's list as a debugger does, with reads that cannot fault.

use std::ops::Range;

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{NoteIterator, ProgramHeader};
use object::{LittleEndian as LE, pod};

use super::memory::OwnMemory;
use crate::pages::PageVec;
use crate::{Cfi, Memory};

unsafe extern "C" {
    /// `struct r_debug` of `<link.h>`: a version, then the first `struct link_map`.
    static _r_debug: [u64; 2];
}

/// Offsets in `struct link_map`.
const L_ADDR: u64 = 0;
const L_NAME: u64 = 8;
const L_NEXT: u64 = 24;
const MOST_MODULES: usize = 1 << 16;

type Headers = &'static [ProgramHeader64<LE>];

/// A module that a stack passes through.
pub struct LoadedModule<'a> {
    /// Where it lies.
    pub range: Range<u64>,
    /// What was added to the addresses in its file.
    pub bias: u64,
    /// The name that it was loaded by, which may be relative. The program's own is empty.
    pub path: &'a [u8],
    /// Its GNU build id, or nothing.
    pub build_id: &'a [u8],
}

#[derive(Clone, Copy)]
struct Module {
    start: u64,
    end: u64,
    bias: u64,
    headers: Headers,
}

/// The modules that one thread has met.
#[derive(Default)]
pub(crate) struct Modules {
    known: PageVec<Module>,
}

impl Modules {
    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// The unwind table for `address`. A module met for the first time goes to `announce`.
    pub fn cfi(
        &mut self,
        address: u64,
        announce: impl FnOnce(LoadedModule),
    ) -> Option<Cfi<'static>> {
        let known = self.known.iter().find(|module| module.holds(address)).copied();
        let module = known.or_else(|| {
            let (module, path) = find(address, &mut OwnMemory::default())?;
            let (range, build_id) =
                (module.start..module.end, module.build_id().unwrap_or_default());
            announce(LoadedModule { range, bias: module.bias, path, build_id });
            self.known.push(module);
            Some(module)
        })?;
        let header = module.segments(elf::PT_GNU_EH_FRAME).next()?;
        let cfi = Cfi::from_header(header.start, |address| module.bytes_at(address))?;
        Some(cfi.entered_at(module.entry().unwrap_or(0)))
    }
}

fn find(address: u64, memory: &mut OwnMemory) -> Option<(Module, &'static [u8])> {
    // SAFETY: these only read what the kernel and the dynamic linker wrote at the start.
    let (headers, count, vdso, mut link) = unsafe {
        let value = libc::getauxval;
        (value(libc::AT_PHDR), value(libc::AT_PHNUM), value(libc::AT_SYSINFO_EHDR), _r_debug[1])
    };
    let program =
        Module::new(memory.word(link + L_ADDR)?, program_headers(headers, count, memory)?);
    if let Some(program) = program.filter(|module| module.holds(address)) {
        return Some((program, b""));
    }
    if let Some(vdso) = Module::at(vdso, memory).filter(|module| module.holds(address)) {
        return Some((vdso, b"[vdso]"));
    }
    let mut nearest = (0, 0);
    for _ in 0..MOST_MODULES {
        let Some(base) = memory.word(link).filter(|_| link != 0) else { break };
        if base <= address {
            nearest = nearest.max((base, link));
        }
        link = memory.word(link + L_NEXT).unwrap_or(0);
    }
    let module = Module::at(nearest.0, memory).filter(|module| module.holds(address))?;
    // SAFETY: code of the module is on the stack, so it is loaded, and its name is a C string.
    let name = unsafe { std::ffi::CStr::from_ptr(memory.word(nearest.1 + L_NAME)? as _) };
    Some((module, name.to_bytes()))
}

fn program_headers(address: u64, count: u64, memory: &mut OwnMemory) -> Option<Headers> {
    let bytes = memory.bytes(address, count * size_of::<ProgramHeader64<LE>>() as u64)?;
    pod::slice_from_all_bytes(bytes).ok()
}

impl Module {
    fn new(bias: u64, headers: Headers) -> Option<Self> {
        let unbounded = Self { start: 0, end: 0, bias, headers };
        let start = unbounded.segments(elf::PT_LOAD).next()?.start;
        Some(Self { start, end: unbounded.segments(elf::PT_LOAD).last()?.end, ..unbounded })
    }

    /// The module whose ELF header is at `base`.
    fn at(base: u64, memory: &mut OwnMemory) -> Option<Self> {
        let bytes =
            memory.bytes(base, size_of::<FileHeader64<LE>>() as u64).filter(|_| base != 0)?;
        let (file, _) = pod::from_bytes::<FileHeader64<LE>>(bytes).ok()?;
        let table =
            base.checked_add(file.e_phoff.get(LE)).filter(|_| file.e_ident.magic == elf::ELFMAG)?;
        let headers = program_headers(table, file.e_phnum.get(LE).into(), memory)?;
        Self::new(base.wrapping_sub(Self::new(0, headers)?.start), headers)
    }

    fn entry(&self) -> Option<u64> {
        let (file, _) = pod::from_bytes::<FileHeader64<LE>>(self.bytes_at(self.start)?).ok()?;
        Some(file.e_entry.get(LE))
            .filter(|&entry| entry != 0)
            .map(|entry| entry.wrapping_add(self.bias))
    }

    fn holds(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = Range<u64>> {
        self.headers.iter().filter(move |header| header.p_type(LE) == kind).map(|header| {
            let start = header.p_vaddr(LE).wrapping_add(self.bias);
            start..start.wrapping_add(header.p_filesz(LE))
        })
    }

    fn bytes_at(&self, address: u64) -> Option<&'static [u8]> {
        let segment = self.segments(elf::PT_LOAD).find(|segment| segment.contains(&address))?;
        // SAFETY: the segment is mapped for as long as the module's code is on the stack.
        Some(unsafe { std::slice::from_raw_parts(address as _, (segment.end - address) as usize) })
    }

    fn build_id(&self) -> Option<&'static [u8]> {
        self.headers.iter().filter(|header| header.p_type(LE) == elf::PT_NOTE).find_map(|header| {
            let bytes = self.bytes_at(header.p_vaddr(LE).wrapping_add(self.bias))?;
            let bytes = bytes.get(..header.p_filesz(LE) as usize)?;
            let notes =
                NoteIterator::<FileHeader64<LE>>::new(LE, header.p_align(LE), bytes).ok()?;
            let mut notes = notes.map_while(Result::ok);
            let note = notes.find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            });
            note.map(|note| note.desc())
        })
    }
}
