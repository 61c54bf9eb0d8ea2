//! The library that `HSA_TOOLS_LIB` and `ROCP_TOOL_LIBRARIES` name. ROCm calls all tools by the same
//! names, so the agent, which is preloaded, would take the place of the program's own if it had them.

#![no_std]

unsafe extern "C" {
    safe fn emberline_hsa_load(tables: usize) -> bool;
    safe fn emberline_hsa_unload();
    safe fn emberline_rocprofiler_configure() -> usize;
    safe fn abort() -> !;
}

#[unsafe(no_mangle)]
extern "C" fn OnLoad(tables: usize) -> bool {
    emberline_hsa_load(tables)
}

#[unsafe(no_mangle)]
extern "C" fn OnUnload() {
    emberline_hsa_unload()
}

#[unsafe(no_mangle)]
extern "C" fn rocprofiler_configure() -> usize {
    emberline_rocprofiler_configure()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
