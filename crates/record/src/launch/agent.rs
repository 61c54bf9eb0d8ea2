//! Unpacks the agent, and says which variables make a program load it.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use emberline_channel::{ADDRESS_VARIABLE, Join, Variable};

const FILE_NAME: &str = "libemberline_agent.so";

const HSA_ENTRY_NAME: &str = "libemberline_hsa.so";

/// A build of the agent.
#[derive(Clone, Copy)]
pub struct Agent {
    /// The shared library.
    pub library: &'static [u8],
    /// A hash of it.
    pub hash: &'static str,
    /// The library through which ROCr calls it.
    pub hsa_entry: &'static [u8],
    /// Whether it tracks the heap.
    pub tracks_heap: bool,
}

impl Agent {
    /// Writes the library and its Vulkan manifest to the user's cache, unless they are there.
    pub fn unpack(&self) -> io::Result<PathBuf> {
        let folder = emberline_symbols::cache_folder()?.join(self.hash);
        let library = folder.join(FILE_NAME);
        let manifest = serde_json::json!({
            "file_format_version": "1.1.2",
            "layer": {
                "name": "VK_LAYER_EMBERLINE_profiler",
                "type": "GLOBAL",
                "description": "Emberline's GPU timing",
                "library_path": format!("../../{FILE_NAME}"),
                "api_version": "1.4.999",
                "implementation_version": "1",
                "functions": { "vkNegotiateLoaderLayerInterfaceVersion": "emberline_negotiate_layer" },
                "disable_environment": { "EMBERLINE_NO_VULKAN": "1" },
            },
        });
        install(&library, self.library)?;
        install(&folder.join(HSA_ENTRY_NAME), self.hsa_entry)?;
        install(
            &folder.join("vulkan/implicit_layer.d/emberline.json"),
            manifest.to_string().as_bytes(),
        )?;
        Ok(library)
    }
}

fn install(path: &Path, contents: &[u8]) -> io::Result<()> {
    if path.metadata().is_ok_and(|about| about.len() == contents.len() as u64) {
        return Ok(());
    }
    emberline_symbols::save_in_cache(path, contents)
}

/// The variables for the agent at `library` and the channel at `address`.
pub fn variables(library: &Path, address: &str, is_counting: bool) -> Vec<Variable> {
    let variable = |name: &str, value: &Path, join, otherwise: &str| Variable {
        name: name.into(),
        value: value.as_os_str().to_owned().into_vec(),
        join,
        otherwise: otherwise.into(),
    };
    let entry = library.with_file_name(HSA_ENTRY_NAME);
    let counting = is_counting.then(|| emberline_counters::offers::variables(&entry));
    let counting =
        counting.iter().flatten().map(|(name, value)| variable(name, value, Join::Yield, ""));
    [
        variable(&ADDRESS_VARIABLE.to_string_lossy(), address.as_ref(), Join::Yield, ""),
        variable("LD_PRELOAD", library, Join::Before(b':'), ""),
        // An implicit layer, unlike one in VK_INSTANCE_LAYERS, is found whatever VK_LAYER_PATH says.
        variable(
            "XDG_CONFIG_DIRS",
            library.parent().unwrap_or(library),
            Join::Before(b':'),
            ":/etc/xdg",
        ),
        variable("CUDA_INJECTION64_PATH", library, Join::Yield, ""),
        variable("NVTX_INJECTION64_PATH", library, Join::Yield, ""),
        variable("HSA_TOOLS_LIB", &entry, Join::Before(b' '), ""),
        // Where rocprofiler-register is installed, ROCr otherwise ignores HSA_TOOLS_LIB.
        variable("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "1".as_ref(), Join::Yield, ""),
    ]
    .into_iter()
    .chain(counting)
    .collect()
}
