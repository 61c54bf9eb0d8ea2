//! `emberline pause` and `emberline resume`.

use anyhow::{Result, bail};
use clap::Args;
use emberline_record::PAUSE_SIGNAL;

#[derive(Args)]
pub struct Recorders {
    /// The recorder, or any process beneath it [default: the one above this command, or else all of yours]
    pid: Option<u32>,
}

fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.split_whitespace().next()?.to_owned()))
}

/// Any other process would die of the signal, so it must be seen to block it as a recorder does.
fn is_recorder(pid: u32) -> bool {
    let blocked = status_field(pid, "SigBlk:").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    let is_ours = |field| {
        status_field(pid, field)
            .is_some_and(|value| Some(value) == status_field(std::process::id(), field))
    };
    blocked.is_some_and(|mask| mask >> (PAUSE_SIGNAL - 1) & 1 == 1)
        && is_ours("Name:")
        && is_ours("Uid:")
}

fn recorder_above(pid: u32) -> Option<u32> {
    std::iter::successors(Some(pid), |&pid| status_field(pid, "PPid:")?.parse().ok())
        .find(|&pid| is_recorder(pid))
}

impl Recorders {
    pub fn signal(self, signal: libc::c_int) -> Result<()> {
        let mut recorders =
            Vec::from_iter(recorder_above(self.pid.unwrap_or_else(std::process::id)));
        if recorders.is_empty() && self.pid.is_none() {
            let processes = std::fs::read_dir("/proc")?
                .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
            recorders.extend(processes.filter(|&pid| is_recorder(pid)));
        }
        if recorders.is_empty() {
            bail!(
                "no `emberline record` of yours is running{}",
                self.pid.map_or(String::new(), |pid| format!(" as or above process {pid}"))
            );
        }
        // SAFETY: the call touches no memory.
        recorders.into_iter().for_each(|pid| _ = unsafe { libc::kill(pid as i32, signal) });
        Ok(())
    }
}
