//! The clock that orders records, and its translation to `CLOCK_MONOTONIC`.

use emberline_capture::Time;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A reading of a [`Clock`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

/// A clock that all CPUs agree on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Clock {
    /// `CLOCK_MONOTONIC` itself.
    #[default]
    Monotonic,
    /// The CPU's time-stamp counter, which is three times cheaper to read.
    Counter,
}

/// The time now.
#[inline]
pub fn monotonic() -> Time {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

impl Clock {
    /// The counter where the kernel itself trusts it to be in step on all CPUs.
    pub fn cheapest() -> Self {
        const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
        let trusted = std::fs::read(SOURCE).is_ok_and(|source| source == b"tsc\n");
        if trusted { Self::Counter } else { Self::Monotonic }
    }

    /// The time, read after all earlier loads, so that a record that follows from another
    /// thread's record is stamped later.
    #[inline]
    pub fn now(self) -> Ticks {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has SSE2.
        unsafe {
            std::arch::x86_64::_mm_lfence();
        }
        self.now_unordered()
    }

    /// The time, at half the cost, for a process with a single thread.
    #[inline]
    pub fn now_unordered(self) -> Ticks {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Counter {
            // SAFETY: the kernel uses the counter, so the instruction exists.
            return Ticks(unsafe { std::arch::x86_64::_rdtsc() });
        }
        std::hint::cold_path();
        Ticks(monotonic())
    }
}

/// Translates ticks to nanoseconds, by the latest reading of both clocks.
pub struct ClockMap {
    clock: Clock,
    first: (Ticks, Time),
    latest: (Ticks, Time),
    nanoseconds_per_tick: f64,
}

impl ClockMap {
    /// Takes the first reading.
    pub fn new(clock: Clock) -> Self {
        let first = read_both(clock);
        Self { clock, first, latest: first, nanoseconds_per_tick: 1.0 }
    }

    /// Takes another reading, and returns it.
    pub fn advance(&mut self) -> (Ticks, Time) {
        self.latest = read_both(self.clock);
        let ticks = self.latest.0.0.saturating_sub(self.first.0.0).max(1);
        self.nanoseconds_per_tick = (self.latest.1 - self.first.1) as f64 / ticks as f64;
        self.latest
    }

    /// The time of the latest reading.
    pub fn now(&self) -> Time {
        self.latest.1
    }

    /// The ticks that come `nanoseconds` after `ticks`.
    pub fn later(&self, ticks: Ticks, nanoseconds: u64) -> Ticks {
        Ticks(
            ticks
                .0
                .min(self.latest.0.0)
                .saturating_add((nanoseconds as f64 / self.nanoseconds_per_tick) as u64),
        )
    }

    /// The time at `ticks`, kept between the first reading and the latest.
    #[inline]
    pub fn time(&self, ticks: Ticks) -> Time {
        let ago = self.latest.0.0.saturating_sub(ticks.0) as f64 * self.nanoseconds_per_tick;
        self.latest.1.saturating_sub(ago as u64).max(self.first.1)
    }
}

/// The tightest of a few tries, since an interrupt may come between two readings.
fn read_both(clock: Clock) -> (Ticks, Time) {
    let attempt = |_| {
        let (before, time, after) = (clock.now().0, monotonic(), clock.now().0);
        (after.wrapping_sub(before), Ticks(before.midpoint(after)), time)
    };
    let (_, ticks, time) = (0..3).map(attempt).min().expect("there were tries");
    (ticks, time)
}
