//! The committed header is the one that the source gives.

#[test]
fn the_header_is_current() {
    let (config, mut header) = (cbindgen::Config::from_file("cbindgen.toml").unwrap(), Vec::new());
    cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/lib.rs")
        .generate()
        .unwrap()
        .write(&mut header);
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write("include/gpu_timer.h", &header).unwrap();
    }
    assert!(std::fs::read("include/gpu_timer.h").unwrap() == header, "run this with UPDATE=1");
}
