//! Live bytes over time, and who held them at one moment.

use emberline_capture::{Pool, PoolKind, RunId, StackId};
use emberline_profile::timeline::{Curve, Window};
use emberline_profile::{Measure, Selection};
use foldhash::HashMap;
use serde_json::{Value, json};

use super::timeline::flat_steps;
use super::tracks::pool_name;
use super::{Question, Viewer, moment, offset, short, stack_frames};

const PIXELS: u32 = 2000;
const MOST_HOLDERS: usize = 100;

pub fn answer(viewer: &'static Viewer, selection: &Selection, question: &Question) -> Value {
    let curves = &viewer.tracks().timeline.memory;
    let extent = selection.extent();
    let window = Window::new(extent.start..extent.end.saturating_add(1), PIXELS);
    let pool = |(&key, curve): (&(RunId, PoolKind), &Curve)| {
        let steps = flat_steps(selection, curve, &window);
        json!({ "name": pool_name(selection, key), "kind": key.1.name(), "steps": steps })
    };
    let is_asked = |name: &str| question.pool.as_deref() == Some(name);
    let chosen = (curves.keys().position(|&key| is_asked(&pool_name(selection, key))))
        .or_else(|| curves.keys().position(|key| is_asked(key.1.name())))
        .or_else(|| curves.keys().position(|key| key.1 == PoolKind::Tensor))
        .unwrap_or(0);
    let held = curves.keys().nth(chosen).map(|&key| held(viewer, selection, key, question.at));
    json!({
        "from": offset(selection, extent.start),
        "to": offset(selection, extent.end),
        "pools": Value::from_iter(curves.iter().map(pool)),
        "pool": chosen,
        "held": held,
    })
}

/// What each line held just before `at`, or else at the exact peak.
fn held(viewer: &Viewer, selection: &Selection, key: (RunId, PoolKind), at: Option<i64>) -> Value {
    let (tables, places) = (selection.tables, viewer.places());
    let is_wanted = |pool: &Pool| (tables.processes[pool.process].run, pool.kind) == key;
    let mut by_stack = HashMap::<StackId, i64>::default();
    let mut add = |stack, bytes: i64| {
        let sum = by_stack.entry(stack).or_default();
        *sum = sum.wrapping_add(bytes);
    };
    let time = if let Some(at) = at {
        selection.live_at(moment(selection, at), is_wanted, |_, stack, bytes| add(stack, bytes));
        at
    } else {
        selection.memory_figures(|pool, row, figures| {
            if is_wanted(pool) {
                add(row.stack, figures[Measure::Peak]);
            }
        });
        let pool = tables.pools.iter().find(|(_, pool)| is_wanted(pool));
        let peak = pool.map_or(0, |(pool, _)| selection.kind_peak(pool).time);
        offset(selection, peak.max(selection.extent().start))
    };
    // For each place: its bytes, and those of its heaviest stack.
    let mut by_place = HashMap::<usize, (i64, (i64, StackId))>::default();
    for (stack, bytes) in by_stack.into_iter().filter(|&(_, bytes)| bytes > 0) {
        let (sum, heaviest) = by_place.entry(places.index(stack)).or_default();
        (*sum, *heaviest) = (sum.saturating_add(bytes), (bytes, stack).max(*heaviest));
    }
    let mut holders: Vec<_> = by_place.into_values().collect();
    holders.sort_unstable_by(|a, b| b.cmp(a));
    let describe = |&(bytes, (stack_bytes, stack)): &(i64, (i64, StackId))| {
        let place = places.of(stack);
        json!({
            "function": short(place.function),
            "file": place.file,
            "line": place.line,
            "bytes": bytes,
            "stackBytes": stack_bytes,
            "stack": stack_frames(selection, places, stack),
        })
    };
    json!({
        "at": time,
        "bytes": holders.iter().map(|holder| holder.0).fold(0, i64::saturating_add),
        "count": holders.len(),
        "holders": Value::from_iter(holders.iter().take(MOST_HOLDERS).map(describe)),
    })
}
