//! Reads perf.data, as `perf record` writes it to a file or to a pipe.
//!
//! `stream` cuts the data into records and puts them in order of time, holding only the few
//! megabytes that perf may have written out of order. `samples` hands them to the same converter
//! that live recordings use. The format is in Linux's `perf.data-file-format.txt`.

mod description;
mod events;
mod foreign;
mod heap;
mod samples;
mod stream;
mod tracepoints;

use std::io::{self, Read, Seek, SeekFrom, Write};

use description::Description;
use emberline_capture::Writer;

use crate::record::Fields;

const MAGIC: &[u8] = b"PERFILE2";
const BIG_ENDIAN_MAGIC: &[u8] = b"2ELIFREP";
const FIRST_MAGIC: &[u8] = b"PERFFILE";
const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;
/// The most that one part of the description may hold.
const MOST_SECTION_BYTES: u64 = 256 << 20;

/// Why a perf.data file gives nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is of a kind that is not supported.
    #[error("{0}; convert it with `perf script | stackcollapse-perf.pl` where it was recorded")]
    Unsupported(&'static str),
    /// It ends too early, or makes no sense.
    #[error("the perf.data file is cut or damaged before its first sample; record it again")]
    Damaged,
    /// It is sound, but empty.
    #[error("the perf.data file has no samples; record for longer, or with another event")]
    NoSamples,
}

/// Whether a file that begins with `bytes` is perf.data.
pub fn is_perf_data(bytes: &[u8]) -> bool {
    [MAGIC, BIG_ENDIAN_MAGIC, FIRST_MAGIC].iter().any(|magic| bytes.starts_with(magic))
}

/// Converts `input`, which the user calls `name`, to a capture in `output`. Gives the unfinished
/// writer, and whether the file was whole.
pub fn read(
    mut input: impl Read + Seek,
    name: &str,
    output: impl Write + Send + 'static,
) -> Result<(Writer, bool), Error> {
    let mut header = Vec::new();
    input.rewind()?;
    input.by_ref().take(FILE_HEADER_BYTES).read_to_end(&mut header)?;
    if header.starts_with(BIG_ENDIAN_MAGIC) {
        return Err(Error::Unsupported("the perf.data file is from a big-endian machine"));
    } else if header.starts_with(FIRST_MAGIC) {
        return Err(Error::Unsupported("the perf.data file is from before Linux 3.4"));
    }
    let mut description = Description::default();
    let (start, length) = describe(&header, &mut input, &mut description).ok_or(Error::Damaged)?;
    if description.is_split {
        return Err(Error::Unsupported("`perf record --threads` split this recording"));
    }
    input.seek(SeekFrom::Start(start))?;
    let mut samples = samples::Samples::new(description, name, Box::new(output));
    let mut data = input.take(length.unwrap_or(u64::MAX));
    let is_sound = stream::read(&mut data, &mut samples)?;
    samples.finish(is_sound && (length.is_none() || data.limit() == 0))
}

/// Reads all that lies outside the data. Gives the start of that, and its length if known.
fn describe(
    header: &[u8],
    input: &mut (impl Read + Seek),
    description: &mut Description,
) -> Option<(u64, Option<u64>)> {
    let mut fields = Fields(header.get(MAGIC.len()..)?);
    let header_bytes = fields.u64()?;
    if header_bytes == PIPE_HEADER_BYTES {
        return Some((header_bytes, None));
    }
    let file_bytes = input.seek(SeekFrom::End(0)).ok()?;
    // Sections may overlap in a damaged file, and must not add up to more than it has.
    let mut allowance = file_bytes;
    let mut section = |offset: u64, size: u64| {
        allowance = allowance.checked_sub(size).filter(|_| size <= MOST_SECTION_BYTES)?;
        let mut bytes = vec![0; size as usize];
        input.seek(SeekFrom::Start(offset)).and_then(|_| input.read_exact(&mut bytes)).ok()?;
        Some(bytes)
    };
    let entry_bytes = usize::try_from(fields.u64()?).ok().filter(|&bytes| bytes > 16)?;
    for entry in section(fields.u64()?, fields.u64()?)?.chunks_exact(entry_bytes) {
        let (attribute, ids) = entry.split_at(entry_bytes - 16);
        let mut ids = Fields(ids);
        description.events.add(attribute, &section(ids.u64()?, ids.u64()?)?)?;
    }
    let (start, length) = (fields.u64()?, fields.u64()?);
    let _event_types = fields.words(2)?;
    let present = fields.words(4).filter(|_| header_bytes >= FILE_HEADER_BYTES).unwrap_or_default();
    let has = |bit: &u64| present.get(*bit as usize / 64).is_some_and(|w| w >> (bit % 64) & 1 == 1);
    let features: Vec<u64> = (0..256).filter(has).collect();
    // perf writes the length and the features last, so one that was killed leaves neither.
    let table = (length > 0)
        .then(|| section(start.checked_add(length)?, 16 * features.len() as u64))
        .flatten();
    description.is_damaged = table.is_none();
    let mut table = Fields(table.as_deref().unwrap_or_default());
    for feature in features {
        match table.u64().zip(table.u64()).and_then(|(offset, size)| section(offset, size)) {
            Some(bytes) => description.feature(feature, &bytes),
            None => description.is_damaged = true,
        }
    }
    (start <= file_bytes).then_some((start, Some(length).filter(|&length| length > 0)))
}
