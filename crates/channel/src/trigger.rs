//! The signal that makes the agent sample a thread from inside. Either side can have it sent.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings as perf;
use serde::{Deserialize, Serialize};

/// Its default action is to do nothing, so one that outlives our handler, as by `exec`, is harmless.
pub const SAMPLE_SIGNAL: libc::c_int = libc::SIGURG;

/// Thinned samples are so many times further apart.
pub const THINNING: u64 = 10;

/// What caused a sample from inside.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trigger {
    /// A perf event, which fires on time but skips its turns in the kernel.
    PerfEvent,
    /// A CPU-time timer, which fires only at the kernel's tick.
    Timer,
    /// Such a timer, which fell due during the system call that has just returned.
    TimerInKernel,
}

/// Has [`SAMPLE_SIGNAL`] sent to thread `tid` for each `period` nanoseconds of its CPU time, for as
/// long as the result is open or mapped. It is sent only from user mode, so it never interrupts a
/// blocking call.
pub fn signal_on_cpu_time(tid: u32, period: u64) -> io::Result<OwnedFd> {
    const F_SETSIG: libc::c_int = 10;
    const F_SETOWN_EX: libc::c_int = 15;
    const F_OWNER_TID: libc::c_int = 0;
    let mut event = perf::perf_event_attr {
        type_: perf::PERF_TYPE_SOFTWARE,
        size: perf::PERF_ATTR_SIZE_VER3,
        config: perf::PERF_COUNT_SW_CPU_CLOCK.into(),
        ..Default::default()
    };
    event.__bindgen_anon_1.sample_period = period;
    event.set_exclude_kernel(1);
    event.set_exclude_hv(1);
    let check =
        |result: libc::c_int| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    // SAFETY: the arguments have the types that the calls take, and the new descriptor is ours.
    unsafe {
        let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
        let file =
            check(perf_event_open_sys::perf_event_open(&mut event, tid as i32, -1, -1, flags))?;
        let file = OwnedFd::from_raw_fd(file);
        check(libc::fcntl(file.as_raw_fd(), F_SETOWN_EX, &[F_OWNER_TID, tid as libc::c_int]))?;
        check(libc::fcntl(file.as_raw_fd(), F_SETSIG, SAMPLE_SIGNAL))?;
        check(libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC))?;
        Ok(file)
    }
}
