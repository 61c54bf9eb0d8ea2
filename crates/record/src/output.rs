//! Chooses the capture's name, and creates the file.

use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use emberline_capture::Run;

use crate::Error;

const PRIVATE: u32 = 0o600;

/// Creates the capture for `run`, at or in `wanted`. Each rank of a job gets a name of its own, and a
/// name that we choose never replaces a file.
pub fn create(wanted: Option<&Path>, program: &str, run: &Run) -> Result<(PathBuf, File), Error> {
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
            return replace(path)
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
        match options().create_new(true).open(&path) {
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

/// A viewer may have the old capture mapped, so that is unlinked rather than cut.
fn replace(path: &Path) -> io::Result<File> {
    let file = options().create(true).open(path)?;
    let about = file.metadata()?;
    if !about.is_file() {
        return Ok(file);
    }
    if about.len() > 0 && !path.is_symlink() && std::fs::remove_file(path).is_ok() {
        return options().create_new(true).open(path);
    }
    // Some file systems have no permissions to set.
    let _ = file.set_permissions(Permissions::from_mode(PRIVATE));
    file.set_len(0).map(|()| file)
}
