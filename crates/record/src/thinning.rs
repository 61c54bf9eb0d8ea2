//! Decides when CPU samples cost too much.
//!
//! In a virtual machine, a thousand samples a second can take a tenth of a thread's time. A program
//! that launches GPU work as fast as it can then leaves the GPU idle for that much longer, and the
//! profile shows gaps of the profiler's making. One whose many heap calls are tracked would pay up
//! to a quarter more, and much of what was sampled would be the tracking.

use emberline_capture::Time;

/// A rate of calls, as a count within a span of some clock.
struct Limit {
    calls: &'static str,
    count: u64,
    span: u64,
    /// When this span began, and the count then.
    start: (Time, u64),
}

impl Limit {
    fn is_passed(&mut self, now: Time, count: u64) -> bool {
        let (elapsed, made) = (now.saturating_sub(self.start.0), count - self.start.1);
        if elapsed >= self.span {
            self.start = (now, count);
        }
        u128::from(made) * u128::from(self.span)
            >= u128::from(self.count) * u128::from(elapsed.max(self.span))
    }
}

pub struct Thinning {
    /// The period of thinned samples.
    pub period: u64,
    limits: [Limit; 2],
}

impl Thinning {
    pub fn new(period: u64) -> Self {
        let limit = |calls, count, span| Limit { calls, count, span, start: (0, 0) };
        // The heap's span is long, so that the burst at a program's start does not count.
        let heap = limit("heap calls", 500_000, 2_000_000_000);
        Self { period, limits: [limit("GPU launches", 2_000, 200_000_000), heap] }
    }

    /// The calls that have become too many, if any. Launches are counted up to a moment. Heap calls are
    /// counted up to an amount of CPU time, so that a busy machine makes no difference.
    pub fn cause(
        &mut self,
        launches: (Time, u64),
        heap_calls: (Time, u64),
    ) -> Option<&'static str> {
        let mut limits = self.limits.iter_mut().zip([launches, heap_calls]);
        limits.find_map(|(limit, (now, count))| limit.is_passed(now, count).then_some(limit.calls))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The millisecond within four seconds at which these calls a second thin the samples, with a
    /// round every `step`.
    fn due_at(rates: [u64; 2], step: usize) -> Option<(u64, &'static str)> {
        let mut thinning = Thinning::new(1);
        (0..=4000).step_by(step).find_map(|time| {
            let [launches, heap_calls] = rates.map(|rate| (time * 1_000_000, rate * time / 1000));
            Some((time, thinning.cause(launches, heap_calls)?))
        })
    }

    #[test]
    fn only_a_high_rate_counts_however_late_the_rounds_are() {
        assert_eq!([due_at([9_000, 240_000], 20), due_at([9_000, 240_000], 4000)], [None, None]);
        assert_eq!(due_at([50_000, 0], 20), Some((40, "GPU launches")));
        assert_eq!(due_at([10_000, 0], 1000), Some((1000, "GPU launches")));
        assert_eq!(due_at([0, 5_000_000], 20), Some((100, "heap calls")));
        assert_eq!(due_at([0, 250_000], 4000), Some((4000, "heap calls")));
    }
}
