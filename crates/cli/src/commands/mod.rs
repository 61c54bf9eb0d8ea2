//! One module for each command.

mod counters;
mod demo;
mod diff;
mod doctor;
mod export;
mod flame;
mod frames;
mod inspect;
mod kernels;
mod pause;
mod query;
mod record;
mod report;
mod view;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Subcommand};

#[derive(Subcommand)]
pub enum Command {
    /// Run a program and write a capture of it
    Record(record::Record),
    /// Summarise a profile, with findings
    Report(report::Report),
    /// Draw a flame graph as SVG
    Flame(flame::Flame),
    /// List GPU kernels, or each dispatch
    Kernels(kernels::Kernels),
    /// Show frame times, or the ranges of one frame
    Frames(frames::Frames),
    /// Compare two profiles, and fail on a regression
    Diff(diff::Compare),
    /// Answer SQL over the tables of a profile
    Query(query::Query),
    /// Explore a profile in the browser
    View(view::View),
    /// Write a profile in another tool's format
    Export(export::Export),
    /// List the kernels of a GPU binary, with their needs and occupancy
    Inspect(inspect::Inspect),
    /// List the counters of this machine's GPUs, or count their passes
    Counters(counters::Counters),
    /// Pause a recording that is running
    Pause(pause::Recorders),
    /// Resume a recording that is paused
    Resume(pause::Recorders),
    /// Say what works on this machine, and how to fix the rest
    Doctor,
    /// Record and report a built-in workload
    Demo(demo::Demo),
    /// Print a script of completions for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Record(record) => return record.run(),
            Self::Report(report) => report.run(),
            Self::Flame(flame) => flame.run(),
            Self::Kernels(kernels) => kernels.run(),
            Self::Frames(frames) => frames.run(),
            Self::Diff(diff) => return diff.run(),
            Self::Query(query) => query.run(),
            Self::View(view) => view.run(),
            Self::Export(export) => export.run(),
            Self::Inspect(inspect) => inspect.run(),
            Self::Counters(counters) => counters.run(),
            Self::Pause(recorders) => recorders.signal(emberline_record::PAUSE_SIGNAL),
            Self::Resume(recorders) => recorders.signal(emberline_record::RESUME_SIGNAL),
            Self::Doctor => doctor::run(),
            Self::Demo(demo) => demo.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut crate::Cli::command(),
                    "emberline",
                    &mut script,
                );
                crate::output::write_to(None, |output| Ok(output.write_all(&script)?))
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
