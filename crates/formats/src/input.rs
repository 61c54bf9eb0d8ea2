//! Opens the inputs of a reading command, each known by its content.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use emberline_capture::{Capture, is_capture};
use emberline_perf::file::is_perf_data;
use emberline_profile::Profile;
use emberline_symbols::FileBytes;
use flate2::read::MultiGzDecoder;
use rayon::prelude::*;
use tempfile::NamedTempFile;

use crate::import::{Cause, Import, chrome, folded, nsight, pprof, rocprof};

/// A format is known by this much of a file.
const HEAD_BYTES: u64 = 16 << 10;
/// The most that is unpacked to a temporary file, for a format that is not read from front to back.
const MOST_UNPACKED_BYTES: u64 = 64 << 30;

const GZIP: &[u8] = b"\x1f\x8b";
/// Files that people have at hand, with what to do about each.
const UNREADABLE: [(&[u8], &str); 7] = [
    (GZIP, "it is gzipped twice; unpack it with gunzip"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it with unzstd"),
    (b"\xfd7zXZ", "it is compressed with xz; unpack it with unxz"),
    (b"BZh91AY", "it is compressed with bzip2; unpack it with bunzip2"),
    (b"PK\x03\x04", "it is a zip archive or a spreadsheet; unpack it, or save it as CSV"),
    (b"\x7fELF", "it is a program; record it with `emberline record -- PROGRAM`"),
    (b"NVIDIA Tegra Profiler", "it is an Nsight report; convert it with `nsys export -t sqlite`"),
];

/// Why an input cannot be opened.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct OpenError {
    path: PathBuf,
    cause: Cause,
}

/// One profile of all `inputs`, which are files or folders of captures.
pub fn open(inputs: &[PathBuf]) -> Result<Profile, OpenError> {
    open_with_progress(inputs, &|_, _| {})
}

/// Likewise. `progress` hears how many bytes have been imported, and of how many.
pub fn open_with_progress(
    inputs: &[PathBuf],
    progress: &(dyn Fn(u64, u64) + Sync),
) -> Result<Profile, OpenError> {
    let at = |path: &Path| {
        let path = path.to_owned();
        |cause| OpenError { path, cause }
    };
    let mut files = Vec::new();
    for input in inputs {
        files.extend(files_in(input).map_err(at(input))?);
    }
    let total = files.iter().filter_map(|path| path.metadata().ok()).map(|about| about.len()).sum();
    let done = AtomicU64::new(0);
    let count = |bytes| progress(done.fetch_add(bytes, Ordering::Relaxed).min(total), total);
    let read = |path: &PathBuf| read(path, &count).map_err(at(path));
    let captures: Result<_, _> = if files.len() > 4 {
        files.par_iter().map(read).collect()
    } else {
        files.iter().map(read).collect()
    };
    Ok(Profile::new(Capture::merge(captures?)))
}

/// A folder's captures or, if it has none, its traces: torch.profiler writes one for each rank.
fn files_in(input: &Path) -> Result<Vec<PathBuf>, Cause> {
    if !input.is_dir() {
        return Ok(vec![input.into()]);
    }
    let mut all =
        input.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    all.sort();
    let ending = |endings: &[&str]| {
        let is_wanted = |path: &&PathBuf| {
            endings.iter().any(|end| path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes()))
        };
        Some(all.iter().filter(is_wanted).cloned().collect())
            .filter(|files: &Vec<_>| !files.is_empty())
    };
    let files = ending(&[".ember"]).or_else(|| ending(&[".json", ".json.gz"]));
    files.ok_or_else(|| Cause::invalid("the folder has no .ember captures and no .json traces"))
}

/// A file that tells how much is read from it.
struct Counted<'a> {
    file: &'a File,
    count: &'a (dyn Fn(u64) + Sync),
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|&bytes| (self.count)(bytes as u64))
    }
}

impl Seek for Counted<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// The first bytes of a stream. One that fails after some will fail again for its importer.
fn head(input: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    match input.take(HEAD_BYTES).read_to_end(&mut head) {
        Err(error) if head.is_empty() => Err(error),
        _ => Ok(head),
    }
}

/// A stream whose first error is final. A gzip decoder reports a wrong checksum only once.
struct Fused<R>(R, Option<(io::ErrorKind, String)>);

impl<R: Read> Read for Fused<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some((kind, text)) = &self.1 {
            return Err(io::Error::new(*kind, text.clone()));
        }
        self.0.read(buffer).map_err(|error| {
            let (kind, text) =
                (error.kind(), format!("its gzip stream is cut or damaged ({error})"));
            self.1 = Some((kind, text.clone()));
            io::Error::new(kind, text)
        })
    }
}

fn read(path: &Path, count: &(dyn Fn(u64) + Sync)) -> Result<Capture, Cause> {
    let file = File::open(path)?;
    let mut input = Counted { file: &file, count };
    let start = head(&mut input)?;
    let is_plain = !start.starts_with(GZIP) && file.metadata()?.is_file();
    if is_plain && needs_file(&start) {
        return read_file(&start, Counted { file: &file, count }, path, path);
    }
    let is_packed = start.starts_with(GZIP);
    let mut input: Box<dyn Read + Send> = Box::new(Cursor::new(start).chain(input));
    if is_packed {
        input = Box::new(Fused(MultiGzDecoder::new(input), None));
    }
    let start = head(&mut input)?;
    let input = start.as_slice().chain(input);
    if !needs_file(&start) {
        return read_stream(&start, input, path)?.finish();
    }
    let (copy, damage) = unpack(input)?;
    let copied = Counted { file: copy.as_file(), count: &|_| {} };
    match (read_file(&start, copied, copy.path(), path), damage) {
        // What was unpacked seems whole, so some of it may be wrong.
        (Ok(capture), Some(damage)) if capture.is_complete() => Err(damage.into()),
        (Err(_), Some(damage)) => Err(damage.into()),
        (result, _) => result,
    }
}

fn needs_file(head: &[u8]) -> bool {
    is_capture(head) || is_perf_data(head) || nsight::is_sqlite(head)
}

/// A temporary file with all that `input` gives, and the error that ended that.
fn unpack(mut input: impl Read) -> Result<(NamedTempFile, Option<io::Error>), Cause> {
    let no_room = |error| {
        Cause::invalid(format!("cannot unpack it to a temporary file ({error}); set TMPDIR"))
    };
    let (mut copy, mut buffer, mut size) =
        (NamedTempFile::new().map_err(no_room)?, vec![0; 1 << 18], 0);
    while size <= MOST_UNPACKED_BYTES {
        let bytes = match input.read(&mut buffer) {
            Ok(bytes @ 1..) => bytes,
            ending => return Ok((copy, ending.err())),
        };
        io::Write::write_all(&mut copy, &buffer[..bytes]).map_err(no_room)?;
        size += bytes as u64;
    }
    Err(Cause::invalid("it unpacks to more than 64 GiB; give it as a plain file"))
}

fn read_file(head: &[u8], input: Counted, place: &Path, path: &Path) -> Result<Capture, Cause> {
    if is_capture(head) {
        Ok(Capture::read(FileBytes::map(input.file)?)?)
    } else if is_perf_data(head) {
        Import::of_perf_data(input, path)?.finish()
    } else {
        nsight::read(place, path)?.finish()
    }
}

fn read_stream(head: &[u8], input: impl Read + Send, path: &Path) -> Result<Import, Cause> {
    if let Some((_, advice)) = UNREADABLE.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(Cause::invalid(*advice));
    } else if head.is_empty() {
        return Err(Cause::invalid("the file is empty"));
    } else if pprof::is_pprof(head) {
        return pprof::read(input, path);
    }
    let mut start = String::new();
    decoded(head).read_to_string(&mut start)?;
    if chrome::is_json(&start) {
        chrome::read(decoded(input), path)
    } else if let Some(layout) = rocprof::layout(&start) {
        rocprof::read(decoded(input), layout, path)
    } else {
        folded::read(decoded(input), path)
    }
}

/// `input` as valid UTF-8 with no byte-order mark.
pub fn decoded(input: impl Read + Send) -> impl Read + Send {
    let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    builder.encoding(Some(encoding_rs::UTF_8)).bom_override(true);
    builder.build_with_buffer(input, vec![0; 1 << 16]).expect("the buffer holds a character")
}
