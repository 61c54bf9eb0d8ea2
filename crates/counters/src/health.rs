//! Whether the machine's compute runtimes can be traced.

use crate::cupti;

/// How well some part of the machine works.
pub enum Check {
    /// It works, as described.
    Works(String),
    /// It works in part, with the remedy.
    Limited(String),
    /// The machine does not have it.
    Absent(String),
}

use Check::{Absent, Limited, Works};

/// Each runtime's name and state.
pub fn runtimes() -> [(&'static str, Check); 2] {
    [("CUDA", cuda()), ("ROCm", rocm())]
}

fn cuda() -> Check {
    let Some(driver) = cupti::Driver::start() else {
        return Absent("there is no NVIDIA driver with a GPU".into());
    };
    let names =
        driver.devices().into_iter().map(|device| device.name).collect::<Vec<_>>().join(", ");
    match cupti::find(driver.major_version(), None) {
        Ok((_, path)) => Works(format!("{names}, through {}", path.display())),
        Err(why) => Limited(format!("{names}: unless the program brings its own, {why}")),
    }
}

fn rocm() -> Check {
    const TESTED: &str = "tracing has run on ROCm 6.3 over a stand-in for the driver, and counters only against a test double; neither has run on AMD hardware";
    match std::fs::File::options().read(true).write(true).open("/dev/kfd") {
        Ok(_) => Limited(TESTED.into()),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            Absent("/dev/kfd is not yours to open; join the group `render`".into())
        }
        Err(_) => Absent(format!("there is no /dev/kfd ({TESTED})")),
    }
}
