//! Finds the CUPTI that suits the program.
//!
//! One that is loaded must be used, since a process can have only one at work. After that the
//! program's own Python environment comes first: it would get ours in place of its own later.

use std::path::{Path, PathBuf};

use super::driver;
use crate::library::{Library, entries_named, loaded_paths};

/// What to tell a user who has none.
pub const MISSING: &str = "no CUPTI 12 or 13 that suits the driver was found; install the CUDA toolkit or \
    `pip install nvidia-cuda-cupti`, or set EMBERLINE_CUPTI to the library";
const NO_DRIVER: &str = "CUPTI 13.2 and later need NVIDIA's driver; on a machine with none, \
    `pip install 'nvidia-cuda-cupti<13.2'`, or set EMBERLINE_CUPTI to such a library";

const NEWEST: u32 = 13;
const OLDEST: u32 = 12;

functions! {
    struct Version {
        fn cuptiGetVersion(&mut u32);
    }
}

/// The CUPTI that the process has loaded, of whatever version.
pub fn loaded() -> Option<(Library, PathBuf)> {
    let is_cupti = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcupti"))
    };
    loaded_paths()
        .into_iter()
        .filter(is_cupti)
        .find_map(|path| Some((Library::loaded(&path)?, path)))
}

/// A CUPTI whose records we can read, for a driver of CUDA `driver_major`. `program` is the one whose
/// environment is searched, if not this process's own.
pub fn find(driver_major: u32, program: Option<&Path>) -> Result<(Library, PathBuf), &'static str> {
    let names: Vec<_> = (OLDEST..=driver_major.min(NEWEST))
        .rev()
        .map(|major| format!("libcupti.so.{major}"))
        .collect();
    let load = |path: PathBuf| Some((Library::load(&path)?, path));
    let found = loaded().or_else(|| match std::env::var_os("EMBERLINE_CUPTI") {
        Some(path) => load(path.into()),
        None => {
            let in_folders = folders(program)
                .into_iter()
                .flat_map(|folder| names.iter().map(move |name| folder.join(name)));
            in_folders
                .filter(|path| path.exists())
                .chain(names.iter().map(PathBuf::from))
                .find_map(load)
        }
    });
    let found = found.ok_or(MISSING)?;
    // Its version cannot be asked: without a driver, every call into 13.2 overflows the stack.
    let needs_driver = found.0.symbol(c"cuptiActivityGetStructSize").is_some();
    if needs_driver && Library::load(driver::LIBRARY).is_none() {
        return Err(NO_DRIVER);
    }
    let mut version = 0;
    // SAFETY: the call only writes the number.
    unsafe { (Version::load(found.0).ok_or(MISSING)?.cuptiGetVersion)(&mut version) };
    // CUDA 12 counts its interfaces from 18. Later ones give their own version.
    matches!(version, 18..100 | 130_000..140_000).then_some(found).ok_or(MISSING)
}

fn folders(program: Option<&Path>) -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let on_path = |name: &'static str| {
        let folders =
            std::env::split_paths(&variable("PATH").unwrap_or_default()).collect::<Vec<_>>();
        folders
            .into_iter()
            .filter(move |folder| folder.join(name).exists())
            .filter_map(|folder| Some(folder.parent()?.to_owned()))
    };
    let loaded = loaded_paths();
    let in_use = loaded.iter().filter_map(|path| {
        path.ancestors()
            .find(|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"))
    });
    let program = program
        .map(PathBuf::from)
        .or_else(|| std::env::args_os().next().map(PathBuf::from))
        .and_then(|path| Some(path.parent()?.parent()?.to_owned()));
    let environments: Vec<_> = [program, variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")]
        .into_iter()
        .flatten()
        .collect();
    let packages = |root: &PathBuf| {
        entries_named(&root.join("lib"), "python3")
            .into_iter()
            .map(|python| python.join("site-packages"))
    };
    let wheels = |packages: PathBuf| {
        ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"].map(|folder| packages.join(folder))
    };
    let mut folders: Vec<_> = in_use
        .map(Path::to_owned)
        .chain(environments.iter().flat_map(packages))
        .flat_map(wheels)
        .collect();
    folders.dedup();
    let runtimes = loaded
        .iter()
        .filter(|path| path.to_string_lossy().contains("libcudart"))
        .filter_map(|path| Some(path.parent()?.parent()?.to_owned()));
    let toolkits =
        [variable("CUDA_HOME"), variable("CUDA_PATH")].into_iter().flatten().chain(on_path("nvcc"));
    let toolkits = runtimes
        .chain(environments)
        .chain(toolkits)
        .chain(entries_named("/usr/local".as_ref(), "cuda"))
        .chain(["/opt/cuda".into()]);
    folders.extend(toolkits.flat_map(|root| {
        ["lib64", "lib", "extras/CUPTI/lib64", "targets/x86_64-linux/lib"]
            .map(|folder| root.join(folder))
    }));
    folders.extend(on_path("python3").flat_map(|root| packages(&root)).flat_map(wheels));
    folders
}
