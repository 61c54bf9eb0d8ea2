//! `emberline view`: serves the page in `viewer/` and answers its questions, or writes both to a file.

mod api;
mod page;
mod server;
mod source;
mod standalone;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use clap::Args;

use crate::inputs::{self, INCOMPLETE, Inputs};
use crate::output::{say, write_to};

#[derive(Args)]
pub struct View {
    /// Only print the URL
    #[arg(long)]
    no_open: bool,
    /// The port to listen on, on this machine only [default: any free one]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,
    /// Write one self-contained page, with no timeline and no source code, and exit
    #[arg(short, long, value_name = "FILE.html", conflicts_with_all = ["port", "source"])]
    output: Option<PathBuf>,
    /// An earlier profile, against which flame graphs show what changed
    #[arg(long, value_name = "OLD")]
    baseline: Option<PathBuf>,
    /// The folder whose source files may be shown [default: the current one, unless it is / or your home]
    #[arg(long, value_name = "FOLDER")]
    source: Option<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
}

impl View {
    pub fn run(self) -> Result<()> {
        let (project, resolution) = match self.output {
            Some(_) => (source::Project::withheld(), standalone::RESOLUTION),
            None => (source::Project::new(self.source.as_deref())?, 0),
        };
        let profile = inputs::open(&self.inputs.paths)?;
        let baseline = self.baseline.map(|path| inputs::open(&[path])).transpose()?;
        let viewer =
            api::Viewer::new(profile, baseline, self.inputs.filter.filter(), project, resolution)?;
        if !profile.capture.is_complete() {
            say(INCOMPLETE);
        }
        if let Some(path) = &self.output {
            let answers = standalone::Answers::new(viewer)?;
            return write_to(Some(path), |output| page::write(output, "none", answers));
        }
        let server = server::Server::bind(self.port.unwrap_or(0))?;
        std::thread::spawn(|| viewer.prepare());
        write_to(None, |output| Ok(writeln!(output, "{}", server.url())?))?;
        if self.no_open || !open_browser(&server.url()) {
            let port = server.port();
            say(&format!(
                "Open that URL. From another machine, first run `ssh -L {port}:127.0.0.1:{port} HOST`."
            ));
        }
        say("Press Ctrl-C to stop.");
        server.serve(viewer)
    }
}

/// Whether a browser was started. With no display, `xdg-open` would start one in our terminal.
fn open_browser(url: &str) -> bool {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let has_display = variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some();
    let browsers = variable("BROWSER").unwrap_or_default();
    let mut openers = browsers.split(':').chain(has_display.then_some("xdg-open"));
    let start = |opener| {
        let mut command = Command::new(opener);
        // In a group of its own, the browser outlives the Ctrl-C that stops us.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().ok()
    };
    openers.find_map(start).map(|mut child| std::thread::spawn(move || child.wait())).is_some()
}

/// 128 random bits as text.
fn secret() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow::anyhow!("the system gives no random numbers: {error}"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
