//! Builds the agent, with and without its heap hooks, for the binary to embed.

use std::env;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const AGENT_SOURCES: [&str; 7] =
    ["agent", "capture", "channel", "counters", "demangle", "gpu-timer", "unwind"];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    let watched = AGENT_SOURCES.iter().map(|name| format!("crates/{name}/src"));
    for path in
        watched.chain(["Cargo.toml".into(), "Cargo.lock".into()]).map(|path| workspace.join(path))
    {
        if path.exists() {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
    let (out, target) = (PathBuf::from(variable("OUT_DIR")), variable("TARGET"));
    // Beside the folders of the profiles, so that they all share one build.
    let scripts = out.ancestors().find(|folder| folder.ends_with("build"));
    let build = scripts.and_then(|folder| folder.ancestors().nth(2)).unwrap_or(&out).join("agent");
    let entry = workspace.join("crates/agent/hsa-entry/lib.rs");
    println!("cargo::rerun-if-changed={}", entry.display());
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        "--edition=2024",
        "--crate-type=cdylib",
        "-Cpanic=abort",
        // rocprofiler-sdk looks for its entry in the file's symbol table.
        "-Cstrip=debuginfo",
        "-O",
        "--target",
        &target,
    ]);
    rustc.arg(entry).arg("-o").arg(out.join("HSA_ENTRY"));
    assert!(rustc.status().expect("rustc runs").success(), "the entry for ROCr does not build");
    for (variant, features) in [("PLAIN", ""), ("HEAP", "heap")] {
        let mut cargo = Command::new(variable("CARGO"));
        cargo.current_dir(&workspace).args([
            "build",
            "--locked",
            "--package=emberline-agent",
            "--profile=agent",
        ]);
        cargo.args(["--target", &target, "--features", features]).arg("--target-dir").arg(&build);
        // Flags and wrappers that are meant for the binary, such as clippy's, would break the agent.
        for name in [
            "RUSTFLAGS",
            "CARGO_ENCODED_RUSTFLAGS",
            "RUSTC_WRAPPER",
            "RUSTC_WORKSPACE_WRAPPER",
            "CARGO_BUILD_BUILD_DIR",
        ] {
            cargo.env_remove(name);
        }
        assert!(cargo.status().expect("cargo runs").success(), "the agent does not build");
        let library = std::fs::read(build.join(&target).join("agent/libemberline_agent.so"))
            .expect("the agent was built");
        let mut hasher = DefaultHasher::new();
        hasher.write(&library);
        let path = out.join(variant);
        std::fs::write(&path, library).expect("OUT_DIR is writable");
        println!("cargo::rustc-env={variant}_AGENT={}", path.display());
        println!("cargo::rustc-env={variant}_AGENT_HASH={:016x}", hasher.finish());
    }
}
