//! Shares the samples of a whole GPU out among the work that ran during them.
//!
//! A sample usually holds parts of several kernels. Sharing it by time would credit an arithmetic
//! kernel with the bytes of the copy beside it. But kernels repeat, and fall differently across the
//! samples each time. So each one's usual rate is found by non-negative least squares, and a sample is
//! shared in proportion to rate times overlap. Nothing is invented: the shares add up to the sample.

use std::ops::Range;

use emberline_capture::Time;
use foldhash::HashMap;

use crate::sampling::Samples;

/// How a metric's value depends on the length of its sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    /// It is a count.
    Total,
    /// It is a count for each unit of time.
    Rate,
    /// It is a quotient of two counts, and so can only be averaged.
    Ratio,
}

/// A kernel or a range.
#[derive(Clone, Debug)]
pub struct Work {
    /// What it has in common with work that behaves alike.
    pub site: u32,
    /// When it ran.
    pub times: Range<Time>,
    /// How many ranges of its queue enclose it. They are given before it.
    pub depth: u16,
}

/// What some work got.
pub struct Share<'a> {
    /// The work.
    pub work: &'a Work,
    /// Its value of each metric.
    pub values: Vec<f64>,
    /// For totals, the part of that which ranges inside it have too.
    pub nested: Vec<f64>,
    /// For each metric, whether the samples leave the value in doubt.
    pub estimated: Vec<bool>,
}

/// Kernels that follow one another may seem to overlap by this much.
const SLACK: u64 = 2_000;
/// A value is an estimate if more than this part of it could as well be a neighbour's.
const MOST_DOUBT: f64 = 0.05;
/// How much the rate so far counts against new samples, at least and at most, in whole samples.
const PRIOR_WEIGHTS: (f64, f64) = (0.05, 8.0);
/// A rate is believed once it rests on this many whole samples.
const TRUSTED_WEIGHT: f64 = 2.0;
/// Bounds the time of one fit, in multiplications.
const MOST_EFFORT: usize = 20_000_000;
/// The time in which no known work ran has a rate like any site's.
const IDLE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Sum {
    amount: f64,
    doubt: f64,
}

struct Pending {
    work: Work,
    /// The position of the range around it, among those of its queue.
    parent: Option<usize>,
    /// For its own time, without that of the ranges inside it: what it got, and from how much time.
    sums: Vec<Sum>,
    covered: u64,
    is_crowded: bool,
}

#[derive(Clone)]
struct Rates {
    /// For each metric, in a whole sample.
    rates: Vec<f64>,
    weight: f64,
}

/// The part of a sample in which some work ran, as a fraction of the usual interval.
struct Overlap {
    sample: usize,
    site: u32,
    length: f64,
    /// Its queue and its position there.
    owner: (usize, usize),
}

/// The state for one GPU.
pub struct Sharing {
    scalings: Vec<Scaling>,
    interval: f64,
    /// Samples that wait for their work. Values are turned into counts.
    times: Vec<Range<Time>>,
    amounts: Vec<f64>,
    queues: Vec<Vec<Pending>>,
    rates: HashMap<u32, Rates>,
}

impl Sharing {
    /// For samples of these metrics that are usually `interval` long.
    pub fn new(scalings: Vec<Scaling>, interval: u64) -> Self {
        let (times, amounts, queues) = Default::default();
        let rates =
            HashMap::from_iter([(IDLE, Rates { rates: vec![0.0; scalings.len()], weight: 0.0 })]);
        Self { scalings, interval: interval as f64, times, amounts, queues, rates }
    }

    /// Takes the next samples.
    pub fn add_samples(&mut self, samples: &Samples) {
        for (times, values) in samples.iter().filter(|(times, _)| !times.is_empty()) {
            let length = (times.end - times.start) as f64;
            self.times.push(times.clone());
            self.amounts.extend(values.iter().zip(&self.scalings).map(|(&value, &scaling)| {
                if scaling == Scaling::Total { value.max(0.0) } else { value.max(0.0) * length }
            }));
        }
    }

    /// Takes work that ran on the queue with this small number.
    pub fn add_work(&mut self, queue: usize, work: Work) {
        self.queues.resize_with(self.queues.len().max(queue + 1), Vec::new);
        let queue = &mut self.queues[queue];
        let mut outer = std::iter::successors(queue.len().checked_sub(1), |&at| queue[at].parent);
        let parent = outer.find(|&at| {
            let other = &queue[at].work;
            other.depth < work.depth
                && other.times.start <= work.times.start
                && work.times.end <= other.times.end
        });
        queue.push(Pending {
            work,
            parent,
            sums: vec![Sum::default(); self.scalings.len()],
            covered: 0,
            is_crowded: false,
        });
    }

    /// Shares out the samples up to `until`, before which all work has been given. Work that has ended
    /// by then goes to `report`, unless the samples miss most of it.
    pub fn share(&mut self, until: Time, mut report: impl FnMut(Share)) {
        let count = self.times.partition_point(|times| times.end <= until);
        let overlaps = self.overlaps(count);
        self.fit(&overlaps);
        overlaps.chunk_by(|a, b| a.sample == b.sample).for_each(|sample| self.divide(sample));
        self.amounts.drain(..count * self.scalings.len());
        self.times.drain(..count);
        let done = self.times.first().map_or(until, |next| next.start.min(until));
        for mut queue in std::mem::take(&mut self.queues) {
            self.finish(&mut queue, done, &mut report);
            self.queues.push(queue);
        }
    }

    /// The overlaps of the first `count` samples, by sample and then by site.
    fn overlaps(&mut self, count: usize) -> Vec<Overlap> {
        let (samples, mut pieces) = (&self.times[..count], Vec::new());
        for (number, queue) in self.queues.iter().enumerate() {
            let mut free_from: Vec<Time> = queue.iter().map(|one| one.work.times.start).collect();
            for one in queue {
                let Some(parent) = one.parent else { continue };
                pieces.push((free_from[parent]..one.work.times.start, (number, parent)));
                free_from[parent] = free_from[parent].max(one.work.times.end);
            }
            pieces.extend(
                queue
                    .iter()
                    .zip(free_from)
                    .enumerate()
                    .map(|(at, (one, from))| (from..one.work.times.end, (number, at))),
            );
        }
        pieces.retain(|(times, _)| !times.is_empty());
        pieces.sort_unstable_by_key(|(times, _)| times.start);
        let (mut overlaps, mut latest) = (Vec::new(), (0, (0, 0)));
        let mut idle: Vec<u64> = samples.iter().map(|times| times.end - times.start).collect();
        for (times, owner) in pieces {
            if times.start + SLACK < latest.0 {
                [owner, latest.1]
                    .iter()
                    .for_each(|&(queue, at)| self.queues[queue][at].is_crowded = true);
            }
            latest = latest.max((times.end, owner));
            let (first, one) = (
                samples.partition_point(|sample| sample.end <= times.start),
                &mut self.queues[owner.0][owner.1],
            );
            for (sample, other) in
                (first..).zip(&samples[first..]).take_while(|(_, sample)| sample.start < times.end)
            {
                let length = times.end.min(other.end).saturating_sub(times.start.max(other.start));
                (idle[sample], one.covered) =
                    (idle[sample].saturating_sub(length), one.covered + length);
                overlaps.push(Overlap {
                    sample,
                    site: one.work.site,
                    length: length as f64 / self.interval,
                    owner,
                });
            }
        }
        overlaps.extend((0..).zip(idle).map(|(sample, length)| Overlap {
            sample,
            site: IDLE,
            length: length as f64 / self.interval,
            owner: (0, 0),
        }));
        overlaps.retain(|overlap| overlap.length > 0.0);
        overlaps.sort_unstable_by_key(|overlap| (overlap.sample, overlap.site));
        overlaps
    }

    /// Updates the rates, by coordinate descent on what they leave unexplained.
    fn fit(&mut self, overlaps: &[Overlap]) {
        let (width, mut columns) =
            (self.scalings.len(), std::collections::BTreeMap::<u32, Vec<(usize, f64)>>::new());
        // Only samples with no work at all give the idle rate, which would else take up every misfit.
        let worked = overlaps.chunk_by(|a, b| a.sample == b.sample).map(|sample| match sample {
            [work @ .., Overlap { site: IDLE, .. }] if !work.is_empty() => work,
            all => all,
        });
        for run in worked.flat_map(|sample| sample.chunk_by(|a, b| a.site == b.site)) {
            columns
                .entry(run[0].site)
                .or_default()
                .push((run[0].sample, run.iter().map(|one| one.length).sum()));
        }
        let mut residuals =
            self.amounts[..overlaps.last().map_or(0, |last| last.sample + 1) * width].to_vec();
        let subtract = |residuals: &mut [f64], column: &[(usize, f64)], rates: &[f64]| {
            for &(sample, length) in column {
                residuals[sample * width..]
                    .iter_mut()
                    .zip(rates)
                    .for_each(|(residual, rate)| *residual -= length * rate);
            }
        };
        let mut unknowns = Vec::new();
        for (site, column) in columns {
            let prior = self.rates.remove(&site).unwrap_or_else(|| self.rates_by_time(&column));
            subtract(&mut residuals, &column, &prior.rates);
            let weight = column.iter().map(|(_, length)| length * length).sum();
            unknowns.push((site, column, Rates { weight, ..prior.clone() }, prior));
        }
        let mut changes = vec![0.0; width];
        for _ in 0..(MOST_EFFORT / (2 * overlaps.len() * width).max(1)).clamp(4, 60) {
            for (_, column, new, prior) in &mut unknowns {
                let pull = prior.weight.clamp(PRIOR_WEIGHTS.0, PRIOR_WEIGHTS.1);
                changes.fill(0.0);
                for &(sample, length) in &*column {
                    changes
                        .iter_mut()
                        .zip(&residuals[sample * width..])
                        .for_each(|(sum, residual)| *sum += length * residual);
                }
                for ((change, rate), before) in
                    changes.iter_mut().zip(&mut new.rates).zip(&prior.rates)
                {
                    *change =
                        ((*change + pull * (before - *rate)) / (new.weight + pull)).max(-*rate);
                    *rate += *change;
                }
                subtract(&mut residuals, column, &changes);
            }
        }
        self.rates.extend(unknowns.into_iter().map(|(site, _, new, prior)| {
            (site, Rates { weight: new.weight + prior.weight, ..new })
        }));
    }

    /// The first guess: the mean of the samples that it is in.
    fn rates_by_time(&self, column: &[(usize, f64)]) -> Rates {
        let (width, time) =
            (self.scalings.len(), column.iter().map(|(_, length)| length).sum::<f64>());
        let rate = |metric| {
            let shares = column.iter().map(|&(sample, length)| {
                let times = &self.times[sample];
                self.amounts[sample * width + metric] * length * self.interval
                    / (times.end - times.start) as f64
            });
            shares.sum::<f64>() / time
        };
        Rates { rates: (0..width).map(rate).collect(), weight: 0.0 }
    }

    /// Shares one sample out.
    fn divide(&mut self, overlaps: &[Overlap]) {
        let (sample, length) =
            (overlaps[0].sample, |run: &[Overlap]| run.iter().map(|one| one.length).sum::<f64>());
        let sites: Vec<_> = overlaps
            .chunk_by(|a, b| a.site == b.site)
            .map(|run| (run, length(run), &self.rates[&run[0].site]))
            .collect();
        let working = || sites.iter().filter(|(run, ..)| run[0].site != IDLE);
        let busy: f64 = working().map(|(_, length, _)| length).sum();
        let untrusted: f64 = working()
            .filter(|(.., known)| known.weight < TRUSTED_WEIGHT)
            .map(|(_, length, _)| length)
            .sum();
        for (metric, &scaling) in self.scalings.iter().enumerate() {
            let amount = self.amounts[sample * self.scalings.len() + metric];
            let expected: f64 =
                sites.iter().map(|(_, length, known)| length * known.rates[metric]).sum();
            for &(run, site_length, known) in working() {
                let (part, unsure) = match scaling {
                    Scaling::Ratio => (site_length / length(overlaps), 1.0),
                    _ if expected > 0.0 => {
                        (site_length * known.rates[metric] / expected, untrusted / busy)
                    }
                    _ => (site_length / busy, 1.0),
                };
                let doubt = part
                    .min(1.0 - part)
                    .max(unsure.min(site_length / busy).min(1.0 - site_length / busy));
                for one in run {
                    let sum = &mut self.queues[one.owner.0][one.owner.1].sums[metric];
                    sum.amount += amount * part * one.length / site_length;
                    sum.doubt += amount * doubt * one.length / site_length;
                }
            }
        }
    }

    /// Reports and removes the outermost ranges at the front of `queue` that have ended by `done`.
    fn finish(&self, queue: &mut Vec<Pending>, done: Time, report: &mut impl FnMut(Share)) {
        let count = queue
            .iter()
            .position(|one| one.parent.is_none() && one.work.times.end > done)
            .unwrap_or(queue.len());
        let mut ended: Vec<_> =
            queue.drain(..count).map(|one| (vec![0.0; one.sums.len()], one)).collect();
        queue.iter_mut().filter_map(|one| one.parent.as_mut()).for_each(|parent| *parent -= count);
        while let Some((mut nested, one)) = ended.pop() {
            if let Some((inner, parent)) = one.parent.map(|parent| &mut ended[parent]) {
                for ((inner, sum), more) in inner.iter_mut().zip(&mut parent.sums).zip(&one.sums) {
                    (*inner, sum.amount, sum.doubt) =
                        (*inner + more.amount, sum.amount + more.amount, sum.doubt + more.doubt);
                }
                (parent.covered, parent.is_crowded) =
                    (parent.covered + one.covered, parent.is_crowded || one.is_crowded);
            }
            let (length, covered) =
                ((one.work.times.end - one.work.times.start) as f64, one.covered as f64);
            if covered <= length / 2.0 {
                continue;
            }
            let is_rough =
                one.is_crowded || length < self.interval / 2.0 || covered < 0.98 * length;
            let factor =
                |scaling| if scaling == Scaling::Total { length / covered } else { 1.0 / covered };
            nested
                .iter_mut()
                .zip(&self.scalings)
                .for_each(|(nested, &scaling)| *nested *= factor(scaling));
            report(Share {
                work: &one.work,
                values: one
                    .sums
                    .iter()
                    .zip(&self.scalings)
                    .map(|(sum, &scaling)| sum.amount * factor(scaling))
                    .collect(),
                nested,
                estimated: one
                    .sums
                    .iter()
                    .map(|sum| is_rough || sum.doubt > MOST_DOUBT * sum.amount)
                    .collect(),
            });
        }
    }
}
