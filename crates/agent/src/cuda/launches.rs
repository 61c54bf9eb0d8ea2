//! The calls that have launched work whose records are still to come, by correlation id.

use std::sync::{LazyLock, Mutex, MutexGuard};

use emberline_capture::Time;
use emberline_channel::{Message, Origin};
use emberline_counters::cupti::activity::Activity;

use crate::gpu::{self, lock};
use crate::recent::Recent;

const MOST_FRESH: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
pub enum Launched {
    Kernel,
    /// Its records are many, or none.
    Graph,
    /// So may those of a copy be.
    Copy,
}

#[derive(Clone, Copy)]
pub struct Launch {
    what: Launched,
    pub origin: Origin,
    pub time: Time,
    /// Whether the recorder counts it as work that must come back.
    is_awaited: bool,
    /// Whether exact counters are being taken of it, and whether by replay, which leaves it no times.
    pub is_counted: bool,
    pub is_replayed: bool,
}

/// A launching thread only appends, since a slot of the map would miss its cache.
static FRESH: Mutex<Vec<(u32, Launch)>> = Mutex::new(Vec::new());
static FILED: LazyLock<Mutex<Recent<u32, Launch>>> = LazyLock::new(Mutex::default);

fn all() -> MutexGuard<'static, Recent<u32, Launch>> {
    static SPARE: Mutex<Vec<(u32, Launch)>> = Mutex::new(Vec::new());
    let (mut filed, mut taken) = (lock(&FILED), lock(&SPARE));
    std::mem::swap(&mut *taken, &mut *lock(&FRESH));
    taken.drain(..).for_each(|(correlation, launch)| filed.insert(correlation, launch));
    filed
}

#[inline(always)]
pub fn add(correlation: u32, what: Launched, origin: Origin, time: Time) {
    let is_awaited = what != Launched::Copy;
    let launch = Launch { what, origin, time, is_awaited, is_counted: false, is_replayed: false };
    let mut fresh = lock(&FRESH);
    fresh.push((correlation, launch));
    emberline_unwind::arch::prefetch(fresh.as_ptr_range().end.wrapping_byte_add(128));
    let is_full = fresh.len() >= MOST_FRESH;
    drop(fresh);
    if is_full {
        std::hint::cold_path();
        drop(all());
    }
    if is_awaited {
        gpu::count_launch();
    }
}

/// Says that exact counters are being taken of a launch.
pub fn count(correlation: u32, is_replayed: bool) {
    if let Some(launch) = all().get(&correlation) {
        (launch.is_counted, launch.is_replayed) = (true, is_replayed);
    }
}

/// Says that a call has launched nothing after all.
pub fn cancel(correlation: u32) {
    let launch = all().remove(&correlation);
    if launch.is_some_and(|launch| launch.is_awaited) {
        gpu::send(&Message::Outstanding { change: -1 });
    }
}

/// After the last records, a graph that has had none held no work.
pub fn forget_graph_launches() {
    let launches = std::mem::take(&mut *all());
    let empty =
        launches.values().filter(|launch| launch.is_awaited && launch.what == Launched::Graph);
    gpu::send(&Message::Outstanding { change: -(empty.count() as i64) });
}

/// The launch that each of these records came from.
pub fn arrive(activities: &[Activity]) -> Vec<Option<Launch>> {
    let (mut launches, mut arrived) = (all(), 0);
    let mut take = |activity: &Activity| {
        let launch = launches.get(&activity.correlation)?;
        // The forced flush at the end also gives work that has not finished.
        let has_finished = activity.times[1] != 0 || launch.is_replayed;
        arrived += i64::from(has_finished && std::mem::take(&mut launch.is_awaited));
        if launch.what == Launched::Kernel {
            launches.remove(&activity.correlation)
        } else {
            Some(*launch)
        }
    };
    let found: Vec<_> = activities.iter().map(&mut take).collect();
    drop(launches);
    gpu::send(&Message::Outstanding { change: -arrived });
    found
}
