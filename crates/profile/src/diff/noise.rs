//! How much the values of one profile would vary if the same run were made again.

use emberline_capture::{Id, TrackKind};
use foldhash::HashMap;

use crate::frames::{Frame, Frames};
use crate::{Metric, Selection};

/// Fewer frames say nothing of their spread.
const FEWEST_FRAMES: usize = 8;
/// These load and compile in every run alike. Taken for spread, they would hide any regression.
const WARM_UP_FRAMES: usize = 2;

pub(super) struct Noise {
    /// How many frames were presented, if they are enough to compare one by one.
    pub frames: Option<u64>,
    /// The variance that each unit of a value adds. For a count of samples, it is 1.
    per_unit: f64,
    /// The variance of a value over its square, from the spread of frames.
    relative: f64,
    /// The variance of the time of each GPU frame, from the spread of its spans.
    by_name: HashMap<String, f64>,
}

/// The variance of the mean of `values`, over its square.
fn relative_variance(values: impl Iterator<Item = u64> + Clone) -> f64 {
    let count = values.clone().count() as f64;
    let mean = values.clone().map(|value| value as f64).sum::<f64>() / count;
    let squares: f64 = values.map(|value| (value as f64 - mean).powi(2)).sum();
    if mean > 0.0 { squares / (count - 1.0) / count / mean.powi(2) } else { 0.0 }
}

/// The weight of a heavy sample, of `(count, weight)` pairs: a tenth of all weight is in such or heavier.
/// Where the rate has changed, the mean would understate the noise of all that was sampled slowly.
fn heavy_weight(samples: impl Iterator<Item = (u64, u64)>) -> f64 {
    let mut by_size = [(0.0, 0.0); 64];
    for (count, weight) in samples {
        if let Some(size) = weight.checked_div(count).and_then(u64::checked_ilog2) {
            let sum = &mut by_size[size as usize];
            *sum = (sum.0 + count as f64, sum.1 + weight as f64);
        }
    }
    let mut left = by_size.iter().map(|sum| sum.1).sum::<f64>() / 10.0;
    let heavy = by_size.iter().rfind(|sum| {
        left -= sum.1;
        left < 0.0
    });
    heavy.map_or(0.0, |(count, weight)| weight / count)
}

impl Noise {
    pub fn new(selection: &Selection, metric: &Metric, total: u64) -> Self {
        let mut noise =
            Self { frames: None, per_unit: 0.0, relative: 0.0, by_name: HashMap::default() };
        let of_frame: fn(&Frame) -> u64 = match metric {
            // A ledger is exact, and its peak does not grow with the number of frames.
            Metric::Memory(..) => return noise,
            Metric::GpuTime => {
                noise.add_spans(selection, total);
                |frame| frame.gpu.length
            }
            Metric::Counter(..) => |_| 0,
            _ => {
                noise.add_samples(selection, metric, total);
                if *metric == Metric::WallTime { Frame::interval } else { Frame::cpu_time }
            }
        };
        let frames = Frames::new(selection).frames;
        if frames.len() >= FEWEST_FRAMES {
            noise.relative = relative_variance(frames[WARM_UP_FRAMES..].iter().map(of_frame));
            if *metric == Metric::GpuTime {
                // The spread of the spans is part of that of their frames, and has the warm-up in it.
                (noise.per_unit, noise.by_name) = Default::default();
            }
        }
        let presented = frames.iter().filter(|frame| frame.swapchain.is_some()).count();
        noise.frames = (presented >= FEWEST_FRAMES).then_some(presented as u64);
        noise
    }

    /// A count of samples varies by its square root, and each sample stands for the mean weight or more.
    fn add_samples(&mut self, selection: &Selection, metric: &Metric, total: u64) {
        let events = selection.tables.events.rows().iter();
        let is_counted: Vec<bool> =
            events.map(|event| selection.counts_event(metric, event)).collect();
        let (mut own, mut all) = (0.0, 0.0);
        let counted = (selection.samples().inspect(|sample| all += sample.count as f64))
            .filter(|sample| is_counted[sample.event.index()])
            .inspect(|sample| own += sample.count as f64);
        let heavy = heavy_weight(counted.map(|sample| (sample.count, sample.weight)));
        // pprof counts its samples in one type for all. A trace's slices are not sampled at all.
        let count = if own > 0.0 || *metric == Metric::WallTime { own } else { all };
        self.per_unit = if count > 0.0 { total as f64 / count } else { 0.0 };
        if *metric != Metric::Samples {
            self.per_unit = self.per_unit.max(heavy);
        }
    }

    fn add_spans(&mut self, selection: &Selection, total: u64) {
        let tables = selection.tables;
        for (site, durations) in selection.sites() {
            if matches!(tables.tracks[durations.track].kind, TrackKind::Gpu(_)) {
                let own_share = durations.own as f64 / durations.total.max(1) as f64;
                let variance =
                    durations.count as f64 * (durations.deviation() as f64 * own_share).powi(2);
                let name = selection.name(tables.operations[tables.sites[site].operation].name);
                *self.by_name.entry(format!("[gpu] {name}")).or_default() += variance;
                self.per_unit += variance / total.max(1) as f64;
            }
        }
    }

    /// The variance of `value`, which is the own time of the frame `name` if that is given.
    pub fn variance(&self, name: Option<&str>, value: u64) -> f64 {
        let value = value as f64;
        let of_spans = name.and_then(|name| self.by_name.get(name).copied());
        // A count of samples and the spread of frames measure the same scatter.
        of_spans.unwrap_or(self.per_unit * value).max(self.relative * value * value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_samples_set_the_noise_once_they_hold_a_tenth_of_the_time() {
        assert_eq!(heavy_weight([(7000, 7000), (0, 9000), (300, 1500)].into_iter()), 5.0);
        assert_eq!(heavy_weight([(7000, 7000), (1, 50)].into_iter()), 1.0);
        assert_eq!(heavy_weight([(0, 9000)].into_iter()), 0.0);
    }
}
