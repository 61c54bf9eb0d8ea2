//! The frame-time chart and the worst frames.

use emberline_profile::Selection;
use emberline_profile::frames::{Frame, Frames};
use emberline_profile::summary::FrameTimes;
use serde_json::{Value, json};

use super::offset;

/// With more frames than this, a bar is the costliest of several, so that no hitch is hidden.
const MOST_BARS: usize = 1000;
const WORST: usize = 20;

pub fn answer(selection: &Selection) -> Value {
    let frames = Frames::new(selection);
    let is_mixed = frames
        .frames
        .array_windows()
        .any(|[one, next]| (one.process, one.swapchain) != (next.process, next.swapchain));
    let describe = |frame: &Frame| {
        let (tables, has_work) = (selection.tables, frame.gpu.end != 0);
        let swapchain = frame.swapchain.map(|track| selection.name(tables.tracks[track].name));
        let pid = tables.processes[frame.process].pid;
        json!({
            "number": frame.number,
            "of": is_mixed.then(|| format!("{} of process {pid}", swapchain.unwrap_or("submits"))),
            "from": offset(selection, frame.times.start),
            "to": offset(selection, frame.times.end.max(frame.gpu.end)),
            "interval": frame.interval(),
            "cpu": frame.cpu_time(),
            "gpu": has_work.then_some(frame.gpu.length),
            "bound": frame.bound(),
        })
    };
    let mut in_order: Vec<&Frame> = frames.frames.iter().collect();
    in_order.sort_by_key(|frame| frame.times.end);
    let per_bar = in_order.len().div_ceil(MOST_BARS).max(1);
    let bars = in_order.chunks(per_bar).filter_map(|some| some.iter().max_by_key(|one| one.cost()));
    let worst = frames.worst(WORST);
    let growth = if worst.is_empty() { Vec::new() } else { frames.growth(selection, &worst) };
    let worst = worst.iter().zip(growth).map(|(&position, growth)| {
        json!({ "frame": describe(&frames.frames[position]), "growth": growth })
    });
    json!({
        "count": frames.frames.len(),
        "perBar": per_bar,
        "times": FrameTimes::new(&frames),
        "bars": Value::from_iter(bars.map(|frame| describe(frame))),
        "worst": Value::from_iter(worst),
    })
}
