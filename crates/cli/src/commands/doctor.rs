//! `emberline doctor`.

use std::ffi::CStr;

use anyhow::Result;
use ash::vk;
use emberline_counters::health::Check::{self, Absent, Limited, Works};
use emberline_counters::{health, names, sampling};
use emberline_record::{NamedEvent, Sampler};

use crate::output::write_to;
use crate::sheet::{self, Cell};

pub fn run() -> Result<()> {
    let mut checks = vec![("Agent", agent())];
    checks.extend(cpu());
    checks.extend([("Blocked stacks", blocked_stacks()), ("Vulkan", vulkan())]);
    checks.extend(health::runtimes());
    checks.push(("GPU counters", counters()));
    let rows = checks.into_iter().map(|(part, check)| {
        let (state, detail) = match check {
            Works(detail) => ("works", detail),
            Limited(detail) => ("limited", detail),
            Absent(detail) => ("absent", detail),
        };
        vec![Cell::text(part), Cell::text(state), Cell::text(detail)]
    });
    write_to(None, |output| {
        sheet::write(output, false, &[("", "part"), ("", "state"), ("", "detail")], rows)
    })
}

fn agent() -> Check {
    match super::record::PLAIN_AGENT.unpack() {
        Ok(library) => Works(format!("unpacked to {}", library.display())),
        Err(error) => Absent(format!("it cannot be unpacked: {error}")),
    }
}

fn cpu() -> Vec<(&'static str, Check)> {
    const PERIOD: u64 = 1_000_000;
    let sampler = match Sampler::new(PERIOD, None, &[]) {
        Ok(sampler) => sampler,
        Err(error) => {
            return vec![(
                "CPU samples",
                Limited(format!("taken from inside, once a kernel tick, because {error}")),
            )];
        }
    };
    let kernel = match sampler.samples_kernel() {
        true => Works("time in the kernel has its stacks".into()),
        false => Limited(
            "time in the kernel is one frame; its stacks need root or kernel.perf_event_paranoid=1"
                .into(),
        ),
    };
    drop(sampler);
    let cycles: Vec<NamedEvent> = "cycles".parse().into_iter().collect();
    let hardware = Sampler::new(PERIOD, None, &cycles)
        .map_or_else(|error| Absent(error.to_string()), |_| Works("record --event cycles".into()));
    vec![
        ("CPU samples", Works("through perf events".into())),
        ("Kernel frames", kernel),
        ("CPU counters", hardware),
    ]
}

fn blocked_stacks() -> Check {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    match scope.unwrap_or(0) {
        _ if !std::path::Path::new("/proc/self/schedstat").exists() => {
            Absent("this kernel keeps no scheduler statistics".into())
        }
        0 => Works("read through /proc".into()),
        1 => Works(
            "for programs that Emberline starts; with --pid they need kernel.yama.ptrace_scope=0"
                .into(),
        ),
        level => Limited(format!("kernel.yama.ptrace_scope is {level}; they need 1, or root")),
    }
}

fn counters() -> Check {
    extern "C" fn now() -> u64 {
        emberline_channel::monotonic()
    }
    let exact: Vec<_> =
        crate::counting::offers(None).iter().flatten().map(|offer| offer.title()).collect();
    let sampled = sampling::start(&names::expand(["default"], false), None, now);
    match sampled.iter().find_map(|gpu| gpu.as_ref().err()) {
        None if sampled.is_empty() => {
            Limited(format!("each dispatch can be counted on {}", exact.join("; ")))
        }
        None => Works("sampled and exact".into()),
        Some(cause) if exact.is_empty() => Absent(format!("none can be sampled: {cause}")),
        Some(cause) => Limited(format!(
            "none can be sampled: {cause}. Exact ones are listed for {}",
            exact.join("; ")
        )),
    }
}

fn vulkan() -> Check {
    // SAFETY: the system's loader is trusted, and each object is used as the specification says.
    let devices = unsafe {
        let Ok(entry) = ash::Entry::load() else {
            return Absent("there is no loader; install libvulkan1 and a driver".into());
        };
        let Ok(instance) = entry.create_instance(&vk::InstanceCreateInfo::default(), None) else {
            return Absent(
                "there is no driver; mesa-vulkan-drivers has one that needs no GPU".into(),
            );
        };
        let describe = |device| {
            let properties = instance.get_physical_device_properties(device);
            let name =
                properties.device_name_as_c_str().map(CStr::to_string_lossy).unwrap_or_default();
            let families = instance.get_physical_device_queue_family_properties(device);
            let has_timestamps = families.iter().any(|family| family.timestamp_valid_bits > 0);
            format!("{name}{}", if has_timestamps { "" } else { " (no timestamps)" })
        };
        let devices: Vec<_> = instance
            .enumerate_physical_devices()
            .unwrap_or_default()
            .into_iter()
            .map(describe)
            .collect();
        instance.destroy_instance(None);
        devices
    };
    if devices.is_empty() {
        Absent("no driver finds a device".into())
    } else {
        Works(devices.join(", "))
    }
}
