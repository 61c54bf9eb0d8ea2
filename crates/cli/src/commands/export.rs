//! `emberline export`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use emberline_formats::export::{folded, parquet, perfetto, pprof};
use emberline_formats::text::printable;
use emberline_profile::{CallTree, Grouping, Metric, NodeId, Selection, TreeOptions};

use crate::inputs::{Inputs, TreeArgs};
use crate::output::{say, write_to};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A line for each stack, as flame graph tools read
    Folded,
    /// For `go tool pprof` and continuous profilers
    Pprof,
    /// The timeline, for Perfetto
    Perfetto,
    /// A folder of tables, for DuckDB and Spark
    Parquet,
}

#[derive(Args)]
pub struct Export {
    #[arg(short, long)]
    format: Format,
    /// What to measure [default: for folded the first that the profile has, for pprof all]
    #[arg(short, long)]
    metric: Option<String>,
    /// Where to write: a file, or for parquet a folder [default: stdout]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// The name of the run in Parquet's partitions [default: that of the first input]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    run: Option<String>,
    #[command(flatten)]
    tree: TreeArgs,
    #[command(flatten)]
    inputs: Inputs,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let path = self.output.as_deref();
        match (self.format, path.filter(|&path| path != Path::new("-"))) {
            (Format::Parquet, None) => {
                bail!("parquet is a folder of files; name it with -o FOLDER")
            }
            (Format::Pprof | Format::Perfetto, None) if std::io::stdout().is_terminal() => {
                bail!("this format is binary; name a file with -o FILE")
            }
            (Format::Perfetto | Format::Parquet, _) if self.metric.is_some() => {
                say("This format holds all that the profile has, whatever the metric.");
            }
            _ => {}
        }
        self.inputs.read(|selection| match self.format {
            Format::Folded => {
                let tree = tree(selection, &[self.metric(selection)?], self.tree.options());
                write_to(path, |output| Ok(folded::write(&tree, output)?))
            }
            Format::Pprof => self.write_pprof(selection),
            Format::Perfetto if selection.profile.end == 0 => {
                bail!(
                    "this profile has no times to put on a timeline; export it as pprof or folded"
                )
            }
            Format::Perfetto => write_to(path, |output| Ok(perfetto::write(selection, output)?)),
            Format::Parquet => {
                let folder = path.unwrap_or(Path::new(""));
                parquet::write(selection, folder, &self.run_name())
                    .with_context(|| format!("cannot write in {}", folder.display()))
            }
        })
    }

    fn metric(&self, selection: &Selection) -> Result<Metric> {
        let named = self.metric.as_deref().map(|name| selection.metric(name));
        Ok(named.unwrap_or_else(|| Ok(selection.default_metric()))?)
    }

    fn write_pprof(&self, selection: &Selection) -> Result<()> {
        let first = self.metric(selection)?;
        let mut metrics =
            if self.metric.is_none() { selection.filled_metrics() } else { Vec::new() };
        metrics.retain(|metric| *metric != first);
        metrics.insert(0, first);
        // pprof itself merges lines into functions, and turns a graph upside down.
        let options =
            TreeOptions { grouping: Grouping::Line, inverted: false, ..self.tree.options() };
        let tree = tree(selection, &metrics, options);
        write_to(self.output.as_deref(), |output| {
            Ok(pprof::write(selection, &tree, &metrics, output)?)
        })
    }

    fn run_name(&self) -> String {
        let input = &self.inputs.paths[0];
        let input = input.canonicalize().unwrap_or_else(|_| input.clone());
        let name = if input.is_dir() { input.file_name() } else { input.file_stem() };
        self.run
            .clone()
            .unwrap_or_else(|| name.map_or("run".into(), |name| name.to_string_lossy().into()))
    }
}

fn tree<'a>(selection: &Selection<'a>, metrics: &[Metric], options: TreeOptions) -> CallTree<'a> {
    let tree = CallTree::new(selection, metrics, options);
    if tree.total(NodeId::ROOT, 0) == 0 {
        say(&printable(&format!("There is no {} here; {}.", metrics[0], metrics[0].advice())));
    }
    tree
}
