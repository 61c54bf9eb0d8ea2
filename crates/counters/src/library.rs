//! Vendor libraries, which are loaded at run time and never unloaded.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A loaded library.
#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

// SAFETY: a handle may be used by any thread.
unsafe impl Send for Library {}
// SAFETY: likewise.
unsafe impl Sync for Library {}

impl Library {
    /// Loads the library with this path or name.
    pub fn load(path: impl AsRef<Path>) -> Option<Self> {
        Self::open(path.as_ref(), 0)
    }

    /// The library with this path or name, if it is loaded already.
    pub fn loaded(path: impl AsRef<Path>) -> Option<Self> {
        Self::open(path.as_ref(), libc::RTLD_NOLOAD)
    }

    fn open(path: &Path, flags: c_int) -> Option<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path is a C string, and vendor libraries are trusted.
        checked(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags) }).map(Self)
    }

    /// The address of a symbol.
    pub fn symbol(self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the handle is valid.
        checked(unsafe { libc::dlsym(self.0, name.as_ptr()) })
    }
}

/// Leaves no error behind for the program's `dlerror`.
fn checked(result: *mut c_void) -> Option<*mut c_void> {
    // SAFETY: the call has no requirements.
    (!result.is_null() || unsafe { libc::dlerror() }.is_null())
        .then_some(result)
        .filter(|result| !result.is_null())
}

/// The paths of the libraries in this process.
pub fn loaded_paths() -> Vec<PathBuf> {
    extern "C" fn add(module: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the module is the dynamic linker's, and the list our own.
        unsafe {
            (*paths.cast::<Vec<PathBuf>>())
                .push(OsStr::from_bytes(CStr::from_ptr((*module).dlpi_name).to_bytes()).into())
        };
        0
    }
    let mut paths: Vec<PathBuf> = Vec::new();
    // SAFETY: the callback gets the list that it expects.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

/// The entries of `folder` whose names begin with `prefix`, from the last in order of name.
pub fn entries_named(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().as_bytes().starts_with(prefix.as_bytes()))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

/// Defines a structure of functions that give a status, and `load`, which finds them all or none.
#[macro_export]
macro_rules! functions {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $(fn $function:ident($($type:ty),*);)* }) => {
        $(#[$attribute])*
        #[allow(non_snake_case, missing_docs)]
        $visibility struct $name {
            $(pub $function: unsafe extern "C" fn($($type),*) -> u32,)*
        }

        impl $name {
            /// The functions of `library`, if it has them all.
            pub fn load(library: $crate::library::Library) -> Option<Self> {
                Some(Self {$(
                    $function: {
                        let name = std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($function), "\0").as_bytes()).ok()?;
                        let address = library.symbol(name)?;
                        // SAFETY: the vendor's header gives the function this type.
                        unsafe { std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C" fn($($type),*) -> u32>(address) }
                    },
                )*})
            }
        }
    };
}
