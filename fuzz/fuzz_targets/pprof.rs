#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| emberline_fuzz::read(b"\n\x04\x08\x01\x10\x01\x32\0\x32\x01a", &[b"\n", b"H", b"\x1f\x8b"], bytes));
