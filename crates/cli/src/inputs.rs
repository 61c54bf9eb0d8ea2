//! The arguments that all reading commands share.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Result;
use clap::{Args, ValueEnum};
use emberline_profile::{Filter, Grouping, Profile, Selection, TreeOptions, units};

use crate::output::{Progress, say};

pub const INCOMPLETE: &str = "The profile is incomplete: its file is cut or damaged, or the recorder was stopped. This is what could be read.";

#[derive(Args)]
pub struct Inputs {
    /// Captures, folders of captures, or profiles of other tools
    #[arg(required = true, value_name = "INPUT")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub filter: FilterArgs,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Leave out what began before this time after the start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    from: Option<u64>,
    /// Leave out what began at this time or later
    #[arg(long, value_name = "TIME", value_parser = duration)]
    to: Option<u64>,
    /// Keep the processes with this id or name
    #[arg(long, value_name = "PID|NAME")]
    process: Option<String>,
    /// Keep the threads with this id or name
    #[arg(long, value_name = "TID|NAME")]
    thread: Option<String>,
}

/// Nanoseconds, from a time with a unit or a number of seconds.
pub fn duration(text: &str) -> Result<u64, String> {
    let seconds =
        text.parse().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.map_or_else(|| humantime::parse_duration(text), Ok);
    time.ok()
        .and_then(|time| time.as_nanos().try_into().ok())
        .ok_or_else(|| "give a time such as 2s, 1.5s or 300ms".into())
}

impl FilterArgs {
    pub fn filter(&self) -> Filter {
        Filter {
            from: self.from,
            to: self.to,
            process: self.process.clone(),
            thread: self.thread.clone(),
        }
    }
}

/// Opens `paths`. The profile is never freed, which for a large one would only delay the exit.
pub fn open(paths: &[PathBuf]) -> Result<&'static Profile> {
    let progress = Mutex::new(Progress::new("importing"));
    let update = |done, total| drop(progress.lock().map(|mut bar| bar.update(done, total)));
    Ok(Box::leak(Box::new(emberline_formats::open_with_progress(paths, &update)?)))
}

impl Inputs {
    pub fn select(&self) -> Result<Selection<'static>> {
        let selection = open(&self.paths)?.select(&self.filter.filter())?;
        let length = selection.profile.end.saturating_sub(selection.profile.start);
        if self.filter.from.is_some_and(|from| from > length) {
            say(&format!(
                "--from is past the end of the profile, which is {} long.",
                units::duration(length)
            ));
        }
        Ok(selection)
    }

    /// Runs `command` on the selection, and then warns if that was not all there should have been.
    pub fn read<T>(&self, command: impl FnOnce(&Selection<'static>) -> Result<T>) -> Result<T> {
        let selection = self.select()?;
        let result = command(&selection);
        if !selection.profile.capture.is_complete() {
            say(INCOMPLETE);
        }
        result
    }
}

/// How stacks are merged.
#[derive(Args, Default)]
pub struct TreeArgs {
    /// Which frames count as the same [default: native by function, Python by line]
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    /// Put the innermost frames first
    #[arg(long)]
    pub inverted: bool,
    /// Show the Python interpreter's own C frames
    #[arg(long)]
    interpreter_frames: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Function,
    Line,
    Address,
}

impl TreeArgs {
    pub fn options(&self) -> TreeOptions {
        let grouping = match self.by {
            None => Grouping::Folded,
            Some(By::Function) => Grouping::Function,
            Some(By::Line) => Grouping::Line,
            Some(By::Address) => Grouping::Address,
        };
        TreeOptions {
            resolution: 0,
            grouping,
            inverted: self.inverted,
            interpreter_frames: self.interpreter_frames,
            ..TreeOptions::default()
        }
    }
}
