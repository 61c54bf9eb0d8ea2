//! The contents of an ELF section, which may be compressed.
//!
//! Unpacking the C library's debug information would be the largest cost of a short recording. The
//! system's files seldom change, so their sections are kept unpacked in the user's cache.

use std::borrow::Cow;
use std::fs::File;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Duration, SystemTime};

use object::{CompressedData, CompressionFormat, Object, ObjectSection};

use crate::binary::Elf;
use crate::{FileBytes, cache_folder, debug_files, save_in_cache};

/// A header can claim any size.
const MOST_BYTES: u64 = 16 << 30;
const WORTH_KEEPING: RangeInclusive<u64> = 128 << 10..=32 << 20;
/// A kept section is removed when it has not been used for so long.
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

fn packed<'a>(elf: &Elf<'a>, name: &str) -> Option<CompressedData<'a>> {
    let data = elf.section_by_name(name)?.compressed_data().ok()?;
    let believable = MOST_BYTES.min(1000 * (data.data.len() as u64 + 1000));
    (data.uncompressed_size <= believable).then_some(data)
}

fn unpack(data: CompressedData<'_>) -> Option<Cow<'_, [u8]>> {
    if data.format != CompressionFormat::Zlib {
        return data.decompress().ok();
    }
    let (mut bytes, length) = (Vec::new(), data.uncompressed_size as usize);
    bytes.try_reserve_exact(length).ok()?;
    bytes.resize(length, 0);
    let written = libdeflater::Decompressor::new().zlib_decompress(data.data, &mut bytes).ok()?;
    (written == length).then_some(bytes.into())
}

pub(crate) fn section<'a>(elf: &Elf<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    unpack(packed(elf, name)?)
}

/// A section of one of the system's files, if it is of those that are kept.
pub(crate) fn kept_section(elf: &Elf, name: &str) -> Option<FileBytes> {
    let data = packed(elf, name).filter(|data| {
        data.format == CompressionFormat::Zlib && WORTH_KEEPING.contains(&data.uncompressed_size)
    })?;
    let id = debug_files::hex(elf.build_id().ok()??);
    through(&cache_folder().ok()?.join("sections"), &(id + name), data)
}

fn through(folder: &Path, name: &str, data: CompressedData) -> Option<FileBytes> {
    let kept = File::open(folder.join(name)).ok().and_then(|file| {
        let _ = file.set_modified(SystemTime::now());
        FileBytes::map(&file).ok()
    });
    // A zlib stream ends with the checksum of what it unpacks to.
    let is_whole = |bytes: &FileBytes| {
        bytes.len() as u64 == data.uncompressed_size
            && data.data.ends_with(&libdeflater::adler32(bytes).to_be_bytes())
    };
    kept.filter(is_whole).or_else(|| {
        let bytes = unpack(data)?.into_owned();
        // Without room for it, the next recording unpacks it again.
        let _ = keep(folder, name, &bytes);
        Some(FileBytes::Owned(bytes))
    })
}

fn keep(folder: &Path, name: &str, bytes: &[u8]) -> std::io::Result<()> {
    for other in folder.read_dir().into_iter().flatten().flatten() {
        let used = other.metadata().and_then(|about| about.modified());
        if used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
            std::fs::remove_file(other.path())?;
        }
    }
    save_in_cache(&folder.join(name), bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_section_is_used_only_while_it_is_whole_and_old_ones_go() {
        let (folder, truth) = (tempfile::tempdir().unwrap(), b"some lines".repeat(1000));
        let mut packed = vec![0; truth.len()];
        let mut compressor = libdeflater::Compressor::new(Default::default());
        let length = compressor.zlib_compress(&truth, &mut packed).unwrap();
        let (format, uncompressed_size) = (CompressionFormat::Zlib, truth.len() as u64);
        let data = CompressedData { format, data: &packed[..length], uncompressed_size };
        let is_from_cache = || {
            let bytes = through(folder.path(), "lines", data).unwrap();
            assert_eq!(*bytes, *truth);
            matches!(bytes, FileBytes::Mapped(_))
        };
        let old = folder.path().join("old");
        File::create(&old).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!([is_from_cache(), is_from_cache(), old.exists()], [false, true, false]);
        for damaged in [&truth[..100], &vec![0; truth.len()]] {
            std::fs::write(folder.path().join("lines"), damaged).unwrap();
            assert_eq!([is_from_cache(), is_from_cache()], [false, true]);
        }
    }
}
