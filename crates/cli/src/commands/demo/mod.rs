//! `emberline demo`: records this very binary while it runs a small simulation and draws it.

mod renderer;
mod simulation;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use emberline_formats::text::printable;
use emberline_profile::Summary;

use crate::inputs::{self, TreeArgs};
use crate::output::{say, write_to};

const FRAMES: u32 = 60;

#[derive(Args)]
pub struct Demo {
    /// The capture; the flame graph goes beside it [default: demo.ember, numbered if that exists]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Be the workload
    #[arg(long, hide = true)]
    workload: bool,
}

impl Demo {
    pub fn run(self) -> Result<()> {
        if self.workload {
            workload();
            return Ok(());
        }
        let mut names = (1..).map(|number| {
            PathBuf::from(if number == 1 {
                "demo.ember".into()
            } else {
                format!("demo-{number}.ember")
            })
        });
        let unused = || names.find(|path| !path.exists() && !path.with_extension("svg").exists());
        let capture = self.output.or_else(unused).context("no name is free")?;
        let ourselves = std::env::current_exe()?;
        let mut recorder = Command::new(&ourselves);
        recorder
            .args(["record", "--quiet", "--heap", "--frequency=999", "--output"])
            .arg(&capture)
            .arg("--")
            .arg(&ourselves)
            .args(["demo", "--workload"]);
        ensure!(recorder.status()?.success(), "the demo could not be recorded");
        let (selection, picture) =
            (inputs::open(std::slice::from_ref(&capture))?.all(), capture.with_extension("svg"));
        super::flame::draw(&selection, None, &TreeArgs::default(), Some(&picture))?;
        write_to(None, |output| super::report::write_text(&Summary::new(&selection), output))?;
        let (capture, picture) = (capture.display(), picture.display());
        say(&printable(&format!(
            "Wrote {capture} and the flame graph {picture}. Next: emberline view {capture}"
        )));
        Ok(())
    }
}

#[inline(never)]
fn workload() {
    let renderer = renderer::Renderer::new().inspect_err(|error| {
        say(&format!("The demo runs on the CPU alone, since Vulkan is not available ({error})."))
    });
    let mut world = simulation::World::new();
    for frame in 0..FRAMES {
        world.step(frame);
        if let Ok(renderer) = &renderer
            && let Err(error) = renderer.draw(frame)
        {
            return say(&format!("The demo stops early, since Vulkan failed ({error})."));
        }
    }
}
