//! `emberline diff`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use emberline_formats::export::svg::{self, Caption};
use emberline_formats::text::printable;
use emberline_profile::diff::{Change, Diff, Row};
use emberline_profile::{Metric, Selection, units};
use serde_json::json;

use crate::inputs::{self, FilterArgs, INCOMPLETE};
use crate::output::{is_broken_pipe, say, write_to};
use crate::sheet::{Cell, section};

/// The rows of each table.
const SHOWN: usize = 15;

#[derive(Args)]
pub struct Compare {
    /// The profile before the change
    old: PathBuf,
    /// The profile after it
    new: PathBuf,
    /// What to compare [default: the first that the profiles have, and gpu-time]
    #[arg(short, long)]
    metric: Option<String>,
    /// Exit with 1 if the total grew by more than this, such as 10%, and not by chance
    #[arg(long, value_name = "PERCENT", value_parser = fraction)]
    fail_above: Option<f64>,
    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
    /// Also draw a differential flame graph of the first metric
    #[arg(short, long, value_name = "FILE.svg")]
    output: Option<PathBuf>,
    #[command(flatten)]
    filter: FilterArgs,
}

fn fraction(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    // A bare 0.1 may mean 10% or 0.1%.
    let is_clear = |number: &f64| text.contains('%') || *number == 0.0 || *number >= 1.0;
    let number = number.filter(|number| number.is_finite() && *number >= 0.0).filter(is_clear);
    number
        .map(|number| number / 100.0)
        .ok_or_else(|| "give a percentage, such as 10% or 0.5%".into())
}

impl Compare {
    pub fn run(self) -> Result<ExitCode> {
        let (paths, filter) = ([&self.old, &self.new], self.filter.filter());
        let [old, new] = paths.map(|path| {
            let profile = inputs::open(std::slice::from_ref(path))?;
            profile.select(&filter).with_context(|| path.display().to_string())
        });
        let sides = [old?, new?];
        let diffs = self.compare(&sides)?;
        let incomplete =
            paths.iter().zip(&sides).find(|(_, side)| !side.profile.capture.is_complete());
        match incomplete.map(|(path, _)| path.display()) {
            Some(path) if self.fail_above.is_some() => {
                bail!("{path} is incomplete, so the gate cannot judge it; record it again")
            }
            Some(path) => say(&printable(&format!("{path}: {INCOMPLETE}"))),
            None => {}
        }
        if let Some(path) = &self.output {
            self.draw(&diffs[0], path)?;
        }
        let fails = |diff: &Diff| self.fail_above.is_some_and(|limit| diff.exceeds(limit));
        let is_regression = diffs.iter().any(fails);
        let written = write_to(None, |output| {
            if self.output.as_deref() == Some(Path::new("-")) {
                return Ok(());
            } else if !self.json {
                diffs.iter().try_for_each(|diff| write_tables(diff, output))?;
                return diffs.iter().try_for_each(|diff| self.write_verdict(diff, output));
            }
            let causes = diffs.iter().filter(|diff| fails(diff)).flat_map(Diff::causes);
            let causes: Vec<_> = causes.map(|(row, _)| &row.name).collect();
            let all = json!({
                "complete": incomplete.is_none(),
                "regression": is_regression,
                "causes": causes,
                "metrics": diffs,
            });
            serde_json::to_writer_pretty(&mut *output, &all)?;
            Ok(writeln!(output)?)
        });
        // A reader that stops early must not turn a regression into a success.
        match written {
            Err(error) if !is_broken_pipe(&error) => Err(error),
            _ => Ok(ExitCode::from(u8::from(is_regression))),
        }
    }

    fn compare(&self, sides: &[Selection; 2]) -> Result<Vec<Diff>> {
        let mut names = vec![self.metric.clone().unwrap_or_else(|| {
            let is_shared =
                |metric: &Metric| sides[1].metrics().contains(metric) && sides[0].total(metric) > 0;
            let shared = sides[0].metrics().into_iter().find(is_shared);
            shared.unwrap_or_else(|| sides[0].default_metric()).to_string()
        })];
        let gpu_time = Metric::GpuTime.to_string();
        if self.metric.is_none()
            && names[0] != gpu_time
            && sides.iter().any(|side| side.total(&Metric::GpuTime) > 0)
        {
            names.push(gpu_time);
        }
        let compare = |(name, position): (&String, usize)| {
            let [old, new] =
                [(&sides[0], &self.old), (&sides[1], &self.new)].map(|(side, path)| {
                    let metric = side.metric(name).with_context(|| path.display().to_string())?;
                    // Having none is a result for leaks. For time, it means that nothing was recorded.
                    let is_recorded = match metric {
                        Metric::Memory(..) => side.metrics().contains(&metric),
                        _ => side.total(&metric) > 0,
                    };
                    if !is_recorded && (position == 0 || self.fail_above.is_some()) {
                        bail!("{} has no {metric} to compare; {}", path.display(), metric.advice());
                    }
                    Ok(metric)
                });
            Ok(Diff::new([(&sides[0], &old?), (&sides[1], &new?)]))
        };
        names.iter().zip(0..).map(compare).collect()
    }

    fn draw(&self, diff: &Diff, path: &Path) -> Result<()> {
        if diff.total.new == 0 {
            bail!("{} has no {} to draw", self.new.display(), diff.metric);
        }
        let title = format!("{} against {}", self.new.display(), self.old.display());
        let subtitle = format!(
            "{} {}. Widths are new; red grew and blue shrank",
            diff.metric,
            story(diff, diff.total)
        );
        let caption = Caption { title: &title, subtitle: &subtitle, unit: diff.unit, hangs: false };
        write_to(Some(path), |output| Ok(svg::write_difference(&diff.tree, &caption, output)?))
    }

    fn write_verdict(&self, diff: &Diff, output: &mut dyn Write) -> Result<()> {
        let Some(limit) = self.fail_above else { return Ok(()) };
        let (metric, growth, percent) =
            (printable(&diff.metric), growth(diff.total), (1e4 * limit).round() / 1e2);
        if diff.exceeds(limit) {
            writeln!(output, "\nRegression: {metric} {growth}, over the limit of {percent}%.")?;
            for (row, change) in diff.causes() {
                let name = units::short_name(&row.name, 120);
                writeln!(output, "  {} {}: {}", row.kind, printable(&name), story(diff, change))?;
            }
        } else if diff.total.growth() > limit {
            writeln!(
                output,
                "\nPassed: {metric} {growth} is over {percent}%, but within the noise. Record for longer to be sure."
            )?;
        } else {
            writeln!(output, "\nPassed: {metric} {growth}, within the limit of {percent}%.")?;
        }
        Ok(())
    }
}

fn growth(change: Change) -> String {
    if change.old == 0 && change.new > 0 {
        "new".into()
    } else {
        format!("{:+.1}%", 100.0 * change.growth())
    }
}

fn story(diff: &Diff, change: Change) -> String {
    let [old, new] = [change.old, change.new].map(|value| units::quantity(value as f64, diff.unit));
    format!("{old} to {new} ({})", growth(change))
}

fn write_tables(diff: &Diff, output: &mut dyn Write) -> Result<()> {
    let noise = units::percent(diff.total.noise, diff.total.old);
    let noise =
        if diff.total.old == 0 { String::new() } else { format!("; chance explains {noise}") };
    writeln!(output, "\n{}: {}{noise}", printable(&diff.metric), story(diff, diff.total))?;
    if let Some([old, new]) = diff.frames.filter(|[old, new]| old != new) {
        writeln!(output, "Old values are scaled from {old} frames to {new}.")?;
    }
    let own: fn(&Row) -> Option<Change> = |row| Some(row.own);
    let total: fn(&Row) -> Option<Change> =
        |row| Some(row.total).filter(|&total| total != row.own && row.kind != "process");
    for (title, change) in [("Own", own), ("With callees", total)] {
        let changes = diff.rows.iter().filter_map(|row| Some((row, change(row)?)));
        let mut rows: Vec<_> = changes.filter(|(_, change)| change.old != change.new).collect();
        rows.sort_by_key(|(_, change)| std::cmp::Reverse(change.new.abs_diff(change.old)));
        let cells = rows.into_iter().take(SHOWN).map(|(row, change)| {
            let amount = |value: u64| Cell::Quantity(value as f64, diff.unit, false);
            let sign = if change.new > change.old { '+' } else { '-' };
            vec![
                amount(change.old),
                amount(change.new),
                Cell::Signed(format!(
                    "{sign}{}",
                    units::quantity(change.difference().abs(), diff.unit)
                )),
                Cell::Signed(format!(
                    "{}{}",
                    if change.is_significant() { "" } else { "~" },
                    growth(change)
                )),
                Cell::text(row.kind),
                Cell::name(&row.name),
            ]
        });
        let title = format!("{title} (~ is within the noise)");
        section(output, &title, &["old", "new", "change", "growth", "kind", "name"], cells)?;
    }
    Ok(())
}
