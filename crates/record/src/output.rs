//! Chooses the capture's name, and creates the file.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use emberline_capture::{MemoryFile, Run, Writer};
use rustix::fs::{AtFlags, CWD};

use crate::Error;

const PRIVATE: u32 = 0o600;

/// Creates the capture for `run`, at or in `wanted`.
pub fn create(wanted: Option<&Path>, program: &str, run: Run) -> Result<(PathBuf, Writer), Error> {
    let start = MemoryFile::default();
    let mut writer = Writer::new(start.clone(), run.clone());
    let (path, file) = create_file(wanted, program, &run, &start.take())?;
    writer.continue_in(file);
    Ok((path, writer))
}

/// Each rank of a job gets a name of its own, and a name that we choose never replaces a file.
fn create_file(
    wanted: Option<&Path>,
    program: &str,
    run: &Run,
    start: &[u8],
) -> Result<(PathBuf, File), Error> {
    let rank = run
        .rank
        .map(|rank| format!("-{}-rank{rank}-{}", run.host.replace('/', "_"), std::process::id()));
    let is_folder =
        |path: &Path| path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let (folder, mut stem) = match wanted {
        None => (Path::new(""), program.into()),
        Some(folder) if is_folder(folder) => {
            std::fs::create_dir_all(folder).map_err(|error| Error::Output(folder.into(), error))?;
            (folder, program.into())
        }
        Some(path) if rank.is_none() => {
            return replace(path, start)
                .map(|file| (path.into(), file))
                .map_err(|error| Error::Output(path.into(), error));
        }
        Some(path) => {
            (path.parent().unwrap_or(path), path.file_stem().unwrap_or_default().to_owned())
        }
    };
    stem.push(rank.unwrap_or_default());
    for attempt in 1u64.. {
        let mut name = stem.clone();
        name.push(if attempt == 1 { ".ember".into() } else { format!("-{attempt}.ember") });
        let path = folder.join(name);
        match create_new(&path, start) {
            Ok(file) => return Ok((path, file)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(Error::Output(path, error)),
        }
    }
    unreachable!("a folder cannot hold so many files")
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(PRIVATE);
    options
}

/// A file that begins with `start`. Where the file system allows, it gets its name only once it does,
/// so that a capture opens whenever we are killed.
fn create_new(path: &Path, start: &[u8]) -> io::Result<File> {
    let nameless = options().custom_flags(libc::O_TMPFILE).open(path.with_file_name("."));
    if let Ok(mut file) = nameless {
        file.write_all(start)?;
        let own = format!("/proc/self/fd/{}", file.as_raw_fd());
        if rustix::fs::linkat(CWD, own, CWD, path, AtFlags::SYMLINK_FOLLOW).is_ok() {
            return Ok(file);
        }
    }
    let mut file = options().create_new(true).open(path)?;
    file.write_all(start).inspect_err(|_| _ = std::fs::remove_file(path)).map(|()| file)
}

/// A viewer may have the old capture mapped, so that is unlinked rather than cut.
fn replace(path: &Path, start: &[u8]) -> io::Result<File> {
    let mut file = match options().open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
            return create_new(path, start);
        }
        Err(_) => options().create(true).open(path)?,
        Ok(file) => file,
    };
    let about = file.metadata()?;
    if about.is_file() {
        if about.len() > 0 && !path.is_symlink() && std::fs::remove_file(path).is_ok() {
            return create_new(path, start);
        }
        // Some file systems have no permissions to set.
        let _ = file.set_permissions(Permissions::from_mode(PRIVATE));
        file.set_len(0)?;
    }
    file.write_all(start).map(|()| file)
}
