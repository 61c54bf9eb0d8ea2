//! Functions, files and lines, however the program was built and whatever became of it.

use crate::support::*;

#[track_caller]
fn check(recorded: &Recorded, built: &str) {
    let folded = recorded.folded("cpu-time");
    for method in ["*Mesh<double>::refine*", "*Mesh<double>::~Mesh*"] {
        let share = folded.share(&["main", "shapes::load*", method, "spin*"]);
        assert_near(share, 50.0, 8.0, &format!("{built}: {method} in\n{folded}"));
    }
    assert!(
        recorded.report()["cpu"]["lines"][0]["file"].as_str().unwrap().ends_with("spin.h"),
        "{built}"
    );
}

#[test]
fn every_linker_and_kind_of_debug_information_gives_the_same_names() {
    let builds = [
        "-no-pie -gdwarf-4",
        "-fuse-ld=gold -gdwarf-5",
        "-fuse-ld=lld",
        "-fuse-ld=lld -no-pie",
        "-fuse-ld=mold",
        "-gz=zlib",
        "-gsplit-dwarf",
        "-gsplit-dwarf -gdwarf-4",
        "-static",
        "-flto",
    ];
    need!(
        program("ld.lld").and(program("mold")).and(program("ld.gold")),
        "lld, mold and gold are needed"
    );
    for flags in builds {
        let lab = Lab::new();
        check(
            &lab.record(&[&lab.build("names.cpp", &flags.split(' ').collect::<Vec<_>>())]),
            flags,
        );
    }
}

#[test]
fn separate_compressed_debug_information_is_found() {
    let lab = Lab::new();
    let program = lab.build("names.cpp", &[]);
    let split = "objcopy --only-keep-debug --compress-debug-sections=zstd names names.debug && \
        objcopy --strip-all --add-gnu-debuglink=names.debug names";
    succeed(&mut lab.command(&["sh", "-c", split]));
    check(&lab.record(&[&program]), "separate");
}

#[test]
fn a_binary_that_is_deleted_or_replaced_keeps_its_names() {
    for afterwards in ["rm names", "cp /bin/true names"] {
        let lab = Lab::new();
        lab.build("names.cpp", &[]);
        check(&lab.record(&["sh", "-c", &format!("./names && {afterwards}")]), afterwards);
    }
}

#[test]
fn a_binary_in_another_mount_namespace_is_named() {
    let lab = Lab::new();
    lab.build("names.cpp", &[]);
    let unshare = need!(shell_with_own_mounts(), "namespaces cannot be made here");
    let script = "mkdir inner && mount -t tmpfs none inner && mv names inner && exec inner/names";
    check(&lab.record(&[&unshare[..], &[script]].concat()), "namespace");
}

#[test]
fn libraries_that_follow_each_other_at_one_address_are_told_apart() {
    let lab = Lab::new();
    let (deny, program) = (lab.build("deny_perf.c", &[]), lab.build("cpu_cases.c", &[]));
    for launcher in [&[][..], &[&*deny]] {
        for name in ["alpha", "omega"] {
            let built = lab.build("plugin.c", &["-shared", "-fPIC", &format!("-DNAME={name}")]);
            std::fs::rename(built, lab.path(name)).unwrap();
        }
        let recorded =
            lab.record_through(launcher, &[&program, "plugins", "./alpha", "./omega"]).succeeded();
        for name in ["alpha", "omega"] {
            recorded.folded("cpu-time").assert_share(&["main", "run", name, "spin"], 50.0, 5.0);
        }
    }
}
