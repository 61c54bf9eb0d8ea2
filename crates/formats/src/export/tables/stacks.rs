//! The rows of the tables of stacks.

use emberline_capture::{FrameKind, Id, ProcessId, StackId, Tables};

use super::{Sink, Source, Value};
use crate::export::{function_names, levels};

const FNV_START: u64 = 0xcbf2_9ce4_8422_2325;

/// FNV-1a, which unlike the hashers of hash maps is the same in every release.
pub(crate) fn hash(start: Option<u64>, bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(start.unwrap_or(FNV_START), step)
}

fn mix(start: u64, words: &[u64]) -> u64 {
    words.iter().fold(start, |start, word| hash(Some(start), &word.to_le_bytes()))
}

/// The id of each stack, from all that the tables say of it.
pub(super) fn ids(tables: &Tables) -> Vec<i64> {
    let names: Vec<u64> =
        tables.names.rows().iter().map(|name| hash(None, name.as_bytes())).collect();
    let frames = tables.frames.rows().iter().map(|frame| {
        let module = frame.module.map_or(0, |module| names[tables.modules[module].path.index()]);
        let address = if frame.locations.is_empty() { frame.address } else { 0 };
        frame.locations.iter().fold(
            mix(FNV_START, &[frame.kind as u64, module, address]),
            |hash, place| {
                mix(
                    hash,
                    &[names[place.function.index()], names[place.file.index()], place.line.into()],
                )
            },
        )
    });
    let (frames, mut ids): (Vec<u64>, _) = (frames.collect(), vec![0]);
    for stack in &tables.stacks.rows()[1..] {
        let id = mix(FNV_START, &[ids[stack.parent.index()] as u64, frames[stack.frame.index()]]);
        ids.push((id >> 1) as i64);
    }
    ids
}

/// The stacks that other tables refer to, each with a process that needs it.
fn used(source: &Source) -> impl Iterator<Item = (ProcessId, Value<'static>, StackId)> {
    let (selection, mut pairs) = (source.selection, foldhash::HashSet::default());
    pairs.extend(selection.samples().map(|sample| (sample.thread, sample.stack)));
    let sites = selection.sites().map(|(site, _)| selection.tables.sites[site]);
    pairs.extend(sites.map(|site| (site.thread, site.stack)));
    selection.memory_figures(|_, row, _| _ = pairs.insert((row.thread, row.stack)));
    let keyed = pairs.into_iter().map(|(thread, stack)| {
        let process = source.process_of(thread);
        // Partitions of one rank are joined on the id, so it must be in only one of their files.
        let rank = selection.rank(process).filter(|_| source.is_partitioned);
        ((rank, source.stack_ids[stack.index()]), process, stack)
    });
    let mut used: Vec<_> = keyed.collect();
    used.sort_unstable();
    used.dedup_by_key(|&mut (key, ..)| key);
    used.into_iter().map(|((_, id), process, stack)| (process, Value::Integer(id), stack))
}

pub(super) fn stacks(source: &Source, sink: Sink) {
    for (process, id, stack) in used(source) {
        let names = function_names(source.selection, stack);
        sink(process, &[id, (names.len() as u64).into(), Value::Text(&names.join(";"))]);
    }
}

pub(super) fn frames(source: &Source, sink: Sink) {
    let selection = source.selection;
    for (process, id, stack) in used(source) {
        for (level, depth) in levels(selection, stack).iter().zip(0u32..) {
            let kind = match level.frame.kind {
                FrameKind::Native => "native",
                FrameKind::Kernel => "kernel",
                FrameKind::Python => "python",
                FrameKind::Interpreter => "interpreter",
                FrameKind::Range => "range",
                FrameKind::Gpu => "gpu",
                FrameKind::Marker => "marker",
            };
            let line = Some(level.location.line).filter(|&line| line > 0);
            let unnamed = level.frame.locations.is_empty().then(|| level.function(selection));
            let module = level.frame.module.map(|module| selection.tables.modules[module].path);
            let row = [
                id,
                depth.into(),
                unnamed.as_deref().map_or(source.name(level.location.function), Value::Text),
                source.name(level.location.file),
                line.into(),
                module.map(|path| source.name(path)).into(),
                kind.into(),
                u32::from(level.is_inlined).into(),
            ];
            sink(process, &row);
        }
    }
}
