//! Opens the file behind a mapping, making sure that it is the very file that was mapped.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use emberline_capture::{FrameId, ModuleId};
use foldhash::HashMap;

use super::Origin;
use crate::binary::build_id;
use crate::debug_files::{open_regular, paths_by_id};
use crate::{Binary, FileBytes};

/// What is known of the file that a process has mapped.
#[derive(Clone, Copy)]
pub struct ModuleFile<'a> {
    /// Its path, as the process saw it then.
    pub path: &'a Path,
    /// Its GNU build id, or nothing.
    pub build_id: &'a [u8],
    /// Its inode, or 0.
    pub inode: u64,
    /// The process.
    pub pid: u32,
}

pub(super) enum Contents {
    /// Held open so that it can be deleted, but not read until a stack passes through it.
    Held(File),
    Read(Arc<Binary>),
    Missing,
}

pub(super) struct Module {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub contents: Contents,
    pub is_profiler: bool,
    pub is_tracer: bool,
    pub id: Option<ModuleId>,
    pub frames: HashMap<u64, FrameId>,
    pub unnamed: Vec<(FrameId, u64)>,
}

impl Module {
    pub fn new(path: &Path, build_id: &[u8], contents: Contents) -> Self {
        let (frames, unnamed) = Default::default();
        Self {
            path: path.into(),
            build_id: build_id.into(),
            contents,
            is_profiler: false,
            is_tracer: path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcupti")),
            id: None,
            frames,
            unnamed,
        }
    }

    pub fn binary(&mut self, origin: Origin) -> Option<&Arc<Binary>> {
        self.contents = match std::mem::replace(&mut self.contents, Contents::Missing) {
            Contents::Held(file) => {
                // Package managers replace a file; they do not rewrite it.
                let is_installed =
                    ["/usr", "/lib", "/lib64", "/opt"].iter().any(|top| self.path.starts_with(top));
                let binary = Binary::open(file, origin == Origin::Live && !is_installed);
                let is_same = |binary: &Binary| has_id(binary.bytes(), &self.build_id);
                binary
                    .filter(is_same)
                    .map_or(Contents::Missing, |binary| Contents::Read(binary.into()))
            }
            other => other,
        };
        if let Contents::Read(binary) = &self.contents { Some(binary) } else { None }
    }

    /// Whether `function` belongs to a Python interpreter, which may be part of a larger program.
    pub fn is_interpreter(&self, function: &str) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let version = name.trim_start_matches("lib").strip_prefix("python");
        version.is_some_and(|version| version.is_empty() || version.starts_with('3'))
            || ["_PyEval_", "_PyFunction_Vectorcall", "_PyObject_Call"]
                .iter()
                .any(|start| function.starts_with(start))
    }
}

/// Old perf files pad a short id with zeros.
fn has_id(bytes: &[u8], wanted: &[u8]) -> bool {
    let padding = build_id(bytes).and_then(|id| wanted.strip_prefix(id));
    wanted.is_empty() || padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
}

impl ModuleFile<'_> {
    pub(super) fn open(&self, origin: Origin) -> Contents {
        if self.path == Path::new("[vdso]") {
            let vdso = Binary::own_vdso().filter(|vdso| {
                (origin != Origin::Elsewhere && self.build_id.is_empty())
                    || origin == Origin::Live
                    || (!self.build_id.is_empty() && has_id(vdso.bytes(), self.build_id))
            });
            return vdso.map_or(Contents::Missing, |vdso| Contents::Read(vdso.into()));
        }
        let mut files = self.candidates(origin).filter_map(|path| open_regular(&path));
        files.find(|file| self.is(file, origin)).map_or(Contents::Missing, Contents::Held)
    }

    /// The process may have another root, or run a file that has been deleted.
    fn candidates(&self, origin: Origin) -> impl Iterator<Item = PathBuf> {
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        let mut paths = Vec::new();
        if origin == Origin::Live {
            let base = if self.path.is_absolute() { "root" } else { "cwd" };
            paths.push(process.join(base).join(self.path.strip_prefix("/").unwrap_or(self.path)));
        }
        paths.extend(self.path.is_absolute().then(|| self.path.to_owned()));
        let is_identified = !self.build_id.is_empty() || self.inode != 0;
        let held_by_process = [process.join("exe")].into_iter().chain(
            ["map_files", "fd"].into_iter().flat_map(move |folder| {
                process
                    .join(folder)
                    .read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path())
            }),
        );
        let held_by_process = (origin == Origin::Live && is_identified).then_some(held_by_process);
        paths
            .into_iter()
            .chain(held_by_process.into_iter().flatten())
            .chain(paths_by_id(self.build_id, "elf"))
    }

    fn is(&self, file: &File, origin: Origin) -> bool {
        if !self.build_id.is_empty() {
            return FileBytes::map(file).is_ok_and(|bytes| has_id(&bytes, self.build_id));
        }
        // On another machine, or after a rebuild, the same path holds other code.
        (self.inode == 0 && origin != Origin::Elsewhere)
            || file.metadata().is_ok_and(|about| about.ino() == self.inode)
    }
}
