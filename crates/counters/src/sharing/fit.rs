//! Finds each site's rates from the samples that it has a part in, by non-negative least squares.

use std::ops::Range;

use emberline_capture::Time;
use foldhash::HashMap;

/// The time in which no known work ran has a rate like any site's.
pub const IDLE: u32 = u32::MAX;
/// How much the rate so far counts against new samples, at least and at most, in whole samples.
const PRIOR_WEIGHTS: Range<f64> = 0.003..1.0;
/// These bound the time of one fit. The effort is in multiplications.
const PRODUCTS_A_SAMPLE: usize = 64;
const MOST_EFFORT: usize = 4_000_000;
const SWEEPS: Range<usize> = 8..2000;

#[derive(Clone)]
pub struct Rates {
    /// For each metric, in a whole sample.
    pub rates: Vec<f64>,
    /// How many whole samples they rest on.
    pub weight: f64,
}

/// A time in which some work ran.
pub struct Piece {
    pub times: Range<Time>,
    pub site: u32,
    /// Its queue and its position there.
    pub owner: (usize, usize),
}

/// The part of a sample that a piece has, as a fraction of the usual interval.
pub struct Overlap {
    pub sample: usize,
    pub site: u32,
    pub length: f64,
    pub owner: (usize, usize),
}

/// Consecutive samples, each with `width` counts.
pub struct Batch<'a> {
    pub times: &'a [Range<Time>],
    pub amounts: &'a [f64],
    pub width: usize,
    pub interval: f64,
}

pub struct Fit {
    pub rates: Vec<(u32, Rates)>,
    /// How much the rates leave unexplained, relative to the samples.
    pub misfit: f64,
}

/// One site's row of the normal equations.
struct Unknown {
    site: u32,
    prior: Rates,
    /// The sum of its parts of samples, and of their squares.
    time: f64,
    weight: f64,
    /// The sums of those parts times each metric, and times the parts of each other site.
    targets: Vec<f64>,
    products: HashMap<usize, f64>,
}

impl Batch<'_> {
    /// Those of `pieces`, moved by `offset`, and of the idle time: by sample and then by site.
    pub fn overlaps(&self, pieces: &[Piece], offset: i64) -> Vec<Overlap> {
        let (mut overlaps, mut idle) =
            (Vec::new(), Vec::from_iter(self.times.iter().map(|times| times.end - times.start)));
        let mut add = |sample, site, length: u64, owner| {
            overlaps.extend((length > 0).then(|| Overlap {
                sample,
                site,
                length: length as f64 / self.interval,
                owner,
            }))
        };
        let mut first = 0;
        for piece in pieces {
            let [start, end] =
                [piece.times.start, piece.times.end].map(|time| time.saturating_add_signed(offset));
            first += self.times[first..].iter().take_while(|sample| sample.end <= start).count();
            for (sample, times) in
                (first..).zip(&self.times[first..]).take_while(|(_, times)| times.start < end)
            {
                let length = end.min(times.end).saturating_sub(start.max(times.start));
                idle[sample] = idle[sample].saturating_sub(length);
                add(sample, piece.site, length, piece.owner);
            }
        }
        idle.into_iter().enumerate().for_each(|(sample, length)| add(sample, IDLE, length, (0, 0)));
        overlaps.sort_unstable_by_key(|overlap| (overlap.sample, overlap.site));
        overlaps
    }

    /// Goes on from the `known` rates, by coordinate descent on the normal equations.
    pub fn fit(&self, overlaps: &[Overlap], known: &HashMap<u32, Rates>) -> Fit {
        let (mut unknowns, squares) = self.equations(overlaps, known);
        let (width, effort) =
            (self.width, unknowns.iter().map(|one| one.products.len()).sum::<usize>());
        let products: Vec<Vec<(usize, f64)>> =
            unknowns.iter_mut().map(|one| one.products.drain().collect()).collect();
        let mut rates: Vec<f64> = unknowns.iter().flat_map(|one| one.prior.rates.clone()).collect();
        // What the rates leave of a site's own samples, for each metric.
        let unexplained = |rates: &[f64], at: usize, left: &mut Vec<f64>| {
            left.clone_from(&unknowns[at].targets);
            for &(other, product) in &products[at] {
                left.iter_mut()
                    .zip(&rates[other * width..])
                    .for_each(|(left, rate)| *left -= product * rate);
            }
        };
        let mut left = Vec::new();
        for _ in 0..(MOST_EFFORT / (effort * width).max(1)).clamp(SWEEPS.start, SWEEPS.end) {
            for (at, one) in unknowns.iter().enumerate() {
                let pull = (one.prior.weight / 10.0).clamp(PRIOR_WEIGHTS.start, PRIOR_WEIGHTS.end);
                unexplained(&rates, at, &mut left);
                for ((rate, left), before) in
                    rates[at * width..].iter_mut().zip(&left).zip(&one.prior.rates)
                {
                    *rate =
                        (*rate + (left + pull * (before - *rate)) / (one.weight + pull)).max(0.0);
                }
            }
        }
        let mut misfits = squares.clone();
        for (at, one) in unknowns.iter().enumerate() {
            unexplained(&rates, at, &mut left);
            (0..width).for_each(|metric| {
                misfits[metric] -= rates[at * width + metric] * (one.targets[metric] + left[metric])
            });
        }
        let fitted = unknowns.iter().zip(rates.chunks(width)).map(|(one, rates)| {
            (one.site, Rates { rates: rates.into(), weight: one.weight + one.prior.weight })
        });
        Fit {
            // The metrics that fit best count most, since one that the work hardly bears on is mere noise.
            misfit: squares
                .iter()
                .zip(misfits)
                .map(|(all, misfit)| all / (misfit + all * 1e-9))
                .filter(|part| part.is_finite())
                .sum::<f64>()
                .recip(),
            rates: fitted.collect(),
        }
    }

    /// Gives an equation for each site, and the sum of each metric's squares.
    fn equations(
        &self,
        overlaps: &[Overlap],
        known: &HashMap<u32, Rates>,
    ) -> (Vec<Unknown>, Vec<f64>) {
        // Only samples with no work at all give the idle rate, which would else take up every misfit.
        let samples = overlaps.chunk_by(|a, b| a.sample == b.sample).map(|sample| match sample {
            [work @ .., Overlap { site: IDLE, .. }] if !work.is_empty() => work,
            all => all,
        });
        let (mut unknowns, mut positions, mut squares) =
            (Vec::<Unknown>::new(), HashMap::default(), vec![0.0; self.width]);
        let (mut parts, mut allowance) = (Vec::new(), 0);
        for sample in samples {
            let (times, amounts) = (
                &self.times[sample[0].sample],
                &self.amounts[sample[0].sample * self.width..][..self.width],
            );
            parts.clear();
            for run in sample.chunk_by(|a, b| a.site == b.site) {
                let at = *positions.entry(run[0].site).or_insert_with_key(|&site| {
                    let (zeros, products) = (vec![0.0; self.width], HashMap::default());
                    let prior = Rates { rates: zeros.clone(), weight: 0.0 };
                    unknowns.push(Unknown {
                        site,
                        prior,
                        time: 0.0,
                        weight: 0.0,
                        targets: zeros,
                        products,
                    });
                    unknowns.len() - 1
                });
                let (length, one) =
                    (run.iter().map(|one| one.length).sum::<f64>(), &mut unknowns[at]);
                let share = length * self.interval / (times.end - times.start) as f64;
                one.prior
                    .rates
                    .iter_mut()
                    .zip(amounts)
                    .for_each(|(sum, amount)| *sum += amount * share);
                one.time += length;
                parts.push((at, length));
            }
            // Where samples are crowded with sites, only some of them are used.
            allowance += PRODUCTS_A_SAMPLE;
            let Some(rest) = allowance.checked_sub(parts.len().pow(2)) else { continue };
            allowance = rest;
            squares.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount * amount);
            for &(at, length) in &parts {
                let one = &mut unknowns[at];
                one.weight += length * length;
                one.targets
                    .iter_mut()
                    .zip(amounts)
                    .for_each(|(sum, amount)| *sum += length * amount);
                parts.iter().for_each(|&(other, part)| {
                    *one.products.entry(other).or_default() += length * part
                });
            }
        }
        for one in &mut unknowns {
            // The first guess for a new site is the mean of the samples that it is in.
            one.prior.rates.iter_mut().for_each(|sum| *sum /= one.time);
            known.get(&one.site).into_iter().for_each(|rates| one.prior = rates.clone());
        }
        (unknowns, squares)
    }
}
