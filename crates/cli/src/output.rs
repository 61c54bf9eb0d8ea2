//! Where results and remarks go.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};

/// Work that ends sooner than this shows no progress.
const PATIENCE: Duration = Duration::from_millis(700);

/// Writes a remark to stderr, even if nobody is left to read it.
pub fn say(text: &str) {
    let _ = io::stderr().write_all(format!("emberline: {text}\n").as_bytes());
}

/// Whether the reader of our output has had enough, as `head` does.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let csv = cause.downcast_ref::<csv::Error>().and_then(|error| {
            if let csv::ErrorKind::Io(error) = error.kind() { Some(error.kind()) } else { None }
        });
        let json =
            cause.downcast_ref::<serde_json::Error>().and_then(serde_json::Error::io_error_kind);
        cause.downcast_ref::<io::Error>().map(io::Error::kind).or(csv).or(json)
            == Some(io::ErrorKind::BrokenPipe)
    })
}

/// Has `write` fill the file at `path`, or stdout.
pub fn write_to(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let fill = |output: &mut dyn Write| {
        let mut output = BufWriter::with_capacity(1 << 16, output);
        write(&mut output)?;
        Ok(output.flush()?)
    };
    match path.filter(|path| *path != Path::new("-")) {
        None => fill(&mut io::stdout().lock()),
        Some(path) => File::create(path)
            .map_err(Into::into)
            .and_then(|mut file| fill(&mut file))
            .with_context(|| format!("cannot write {}", path.display())),
    }
}

/// Shows how long work is going, on a terminal.
pub struct Progress {
    what: &'static str,
    start: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(what: &'static str) -> Self {
        Self { what, start: None, bar: None }
    }

    pub fn update(&mut self, done: u64, total: u64) {
        if self.start.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("emberline: {msg} {bar:30} {percent}%")
                .expect("the template is valid");
            let bar = ProgressBar::new(total).with_style(style).with_message(self.what);
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        });
        bar.set_length(total);
        bar.set_position(done);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
