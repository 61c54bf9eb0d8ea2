//! Counters, as a tool of rocprofiler-sdk.
//!
//! The SDK makes the queues, and gets each packet from us, on the same thread. It puts a signal of its
//! own on every dispatch, so the times come from it too, and only with counters. So every dispatch that
//! is recorded gets one pass.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, OnceLock};

use emberline_channel::{Loss, Message, Value, monotonic};
use emberline_counters::rocprofiler::api::{Data, Dispatch, Id, Record, Tool};
use emberline_counters::rocprofiler::{Gpu, Plan, Rotation, Sdk};
use foldhash::HashMap;

use super::completion::Pending;
use crate::gpu::{self, lock};
use crate::process;
use crate::thread::own_work;

/// The SDK once it counts, and the GPUs that have some of the counters.
static STARTED: OnceLock<(Sdk, Vec<(Gpu, Plan)>)> = OnceLock::new();

/// What is counted on one GPU.
pub struct Counted {
    plan: &'static Plan,
    /// The recorder's id for each counter.
    ids: Vec<u32>,
}

struct Running {
    counted: &'static Counted,
    pending: Pending,
    pass: u32,
}

#[derive(Default)]
struct State {
    /// By the kernel's path and its plan.
    rotations: HashMap<(u32, usize), Rotation>,
    running: HashMap<u64, Running>,
    dispatches: u64,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

thread_local! {
    /// The dispatch that this thread is handing to the SDK.
    static OFFERED: Cell<Option<(&'static Counted, Pending)>> = const { Cell::new(None) };
}

#[unsafe(no_mangle)]
extern "C" fn emberline_rocprofiler_configure() -> Option<&'static Tool> {
    static TOOL: Tool = Tool { size: size_of::<Tool>(), initialize, finalize: None, data: 0 };
    process::attached().and(gpu::counting()).map(|_| &TOOL)
}

extern "C" fn initialize(_: usize, _: usize) -> c_int {
    own_work(|| {
        let (sdk, counting) = (Sdk::loaded()?, gpu::counting()?);
        let mut plans = Vec::new();
        for found in sdk.gpus() {
            let plan = Plan::new(&sdk, &found, &counting.names);
            let has = |name: &str| plan.counters.iter().any(|counter| counter.name == name);
            let lacking: Vec<_> =
                counting.names.iter().map(String::as_str).filter(|name| !has(name)).collect();
            if plan.passes() == 0 || !(lacking.is_empty() || counting.is_default) {
                gpu::note(&format!("{} cannot count {}.", found.name, lacking.join(", ")));
            }
            plans.extend((plan.passes() > 0).then_some((found, plan)));
        }
        match (!plans.is_empty()).then(|| sdk.start(choose, take))? {
            Ok(()) => STARTED.set((sdk, plans)).ok(),
            Err(status) => {
                gpu::note(&format!("rocprofiler-sdk refused to count, with status {status}."));
                None
            }
        }
    });
    0
}

/// What is counted on the GPU at `place`, which the recorder knows as `device`.
pub fn on(place: [u32; 2], device: u32) -> Option<&'static Counted> {
    gpu::counting()?;
    let plans = STARTED.get().map_or(&[][..], |started| &started.1);
    let Some((_, plan)) = plans.iter().find(|(found, _)| found.place == place) else {
        gpu::note("An AMD GPU has no counters. They need ROCm 6.3 or later, with rocprofiler-sdk.");
        return None;
    };
    gpu::note("While AMD GPUs count, their kernels run one at a time.");
    let ids = plan.counters.iter().map(|counter| gpu::counter(device, counter)).collect();
    Some(Box::leak(Box::new(Counted { plan, ids })))
}

impl Counted {
    /// Has `pending` counted, whose packet `write` hands to the SDK.
    pub fn count(&'static self, pending: Pending, write: impl FnOnce()) {
        OFFERED.set(Some((self, pending)));
        write();
        if OFFERED.take().is_some() {
            own_work(|| gpu::count_loss(Loss::UntimedGpuWork, 1));
        }
    }

    fn key(&self, pending: &Pending) -> (u32, usize) {
        (pending.path(), std::ptr::from_ref(self).addr())
    }
}

/// The dispatches whose records have not come.
pub fn outstanding() -> usize {
    lock(&STATE).running.len()
}

unsafe extern "C" fn choose(_: Dispatch, config: &mut Id, number: &mut u64, _: Data) {
    own_work(|| {
        let (counted, pending) = OFFERED.take()?;
        let state = &mut *lock(&STATE);
        let rotation = state.rotations.entry(counted.key(&pending));
        let pass = rotation.or_insert_with(|| Rotation::new(counted.plan)).submit()?;
        state.dispatches += 1;
        (*config, *number) = (counted.plan.config(pass), state.dispatches);
        gpu::count_launch();
        state.running.insert(*number, Running { counted, pending, pass })
    });
}

unsafe extern "C" fn take(
    dispatch: Dispatch,
    records: *const Record,
    count: usize,
    number: u64,
    _: Data,
) {
    own_work(|| {
        let ((sdk, _), mut state) = (STARTED.get()?, lock(&STATE));
        let Running { counted, pending, pass } = state.running.remove(&number)?;
        state.rotations.get_mut(&counted.key(&pending))?.finish();
        let (theirs, ours) = (sdk.now(), monotonic());
        let work = pending
            .finish(Some(dispatch.times.map(|time| (time + ours).saturating_sub(theirs))))?;
        // SAFETY: the SDK gives so many records.
        let records = unsafe { (count > 0).then(|| std::slice::from_raw_parts(records, count))? };
        let values = counted.plan.values(sdk, pass, records).into_iter();
        let values = values
            .map(|(at, value)| Value { counter: counted.ids[at], value, nested: 0.0 })
            .collect();
        gpu::send(&Message::Measured {
            path: work.path,
            origin: work.origin,
            start: work.start,
            values,
        });
        Some(())
    });
}
