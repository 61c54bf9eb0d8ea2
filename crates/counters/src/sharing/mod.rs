//! Shares the samples of a whole GPU out among the work that ran during them.
//!
//! A sample usually holds parts of several kernels. Sharing it by time would credit an arithmetic
//! kernel with the bytes of the copy beside it. But kernels repeat, and fall differently across the
//! samples each time. So each one's usual rate is found by non-negative least squares, and a sample is
//! shared in proportion to rate times overlap. Nothing is invented: the shares add up to the samples.

mod divide;
mod fit;

use std::ops::Range;

use emberline_capture::Time;
use fit::{Batch, IDLE, Piece, Rates};
use foldhash::{HashMap, HashSet};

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
/// So many samples are fitted, but wait for the next sharing: a loop that has just begun fits poorly.
const HELD_BACK: usize = 500;
/// The clocks of samples and of work differ by some microseconds. That offset is sought in these steps,
/// on so many samples, and is changed only for a fit that is this much better.
const OFFSET_STEP: i64 = 1_000;
const TRIAL_SAMPLES: Range<usize> = 200..1000;
const BETTER: f64 = 0.98;
const MOST_STEPS: usize = 12;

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

/// The state for one GPU.
pub struct Sharing {
    scalings: Vec<Scaling>,
    interval: f64,
    /// Samples that wait for their work. Values are turned into counts.
    times: Vec<Range<Time>>,
    amounts: Vec<f64>,
    queues: Vec<Vec<Pending>>,
    rates: HashMap<u32, Rates>,
    /// What is added to the times of work to get those of the samples.
    offset: i64,
}

impl Sharing {
    /// For samples of these metrics that are usually `interval` long.
    pub fn new(scalings: Vec<Scaling>, interval: u64) -> Self {
        let (times, amounts, queues) = Default::default();
        let rates = HashMap::from_iter([(IDLE, Rates::unknown(scalings.len()))]);
        Self { scalings, interval: interval as f64, times, amounts, queues, rates, offset: 0 }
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

    /// Shares out the samples up to a little before `until`, before which all work has been given, or
    /// all of them at `Time::MAX`. Work that has ended by then goes to `report`, unless the samples
    /// miss most of it.
    pub fn share(&mut self, until: Time, mut report: impl FnMut(Share)) {
        let ready = self.times.partition_point(|times| times.end <= until);
        let count = if until == Time::MAX { ready } else { ready.saturating_sub(HELD_BACK) };
        let pieces = self.pieces();
        self.seek_offset(ready, &pieces);
        let mut overlaps = self.batch(0..ready).overlaps(&pieces, self.offset);
        let fit = self.batch(0..ready).fit(&overlaps, &self.rates);
        overlaps.retain(|one| one.sample < count);
        let sites = HashSet::from_iter(overlaps.iter().map(|one| one.site));
        self.rates.extend(fit.rates.into_iter().filter(|(site, _)| sites.contains(site)));
        for one in overlaps.iter().filter(|one| one.site != IDLE) {
            self.queues[one.owner.0][one.owner.1].covered +=
                (one.length * self.interval).round() as u64;
        }
        self.divide(&overlaps);
        self.amounts.drain(..count * self.scalings.len());
        self.times.drain(..count);
        let done = self
            .times
            .first()
            .map_or(until, |next| next.start.min(until))
            .saturating_add_signed(-self.offset.max(0));
        for mut queue in std::mem::take(&mut self.queues) {
            self.finish(&mut queue, done, &mut report);
            self.queues.push(queue);
        }
    }

    /// The times that each piece of work has to itself, without those of the ranges inside it, in order.
    fn pieces(&mut self) -> Vec<Piece> {
        let (mut pieces, mut sums) = (Vec::new(), HashMap::<u32, (f64, f64)>::default());
        let length = |work: &Work| (work.times.end - work.times.start).max(1) as f64;
        for Pending { work, .. } in self.queues.iter().flatten() {
            let (time, runs) = sums.entry(work.site).or_default();
            (*time, *runs) = (*time + length(work), *runs + 1.0);
        }
        for (number, queue) in self.queues.iter().enumerate() {
            let piece = |times, at: usize| {
                let (work, (time, runs)) = (&queue[at].work, sums[&queue[at].work.site]);
                Piece {
                    times,
                    site: work.site,
                    pace: time / runs / length(work),
                    owner: (number, at),
                }
            };
            let mut free_from: Vec<Time> = queue.iter().map(|one| one.work.times.start).collect();
            for one in queue {
                let Some(parent) = one.parent else { continue };
                pieces.push(piece(free_from[parent]..one.work.times.start, parent));
                free_from[parent] = free_from[parent].max(one.work.times.end);
            }
            pieces.extend(
                free_from
                    .into_iter()
                    .enumerate()
                    .map(|(at, from)| piece(from..queue[at].work.times.end, at)),
            );
        }
        pieces.retain(|piece| !piece.times.is_empty());
        pieces.sort_unstable_by_key(|piece| piece.times.start);
        let mut latest = (0, (0, 0));
        for Piece { times, owner, .. } in &pieces {
            if times.start + SLACK < latest.0 {
                [*owner, latest.1]
                    .iter()
                    .for_each(|&(queue, at)| self.queues[queue][at].is_crowded = true);
            }
            latest = latest.max((times.end, *owner));
        }
        pieces
    }

    fn batch(&self, samples: Range<usize>) -> Batch<'_> {
        let width = self.scalings.len();
        Batch {
            amounts: &self.amounts[samples.start * width..samples.end * width],
            times: &self.times[samples],
            width,
            interval: self.interval,
        }
    }

    /// Moves the offset for as long as that makes some of the first `count` samples fit better.
    fn seek_offset(&mut self, count: usize, pieces: &[Piece]) {
        // Work in the middle is the likeliest to be in a steady loop.
        let before_end = &pieces[..pieces
            .partition_point(|piece| count > 0 && piece.times.start < self.times[count - 1].end)];
        let Some(middle) = before_end.get(before_end.len() / 2) else { return };
        let first = self
            .times
            .partition_point(|times| times.end <= middle.times.start)
            .saturating_sub(TRIAL_SAMPLES.end / 2);
        let batch = self.batch(first..count.min(first + TRIAL_SAMPLES.end));
        let misfit = |offset| {
            let overlaps = batch.overlaps(before_end, offset);
            (overlaps.iter().filter(|one| one.site != IDLE).count() >= TRIAL_SAMPLES.start)
                .then(|| batch.fit(&overlaps, &HashMap::default()).misfit)
        };
        let (mut offset, Some(mut best)) = (self.offset, misfit(self.offset)) else { return };
        for step in [OFFSET_STEP, -OFFSET_STEP] {
            for _ in 0..MOST_STEPS {
                let Some(better) = misfit(offset + step).filter(|&other| other < best * BETTER)
                else {
                    break;
                };
                (offset, best) = (offset + step, better);
            }
        }
        self.offset = offset;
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
