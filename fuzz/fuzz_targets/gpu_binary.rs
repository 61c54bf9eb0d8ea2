#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = emberline_formats::gpu_binary::read(bytes, Some(256), &mut |_| {});
});
