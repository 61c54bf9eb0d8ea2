//! Reads source files, and only those of the user's project: a capture may come from anyone, and
//! may name any path.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

const MOST_BYTES: u64 = 4 << 20;

/// The folder whose files may be shown, or why there is none.
pub struct Project(Result<PathBuf, &'static str>);

pub struct SourceFile {
    /// From the project's folder.
    pub path: String,
    pub text: String,
}

impl Project {
    pub fn new(given: Option<&Path>) -> Result<Self> {
        if let Some(folder) = given {
            let found = folder.canonicalize();
            let found = found.with_context(|| format!("--source {}", folder.display()))?;
            ensure!(found.is_dir(), "--source {} is no folder", folder.display());
            return Ok(Self(Ok(found)));
        }
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let holds_everything = |folder: &PathBuf| {
            folder.parent().is_none() || home.as_ref().is_some_and(|home| home.starts_with(folder))
        };
        let current = Path::new(".").canonicalize().ok().filter(|folder| !holds_everything(folder));
        Ok(Self(current.ok_or("Run `emberline view` in the project's folder, or give --source.")))
    }

    pub fn withheld() -> Self {
        Self(Err("This page holds no source code."))
    }

    /// The file that a capture calls `named`, or what to do about it.
    ///
    /// A capture from another machine has other paths, so ever shorter ends of the path are tried
    /// too. Such a file may be a mere namesake, and has to mention `function`.
    pub fn read(&self, named: &str, function: &str) -> Result<SourceFile, &'static str> {
        let root = self.0.as_ref().map_err(|reason| *reason)?;
        let parts: Vec<_> = Path::new(named).components().collect();
        let ends = (1..parts.len()).map(|first| PathBuf::from_iter(&parts[first..]));
        let mut moved = ends.filter_map(|end| read_inside(root, &end));
        read_inside(root, Path::new(named))
            .or_else(|| moved.find(|file| file.text.contains(bare_name(function))))
            .ok_or(
                "The project's folder does not hold this file. Name the right one with --source.",
            )
    }
}

/// Links are followed first. Hidden files hold keys and passwords, and seldom code.
fn read_inside(root: &Path, path: &Path) -> Option<SourceFile> {
    let real = root.join(path).canonicalize().ok()?;
    let inside = real.strip_prefix(root).ok()?;
    let is_hidden = |part: Component| part.as_os_str().as_encoded_bytes().starts_with(b".");
    let metadata = real.metadata().ok()?;
    if inside.components().any(is_hidden) || !metadata.is_file() || metadata.len() > MOST_BYTES {
        return None;
    }
    let text = String::from_utf8_lossy(&std::fs::read(&real).ok()?).into();
    Some(SourceFile { path: inside.display().to_string(), text })
}

/// `step` of `Model::step<float>(int)` or of `Model.step`. Nothing of `<module>`.
fn bare_name(function: &str) -> &str {
    let path = function.split(['(', '<', '{']).next().unwrap_or_default();
    path.rsplit([':', '.', ' ']).find(|part| !part.is_empty()).unwrap_or_default()
}
