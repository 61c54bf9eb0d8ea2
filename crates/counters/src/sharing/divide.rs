//! Divides each sample among the work in it, once the rates of the sites are known.

use super::fit::{IDLE, Overlap, Rates};
use super::{Scaling, Sharing};

/// A rate is believed once it rests on this many whole samples.
const TRUSTED_WEIGHT: f64 = 2.0;
/// Work stalls now and then, so it may be this many nanoseconds ahead of an even pace, or behind it.
const UNEVENNESS: f64 = 2_500.0;

/// An overlap, and what its site is known to do.
struct Part<'a> {
    overlap: &'a Overlap,
    known: &'a Rates,
}

/// One metric of one sample.
struct Balance {
    amount: f64,
    /// What the rates would have it be.
    expected: f64,
}

impl Sharing {
    /// Adds to the sums of the work in `overlaps`.
    pub(super) fn divide(&mut self, overlaps: &[Overlap]) {
        let Self { scalings, interval, times, amounts, queues, rates, .. } = self;
        let parts = Vec::from_iter(
            overlaps.iter().map(|overlap| Part { overlap, known: &rates[&overlap.site] }),
        );
        // Idle time has overlaps too, so every sample is here.
        let samples = Vec::from_iter(parts.chunk_by(|a, b| a.overlap.sample == b.overlap.sample));
        for (metric, &scaling) in scalings.iter().enumerate() {
            let expected = |part: &Part| part.known.expected(part.overlap, metric);
            let mut balances =
                Vec::from_iter(samples.iter().enumerate().map(|(at, parts)| Balance {
                    amount: amounts[at * scalings.len() + metric],
                    expected: parts.iter().map(expected).sum(),
                }));
            for (at, parts) in samples.iter().enumerate() {
                if let [this, next, ..] = &mut balances[at..]
                    && scaling != Scaling::Ratio
                    && times[at].end >= times[at + 1].start
                {
                    let cut = parts.iter().filter(|part| part.overlap.goes_on);
                    let rate: f64 = cut.map(|part| part.known.rates[metric] / *interval).sum();
                    this.even_out(next, rate * UNEVENNESS);
                }
                balances[at].divide(parts, scaling, expected, |overlap, amount, doubt| {
                    let sum = &mut queues[overlap.owner.0][overlap.owner.1].sums[metric];
                    (sum.amount, sum.doubt) = (sum.amount + amount, sum.doubt + doubt);
                });
            }
        }
    }
}

impl Balance {
    /// Work that goes on into the `next` sample may have done up to `most` more on one side, and that
    /// much less on the other. Left so, its neighbours would share in the excess and in the lack.
    fn even_out(&mut self, next: &mut Self, most: f64) {
        let difference = (self.amount - self.expected) - (next.amount - next.expected);
        let moved = (difference / 2.0).min(most.min(self.amount)).max(-most.min(next.amount));
        (self.amount, next.amount) = (self.amount - moved, next.amount + moved);
    }

    /// Tells `add` the amount of each of `parts`, and how much of that could as well be a neighbour's.
    fn divide(
        &self,
        parts: &[Part],
        scaling: Scaling,
        expected: impl Fn(&Part) -> f64,
        mut add: impl FnMut(&Overlap, f64, f64),
    ) {
        let length = |part: &Part| part.overlap.length;
        let working = &parts[..parts.partition_point(|part| part.overlap.site != IDLE)];
        let busy: f64 = working.iter().map(length).sum();
        let untrusted: f64 =
            working.iter().filter(|part| part.known.weight < TRUSTED_WEIGHT).map(length).sum();
        let follows_rates = scaling != Scaling::Ratio && self.expected > 0.0;
        let (whole, unsure) = match scaling {
            _ if follows_rates => (self.expected, untrusted / busy),
            Scaling::Ratio => (parts.iter().map(length).sum(), 1.0),
            _ => (busy, 1.0),
        };
        let claim = |part: &Part| if follows_rates { expected(part) } else { length(part) } / whole;
        for site in working.chunk_by(|a, b| a.overlap.site == b.overlap.site) {
            let (share, time) =
                (site.iter().map(claim).sum::<f64>(), site.iter().map(length).sum::<f64>());
            let doubt = share.min(1.0 - share).max(unsure.min(time / busy).min(1.0 - time / busy));
            for part in site {
                add(
                    part.overlap,
                    self.amount * claim(part),
                    self.amount * doubt * length(part) / time,
                );
            }
        }
    }
}
