//! The summary of memory.

use emberline_capture::{Id, Pool, PoolKind, ProcessId, Subject};
use foldhash::HashMap;
use serde::Serialize;

use super::{Cost, TOP, top_costs};
use crate::memory::Figures;
use crate::{Measure, Place, Places, Selection};

#[derive(Serialize)]
pub struct Memory<'a> {
    pub pool: &'static str,
    pub peak: u64,
    pub peak_at: u64,
    pub leaked: u64,
    pub allocations: u64,
    pub bytes: u64,
    pub temporary: u64,
    /// Each process's own peak on each GPU.
    pub devices: Vec<DeviceMemory<'a>>,
    pub at_peak: Vec<Cost<'a>>,
    pub leaks: Vec<Cost<'a>>,
    pub temporaries: Vec<Cost<'a>>,
}

#[derive(Serialize)]
pub struct DeviceMemory<'a> {
    pub device: &'a str,
    pub index: u32,
    pub pid: u32,
    pub peak: u64,
}

#[derive(Serialize)]
pub struct Resident<'a> {
    pub process: &'a str,
    pub pid: u32,
    /// The most of its memory that no file backs.
    pub peak: u64,
    /// What it had of that from its parent, if it began by `fork` and the heap was tracked.
    pub inherited: u64,
    /// The peaks of its heap and of its mappings, if those were tracked.
    pub heap: Option<u64>,
    pub mmap: Option<u64>,
}

#[derive(Serialize)]
pub struct Failure<'a> {
    pub pool: &'static str,
    pub time: u64,
    pub bytes: u64,
    pub from: Place<'a>,
    /// Functions from the innermost outwards.
    pub stack: Vec<Place<'a>>,
    pub live: u64,
    pub held_by: Vec<Cost<'a>>,
}

/// Each kind of memory that was used, and the totals of every kind.
pub(super) fn pools<'a>(
    selection: &Selection<'a>,
    places: &Places<'a>,
) -> (Vec<Memory<'a>>, [Figures; PoolKind::ALL.len()]) {
    let tables = selection.tables;
    let mut by_place: [Vec<Figures>; PoolKind::ALL.len()] = Default::default();
    selection.memory_figures(|pool, row, figures| {
        let list = &mut by_place[pool.kind as usize];
        if list.is_empty() {
            list.resize(places.all().len(), Figures::default());
        }
        list[places.index(row.stack)] += figures;
    });
    let mut totals = [Figures::default(); PoolKind::ALL.len()];
    let summarise = |kind: PoolKind| {
        let (list, total) = (&by_place[kind as usize], &mut totals[kind as usize]);
        list.iter().for_each(|&figures| *total += figures);
        let pools = tables
            .pools
            .iter()
            .filter(|(_, pool)| pool.kind == kind && selection.has_process(pool.process));
        let pools: Vec<_> = pools.collect();
        let peak =
            pools.iter().map(|&(id, _)| selection.kind_peak(id)).max_by_key(|slice| slice.peak)?;
        let on_device = |&(id, pool): &(_, &Pool)| {
            let device = &tables.devices[pool.device?];
            let (pid, peak) =
                (tables.processes[pool.process].pid, selection.pool_peak(id).peak.max(0) as u64);
            Some(DeviceMemory {
                device: selection.name(device.name),
                index: device.index,
                pid,
                peak,
            })
        };
        let figure = |measure| total[measure].max(0) as u64;
        let top =
            |measure| top_costs(places, list.iter().map(|figures| figures[measure]).enumerate());
        (!list.is_empty()).then(|| Memory {
            pool: kind.name(),
            peak: figure(Measure::Peak),
            peak_at: peak.time.saturating_sub(selection.profile.start),
            leaked: figure(Measure::Leaked),
            allocations: figure(Measure::Allocations),
            bytes: figure(Measure::Bytes),
            temporary: figure(Measure::Temporary),
            devices: pools.iter().filter_map(on_device).collect(),
            at_peak: top(Measure::Peak),
            leaks: top(Measure::Leaked),
            temporaries: top(Measure::Temporary),
        })
    };
    let memory = PoolKind::ALL.into_iter().filter_map(summarise).collect();
    (memory, totals)
}

/// Each process's greatest value of the series called `name`.
fn greatest(selection: &Selection, name: &str) -> HashMap<ProcessId, u64> {
    let owner = |series: &emberline_capture::Series| match series.subject {
        Subject::Process(process) if selection.name(series.name) == name => {
            Some(process).filter(|&id| selection.has_process(id))
        }
        _ => None,
    };
    let owners: Vec<_> = selection.tables.series.rows().iter().map(owner).collect();
    let mut peaks = HashMap::<ProcessId, u64>::default();
    if owners.iter().any(Option::is_some) {
        for point in selection.points(|series| owners[series.index()].is_some()) {
            let peak = peaks.entry(owners[point.series.index()].unwrap_or_default()).or_default();
            *peak = (point.value as u64).max(*peak);
        }
    }
    peaks
}

/// The processes with the most resident memory.
pub(super) fn resident<'a>(selection: &Selection<'a>) -> Vec<Resident<'a>> {
    // What a process began with is still there in a range that leaves out its beginning.
    let inherited = greatest(&selection.profile.all(), "resident-inherited");
    let tables = selection.tables;
    let mut peaks = Vec::from_iter(greatest(selection, "resident-anonymous"));
    peaks.sort_by_key(|&(process, peak)| (u64::MAX - peak, process));
    let describe = |(id, peak): (ProcessId, u64)| {
        let tracked = |kind| {
            let (pool, _) =
                tables.pools.iter().find(|(_, pool)| (pool.process, pool.kind) == (id, kind))?;
            Some(selection.pool_peak(pool).peak.max(0) as u64)
        };
        let process = &tables.processes[id];
        Resident {
            process: selection.name(process.name),
            pid: process.pid,
            peak,
            inherited: inherited.get(&id).copied().unwrap_or(0),
            heap: tracked(PoolKind::Heap),
            mmap: tracked(PoolKind::Mmap),
        }
    };
    peaks.into_iter().take(TOP).map(describe).collect()
}

/// The first and the last few refusals.
pub(super) fn failures<'a>(selection: &Selection<'a>, places: &Places<'a>) -> Vec<Failure<'a>> {
    const SHOWN: usize = 3;
    let tables = selection.tables;
    let selected = tables.allocation_failures.iter();
    let mut selected: Vec<_> = selected
        .filter(|one| selection.times.contains(&one.time) && selection.has_thread(one.thread))
        .collect();
    selected.drain(
        1.min(selected.len())..selected.len().saturating_sub(SHOWN - 1).max(1.min(selected.len())),
    );
    let describe = |failure: &emberline_capture::AllocationFailure| {
        let failed = tables.pools[failure.pool];
        // Processes share a GPU. And where there are tensors, they tell more than the cache that holds them.
        let shares = |pool: &Pool| {
            if failed.device.is_some() {
                pool.device == failed.device
            } else {
                pool.process == failed.process
            }
        };
        let has_tensors =
            tables.pools.rows().iter().any(|pool| pool.kind == PoolKind::Tensor && shares(pool));
        let kind = if failed.kind == PoolKind::GpuMemory && has_tensors {
            PoolKind::Tensor
        } else {
            failed.kind
        };
        let mut held = vec![0i64; places.all().len()];
        selection.profile.all().live_at(
            failure.time,
            |pool| pool.kind == kind && shares(pool),
            |_, stack, bytes| {
                held[places.index(stack)] = held[places.index(stack)].wrapping_add(bytes);
            },
        );
        let frames = tables.frames_of(failure.stack).map(|frame| &tables.frames[frame]);
        let frames = frames.filter(|frame| frame.kind != emberline_capture::FrameKind::Interpreter);
        let stack = frames.flat_map(|frame| frame.locations.iter().rev());
        let stack = stack.map(|at| Place {
            function: selection.name(at.function),
            file: selection.name(at.file),
            line: at.line,
        });
        Failure {
            pool: failed.kind.name(),
            time: failure.time.saturating_sub(selection.profile.start),
            bytes: failure.bytes,
            from: places.of(failure.stack),
            stack: stack.collect(),
            live: held.iter().fold(0i64, |sum, &bytes| sum.wrapping_add(bytes)).max(0) as u64,
            held_by: top_costs(places, held.into_iter().enumerate()),
        }
    };
    selected.into_iter().map(describe).collect()
}
