//! Finds the program, and tells whether the agent can be loaded into it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use emberline_symbols::FileBytes;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, FileKind};
use rustix::fs::Access;

/// The file that a shell would run for `name`.
pub fn find(name: &OsStr) -> io::Result<PathBuf> {
    let check = |path: PathBuf| {
        rustix::fs::access(&path, Access::EXEC_OK)?;
        if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { Ok(path) }
    };
    if name.as_encoded_bytes().contains(&b'/') {
        return check(name.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut failure = io::Error::from(io::ErrorKind::NotFound);
    for path in std::env::split_paths(&folders)
        .map(|folder| Path::new(".").join(folder).join(name))
        .filter(|path| path.is_file())
    {
        match check(path) {
            Ok(path) => return Ok(path),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Why a program cannot load the agent.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    /// It ignores `LD_PRELOAD`, though its children may not.
    Ignores(&'static str),
    /// Its dynamic linker would complain of the agent, or fail on it.
    Rejects(&'static str),
}

/// What keeps the agent out of the program at `path`, if anything.
pub fn obstacle(path: &Path) -> Option<Obstacle> {
    let about = path.metadata().ok()?;
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    if (about.mode() & libc::S_ISUID != 0 && about.uid() != user)
        || (about.mode() & libc::S_ISGID != 0 && about.gid() != group)
    {
        return Some(Obstacle::Ignores("changes its user or group; run Emberline as that user"));
    }
    let bytes = FileBytes::map(&File::open(path).ok()?).ok()?;
    if FileKind::parse(&*bytes).ok()? == FileKind::Elf32 {
        return Some(Obstacle::Rejects("is a 32-bit program"));
    }
    let elf = ElfFile64::<Endianness>::parse(&*bytes).ok()?;
    match elf
        .elf_program_headers()
        .iter()
        .find_map(|header| header.interpreter(elf.endian(), &*bytes).ok()?)
    {
        None => Some(Obstacle::Ignores("is statically linked; link it dynamically")),
        Some(linker) if linker.windows(4).any(|part| part == b"musl") => {
            Some(Obstacle::Rejects("uses musl, and the agent needs glibc"))
        }
        Some(_) => None,
    }
}
