//! Every module of a recording, and a frame for each of their addresses that a stack holds.

mod compiled;
mod modules;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use compiled::CompiledCode;
use emberline_capture::{Frame, FrameId, FrameKind, Location, ProcessId, Writer};
use emberline_unwind::arch::Registers;
use emberline_unwind::{Memory, Rule, Scratch, Step};
use foldhash::HashMap;
pub use modules::ModuleFile;
use modules::{Contents, Module};

use crate::workers::{Job, Workers};
use crate::{AddressSpace, Binary, Placement, Symbol};

/// A module of a [`Catalog`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModuleHandle(pub(crate) usize);

/// What an address stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resolved {
    /// A frame of the program.
    Frame(FrameId),
    /// A frame of a GPU vendor's tracing library, through which the agent is called.
    Tracer(FrameId),
    /// Code of the profiler's agent.
    Profiler,
}

/// Where the addresses come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// Processes that run on this machine now.
    Live,
    /// A file that was recorded under the kernel that runs now.
    ThisKernel,
    /// Any other file.
    Elsewhere,
}

/// The kernel is the catalog's first module.
const KERNEL: usize = 0;

/// Gives addresses their frames at once, and their names later.
pub struct Catalog {
    origin: Origin,
    profiler: Option<PathBuf>,
    oldest_jit_list: i64,
    modules: Vec<Module>,
    by_name: HashMap<(PathBuf, Vec<u8>), usize>,
    by_inode: HashMap<(u64, u64, i64, i64), usize>,
    with_unnamed_frames: Vec<usize>,
    /// A process's address spaces share this, since only perf's hears of a jitdump file.
    compiled: BTreeMap<ProcessId, CompiledCode>,
    workers: Workers,
    scratch: Box<Scratch>,
    frames_to_name: u64,
}

fn locations(symbols: &[Symbol], writer: &mut Writer) -> Vec<Location> {
    let location = |symbol: &Symbol| Location {
        function: writer.name(&symbol.function),
        file: writer.name(&symbol.file),
        line: symbol.line,
    };
    symbols.iter().map(location).collect()
}

impl Catalog {
    /// An empty one.
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            profiler: None,
            oldest_jit_list: 0,
            modules: vec![Module::new("[kernel]".as_ref(), &[], Contents::Missing)],
            by_name: HashMap::default(),
            by_inode: HashMap::default(),
            with_unnamed_frames: Vec::new(),
            compiled: BTreeMap::new(),
            workers: Workers::default(),
            scratch: Box::default(),
            frames_to_name: 0,
        }
    }

    /// Says that the program starts now, with the agent at `profiler` inside it.
    pub fn launching(&mut self, profiler: &Path, seconds_since_1970: i64) {
        self.profiler = profiler.file_name().map(PathBuf::from);
        self.oldest_jit_list = seconds_since_1970 - 1;
    }

    /// The module for a mapped file, which is opened now in case it is deleted later.
    pub fn module(&mut self, file: ModuleFile) -> ModuleHandle {
        let name = (file.path.to_owned(), file.build_id.to_owned());
        let name_is_enough = !file.build_id.is_empty()
            || self.origin != Origin::Live
            || file.path.starts_with("[vdso]");
        if let Some(&known) = self.by_name.get(&name).filter(|_| name_is_enough) {
            return ModuleHandle(known);
        }
        let contents = file.open(self.origin);
        let fresh = self.modules.len();
        let index = match &contents {
            Contents::Held(held) => held.metadata().map_or(fresh, |about| {
                *self
                    .by_inode
                    .entry((about.dev(), about.ino(), about.mtime(), about.mtime_nsec()))
                    .or_insert(fresh)
            }),
            // Another source may have known the same file by a path that did lead to it.
            Contents::Missing if !file.build_id.is_empty() => self
                .modules
                .iter()
                .position(|known| known.build_id == file.build_id)
                .unwrap_or(fresh),
            _ => fresh,
        };
        if index == fresh {
            let is_profiler = self.profiler.as_ref().is_some_and(|name| file.path.ends_with(name));
            self.modules
                .push(Module { is_profiler, ..Module::new(file.path, file.build_id, contents) });
        }
        self.by_name.insert(name, index);
        ModuleHandle(index)
    }

    /// Says that a process lists its compiled code in the jitdump file at `path`.
    pub fn follow_jitdump(&mut self, space: &AddressSpace, path: &Path) {
        self.compiled_code(space).follow_dump(path);
    }

    /// What `address` stands for in `space`.
    #[inline]
    pub fn resolve(
        &mut self,
        space: &mut AddressSpace,
        address: u64,
        writer: &mut Writer,
    ) -> Resolved {
        if let Some(&known) = space.frames.get(&address) {
            return known;
        }
        let resolved = match self.locate(space, address) {
            Some((module, _)) if self.modules[module].is_profiler => Resolved::Profiler,
            Some((module, relative)) if self.modules[module].is_tracer => {
                Resolved::Tracer(self.frame(module, relative, writer))
            }
            Some((module, relative)) => Resolved::Frame(self.frame(module, relative, writer)),
            None => Resolved::Frame(self.compiled_code(space).frame(address, writer)),
        };
        space.frames.insert(address, resolved);
        resolved
    }

    /// The frame for an `address` in the kernel.
    pub fn kernel_frame(&mut self, address: u64, writer: &mut Writer) -> FrameId {
        self.frame(KERNEL, address, writer)
    }

    /// The unwind rule for `address` in `space`.
    #[inline]
    pub fn rule(&mut self, space: &mut AddressSpace, address: u64) -> Rule {
        if let Some(&known) = space.rules.get(&address) {
            return known;
        }
        let rule = self.with_binary(space, address, |binary, relative, scratch| {
            binary.with_cfi(|cfi| cfi.rule(relative, scratch))
        });
        *space.rules.entry(address).or_insert(rule.unwrap_or(Rule::GUESS))
    }

    /// See [`Cfi::step`](emberline_unwind::Cfi::step).
    pub fn step(
        &mut self,
        space: &mut AddressSpace,
        address: u64,
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> Option<Step> {
        self.with_binary(space, address, |binary, relative, scratch| {
            binary.with_cfi(|cfi| cfi.step(relative, scratch, registers, memory))
        })
    }

    /// The first address of the function that holds `address` in `space`.
    pub fn function_start(&mut self, space: &mut AddressSpace, address: u64) -> Option<u64> {
        self.with_binary(space, address, |binary, relative, _| {
            binary
                .with_cfi(|cfi| cfi.function(relative))
                .map(|function| address - (relative - function.start))
        })
    }

    /// Has the frames so far named in the background, and writes the names that are ready.
    pub fn name_frames(&mut self, writer: &mut Writer) {
        self.name_all(false, writer, &mut |_, _| {});
    }

    /// Names every frame. `progress` hears how many are done, and of how many.
    pub fn finish(&mut self, writer: &mut Writer, progress: &mut dyn FnMut(u64, u64)) {
        self.name_all(true, writer, progress);
    }

    fn name_all(&mut self, last: bool, writer: &mut Writer, progress: &mut dyn FnMut(u64, u64)) {
        const JOB_ADDRESSES: usize = 4096;
        for index in std::mem::take(&mut self.with_unnamed_frames) {
            let module = &mut self.modules[index];
            let binary =
                module.binary(self.origin).cloned().map(|binary| (binary, module.path.clone()));
            let mut unnamed = std::mem::take(&mut module.unnamed);
            if binary.is_none() && (index != KERNEL || self.origin == Origin::Elsewhere) {
                self.write_names(
                    index,
                    unnamed.iter().map(|&(frame, _)| (frame, Vec::new())),
                    writer,
                );
                continue;
            }
            unnamed.sort_unstable_by_key(|&(_, address)| address);
            for addresses in unnamed.chunks(JOB_ADDRESSES) {
                self.workers.submit(Job {
                    module: index,
                    binary: binary.clone(),
                    addresses: addresses.into(),
                });
            }
        }
        self.compiled
            .values_mut()
            .for_each(|code| code.name_frames(self.oldest_jit_list, last, writer));
        let total = self.frames_to_name;
        progress(0, total);
        while let Some((module, frames)) = self.workers.answer(last) {
            self.write_names(module, frames.into_iter(), writer);
            progress(total - self.frames_to_name, total);
        }
    }

    fn write_names(
        &mut self,
        index: usize,
        frames: impl Iterator<Item = (FrameId, Vec<Symbol>)>,
        writer: &mut Writer,
    ) {
        let module = &self.modules[index];
        for (frame, mut symbols) in frames {
            self.frames_to_name -= 1;
            if symbols.is_empty() {
                let name = module.path.file_name().unwrap_or_default().to_string_lossy();
                symbols.push(Symbol::named(format!("[{}]", name.trim_matches(['[', ']']))));
                if index != KERNEL && self.origin == Origin::Live {
                    let path = module.path.display();
                    writer.note(format!(
                        "{path} was replaced, deleted or unreadable, so its frames have no names."
                    ));
                } else if index != KERNEL {
                    writer.note(
                        "Frames in binaries that this machine lacks, or has in another build, are named \
                         after their file. `perf archive` packs the binaries for ~/.debug.",
                    );
                }
            }
            let kind = match index {
                KERNEL => FrameKind::Kernel,
                _ if module.is_interpreter(&symbols[0].function) => FrameKind::Interpreter,
                _ => FrameKind::Native,
            };
            let locations = locations(&symbols, writer);
            writer.name_frame(frame, kind, locations);
        }
    }

    /// The module at `address`, and the address as its ELF headers number it.
    fn locate(&mut self, space: &mut AddressSpace, address: u64) -> Option<(usize, u64)> {
        let Some(&mapping) = space.find(address) else {
            space.has_strays = true;
            return None;
        };
        let ModuleHandle(index) = mapping.module?;
        let binary = self.modules[index].binary(self.origin);
        Some(match mapping.placement {
            Placement::Bias(bias) => (index, address.wrapping_sub(bias)),
            Placement::FileAt(base) => {
                let offset = address.wrapping_sub(base);
                (index, binary.and_then(|binary| binary.address_of(offset)).unwrap_or(offset))
            }
        })
    }

    fn with_binary<T>(
        &mut self,
        space: &mut AddressSpace,
        address: u64,
        ask: impl FnOnce(&Binary, u64, &mut Scratch) -> Option<T>,
    ) -> Option<T> {
        let (index, relative) = self.locate(space, address)?;
        let binary = self.modules[index].binary(self.origin)?;
        let is_stale = self.origin == Origin::Live && binary.is_stale();
        (!is_stale).then(|| ask(binary, relative, &mut self.scratch))?
    }

    fn frame(&mut self, index: usize, address: u64, writer: &mut Writer) -> FrameId {
        let module = &mut self.modules[index];
        *module.frames.entry(address).or_insert_with(|| {
            let id = *module.id.get_or_insert_with(|| {
                let path = writer.name(&module.path.to_string_lossy());
                writer.add_module(emberline_capture::Module {
                    path,
                    build_id: module.build_id.clone(),
                })
            });
            // A capture is made to be shared, and must not give away where the kernel lies.
            let (kind, shown) =
                if index == KERNEL { (FrameKind::Kernel, 0) } else { (FrameKind::Native, address) };
            let frame = writer.add_frame(Frame {
                kind,
                module: Some(id),
                address: shown,
                locations: Vec::new(),
            });
            if module.unnamed.is_empty() {
                self.with_unnamed_frames.push(index);
            }
            module.unnamed.push((frame, address));
            self.frames_to_name += 1;
            frame
        })
    }

    fn compiled_code(&mut self, space: &AddressSpace) -> &mut CompiledCode {
        self.compiled.entry(space.process).or_insert_with(|| CompiledCode::new(space.pid))
    }
}
