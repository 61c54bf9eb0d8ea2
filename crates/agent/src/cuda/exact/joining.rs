//! Joins a kernel's counters to its record. Either may come first.

use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use emberline_capture::Time;
use emberline_channel::{Message, Place, Value, Work};

use crate::gpu::{self, lock};
use crate::recent::Recent;

#[derive(Default)]
struct Halves {
    work: Option<(Place, Work)>,
    /// With them come the times of a replayed kernel, whose record has none.
    values: Option<(Vec<Value>, Option<Range<Time>>)>,
}

/// By correlation id. Only the last pass of a sample gets values, so the others age out.
static WAITING: LazyLock<Mutex<Recent<u32, Halves>>> = LazyLock::new(Mutex::default);

pub fn add_work(correlation: u32, place: Place, work: Work) {
    join(correlation, |halves| halves.work = Some((place, work)));
}

pub fn add_values(correlation: u32, values: Vec<Value>, replayed: Option<Range<Time>>) {
    join(correlation, |halves| halves.values = Some((values, replayed)));
}

fn join(correlation: u32, add: impl FnOnce(&mut Halves)) {
    let mut waiting = lock(&WAITING);
    let mut halves = waiting.remove(&correlation).unwrap_or_default();
    add(&mut halves);
    let Halves { work: Some((place, mut work)), values: Some((values, replayed)) } = halves else {
        return waiting.insert(correlation, halves);
    };
    if let Some(times) = replayed {
        (work.start, work.end) = (times.start, times.end);
        gpu::send(&Message::Work { place, work });
    }
    gpu::send(&Message::Measured {
        path: work.path,
        origin: work.origin,
        start: work.start,
        values,
    });
}
