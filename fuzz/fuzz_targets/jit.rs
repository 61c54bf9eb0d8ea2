//! Reads the input as a perf map file and as a jitdump file.
#![no_main]

#[allow(dead_code, reason = "the module is private to its crate, which uses the rest")]
#[path = "../../crates/symbols/src/jit.rs"]
mod jit;
#[path = "../../crates/symbols/src/symbol.rs"]
mod symbol;

use std::io::Write;

use symbol::Symbol;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let mut symbols = jit::JitSymbols::default();
    for format in [jit::JitFormat::Map, jit::JitFormat::Dump] {
        symbols.follow(file.reopen().unwrap(), format);
    }
    symbols.update();
    symbols.symbol(0x1000);
});
