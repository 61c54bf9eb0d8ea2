//! `emberline inspect`, against the compilers' own figures.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::Value;

use crate::support::*;

fn kernels(lab: &Lab, arguments: &[&str]) -> Vec<Value> {
    let json: Value = serde_json::from_str(&succeed(
        &mut lab.emberline(&[&["inspect", "--json"], arguments].concat()),
    ))
    .unwrap();
    json["kernels"].as_array().unwrap().clone()
}

/// OpenCL kernels over a sweep of group sizes, registers and LDS.
fn sweep(has_accumulators: bool) -> String {
    let mut source = String::new();
    let mut kernel = |group: u32, registers: String, lds: u32| {
        let name = format!("k{}", source.len());
        let use_lds = format!("local volatile char tile[{lds}]; tile[*p] = 1; *p = tile[p[1]];");
        let clobbers = format!("__asm__ volatile(\"\" ::: {registers});");
        let attribute = format!("__attribute__((reqd_work_group_size({group}, 1, 1)))");
        writeln!(
            source,
            "kernel {attribute} void {name}(global int *p) {{ {} {clobbers} }}",
            if lds == 0 { "" } else { &use_lds }
        )
        .unwrap();
    };
    (7..256)
        .step_by(4)
        .chain([24, 32, 96, 128])
        .for_each(|last| kernel(256, format!("\"v{last}\""), 0));
    (70..102).for_each(|last| kernel(256, format!("\"s{last}\""), 0));
    for group in [64, 128, 192, 256, 320, 512, 768, 1024] {
        [0, 100, 2048, 4096, 6000, 8192, 13_000, 16_384, 21_000, 32_768, 65_536]
            .into_iter()
            .for_each(|lds| kernel(group, "\"v23\"".into(), lds));
    }
    for (vector, accumulation) in [(10, 3), (61, 63), (100, 30), (127, 127), (30, 200)]
        .into_iter()
        .filter(|_| has_accumulators)
    {
        kernel(256, format!("\"v{vector}\", \"a{accumulation}\""), 0);
    }
    source
}

#[test]
fn amd_occupancy_equals_llvms() {
    let (lab, clang) = (Lab::new(), need!(program("clang-19"), "clang-19 is needed"));
    for gpu in [
        "gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1101",
        "gfx1201",
    ] {
        std::fs::write(lab.path("sweep.cl"), sweep(["gfx908", "gfx90a", "gfx942"].contains(&gpu)))
            .unwrap();
        let options = format!(
            "-c -cl-std=CL2.0 -target amdgcn-amd-amdhsa -mcpu={gpu} -nogpulib -O1 -Rpass-analysis=kernel-resource-usage sweep.cl"
        );
        let remarks =
            text(&lab.command(&[&clang]).args(options.split(' ')).output().unwrap().stderr);
        let values = |label: &'static str| {
            remarks
                .lines()
                .filter_map(move |line| line.split_once(label)?.1.split_whitespace().next())
        };
        let theirs: BTreeMap<_, _> =
            values("Function Name:").zip(values("Occupancy [waves/SIMD]:")).collect();
        let ours = kernels(&lab, &["sweep.o"]);
        assert!(ours.len() > 180 && ours.len() == theirs.len(), "{remarks}");
        for kernel in ours {
            assert_eq!(
                kernel["waves"].to_string(),
                theirs[kernel["name"].as_str().unwrap()],
                "{kernel}"
            );
        }
    }
    assert!(
        succeed(&mut lab.emberline(&["inspect", "--disassemble", "sweep.o"])).contains("s_endpgm")
    );
}

#[test]
fn hip_bundles_are_read_plain_and_compressed() {
    let (lab, clang) = (
        Lab::new(),
        need!(
            program("clang-19").filter(|_| program("ld.lld-19").is_some()),
            "clang-19 and lld-19 are needed"
        ),
    );
    std::fs::write(
        lab.path("one.hip"),
        "__attribute__((global)) void scale(float *x) { *x *= 2; }",
    )
    .unwrap();
    for compression in ["--no-offload-compress", "--offload-compress"] {
        let options = "--cuda-device-only -O2 -nogpulib -nogpuinc --offload-arch=gfx90a --offload-arch=gfx1100 -c one.hip -o one.co";
        succeed(lab.command(&[&*clang, compression]).args(options.split(' ')));
        let found: Vec<_> = kernels(&lab, &["one.co"])
            .iter()
            .map(|kernel| format!("{} {}", kernel["name"], kernel["target"]))
            .collect();
        assert_eq!(found, [r#""scale(float*)" "gfx1100""#, r#""scale(float*)" "gfx90a""#]);
    }
}

/// The fatbins are of `tests/workloads/tile.cu`, whose first line has the command. The figures are those of `ptxas -v`.
#[test]
fn nvidia_figures_equal_the_assemblers() {
    let lab = Lab::new();
    for fixture in ["tile-zstd.fatbin", "tile-lz4.fatbin"] {
        let path = project("tests/fixtures").join(fixture);
        let found = kernels(&lab, &["--block", "128", path.to_str().unwrap()]);
        let figures = |kernel: &Value| {
            ["target", "registers", "shared_bytes", "local_bytes", "waves", "limiter"]
                .map(|key| kernel[key].to_string().replace('"', ""))
                .join(" ")
        };
        assert_eq!(
            found.iter().map(figures).collect::<Vec<_>>(),
            [
                "sm_120 40 40000 400 8 shared-memory",
                "sm_75 64 40000 400 4 shared-memory",
                "sm_90 32 40000 400 20 shared-memory"
            ]
        );
        let bytes = std::fs::read(path).unwrap();
        std::fs::write(lab.path("cut"), &bytes[..bytes.len() / 2]).unwrap();
        assert!(lab.error(&["inspect", "cut"]).contains("cut or damaged"));
    }
    assert!(lab.error(&["inspect", "/bin/sh"]).contains("holds no kernel"));
}

#[test]
fn a_pattern_chooses_kernels_by_their_demangled_names() {
    let (lab, path) = (Lab::new(), project("tests/fixtures/tile-zstd.fatbin"));
    let path = path.to_str().unwrap();
    assert_eq!(kernels(&lab, &["--kernel", r"^tiled\(float", path]).len(), 3);
    // No disassembler is run, so none is needed.
    let message = lab.error(&["inspect", "--disassemble", "--kernel", "gemm", path]);
    assert!(message.contains("matches --kernel"), "{message}");
}
