//! `emberline record`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use emberline_capture::{PoolKind, SpanKind};
use emberline_formats::text::printable;
use emberline_profile::{Measure, Metric, units};
use emberline_record::{Agent, Counting, Error, NamedEvent, Options, Settings, Target};

use crate::counting;
use crate::inputs::{self, duration};
use crate::output::{Progress, say};

const HSA_ENTRY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/HSA_ENTRY"));
pub const PLAIN_AGENT: Agent = Agent {
    library: include_bytes!(env!("PLAIN_AGENT")),
    hash: env!("PLAIN_AGENT_HASH"),
    hsa_entry: HSA_ENTRY,
    tracks_heap: false,
};
const HEAP_AGENT: Agent = Agent {
    library: include_bytes!(env!("HEAP_AGENT")),
    hash: env!("HEAP_AGENT_HASH"),
    hsa_entry: HSA_ENTRY,
    tracks_heap: true,
};

#[derive(Args)]
pub struct Record {
    /// The capture, or a folder for it [default: PROGRAM.ember, numbered if that exists]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Sample a process that is running, until it ends or Ctrl-C
    #[arg(short, long, conflicts_with_all = ["program", "heap", "draws", "frames", "kernel", "max_kernels", "save_modules", "counters", "exact"])]
    pid: Option<u32>,
    /// Also track every heap allocation and anonymous mapping
    #[arg(long)]
    heap: bool,
    /// CPU samples a second [default: 999, or 100 once GPU launches or heap calls are many]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..=50_000))]
    frequency: Option<u64>,
    /// Also sample these CPU events, such as cycles,cache-misses
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    event: Vec<NamedEvent>,
    /// Print only errors
    #[arg(short, long)]
    quiet: bool,

    /// Begin this long after the start
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Windows")]
    delay: Option<u64>,
    /// Record for this long, and let the program run on
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Windows")]
    duration: Option<u64>,
    /// Begin at `emberline resume`, cudaProfilerStart or roctxProfilerResume
    #[arg(long, help_heading = "Windows")]
    paused: bool,
    /// Record Vulkan frames A up to B, counted from 0: A..B, A..=B or A..
    #[arg(long, value_name = "A..B", value_parser = frame_range, conflicts_with_all = ["delay", "paused"], help_heading = "Windows")]
    frames: Option<(u64, u64)>,

    /// Record only the kernels whose name matches
    #[arg(long, value_name = "REGEX", value_parser = pattern, help_heading = "GPU")]
    kernel: Option<String>,
    /// Record at most so many kernels
    #[arg(long, value_name = "N", help_heading = "GPU")]
    max_kernels: Option<u64>,
    /// Time each Vulkan draw
    #[arg(long, help_heading = "GPU")]
    draws: bool,
    /// Save the GPU modules that the program loads, for `emberline inspect`
    #[arg(long, value_name = "FOLDER", help_heading = "GPU")]
    save_modules: Option<PathBuf>,

    /// Sample the GPU's hardware counters; `emberline counters` lists them [default: a set for most needs]
    #[arg(long, value_name = "SET|A,B|@FILE", num_args = 0..=1, default_missing_value = "default", help_heading = "Counters")]
    counters: Option<String>,
    /// Count each kernel or range by itself, over as many repeats as the counters need
    #[arg(long, help_heading = "Counters")]
    exact: bool,
    /// Take this many sets of exact values for each kernel
    #[arg(long, value_name = "N", default_value_t = 5, requires = "exact", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Counters")]
    samples: u32,
    /// Count only kernels in the NVTX range of this name, each run of which is one pass
    #[arg(long, value_name = "NAME", requires = "exact", help_heading = "Counters")]
    step: Option<String>,

    /// The program and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    program: Vec<OsString>,
}

fn frame_range(text: &str) -> Result<(u64, u64), String> {
    let bound = |text: &str, absent| if text.is_empty() { Some(absent) } else { text.parse().ok() };
    let range = text.split_once("..").and_then(|(first, rest)| {
        let end = rest
            .strip_prefix('=')
            .map_or_else(|| bound(rest, u64::MAX), |last| last.parse::<u64>().ok()?.checked_add(1));
        Some((bound(first, 0)?, end?))
    });
    range
        .filter(|(first, end)| first < end)
        .ok_or_else(|| "give a range such as 100..200, which is frames 100 to 199".into())
}

fn pattern(text: &str) -> Result<String, regex_lite::Error> {
    regex_lite::Regex::new(text).map(|_| text.into())
}

impl Record {
    pub fn run(self) -> Result<ExitCode> {
        let mut progress = Progress::new("naming addresses");
        let outcome = emberline_record::record(&self.options()?, &mut |done, total| {
            if !self.quiet {
                progress.update(done, total);
            }
        });
        drop(progress);
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(ref error @ Error::Program(_, ref cause)) => {
                say(&printable(&format!("error: {error}")));
                return Ok(ExitCode::from(if cause.kind() == ErrorKind::NotFound {
                    127
                } else {
                    126
                }));
            }
            Err(error) => return Err(error.into()),
        };
        if let Some(error) = &outcome.write_error {
            say(&printable(&format!(
                "error: {} is incomplete, because it could not be written: {error}",
                outcome.path.display()
            )));
        } else if !self.quiet && outcome.path.is_file() {
            summarise(&outcome.path).unwrap_or_else(|error| say(&printable(&error.to_string())));
        }
        Ok(outcome.status.map_or(
            ExitCode::from(if outcome.write_error.is_some() { crate::FAILURE } else { 0 }),
            exit_like,
        ))
    }

    fn options(&self) -> Result<Options> {
        let module_folder = self.save_modules.as_deref().map(|folder| {
            let made = std::fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
            made.map(|path| path.to_string_lossy().into_owned())
                .map_err(|error| anyhow::anyhow!("cannot make {}: {error}", folder.display()))
        });
        let choice = self.counters.as_deref().or(self.exact.then_some("default"));
        let names = choice.map(|choice| counting::parse(choice, self.exact)).transpose()?;
        let counting = names.clone().map(|names| Counting {
            names,
            is_default: choice == Some("default"),
            is_exact: self.exact,
            samples: self.samples,
            step: self.step.clone(),
        });
        Ok(Options {
            check: Box::new(move |program| {
                let offers = std::cell::OnceCell::new();
                counting::check(names.as_deref().unwrap_or_default(), || {
                    offers.get_or_init(|| counting::offers(Some(program)))
                })
            }),
            target: self.pid.map_or_else(|| Target::Launch(self.program.clone()), Target::Attach),
            output: self.output.clone(),
            agent: if self.heap { HEAP_AGENT } else { PLAIN_AGENT },
            settings: Settings {
                sample_period: 1_000_000_000 / self.frequency.unwrap_or(999),
                time_draws: self.draws,
                frames: self.frames,
                program_controls_windows: self.paused,
                kernel_pattern: self.kernel.clone(),
                most_kernels: self.max_kernels,
                counting,
                module_folder: module_folder.transpose()?,
                ..Settings::default()
            },
            may_thin: self.frequency.is_none(),
            events: self.event.clone(),
            delay: self.delay.map(Duration::from_nanos),
            duration: self.duration.map(Duration::from_nanos),
            paused: self.paused || self.frames.is_some_and(|(first, _)| first > 0),
        })
    }
}

fn summarise(path: &Path) -> Result<()> {
    let selection = inputs::open(&[path.into()])?.all();
    let tables = selection.tables;
    tables.notes.iter().for_each(|note| say(&printable(note)));
    if let Some(losses) =
        super::report::losses(tables.losses.iter().map(|(kind, &count)| (kind.as_str(), count)))
    {
        say(&printable(&format!("Missing or invalid: {losses}.")));
    }
    let mut parts =
        vec![format!("{} of CPU time", units::duration(selection.total(&Metric::CpuTime)))];
    if let time @ 1.. = selection.total(&Metric::GpuTime) {
        let kernels = selection.sites().filter(|&(site, _)| {
            tables.operations[tables.sites[site].operation].kind == SpanKind::Kernel
        });
        let kernels =
            Some(kernels.map(|(_, durations)| durations.count).sum()).filter(|&count| count > 0);
        parts.push(format!(
            "{} of GPU time{}",
            units::duration(time),
            kernels.map_or(String::new(), |count| format!(" with {} kernels", units::count(count)))
        ));
    }
    if let Some((pool, _)) = tables.pools.iter().find(|(_, pool)| pool.kind == PoolKind::Heap) {
        parts.push(format!(
            "a {} of {}",
            Metric::Memory(PoolKind::Heap, Measure::Peak),
            units::bytes(selection.kind_peak(pool).peak as u64)
        ));
    }
    let (size, path) = (units::bytes(path.metadata()?.len()), path.display());
    say(&printable(&format!(
        "Wrote {path} ({size}): {}. Next: emberline report {path}",
        parts.join(", ")
    )));
    Ok(())
}

/// Ends as the program did: with its code, or by its signal.
fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(0) as u8);
    };
    // SAFETY: the arguments are whole. A core dump of ours would only replace the program's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        let mut only = std::mem::zeroed();
        libc::sigaddset(&mut only, signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
