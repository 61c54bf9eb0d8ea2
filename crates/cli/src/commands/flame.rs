//! `emberline flame`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use emberline_formats::export::svg::{self, Caption};
use emberline_formats::text::printable;
use emberline_profile::{CallTree, Metric, NodeId, Selection, units};

use crate::inputs::{Inputs, TreeArgs};
use crate::output::{say, write_to};

#[derive(Args)]
pub struct Flame {
    /// What to measure, such as gpu-time or heap-peak [default: cpu-time and gpu-time together]
    #[arg(short, long)]
    metric: Option<String>,
    /// The SVG file [default: stdout, or on a terminal the input's name with .svg]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    tree: TreeArgs,
    #[command(flatten)]
    inputs: Inputs,
}

impl Flame {
    pub fn run(self) -> Result<()> {
        let beside_input = || {
            Path::new(self.inputs.paths[0].file_name().unwrap_or("flame".as_ref()))
                .with_extension("svg")
        };
        let chosen = (self.output.is_none() && std::io::stdout().is_terminal()).then(beside_input);
        self.inputs.read(|selection| {
            draw(
                selection,
                self.metric.as_deref(),
                &self.tree,
                self.output.as_deref().or(chosen.as_deref()),
            )
        })?;
        chosen.iter().for_each(|path| {
            say(&printable(&format!("Wrote {}. Open it in a browser.", path.display())))
        });
        Ok(())
    }
}

pub fn draw(
    selection: &Selection,
    metric: Option<&str>,
    how: &TreeArgs,
    path: Option<&Path>,
) -> Result<()> {
    let mut metrics =
        vec![metric.map_or_else(|| Ok(selection.default_metric()), |name| selection.metric(name))?];
    if metric.is_none() && metrics == [Metric::CpuTime] && selection.total(&Metric::GpuTime) > 0 {
        metrics.push(Metric::GpuTime);
    }
    let tree = CallTree::new(selection, &metrics, how.options());
    if tree.total(NodeId::ROOT, 0) == 0 {
        bail!("there is no {} to draw here; {}", metrics[0], metrics[0].advice());
    }
    let totals = metrics.iter().zip(0..).map(|(metric, number)| {
        format!(
            "{metric} {}",
            units::quantity(tree.total(NodeId::ROOT, number) as f64, metric.unit())
        )
    });
    let mut subtitle = totals.collect::<Vec<_>>().join(", ");
    subtitle += if metrics.contains(&Metric::GpuTime) { ". GPU work is blue" } else { "" };
    subtitle +=
        if selection.profile.capture.is_complete() { "" } else { ". The profile is incomplete" };
    let command = selection.tables.runs.rows()[0].command.join(" ");
    let title = if command.chars().count() > 100 {
        command.chars().take(99).chain(['…']).collect()
    } else {
        command
    };
    let caption = Caption {
        title: &title,
        subtitle: &subtitle,
        unit: metrics[0].unit(),
        hangs: how.inverted,
    };
    write_to(path, |output| Ok(svg::write(&tree, metrics.len(), &caption, output)?))
}
