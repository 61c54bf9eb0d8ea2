#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| emberline_fuzz::read(b"SQLite format 3\0", &[b"SQLite"], bytes));
