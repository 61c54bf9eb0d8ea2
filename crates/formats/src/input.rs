//! Opens the inputs of a reading command, each known by its content.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use emberline_capture::{Capture, ReadError};
use emberline_profile::Profile;
use emberline_symbols::FileBytes;
use rayon::prelude::*;

/// Why an input cannot be opened.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct OpenError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Capture(#[from] ReadError),
    #[error("the folder has no .ember files")]
    EmptyFolder,
}

/// One profile of all `inputs`, which are files or folders of captures.
pub fn open(inputs: &[PathBuf]) -> Result<Profile, OpenError> {
    let at = |path: &Path| {
        let path = path.to_owned();
        |cause| OpenError { path, cause }
    };
    let mut files = Vec::new();
    for input in inputs {
        files.extend(files_in(input).map_err(at(input))?);
    }
    let read = |path: &PathBuf| read(path).map_err(at(path));
    let captures: Result<_, _> = if files.len() > 4 {
        files.par_iter().map(read).collect()
    } else {
        files.iter().map(read).collect()
    };
    Ok(Profile::new(Capture::merge(captures?)))
}

fn files_in(input: &Path) -> Result<Vec<PathBuf>, Cause> {
    if !input.is_dir() {
        return Ok(vec![input.into()]);
    }
    let mut files =
        input.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "ember"));
    files.sort();
    if files.is_empty() { Err(Cause::EmptyFolder) } else { Ok(files) }
}

fn read(path: &Path) -> Result<Capture, Cause> {
    let mut file = File::open(path)?;
    let bytes = FileBytes::map(&file).or_else(|_| {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map(|_| FileBytes::Owned(bytes))
    })?;
    Ok(Capture::read(bytes)?)
}
