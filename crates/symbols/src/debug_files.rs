//! Finds debug information that is kept apart from its binary.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::FileBytes;
use crate::binary::{Elf, build_id};

pub(crate) const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// Opens `path` only if it is a regular file: the name may come from a foreign profile.
pub(crate) fn open_regular(path: &Path) -> Option<File> {
    path.metadata().ok().filter(|about| about.is_file())?;
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()
}

pub(crate) fn map(path: &Path) -> Option<FileBytes> {
    FileBytes::map(&open_regular(path)?).ok()
}

/// A build id as it stands in the names of files.
pub(crate) fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where distributions, debuginfod and perf keep files by their build id. `what` is `debug` or `elf`.
pub(crate) fn paths_by_id(id: &[u8], what: &str) -> Vec<PathBuf> {
    let hex = hex(id);
    let Some((first, rest)) = hex.split_at_checked(2) else { return Vec::new() };
    let home = PathBuf::from(std::env::var_os("HOME").unwrap_or_default());
    let mut paths = vec![home.join(format!(".debug/.build-id/{first}/{rest}/{what}"))];
    if what == "debug" {
        paths.insert(0, format!("{SYSTEM_FOLDER}/.build-id/{first}/{rest}.debug").into());
        paths.push(home.join(format!(".cache/debuginfod_client/{hex}/debuginfo")));
    }
    paths
}

/// The debug file for the binary at `path`, by its build id or its `.gnu_debuglink`.
pub(crate) fn separate(elf: &Elf, path: &Path) -> Option<(PathBuf, FileBytes)> {
    let id = elf.build_id().ok().flatten();
    let link = elf.gnu_debuglink().ok().flatten();
    let mut paths = paths_by_id(id.unwrap_or_default(), "debug");
    if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
        let mirror = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.to_owned(), folder.join(".debug"), mirror];
        paths.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    first(paths.into_iter().filter(|other| other != path), |bytes| match id {
        Some(_) => build_id(bytes) == id,
        None => link.is_some_and(|(_, checksum)| crc32fast::hash(bytes) == checksum),
    })
}

/// The file that `dwz` made for what the debug file at `path` shares with others.
pub(crate) fn supplement(elf: &Elf, path: &Path) -> Option<FileBytes> {
    let (name, id) = elf.gnu_debugaltlink().ok()??;
    let beside =
        path.canonicalize().unwrap_or_default().with_file_name("").join(OsStr::from_bytes(name));
    let paths = std::iter::once(beside).chain(paths_by_id(id, "debug"));
    first(paths, |bytes| build_id(bytes) == Some(id)).map(|(_, bytes)| bytes)
}

fn first(
    mut paths: impl Iterator<Item = PathBuf>,
    matches: impl Fn(&[u8]) -> bool,
) -> Option<(PathBuf, FileBytes)> {
    paths.find_map(|path| map(&path).filter(|bytes| matches(bytes)).map(|bytes| (path, bytes)))
}
