#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| emberline_fuzz::read(br#"[{"ph":"X","name":"a","ts":1,"dur":9},"#, &[b"{\"", b"{\n", b"["], bytes));
