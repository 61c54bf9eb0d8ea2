//! A value over time, at any zoom, with no peak lost.

use emberline_capture::Time;

use super::Window;

/// The steps of which the highest value is kept ready.
const GROUP: usize = 64;

/// One change of a value, or all those in a bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// When the first came.
    pub time: Time,
    /// The highest value meanwhile.
    pub high: f64,
    /// The value that holds until the next step.
    pub value: f64,
}

/// At least one step, in order of time.
pub struct Curve {
    steps: Vec<Step>,
    group_highs: Vec<f64>,
}

fn highest(steps: &[Step]) -> f64 {
    steps.iter().map(|step| step.high).fold(f64::MIN, f64::max)
}

impl Curve {
    /// The curve of `steps`, if there are any.
    pub fn new(mut steps: Vec<Step>) -> Option<Self> {
        steps.sort_by_key(|step| step.time);
        let group_highs = steps.chunks(GROUP).map(highest).collect();
        (!steps.is_empty()).then_some(Self { steps, group_highs })
    }

    /// Its highest value.
    pub fn high(&self) -> f64 {
        self.high_of(0, self.steps.len())
    }

    /// When it last changed.
    pub fn end(&self) -> Time {
        self.steps[self.steps.len() - 1].time
    }

    /// The step in force as `window` begins, and then one for each bucket in which there is any.
    pub fn steps(&self, window: &Window) -> Vec<Step> {
        let earlier = &self.steps[..self.steps.partition_point(|step| step.time < window.start)];
        let in_force = earlier.last().map(|step| Step { high: step.value, ..*step });
        let inside = window.buckets(&self.steps, |step| step.time).map(|bucket| Step {
            time: self.steps[bucket.start].time,
            high: self.high_of(bucket.start, bucket.end),
            value: self.steps[bucket.end - 1].value,
        });
        in_force.into_iter().chain(inside).collect()
    }

    fn high_of(&self, start: usize, end: usize) -> f64 {
        let (first, last) = (start.div_ceil(GROUP), end / GROUP);
        if first >= last {
            return highest(&self.steps[start..end]);
        }
        let edges = [&self.steps[start..first * GROUP], &self.steps[last * GROUP..end]];
        self.group_highs[first..last]
            .iter()
            .copied()
            .chain(edges.map(highest))
            .fold(f64::MIN, f64::max)
    }
}
