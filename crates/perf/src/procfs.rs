//! What perf would have told of a process that was already running, read from `/proc`.

use emberline_capture::{ProcessId, Writer};

use crate::{Converter, Mmap};

impl Converter {
    /// Learns the code that `process` has mapped now.
    pub fn read_mappings(&mut self, process: ProcessId, writer: &mut Writer) {
        let pid = self.tasks.pid(process);
        let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        for mapping in
            maps.split(|&byte| byte == b'\n').filter_map(|line| executable_mapping(pid, line))
        {
            let known = self.tasks.space(process).find(mapping.start);
            if known.is_none_or(|known| (known.start, known.end) != (mapping.start, mapping.end)) {
                self.map(process, &mapping, writer);
            }
        }
    }
}

/// A line is `start-end permissions offset device inode path`.
fn executable_mapping(pid: u32, line: &[u8]) -> Option<Mmap<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || std::str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    text().filter(|permissions| permissions.contains('x'))?;
    let (offset, _device, inode) = (hex(text()?)?, text()?, text()?.parse().ok()?);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mmap { pid, start: hex(start)?, end: hex(end)?, offset, path, build_id: &[], inode })
}
