//! The `emberline` command.

mod commands;
mod counting;
mod inputs;
mod output;
mod sheet;

use std::process::ExitCode;

use clap::Parser;
use emberline_formats::text::printable;

/// Shows which line of code costs the CPU time, the GPU time and the memory.
#[derive(Parser)]
#[command(name = "emberline", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// The exit status of any error of our own.
const FAILURE: u8 = 2;

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        if output::is_broken_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::say(&printable(&format!("error: {error:#}")));
        ExitCode::from(FAILURE)
    })
}
