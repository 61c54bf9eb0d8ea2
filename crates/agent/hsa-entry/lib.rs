//! The library that `HSA_TOOLS_LIB` names. ROCr calls its tools by names so common that the agent,
//! which is preloaded, would take the place of the program's own functions if it had them.

#![no_std]

unsafe extern "C" {
    safe fn emberline_hsa_load(tables: usize) -> bool;
    safe fn emberline_hsa_unload();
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

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
