//! Profiles of other tools, each turned into a capture in memory.
//!
//! An importer gives what it can read. What it cannot read makes the capture incomplete, with a
//! note on the cause; and a file that gives nothing is an error.

pub mod chrome;
pub mod folded;
pub mod nsight;
pub mod pprof;
pub mod rocprof;
mod timeline;

use std::fmt::Display;
use std::io::{self, Read, Seek};
use std::path::Path;

use emberline_capture::*;

/// The most frames in a stack that a file lists one by one.
const MOST_FRAMES: usize = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Capture(#[from] ReadError),
    #[error(transparent)]
    Perf(#[from] emberline_perf::file::Error),
    #[error("the database is cut, damaged or locked ({0}); export it again")]
    Database(#[from] rusqlite::Error),
    #[error("{0}")]
    Invalid(String),
}

impl Cause {
    pub fn invalid(text: impl Into<String>) -> Self {
        Self::Invalid(text.into())
    }
}

/// A capture in the making.
pub struct Import {
    writer: Writer,
    file: MemoryFile,
    name: String,
    is_whole: bool,
    /// The first thing that was wrong.
    damage: Option<String>,
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

impl Import {
    fn new(path: &Path, run: Run) -> Self {
        let (file, name) = (MemoryFile::default(), file_name(path));
        let writer = Writer::new(file.clone(), Run { command: vec![name.clone()], ..run });
        Self { writer, file, name, is_whole: true, damage: None }
    }

    pub fn of_perf_data(input: impl Read + Seek, path: &Path) -> Result<Self, Cause> {
        let (file, name) = (MemoryFile::default(), file_name(path));
        let (writer, is_whole) = emberline_perf::file::read(input, &name, file.clone())?;
        Ok(Self { writer, file, name, is_whole, damage: None })
    }

    /// Says that a part of the file could not be read. Only the first `cause` is told.
    fn damaged(&mut self, cause: impl Display) {
        self.is_whole = false;
        self.damage.get_or_insert_with(|| cause.to_string());
    }

    /// The only thread of a new process, for a format that knows neither by number.
    fn add_program(&mut self, name: &str) -> ThreadId {
        let name = self.writer.name(name);
        let process = self.writer.add_process(Process { run: RunId(0), pid: 0, name, rank: None });
        self.writer.add_thread(Thread { process, tid: 0, name })
    }

    pub fn finish(mut self) -> Result<Capture, Cause> {
        if let Some(cause) = &self.damage {
            self.writer.note(format!("{}: {cause}.", self.name));
        }
        // A profile's end is that of its last row, if that is later.
        self.writer.finish(self.is_whole.then_some(0))?;
        let capture = Capture::read(self.file.take())?;
        if capture.samples.is_empty() && capture.spans.is_empty() && capture.points.is_empty() {
            let cause = self.damage.map_or(String::new(), |cause| format!(": {cause}"));
            return Err(Cause::Invalid(format!("it has no samples, slices or kernels{cause}")));
        }
        Ok(capture)
    }
}

/// The number in `text`. A whole one may have a fraction of zeros, as some tools print all numbers.
#[inline]
fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| {
        let (whole, part) = text.split_once('.')?;
        part.bytes().all(|digit| digit == b'0').then(|| whole.parse().ok())?
    })
}

/// What a frame stands for, and its bare name, by the marks that folded stacks and pprof keep.
fn frame_kind<'a>(name: &'a str, file: &str) -> (FrameKind, &'a str) {
    match name.strip_prefix("[gpu] ") {
        Some(name) => (FrameKind::Gpu, name),
        None if file.ends_with(".py") => (FrameKind::Python, name),
        None if name.ends_with("_[k]") => (FrameKind::Kernel, name),
        None => (FrameKind::Native, name),
    }
}
