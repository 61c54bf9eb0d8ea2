//! `emberline export`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use emberline_formats::export::folded;
use emberline_formats::text::printable;
use emberline_profile::{CallTree, NodeId};

use crate::inputs::{Inputs, TreeArgs};
use crate::output::{say, write_to};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Folded,
}

#[derive(Args)]
pub struct Export {
    #[arg(short, long)]
    format: Format,
    /// What to measure [default: the first that the profile has, usually cpu-time]
    #[arg(short, long)]
    metric: Option<String>,
    /// Where to write [default: stdout]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    tree: TreeArgs,
    #[command(flatten)]
    inputs: Inputs,
}

impl Export {
    pub fn run(self) -> Result<()> {
        self.inputs.read(|selection| {
            let metric = self
                .metric
                .as_deref()
                .map_or_else(|| Ok(selection.default_metric()), |name| selection.metric(name))?;
            match self.format {
                Format::Folded => {
                    let tree = CallTree::new(
                        selection,
                        std::slice::from_ref(&metric),
                        self.tree.options(),
                    );
                    if tree.total(NodeId::ROOT, 0) == 0 {
                        say(&printable(&format!(
                            "There is no {metric} here; {}.",
                            metric.advice()
                        )));
                    }
                    write_to(self.output.as_deref(), |output| Ok(folded::write(&tree, output)?))
                }
            }
        })
    }
}
