//! Samples running processes.
//!
//! Each CPU has one ring. Into it write, for every followed thread and all that it starts, an event
//! that only reports tasks and mappings, and the sampling events, which can be paused. An inherited
//! event cannot be given another period, so a slower clock must be there from the start.

mod events;
mod intake;
mod ring;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::sync::Arc;

use emberline_capture::Time;
use emberline_unwind::arch::PERF_REGISTER_MASK;
pub use events::NamedEvent;
use foldhash::HashMap;
use intake::Intake;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::ioctls;
use ring::Ring;

use crate::{Format, Record};

/// Why there is no sampling through perf events.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The kernel, a container or a security policy forbids them.
    #[error("perf events are denied ({0}); {remedy}", remedy = remedy())]
    Denied(io::Error),
    /// Not even the smallest buffers may be locked in memory.
    #[error("perf events get no buffers ({0}); raise `ulimit -l` or kernel.perf_event_mlock_kb")]
    NoBuffers(io::Error),
    /// An event that the user named cannot be sampled.
    #[error("this machine cannot sample {0} ({1}); virtual machines often have no hardware events")]
    Unsupported(String, io::Error),
}

fn remedy() -> String {
    match paranoia() {
        Some(level @ 3..) => {
            format!("kernel.perf_event_paranoid is {level}, and 2 would allow them")
        }
        _ => {
            "a container needs `--cap-add PERFMON` or a seccomp profile that allows perf_event_open"
                .into()
        }
    }
}

fn paranoia() -> Option<i32> {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()
}

/// When the events of a followed thread begin to count.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// At once.
    Now,
    /// When it runs its next program.
    AtExec,
}

/// The open events.
pub struct Sampler {
    /// Each CPU, with the event that owns its ring.
    owners: Vec<(i32, Arc<File>)>,
    intake: Intake,
    /// The CPU clock, then the events that the user named.
    events: Vec<(String, perf_event_attr)>,
    tracking: perf_event_attr,
    period: u64,
    slow_period: Option<u64>,
    /// The sampling events that are in use, with their numbers.
    sampling_files: Vec<(usize, File)>,
    slow_files: Vec<(usize, File)>,
    tracking_files: Vec<File>,
    event_by_id: HashMap<u64, usize>,
}

/// The layout of every record.
pub const FORMAT: Format = Format {
    sample_type: (sys::PERF_SAMPLE_IP
        | sys::PERF_SAMPLE_TID
        | sys::PERF_SAMPLE_TIME
        | sys::PERF_SAMPLE_ID
        | sys::PERF_SAMPLE_PERIOD
        | sys::PERF_SAMPLE_CALLCHAIN
        | sys::PERF_SAMPLE_REGS_USER
        | sys::PERF_SAMPLE_STACK_USER) as u64,
    read_format: 0,
    branch_sample_type: 0,
    sample_regs_user: PERF_REGISTER_MASK,
    sample_id_all: true,
};

fn attributes(kind: u32, config: u64) -> perf_event_attr {
    let mut event = perf_event_attr {
        type_: kind,
        config,
        size: sys::PERF_ATTR_SIZE_VER5,
        sample_type: FORMAT.sample_type,
        sample_regs_user: FORMAT.sample_regs_user,
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    event.set_use_clockid(1);
    event.set_sample_id_all(1);
    event.set_disabled(1);
    event.set_exclude_hv(1);
    event.set_exclude_callchain_user(1);
    set_kernel_sampled(&mut event, false);
    event
}

fn set_kernel_sampled(event: &mut perf_event_attr, sampled: bool) {
    event.set_exclude_kernel((!sampled).into());
    event.set_exclude_callchain_kernel((!sampled).into());
}

fn open(mut event: perf_event_attr, tid: u32, cpu: i32) -> io::Result<File> {
    let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are whole, and the new descriptor is ours.
    unsafe {
        match perf_event_open_sys::perf_event_open(&mut event, tid as i32, cpu, -1, flags) {
            ..0 => Err(io::Error::last_os_error()),
            file => Ok(File::from_raw_fd(file)),
        }
    }
}

fn online_cpus() -> Vec<i32> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let ranges =
        list.trim().split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
    let cpus: Vec<i32> = ranges
        .filter_map(|(low, high)| Some(low.parse().ok()?..=high.parse().ok()?))
        .flatten()
        .collect();
    if cpus.is_empty() {
        // SAFETY: the call has no requirements.
        (0..unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) } as i32).collect()
    } else {
        cpus
    }
}

/// The largest rings, up to `size`, that the limits on locked memory allow.
fn open_rings(cpus: &[i32], mut size: usize) -> Result<(Vec<Ring>, usize), OpenError> {
    const SMALLEST: usize = 128 << 10;
    loop {
        let mut owner = attributes(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY.into());
        owner.set_watermark(1);
        owner.__bindgen_anon_2.wakeup_watermark = size as u32 / 2;
        let ring = |&cpu: &i32| {
            Ring::new(open(owner, 0, cpu).map_err(OpenError::Denied)?, size)
                .map_err(OpenError::NoBuffers)
        };
        match cpus.iter().map(ring).collect() {
            Err(OpenError::NoBuffers(_)) if size > SMALLEST => size /= 2,
            rings => return Ok((rings?, size)),
        }
    }
}

impl Sampler {
    /// Prepares to sample CPU time every `period` nanoseconds, and the `named` events as often.
    /// Later, [`slow_down`](Self::slow_down) can change the first to `slow_period`.
    pub fn new(
        period: u64,
        slow_period: Option<u64>,
        named: &[NamedEvent],
    ) -> Result<Self, OpenError> {
        let cpus = online_cpus();
        let frequency = 1_000_000_000 / period;
        let rate = (frequency as usize * (1 + named.len())).div_ceil(1000).clamp(1, 8);
        let wanted =
            (rate * ((16 << 20) / cpus.len()).clamp(512 << 10, 2 << 20)).next_power_of_two();
        let (rings, size) = open_rings(&cpus, wanted)?;
        // A sample takes this much of its ring however little of it the stack fills.
        let stack_bytes =
            (size / rate / 32).max((size / 16).min(32 << 10)).min(60 << 10) as u32 & !7;

        let mut clock = attributes(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK.into());
        clock.__bindgen_anon_1.sample_period = period;
        let mut with_kernel = clock;
        set_kernel_sampled(&mut with_kernel, true);
        let samples_kernel = open(with_kernel, 0, cpus[0]).is_ok();
        let mut events = vec![("cpu-clock".to_owned(), clock)];
        for event in named {
            let mut sampled = attributes(event.kind, event.config);
            sampled.set_freq(1);
            sampled.__bindgen_anon_1.sample_freq = frequency;
            open(sampled, 0, -1)
                .map_err(|error| OpenError::Unsupported(event.name.clone(), error))?;
            events.push((event.name.clone(), sampled));
        }
        for (_, event) in &mut events {
            set_kernel_sampled(event, samples_kernel);
            event.sample_stack_user = stack_bytes;
        }

        let mut tracking = attributes(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY.into());
        for set in [
            perf_event_attr::set_mmap,
            perf_event_attr::set_mmap2,
            perf_event_attr::set_task,
            perf_event_attr::set_comm,
            perf_event_attr::set_comm_exec,
            perf_event_attr::set_build_id,
        ] {
            set(&mut tracking, 1);
        }
        if open(tracking, 0, cpus[0]).is_err() {
            tracking.set_build_id(0);
        }
        let fill_time =
            (size / stack_bytes as usize - 1) as u64 * period / (1 + named.len() as u64);
        let (sampling_files, slow_files, tracking_files, event_by_id) = Default::default();
        Ok(Self {
            owners: cpus.into_iter().zip(rings.iter().map(|ring| ring.file.clone())).collect(),
            intake: Intake::new(rings, stack_bytes as usize, fill_time),
            events,
            tracking,
            period,
            slow_period,
            sampling_files,
            slow_files,
            tracking_files,
            event_by_id,
        })
    }

    /// The names of the events, in the order of the numbers that [`drain`](Self::drain) gives.
    pub fn event_names(&self) -> impl Iterator<Item = &str> {
        self.events.iter().map(|(name, _)| name.as_str())
    }

    /// Whether time in the kernel is sampled too.
    pub fn samples_kernel(&self) -> bool {
        self.events[0].1.exclude_kernel() == 0
    }

    /// Follows thread `tid` and everything that it starts from now on.
    pub fn follow(&mut self, tid: u32, start: Start, paused: bool) -> io::Result<()> {
        for (cpu, owner) in &self.owners {
            let attach = |mut event: perf_event_attr, is_enabled: bool| {
                event.set_inherit(1);
                event.set_enable_on_exec((is_enabled && start == Start::AtExec).into());
                let (file, mut id) = (open(event, tid, *cpu)?, 0);
                // SAFETY: both descriptors are open events.
                let failed = unsafe {
                    ioctls::SET_OUTPUT(file.as_raw_fd(), owner.as_raw_fd()) < 0
                        || ioctls::ID(file.as_raw_fd(), &mut id) < 0
                        || (is_enabled
                            && start == Start::Now
                            && ioctls::ENABLE(file.as_raw_fd(), 0) < 0)
                };
                if failed { Err(io::Error::last_os_error()) } else { Ok((file, id)) }
            };
            self.tracking_files.push(attach(self.tracking, true)?.0);
            for (number, &(_, event)) in self.events.iter().enumerate() {
                let (file, id) = attach(event, !paused)?;
                self.event_by_id.insert(id, number);
                self.sampling_files.push((number, file));
            }
            if let Some(period) = self.slow_period {
                let mut clock = self.events[0].1;
                clock.__bindgen_anon_1.sample_period = period;
                self.slow_files.push((0, attach(clock, false)?.0));
            }
        }
        Ok(())
    }

    /// Stops or resumes sampling. Tasks and mappings are followed all the same.
    pub fn set_paused(&mut self, paused: bool) {
        let switch = if paused { ioctls::DISABLE } else { ioctls::ENABLE };
        for (_, file) in &self.sampling_files {
            // SAFETY: the descriptor is an open event.
            unsafe { switch(file.as_raw_fd(), 0) };
        }
    }

    /// Samples CPU time at the slow period from now on, unless sampling is `paused`.
    pub fn slow_down(&mut self, paused: bool) {
        if let Some(period) = self.slow_period.take() {
            // Named events keep their rate.
            if self.events.len() == 1 {
                self.intake.fill_time *= period / self.period;
            }
            self.sampling_files.retain(|&(number, _)| number != 0);
            self.sampling_files.append(&mut self.slow_files);
            self.set_paused(paused);
        }
    }

    /// Descriptors that become readable when a ring is half full.
    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.owners.iter().map(|(_, owner)| owner.as_fd())
    }

    /// Hands over the records up to `until` in order of time; a sample with the number of its event.
    pub fn drain(&mut self, until: Time, mut handle: impl FnMut(Time, usize, &Record)) {
        self.intake.drain(until, |time, bytes| {
            let record = FORMAT.parse(bytes).unwrap_or(Record::Other);
            let event = if let Record::Sample(sample) = &record {
                self.event_by_id.get(&sample.id)
            } else {
                None
            };
            handle(time, event.copied().unwrap_or(0), &record);
        });
    }
}
