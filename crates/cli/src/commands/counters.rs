//! `emberline counters`.

use std::io::Write;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use emberline_capture::Unit;
use emberline_counters::names::SETS;
use emberline_counters::offers::{self, Offer};
use emberline_formats::text::printable;

use crate::counting;
use crate::output::{say, write_to};
use crate::sheet::{Cell, section};

#[derive(Args)]
pub struct Counters {
    /// List the counters, the vendor's own too, whose name or description holds this
    #[arg(conflicts_with = "passes")]
    text: Option<String>,
    /// Say how many passes these counters need
    #[arg(long, value_name = "SET|A,B|@FILE")]
    passes: Option<String>,
    /// Ask about this NVIDIA chip, such as GH100, in place of the machine's GPUs
    #[arg(long, value_name = "NAME")]
    chip: Option<String>,
}

impl Counters {
    pub fn run(self) -> Result<()> {
        let wanted =
            self.passes.as_deref().map(|choice| counting::parse(choice, true)).transpose()?;
        let all = self
            .chip
            .as_deref()
            .map_or_else(|| counting::offers(None), |chip| offers::compute(None, Some(chip)));
        let (offers, causes): (Vec<_>, Vec<_>) = (
            all.iter().flatten().collect(),
            all.iter().filter_map(|one| one.as_ref().err()).collect(),
        );
        if offers.is_empty() && (wanted.is_some() || self.chip.is_some()) {
            bail!("{}", causes.first().map_or("there is no GPU with counters here", |cause| cause));
        }
        causes
            .iter()
            .for_each(|cause| say(&printable(&format!("Some counters are not listed: {cause}."))));
        if let Some(wanted) = &wanted {
            counting::check(wanted, || &all).map_err(|refusal| anyhow!(refusal))?;
            return write_to(None, |output| {
                offers.iter().try_for_each(|offer| passes(&***offer, wanted, output))
            });
        }
        write_to(None, |output| {
            if offers.is_empty() {
                writeln!(output, "There is no GPU with counters here.")?;
            }
            offers.iter().try_for_each(|offer| self.list(&***offer, output))?;
            let sets = SETS
                .iter()
                .filter(|_| self.text.is_none())
                .map(|(name, names)| vec![Cell::text(*name), Cell::text(names.join(", "))]);
            section(
                output,
                "Sets. `emberline counters TEXT` searches the vendor's own counters too.",
                &["set", "counters"],
                sets,
            )
        })
    }

    fn list(&self, offer: &dyn Offer, output: &mut dyn Write) -> Result<()> {
        let text = self.text.as_deref().unwrap_or_default().to_lowercase();
        let counters = offer.counters(self.text.is_some()).into_iter();
        let found = counters.filter(|one| {
            [&one.name, &one.description].iter().any(|field| field.to_lowercase().contains(&text))
        });
        let rows = found.map(|counter| {
            let unit = match counter.unit {
                Unit::Count => "count",
                Unit::Nanoseconds => "ns",
                Unit::Bytes => "bytes",
                Unit::BytesPerSecond => "bytes/s",
                Unit::Percent => "%",
            };
            vec![Cell::text(counter.name), Cell::text(unit), Cell::text(counter.description)]
        });
        section(output, &offer.title(), &["counter", "unit", "description"], rows)
    }
}

fn passes(offer: &dyn Offer, wanted: &[String], output: &mut dyn Write) -> Result<()> {
    let lacking: Vec<&str> =
        wanted.iter().map(String::as_str).filter(|name| !offer.has(name)).collect();
    let mut line = match offer.passes(wanted) {
        None => "none of them".into(),
        Some(1) => "1 pass".into(),
        Some(count) => format!("{count} passes"),
    };
    if (1..wanted.len()).contains(&lacking.len()) {
        line += &format!(", without {}", lacking.join(", "));
    }
    match offer.sampled(wanted) {
        sampled if sampled.is_empty() => {}
        sampled if sampled.len() == wanted.len() => line += "; all can be sampled",
        sampled => line += &format!("; sampling has room for {}", sampled.join(", ")),
    }
    Ok(writeln!(output, "{}", printable(&format!("{}: {line}", offer.title())))?)
}
