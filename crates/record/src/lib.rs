//! Starts a program, or attaches to one, drains every source, and writes the capture.
//!
//! One thread does it all in rounds, some hundred a second (`session`). Only the naming of
//! addresses runs beside it.

mod agents;
mod cpu;
mod launch;
mod output;
mod session;
mod signals;
mod thinning;
mod watch;
mod window;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use emberline_capture::Writer;
use emberline_channel::ClockMap;
pub use emberline_channel::{Counting, Settings};
use emberline_perf::Converter;
pub use emberline_perf::live::{NamedEvent, OpenError, Sampler};
pub use launch::Agent;
pub use session::record;
pub use signals::{PAUSE_SIGNAL, RESUME_SIGNAL};

/// What to record.
pub enum Target {
    /// A program and its arguments.
    Launch(Vec<OsString>),
    /// A process that is running.
    Attach(u32),
}

/// How to record.
pub struct Options {
    /// What to record.
    pub target: Target,
    /// A file, or a folder for a file of the default name.
    pub output: Option<PathBuf>,
    /// The library to put into the program.
    pub agent: Agent,
    /// What it is to do. The recorder fills in the clock, perf events and the environment.
    pub settings: Settings,
    /// Whether CPU samples may be thinned, if the program calls the GPU or the heap at a high rate.
    pub may_thin: bool,
    /// Events to sample besides the CPU clock.
    pub events: Vec<NamedEvent>,
    /// Begin this long after the start.
    pub delay: Option<Duration>,
    /// Record for this long in all.
    pub duration: Option<Duration>,
    /// Begin only when told to.
    pub paused: bool,
    /// Gets the program's path before it runs, and may refuse. By then, it is safe to start threads.
    pub check: Check,
}

/// See [`Options::check`].
pub type Check = Box<dyn Fn(&Path) -> Result<(), String>>;

/// How a recording ended.
pub struct Outcome {
    /// The capture.
    pub path: PathBuf,
    /// How the program ended, if we started it.
    pub status: Option<ExitStatus>,
    /// Why the capture stops early, if it does.
    pub write_error: Option<io::Error>,
}

/// Why a recording did not begin.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The program cannot be run.
    #[error("cannot run {}: {}", .0.display(), if .1.kind() == io::ErrorKind::NotFound { "no such program".into() } else { .1.to_string() })]
    Program(PathBuf, io::Error),
    /// The capture cannot be written.
    #[error("cannot write {}: {}; choose another place with -o", .0.display(), .1)]
    Output(PathBuf, io::Error),
    /// The process cannot be sampled.
    #[error("cannot attach to process {0}: {1}; it must be running, and be yours")]
    Attach(u32, io::Error),
    /// [`Options::check`] has refused.
    #[error("{0}")]
    Refused(String),
    /// Perf events are needed and cannot be had.
    #[error(transparent)]
    Perf(#[from] OpenError),
    /// Something else that we need failed.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
}

/// What every source writes to.
struct Recording {
    writer: Writer,
    converter: Converter,
    clock: ClockMap,
    cpu: cpu::Accounts,
}
