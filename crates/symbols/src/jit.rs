//! Names of code that was compiled at run time, from perf map files and jitdump files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use crate::Symbol;

/// How a file lists code.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum JitFormat {
    /// Lines of `START SIZE name`, in hexadecimal.
    Map,
    /// The binary records of the Linux tree's `jitdump-specification.txt`.
    Dump,
}

struct Source {
    file: File,
    format: JitFormat,
    unread: Vec<u8>,
    past_header: bool,
}

/// The code of one process. Its files are followed as they grow.
#[derive(Default)]
pub(crate) struct JitSymbols {
    sources: Vec<Source>,
    /// From a start to an end and a symbol.
    code: BTreeMap<u64, (u64, Symbol)>,
    /// From the start of code that is about to be listed to its place in the source.
    places: BTreeMap<u64, (String, u32)>,
}

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const CODE_DEBUG_INFO: u32 = 2;

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn long(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn text(bytes: &[u8], at: usize) -> Option<String> {
    Some(String::from_utf8_lossy(bytes.get(at..)?.split(|&byte| byte == 0).next()?).into())
}

impl JitSymbols {
    pub fn follow(&mut self, file: File, format: JitFormat) {
        self.sources.push(Source { file, format, unread: Vec::new(), past_header: false });
    }

    pub fn follows(&self, format: JitFormat) -> bool {
        self.sources.iter().any(|source| source.format == format)
    }

    /// Reads what has been added to the files.
    pub fn update(&mut self) {
        let mut sources = std::mem::take(&mut self.sources);
        for source in &mut sources {
            // What cannot be read now is tried again at the next update.
            let _ = source.file.read_to_end(&mut source.unread);
            let used = match source.format {
                JitFormat::Map => self.read_map(&source.unread),
                JitFormat::Dump => self.read_dump(&source.unread, &mut source.past_header),
            };
            source.unread.drain(..used);
        }
        self.sources = sources;
    }

    pub fn symbol(&self, address: u64) -> Option<&Symbol> {
        let (_, (end, symbol)) = self.code.range(..=address).next_back()?;
        (address < *end).then_some(symbol)
    }

    fn add(&mut self, start: u64, size: u64, symbol: Symbol) {
        let end = start.saturating_add(size);
        while let Some((&replaced, _)) = self.code.range(start..end).next() {
            self.code.remove(&replaced);
        }
        self.code.insert(start, (end, symbol));
    }

    fn read_map(&mut self, bytes: &[u8]) -> usize {
        let whole_lines = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        for line in String::from_utf8_lossy(&bytes[..whole_lines]).lines() {
            let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
            let fields =
                line.split_once(' ').and_then(|(start, rest)| Some((start, rest.split_once(' ')?)));
            if let Some((start, (size, name))) = fields
                && let (Some(start), Some(size)) = (number(start), number(size))
            {
                self.add(start, size, Symbol::named(name.into()));
            }
        }
        whole_lines
    }

    /// The header and each record give their own size, and may still be only half written.
    fn read_dump(&mut self, bytes: &[u8], past_header: &mut bool) -> usize {
        let mut used = 0;
        while let Some(size) = word(bytes, used + if *past_header { 4 } else { 8 })
            && let Some(record) = bytes[used..].get(..(size as usize).max(16))
        {
            if std::mem::replace(past_header, true) {
                self.read_record(record);
            }
            used += record.len();
        }
        used
    }

    fn read_record(&mut self, record: &[u8]) -> Option<()> {
        match word(record, 0)? {
            CODE_LOAD => {
                let start = long(record, 32)?;
                let (file, line) = self.places.remove(&start).unwrap_or_default();
                self.add(
                    start,
                    long(record, 40)?,
                    Symbol { function: text(record, 56)?, file, line },
                );
            }
            CODE_MOVE => {
                let (_, symbol) = self.code.get(&long(record, 32)?)?.clone();
                self.add(long(record, 40)?, long(record, 48)?, symbol);
            }
            CODE_DEBUG_INFO => {
                self.places.insert(long(record, 16)?, (text(record, 48)?, word(record, 40)?));
            }
            _ => {}
        }
        Some(())
    }
}
