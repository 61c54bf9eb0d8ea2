//! Decides when the next round begins.

use emberline_capture::Time;

pub const MILLISECOND: u64 = 1_000_000;
/// Each wake-up costs tens of microseconds, so rounds grow longer as the program runs on.
const SHORTEST_ROUND: u64 = 4 * MILLISECOND;
const USUAL_ROUND: u64 = 20 * MILLISECOND;
const LONGEST_ROUND: u64 = 50 * MILLISECOND;
/// A round begins with a cold cache, so with a busy heap it pays to gather this many calls for each.
const HEAP_CALLS: u64 = 1 << 16;
/// The calls in a round that make a heap busy.
const MANY_HEAP_CALLS: u64 = 1000;

pub struct Pace {
    start: Time,
    /// When the previous round began, and the count of heap calls after it.
    previous: (Time, u64),
}

impl Pace {
    pub fn new(start: Time) -> Self {
        Self { start, previous: (start, 0) }
    }

    /// The start of the next round, after one that began `now` and brought the count of `heap_calls`.
    pub fn next(&mut self, now: Time, heap_calls: u64) -> Time {
        let (then, calls_then) = std::mem::replace(&mut self.previous, (now, heap_calls));
        let length = match heap_calls - calls_then {
            ..MANY_HEAP_CALLS => USUAL_ROUND,
            calls => (now - then).saturating_mul(HEAP_CALLS) / calls,
        };
        now + length.min((now - self.start) / 32).clamp(SHORTEST_ROUND, LONGEST_ROUND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds of the round after so many `seconds` of heap calls at this `rate`.
    fn length(seconds: u64, rate: u64) -> u64 {
        let (mut pace, mut now) = (Pace::new(0), 0);
        loop {
            let next = pace.next(now, now / 1000 * rate / 1_000_000);
            if now >= seconds * 1000 * MILLISECOND {
                return (next - now) / MILLISECOND;
            }
            now = next;
        }
    }

    #[test]
    fn rounds_begin_short_and_then_follow_the_heap() {
        assert_eq!([0, 1_000_000].map(|rate| length(0, rate)), [4, 4]);
        let rates = [0, 10_000, 1_000_000, 5_000_000, 100_000_000];
        assert_eq!(rates.map(|rate| length(3, rate)), [20, 20, 50, 13, 4]);
    }
}
