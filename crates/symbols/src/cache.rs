//! The user's private folder for files that can be made again.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// `~/.cache/emberline`, or a folder of the user's own among the temporary files.
///
/// The agent is loaded from here, so the folder must allow execution, and have a path that
/// `LD_PRELOAD` can hold.
pub fn cache_folder() -> io::Result<PathBuf> {
    // SAFETY: the call has no requirements.
    let user = unsafe { libc::geteuid() };
    let variable =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let shared = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    let shared = shared.map(|folder| folder.join(format!("emberline-{user}")));
    let mut candidates = caches.map(|folder| folder.join("emberline")).into_iter().chain(shared);
    candidates.find(|folder| is_usable(folder, user)).ok_or_else(|| {
        io::Error::other(
            "no private folder can be made; set XDG_CACHE_HOME to a folder that you own",
        )
    })
}

/// Puts a file into the cache in one step, so that no other recording reads half of it.
pub fn save_in_cache(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.with_file_name("");
    std::fs::create_dir_all(&folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    Ok(file.persist(path).map(drop)?)
}

fn is_usable(folder: &Path, user: u32) -> bool {
    let name = folder.as_os_str().as_encoded_bytes();
    let allows_code = || {
        let Ok(path) = std::ffi::CString::new(name) else { return false };
        // SAFETY: `path` is a C string, and the structure is plain data that the call fills.
        unsafe {
            let mut system: libc::statvfs = std::mem::zeroed();
            libc::statvfs(path.as_ptr(), &mut system) == 0
                && system.f_flag & (libc::ST_NOEXEC | libc::ST_RDONLY) == 0
        }
    };
    // Under `sudo` with the home folder kept, we must not leave root's files in it.
    let is_ours = |path: &Path| path.symlink_metadata().is_ok_and(|about| about.uid() == user);
    let nearest = folder.ancestors().find_map(|path| path.metadata().ok());
    let may_create = nearest.is_some_and(|about| about.uid() == user || about.mode() & 0o1000 != 0);
    folder.is_absolute()
        && !name.iter().any(|byte| b": \t\n$".contains(byte))
        && may_create
        && DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
        && is_ours(folder)
        && folder.metadata().is_ok_and(|about| about.mode() & 0o022 == 0)
        && allows_code()
}
