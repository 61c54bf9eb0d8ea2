//! Finds each site's rates from the samples that it has a part in, by non-negative least squares.
//!
//! A slower run of a kernel either does more, or does the same more slowly. The difference decides the
//! fit of a loop that is about as long as a sample, since all its samples are nearly alike. So both
//! are tried for each metric.

use std::ops::Range;

use emberline_capture::Time;
use foldhash::HashMap;

/// The time in which no known work ran has a rate like any site's.
pub const IDLE: u32 = u32::MAX;
/// How much the rate so far counts against new samples, at least and at most, in whole samples.
const PRIOR_WEIGHTS: Range<f64> = 0.0003..1.0;
/// Samples cannot tell two sites apart if the squared cosine between their parts of them is above this.
const MOST_LIKENESS: f64 = 0.999;
/// A sample is left out if it exceeds the fit by so many standard deviations, and by this part of a usual one.
const MOST_DEVIATIONS: f64 = 8.0;
const LEAST_STRAY: f64 = 0.1;
/// These bound the time of one fit. The effort is in multiplications.
const PRODUCTS_A_SAMPLE: usize = 64;
const MOST_EFFORT: usize = 4_000_000;
const SWEEPS: Range<usize> = 8..2000;

#[derive(Clone)]
pub struct Rates {
    /// For each metric, in a whole sample.
    pub rates: Vec<f64>,
    /// For each metric, whether a slower run is taken to do the same more slowly.
    is_paced: Vec<bool>,
    /// How many whole samples they rest on.
    pub weight: f64,
}

impl Rates {
    pub fn unknown(width: usize) -> Self {
        Self { rates: vec![0.0; width], is_paced: vec![false; width], weight: 0.0 }
    }

    /// What they would have `overlap` count of a metric.
    pub fn expected(&self, overlap: &Overlap, metric: usize) -> f64 {
        overlap.extent(self.is_paced[metric]) * self.rates[metric]
    }
}

/// A time in which some work ran.
pub struct Piece {
    pub times: Range<Time>,
    pub site: u32,
    /// How fast it went, if it did as much as its site usually does.
    pub pace: f64,
    /// Its queue and its position there.
    pub owner: (usize, usize),
}

/// The part of a sample that a piece has, as a fraction of the usual interval.
#[derive(Clone, Copy)]
pub struct Overlap {
    pub sample: usize,
    pub site: u32,
    pub length: f64,
    pace: f64,
    pub owner: (usize, usize),
    /// Whether the piece lasts beyond the sample.
    pub goes_on: bool,
}

impl Overlap {
    /// How much of a sample it counts as.
    fn extent(&self, is_paced: bool) -> f64 {
        if is_paced { self.length * self.pace } else { self.length }
    }
}

/// Consecutive samples, each with `width` counts.
pub struct Batch<'a> {
    pub times: &'a [Range<Time>],
    pub amounts: &'a [f64],
    pub width: usize,
    pub interval: f64,
}

pub struct Fit {
    pub rates: HashMap<u32, Rates>,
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
        let mut add = |sample, site, length: u64, pace, owner, goes_on| {
            overlaps.extend((length > 0).then(|| Overlap {
                sample,
                site,
                length: length as f64 / self.interval,
                pace,
                owner,
                goes_on,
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
                add(sample, piece.site, length, piece.pace, piece.owner, end > times.end);
            }
        }
        idle.into_iter()
            .enumerate()
            .for_each(|(sample, length)| add(sample, IDLE, length, 1.0, (0, 0), false));
        overlaps.sort_unstable_by_key(|overlap| (overlap.sample, overlap.site));
        overlaps
    }

    /// Goes on from the `known` rates.
    pub fn fit(&self, overlaps: &[Overlap], known: &HashMap<u32, Rates>) -> Fit {
        let mut fit = self.fit_all(overlaps, known);
        let is_stray = self.strays(overlaps, &fit.rates);
        if is_stray.contains(&true) {
            let others =
                Vec::from_iter(overlaps.iter().filter(|one| !is_stray[one.sample]).copied());
            let better = self.fit_all(&others, known);
            fit.rates.extend(better.rates);
            fit.misfit = better.misfit;
        }
        fit
    }

    /// For each sample, whether it has far more than `rates` explain, as when unknown work ran in it.
    fn strays(&self, overlaps: &[Overlap], rates: &HashMap<u32, Rates>) -> Vec<bool> {
        let (mut excesses, mut is_stray) = (self.amounts.to_vec(), vec![false; self.times.len()]);
        for one in overlaps {
            let Some(known) = rates.get(&one.site) else { continue };
            (0..self.width).for_each(|metric| {
                excesses[one.sample * self.width + metric] -= known.expected(one, metric)
            });
        }
        for metric in 0..self.width {
            let [deviation, usual] = [&excesses, self.amounts].map(|values| {
                let squares = values.iter().skip(metric).step_by(self.width).map(|one| one * one);
                (squares.sum::<f64>() / self.times.len() as f64).sqrt()
            });
            let most = (MOST_DEVIATIONS * deviation).max(LEAST_STRAY * usual);
            let excesses = excesses.iter().skip(metric).step_by(self.width);
            is_stray
                .iter_mut()
                .zip(excesses)
                .for_each(|(is_stray, &excess)| *is_stray |= excess > most);
        }
        is_stray
    }

    fn fit_all(&self, overlaps: &[Overlap], known: &HashMap<u32, Rates>) -> Fit {
        let (mut rates, mut qualities) = self.solve(overlaps, known, false);
        let (paced, others) = self.solve(overlaps, known, true);
        for (metric, (quality, other)) in qualities.iter_mut().zip(others).enumerate() {
            if other > *quality {
                *quality = other;
                for ((_, one), (_, paced)) in rates.iter_mut().zip(&paced) {
                    (one.rates[metric], one.is_paced[metric]) = (paced.rates[metric], true);
                }
            }
        }
        // The metrics that fit best count most, since one that the work hardly bears on is mere noise.
        Fit {
            rates: rates.into_iter().collect(),
            misfit: qualities.iter().filter(|one| one.is_finite()).sum::<f64>().recip(),
        }
    }

    /// By coordinate descent on the normal equations. Also gives each metric's squares over what is
    /// left unexplained of them.
    fn solve(
        &self,
        overlaps: &[Overlap],
        known: &HashMap<u32, Rates>,
        is_paced: bool,
    ) -> (Vec<(u32, Rates)>, Vec<f64>) {
        let (mut unknowns, squares) = self.equations(overlaps, known, is_paced);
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
        let sweeps = (MOST_EFFORT / (effort * width).max(1)).clamp(SWEEPS.start, SWEEPS.end);
        // Plain steps crawl where samples are nearly alike. So they overshoot, by as much as dies away in time.
        let stride = (2.0 - 20.0 / sweeps as f64).max(1.0);
        for _ in 0..sweeps {
            for (at, one) in unknowns.iter().enumerate() {
                let pull = (one.prior.weight / 10.0).clamp(PRIOR_WEIGHTS.start, PRIOR_WEIGHTS.end);
                unexplained(&rates, at, &mut left);
                for ((rate, left), before) in
                    rates[at * width..].iter_mut().zip(&left).zip(&one.prior.rates)
                {
                    let step = (left + pull * (before - *rate)) / (one.weight + pull);
                    *rate = (*rate + stride * step).max(0.0);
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
        let fitted =
            unknowns.iter().zip(rates.chunks(width)).enumerate().map(|(at, (one, rates))| {
                let has_twin = products[at].iter().any(|&(other, product)| {
                    other != at
                        && product * product > MOST_LIKENESS * one.weight * unknowns[other].weight
                });
                let weight = one.prior.weight + if has_twin { 0.0 } else { one.weight };
                (one.site, Rates { rates: rates.into(), is_paced: vec![is_paced; width], weight })
            });
        let qualities =
            squares.iter().zip(misfits).map(|(all, misfit)| all / (misfit + all * 1e-9));
        (fitted.collect(), qualities.collect())
    }

    /// Gives an equation for each site, and the sum of each metric's squares.
    fn equations(
        &self,
        overlaps: &[Overlap],
        known: &HashMap<u32, Rates>,
        is_paced: bool,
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
                    unknowns.push(Unknown {
                        site,
                        prior: Rates::unknown(self.width),
                        time: 0.0,
                        weight: 0.0,
                        targets: zeros,
                        products,
                    });
                    unknowns.len() - 1
                });
                let (length, one) =
                    (run.iter().map(|one| one.extent(is_paced)).sum::<f64>(), &mut unknowns[at]);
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
