#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| emberline_fuzz::read(b"PERFILE2\x10\0\0\0\0\0\0\0", &[b"PERFILE2"], bytes));
