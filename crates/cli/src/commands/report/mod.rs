//! `emberline report`.

mod gpu;
mod memory;
mod ranks;

use std::io::Write;

use anyhow::Result;
use clap::Args;
use emberline_formats::text::printable;
use emberline_profile::summary::{Cost, Cpu, Function};
use emberline_profile::{Place, Summary, units};
pub use gpu::frame_times;

use crate::inputs::{INCOMPLETE, Inputs};
use crate::output::write_to;
use crate::sheet::{Cell, section};

#[derive(Args)]
pub struct Report {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: Inputs,
}

impl Report {
    pub fn run(self) -> Result<()> {
        let selection = self.inputs.select()?;
        let summary = Summary::new(&selection);
        write_to(None, |output| {
            if !self.json {
                return write_text(&summary, output);
            }
            serde_json::to_writer_pretty(&mut *output, &summary)?;
            Ok(writeln!(output)?)
        })
    }
}

/// Those that are not zero, as a list.
pub fn losses<'a>(losses: impl Iterator<Item = (&'a str, u64)>) -> Option<String> {
    let listed: Vec<_> = losses
        .filter(|&(_, count)| count > 0)
        .map(|(kind, count)| format!("{} {kind}", units::count(count)))
        .collect();
    (!listed.is_empty()).then(|| listed.join(", "))
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", units::count(count), if count == 1 { one } else { many })
}

fn place_cells<'a>(place: &Place<'a>) -> [Cell<'a>; 2] {
    [
        Cell::name(place.function),
        Cell::or_empty(Some(place.source()).filter(|source| !source.is_empty()), Cell::text),
    ]
}

/// A table of `costs`, with their shares of `whole`.
fn cost_section(
    output: &mut dyn Write,
    title: &str,
    costs: &[Cost],
    cell: fn(u64) -> Cell<'static>,
    heading: &str,
    whole: u64,
) -> Result<()> {
    let rows = costs.iter().map(|cost| {
        [cell(cost.value), Cell::share(cost.value, whole)]
            .into_iter()
            .chain(place_cells(&cost.place))
            .collect()
    });
    section(output, title, &[heading, "share", "function", "line"], rows)
}

pub fn write_text(summary: &Summary, output: &mut dyn Write) -> Result<()> {
    writeln!(output, "{}", printable(&summary.command.join(" ")))?;
    let mut facts =
        Vec::from_iter((summary.duration > 0).then(|| units::duration(summary.duration)));
    facts.extend([
        counted(summary.processes as u64, "process", "processes"),
        counted(summary.threads as u64, "thread", "threads"),
    ]);
    facts.extend(
        Some(summary.totals["samples"])
            .filter(|&samples| samples > 0)
            .map(|samples| counted(samples, "sample", "samples")),
    );
    for metric in ["cpu-time", "gpu-time"].into_iter().filter(|&metric| summary.totals[metric] > 0)
    {
        facts.push(format!("{metric} {}", units::duration(summary.totals[metric])));
    }
    writeln!(output, "{}", facts.join(", "))?;
    let losses = losses(summary.losses.iter().map(|(&kind, &count)| (kind, count)))
        .map(|losses| format!("Missing or invalid: {losses}."));
    let cautions = (!summary.complete).then_some(INCOMPLETE).into_iter().chain(losses.as_deref());
    list(output, "Notes", cautions.chain(summary.notes.iter().map(String::as_str)))?;
    list(output, "Findings", summary.findings.iter().map(|finding| finding.text.as_str()))?;
    ranks::write(&summary.ranks, output)?;
    if summary.events.len() > 1 {
        let rows = summary.events.iter().map(|event| {
            vec![Cell::Count(event.samples), Cell::Count(event.period), Cell::name(event.name)]
        });
        section(output, "Events", &["samples", "total", "event"], rows)?;
    }
    summary.cpu.iter().try_for_each(|cpu| write_cpu(cpu, output))?;
    let wall_time = summary.totals.get("wall-time").copied().unwrap_or(0);
    let blocked = &summary.blocked
        [..summary.blocked.partition_point(|cost| cost.value > wall_time / 200).min(5)];
    cost_section(
        output,
        "Blocked, as a share of all threads' wall-time",
        blocked,
        Cell::Time,
        "time",
        wall_time,
    )?;
    gpu::write(summary, output)?;
    memory::write(summary, output)
}

fn list<'a>(
    output: &mut dyn Write,
    title: &str,
    items: impl Iterator<Item = &'a str>,
) -> Result<()> {
    for (number, item) in items.enumerate() {
        if number == 0 {
            writeln!(output, "\n{title}")?;
        }
        writeln!(output, "  - {}", printable(item))?;
    }
    Ok(())
}

fn write_cpu(cpu: &Cpu, output: &mut dyn Write) -> Result<()> {
    let amount = |value| Cell::Quantity(value as f64, cpu.unit, false);
    for (title, functions, by_own) in
        [("own", &cpu.functions, true), ("total", &cpu.callers, false)]
    {
        let row = |one: &Function| {
            let value = if by_own { one.own } else { one.total };
            vec![
                amount(value),
                Cell::share(one.own, cpu.total),
                Cell::share(one.total, cpu.total),
                Cell::name(one.function.clone()),
            ]
        };
        section(
            output,
            &format!("Functions by {title} {}", cpu.metric),
            &[&cpu.metric, "self", "total", "function"],
            functions.iter().map(row),
        )?;
    }
    let rows = cpu.lines.iter().map(|line| {
        [amount(line.own), Cell::share(line.own, cpu.total)]
            .into_iter()
            .chain(place_cells(&line.place))
            .collect()
    });
    section(output, "Hottest lines", &[&cpu.metric, "self", "function", "line"], rows)
}
