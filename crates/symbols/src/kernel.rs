//! Names of the running kernel's functions.
//!
//! The kernel takes some 50 ms to print `/proc/kallsyms`, so a sorted copy is kept in the cache
//! folder for as long as the machine stays up with the same modules.

use crate::{FileBytes, cache_folder, debug_files, save_in_cache};

const ADDRESS_DIGITS: usize = 16;

/// A line that identifies the kernel, then lines of an address and a name, sorted.
pub(crate) struct KernelSymbols(FileBytes);

impl KernelSymbols {
    /// `None` where the addresses are hidden from this user.
    pub fn load() -> Option<Self> {
        let identity = identity();
        let copy = cache_folder().ok().map(|folder| folder.join("kernel-symbols"));
        let cached = copy.as_deref().and_then(debug_files::map);
        if let Some(bytes) = cached.filter(|bytes| bytes.starts_with(identity.as_bytes())) {
            return Some(Self(bytes));
        }
        let text = sorted(identity, &std::fs::read_to_string("/proc/kallsyms").ok()?)?;
        // Without the copy, the next run only takes longer.
        let _ = copy.map(|path| save_in_cache(&path, &text));
        Some(Self(FileBytes::Owned(text)))
    }

    pub fn name(&self, address: u64) -> Option<String> {
        let wanted = format!("{address:016x}");
        let mut lines = &self.0[self.0.iter().position(|&byte| byte == b'\n')? + 1..];
        let mut nearest = None;
        while !lines.is_empty() {
            let middle = lines[..lines.len() / 2]
                .iter()
                .rposition(|&byte| byte == b'\n')
                .map_or(0, |at| at + 1);
            let line = lines[middle..].split(|&byte| byte == b'\n').next()?;
            let (start, name) = line.split_at_checked(ADDRESS_DIGITS)?;
            if start <= wanted.as_bytes() {
                (nearest, lines) = (Some(name), lines.get(middle + line.len() + 1..)?);
            } else {
                lines = &lines[..middle];
            }
        }
        Some(crate::demangle(&String::from_utf8_lossy(nearest?)).into_owned())
    }
}

fn identity() -> String {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let mut modules = crc32fast::Hasher::new();
    for line in read("/proc/modules").lines() {
        // The other fields count a module's users.
        let place = line.split(' ').enumerate().filter(|&(field, _)| field == 0 || field == 5);
        place.for_each(|(_, text)| modules.update(text.as_bytes()));
    }
    format!("{} {:x}\n", read("/proc/sys/kernel/random/boot_id").trim(), modules.finalize())
}

fn sorted(identity: String, kallsyms: &str) -> Option<Vec<u8>> {
    let mut functions: Vec<_> = kallsyms
        .lines()
        .filter_map(|line| {
            let (address, rest) = line.split_at_checked(ADDRESS_DIGITS)?;
            let (kind, name) = rest.split_at_checked(3)?;
            let is_function =
                matches!(kind, " t " | " T " | " w " | " W ") && !name.starts_with("__pfx_");
            (is_function && !address.starts_with("0000"))
                .then(|| (address, name.split('\t').next().unwrap_or(name)))
        })
        .collect();
    functions.sort_by_key(|&(address, _)| address);
    let mut text = identity;
    text.extend(functions.iter().flat_map(|&(address, name)| [address, name, "\n"]));
    (!functions.is_empty()).then(|| text.into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_belongs_to_the_nearest_function_below() {
        let kallsyms = "ffffffff81000080 T entry\nffffffffc0001000 t probe.cold\t[driver]\n\
                        ffffffff81000000 T start\nffffffff81000090 D data\n";
        let symbols = KernelSymbols(FileBytes::Owned(sorted("id\n".into(), kallsyms).unwrap()));
        let names = [0x80ff_ffff, 0x8100_0000, 0x8100_007f, 0x8100_0098, 0xc000_1004]
            .map(|low: u64| symbols.name(0xffff_ffff << 32 | low).unwrap_or_default());
        assert_eq!(names, ["", "start", "start", "entry", "probe"]);
        assert!(sorted("id\n".into(), "0000000000000000 T hidden\n").is_none());
    }
}
