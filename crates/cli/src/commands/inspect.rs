//! `emberline inspect`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use clap::Args;
use emberline_capture::Launch;
use emberline_formats::gpu_binary::{self, CodeObject};
use emberline_formats::text::printable;
use emberline_symbols::{FileBytes, demangle};
use regex_lite::Regex;
use serde_json::json;

use super::kernels::{LAUNCH_COLUMNS, launch_cells};
use crate::output::write_to;
use crate::sheet::{self, Cell};

#[derive(Args)]
pub struct Inspect {
    /// A cubin, a fatbin, an AMD code object, a program or library, or a folder of saved modules
    binary: PathBuf,
    /// Threads in a block [default: what the kernel requires, or else up to 256]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    block: Option<u32>,
    /// Only the kernels whose name matches, and with --disassemble the modules that hold them
    #[arg(long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// Print JSON
    #[arg(long, conflicts_with_all = ["csv", "disassemble"])]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "disassemble")]
    csv: bool,
    /// Print the machine code, through nvdisasm or llvm-objdump
    #[arg(long)]
    disassemble: bool,
}

struct Row {
    name: String,
    symbol: String,
    target: String,
    launch: Launch,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        write_to(None, |output| {
            let (mut rows, mut passed_over, mut outcome) = (Vec::new(), 0, Ok(()));
            for path in files(&self.binary).with_context(|| self.binary.display().to_string())? {
                let mut found = |mut code: CodeObject| {
                    if let Some(pattern) = &self.kernel {
                        let before = code.kernels.len();
                        code.kernels.retain(|kernel| pattern.is_match(&demangle(&kernel.symbol)));
                        passed_over += before - code.kernels.len();
                    }
                    if self.disassemble && outcome.is_ok() && !code.kernels.is_empty() {
                        outcome = disassemble(&code, output);
                    }
                    rows.extend(code.kernels.into_iter().map(|kernel| Row {
                        name: demangle(&kernel.symbol).into(),
                        symbol: kernel.symbol,
                        target: code.target.clone(),
                        launch: kernel.launch,
                    }));
                };
                let mut read = || {
                    anyhow::Ok(gpu_binary::read(
                        &FileBytes::map(&File::open(&path)?)?,
                        self.block,
                        &mut found,
                    )?)
                };
                read().with_context(|| path.display().to_string())?;
            }
            if rows.is_empty() && passed_over > 0 {
                bail!("no kernel of {} matches --kernel", self.binary.display());
            }
            if rows.is_empty() {
                bail!(
                    "{} holds no kernel in machine code; for PTX or code made at run time, use `record --save-modules`",
                    self.binary.display()
                );
            }
            rows.sort_by(|a, b| (&a.name, &a.target).cmp(&(&b.name, &b.target)));
            match (self.disassemble, self.json) {
                (true, _) => outcome,
                (_, true) => Ok(writeln!(
                    output,
                    "{:#}",
                    json!({ "kernels": rows.iter().map(Row::json).collect::<Vec<_>>() })
                )?),
                _ => {
                    let first = [("kernel", "kernel"), ("target", "target")];
                    let columns = [&first[..], &LAUNCH_COLUMNS, &[("symbol", "")]].concat();
                    sheet::write_named(output, self.csv, columns, rows.iter().map(Row::cells))
                }
            }
        })
    }
}

impl Row {
    fn cells(&self) -> Vec<Cell<'_>> {
        let first = [Cell::name(&self.name), Cell::text(&self.target)].into_iter();
        first.chain(launch_cells(Some(&self.launch))).chain([Cell::text(&self.symbol)]).collect()
    }

    fn json(&self) -> serde_json::Value {
        let (launch, occupancy) = (&self.launch, self.launch.occupancy.as_ref());
        json!({
            "name": self.name,
            "symbol": self.symbol,
            "target": self.target,
            "block": launch.block,
            "registers": launch.registers,
            "scalar_registers": launch.scalar_registers,
            "accumulation_registers": launch.accumulation_registers,
            "shared_bytes": launch.shared_bytes,
            "local_bytes": launch.local_bytes,
            "occupancy": occupancy.map(|occupancy| occupancy.fraction()),
            "waves": occupancy.map(|occupancy| occupancy.waves()),
            "limiter": occupancy.map(|occupancy| occupancy.limiter().name()),
        })
    }
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut paths =
        path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.extension().is_some_and(|extension| {
            ["cubin", "fatbin", "hsaco", "co"].iter().any(|known| extension == *known)
        })
    });
    paths.sort();
    Ok(paths)
}

fn disassemble(code: &CodeObject, output: &mut dyn Write) -> Result<()> {
    let (mut file, (programs, options)) = (tempfile::NamedTempFile::new()?, code.disassemblers);
    file.write_all(code.bytes)?;
    let mut attempts = programs
        .iter()
        .map(|program| (program, Command::new(program).args(options).arg(file.path()).output()));
    let Some((program, result)) = attempts.find(|(_, result)| {
        !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }) else {
        bail!(
            "the code for {} needs one of these to be installed: {}",
            code.target,
            programs.join(", ")
        );
    };
    let result = result.with_context(|| program.to_string())?;
    if !result.status.success() {
        bail!("{program} failed: {}", String::from_utf8_lossy(&result.stderr).trim());
    }
    writeln!(output, "// {}", printable(&code.target))?;
    String::from_utf8_lossy(&result.stdout)
        .lines()
        .try_for_each(|line| Ok(writeln!(output, "{}", printable(&line.replace('\t', "    ")))?))
}
