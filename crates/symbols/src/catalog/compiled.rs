//! Frames in code that a process compiled as it ran.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use emberline_capture::{Frame, FrameId, FrameKind, Writer};
use foldhash::HashMap;

use super::locations;
use crate::Symbol;
use crate::debug_files::open_regular;
use crate::jit::{JitFormat, JitSymbols};

pub(super) struct CompiledCode {
    pid: u32,
    symbols: JitSymbols,
    frames: HashMap<u64, FrameId>,
    /// Runtimes buffer their lists, and some write them only as they end.
    unnamed: Vec<(FrameId, u64)>,
}

impl CompiledCode {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            symbols: JitSymbols::default(),
            frames: HashMap::default(),
            unnamed: Vec::new(),
        }
    }

    pub fn follow_dump(&mut self, path: &Path) {
        if !self.symbols.follows(JitFormat::Dump)
            && let Some(file) = self.places(path).iter().find_map(|path| open_regular(path))
        {
            self.symbols.follow(file, JitFormat::Dump);
        }
    }

    pub fn frame(&mut self, address: u64, writer: &mut Writer) -> FrameId {
        *self.frames.entry(address).or_insert_with(|| {
            let frame =
                Frame { kind: FrameKind::Native, module: None, address, locations: Vec::new() };
            let frame = writer.add_frame(frame);
            self.unnamed.push((frame, address));
            frame
        })
    }

    /// Names what the lists have by now. At the `last` call, the rest is called unknown.
    /// A list written before `oldest`, in seconds since 1970, is of another process with this id.
    pub fn name_frames(&mut self, oldest: i64, last: bool, writer: &mut Writer) {
        if self.unnamed.is_empty() {
            return;
        }
        if !self.symbols.follows(JitFormat::Map) {
            let paths = self.places(format!("/tmp/perf-{}.map", self.pid).as_ref());
            let mut files = paths.iter().filter_map(|path| open_regular(path));
            if let Some(file) =
                files.find(|file| file.metadata().is_ok_and(|about| about.mtime() >= oldest))
            {
                self.symbols.follow(file, JitFormat::Map);
            }
        }
        self.symbols.update();
        let unknown = Symbol::named("[unknown]".into());
        self.unnamed.retain(|&(frame, address)| {
            let Some(symbol) = self.symbols.symbol(address).or(last.then_some(&unknown)) else {
                return true;
            };
            let locations = locations(std::slice::from_ref(symbol), writer);
            writer.name_frame(frame, FrameKind::Native, locations);
            false
        });
    }

    fn places(&self, path: &Path) -> [PathBuf; 2] {
        [format!("/proc/{}/root{}", self.pid, path.display()).into(), path.into()]
    }
}
