//! Decides when CPU samples cost too much.
//!
//! In a virtual machine, a thousand samples a second can take a tenth of a thread's time. A program
//! that launches GPU work as fast as it can then leaves the GPU idle for that much longer, and the
//! profile shows gaps of the profiler's making.

use emberline_capture::Time;

/// Samples are thinned once there are so many launches within one `SPAN`.
const LAUNCHES: u64 = 2_000;
const SPAN: u64 = 200_000_000;

pub struct Thinning {
    /// The period of thinned samples.
    pub period: u64,
    /// When this span began, and the count of launches then.
    span: (Time, u64),
}

impl Thinning {
    pub fn new(period: u64) -> Self {
        Self { period, span: (0, 0) }
    }

    /// Whether it is time, after so many `launches` in all.
    pub fn is_due(&mut self, now: Time, launches: u64) -> bool {
        let (elapsed, launched) = (now - self.span.0, launches - self.span.1);
        if elapsed >= SPAN {
            self.span = (now, launches);
        }
        u128::from(launched) * u128::from(SPAN)
            >= u128::from(LAUNCHES) * u128::from(elapsed.max(SPAN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The millisecond at which a second of `rate` launches thins the samples, with a round every `step`.
    fn due_at(rate: u64, step: usize) -> Option<u64> {
        let mut thinning = Thinning::new(1);
        (0..=1000).step_by(step).find(|time| thinning.is_due(time * 1_000_000, rate * time / 1000))
    }

    #[test]
    fn only_a_high_rate_counts_however_late_the_rounds_are() {
        assert_eq!([due_at(9_000, 20), due_at(9_000, 1000)], [None, None]);
        assert_eq!([due_at(50_000, 20), due_at(10_000, 1000)], [Some(40), Some(1000)]);
    }
}
