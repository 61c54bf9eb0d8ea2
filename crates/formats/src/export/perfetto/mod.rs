//! A Perfetto trace: slices on thread and GPU tracks, a flow from each launch, counters and samples.

mod messages;
mod slices;

use std::io::{self, Write};

use emberline_capture::{EventRole, Id, ProcessId, Subject, Time, Unit};
use emberline_profile::Selection;
use emberline_profile::frames::Frames;
use foldhash::{HashMap, HashSet};
use messages::*;
use prost::Message;

use super::function_names;

/// Writes the selection. Times are those of the profile's own clock.
pub fn write(selection: &Selection, output: &mut dyn Write) -> io::Result<()> {
    let (buffer, processes, threads) = Default::default();
    let mut trace = Packets { selection, output, buffer, tracks: 0, processes, threads };
    let interned = Interned { mappings: vec![Mapping { id: 1 }], ..Interned::default() };
    trace.write(Packet { flags: STATE_CLEARED, interned: Some(interned), ..Packet::default() })?;
    trace.tasks()?;
    slices::write(&mut trace)?;
    trace.series()?;
    trace.memory()?;
    trace.frames()?;
    trace.samples()
}

struct Packets<'a, 's> {
    selection: &'a Selection<'s>,
    output: &'a mut dyn Write,
    buffer: Vec<u8>,
    tracks: u64,
    /// The track and the pid of each process, and the track and the tid of each thread.
    processes: Vec<(u64, u32)>,
    threads: Vec<(u64, u32)>,
}

/// Perfetto knows tasks by id alone, but hosts and `exec` repeat ids.
#[derive(Default)]
struct UniqueIds(HashSet<u32>);

impl UniqueIds {
    fn take(&mut self, wanted: u32) -> u32 {
        const BEYOND_LINUX: u32 = 1 << 22;
        let spare = (BEYOND_LINUX + self.0.len() as u32..).map(Some);
        let wanted = Some(wanted).filter(|id| (1..BEYOND_LINUX).contains(id));
        [wanted].into_iter().chain(spare).flatten().find(|&id| self.0.insert(id)).unwrap_or(0)
    }
}

impl Packets<'_, '_> {
    fn write(&mut self, packet: Packet) -> io::Result<()> {
        self.buffer.clear();
        let packet = Packet { sequence: 1, flags: packet.flags | NEEDS_STATE, ..packet };
        Trace { packet }.encode(&mut self.buffer)?;
        self.output.write_all(&self.buffer)
    }

    fn event(&mut self, time: Time, event: TrackEvent) -> io::Result<()> {
        self.write(Packet { timestamp: Some(time), event: Some(event), ..Packet::default() })
    }

    fn track(&mut self, track: Track) -> io::Result<u64> {
        self.tracks += 1;
        self.write(Packet {
            track: Some(Track { uuid: self.tracks, ..track }),
            ..Packet::default()
        })?;
        Ok(self.tracks)
    }

    fn tasks(&mut self) -> io::Result<()> {
        let (selection, tables) = (self.selection, self.selection.tables);
        let (mut ids, mut has_main) = (UniqueIds::default(), HashSet::default());
        for (id, process) in tables.processes.iter() {
            let rank = selection.rank(id).map_or(String::new(), |rank| format!(" (rank {rank})"));
            let (pid, name) =
                (ids.take(process.pid), format!("{}{rank}", selection.name(process.name)));
            let track = Track { process: Some(Process { pid, name }), ..Track::default() };
            let track = if selection.has_process(id) { self.track(track)? } else { 0 };
            self.processes.push((track, pid));
        }
        for (id, thread) in tables.threads.iter() {
            let pid = self.processes[thread.process.index()].1;
            let is_main =
                thread.tid == tables.processes[thread.process].pid && has_main.insert(pid);
            let tid = if is_main { pid } else { ids.take(thread.tid) };
            let name = selection.name(thread.name).into();
            let track = Track { thread: Some(Thread { pid, tid, name }), ..Track::default() };
            let track = if selection.has_thread(id) { self.track(track)? } else { 0 };
            self.threads.push((track, tid));
        }
        Ok(())
    }

    fn counter(&mut self, process: Option<ProcessId>, name: String, unit: Unit) -> io::Result<u64> {
        let unit = match unit {
            Unit::Count => "",
            Unit::Nanoseconds => "ns",
            Unit::Bytes => "B",
            Unit::BytesPerSecond => "B/s",
            Unit::Percent => "%",
        };
        let parent = process.map_or(0, |process| self.processes[process.index()].0);
        self.track(Track {
            name,
            parent,
            counter: Some(Counter { unit: unit.into() }),
            ..Track::default()
        })
    }

    fn value(&mut self, track: u64, time: Time, value: f64) -> io::Result<()> {
        self.event(
            time,
            TrackEvent { kind: COUNTER, track, value: Some(value), ..TrackEvent::default() },
        )
    }

    fn series(&mut self) -> io::Result<()> {
        let (selection, tables) = (self.selection, self.selection.tables);
        let mut tracks = vec![0; tables.series.len()];
        for point in selection.points(|_| true) {
            let (series, track) = (&tables.series[point.series], &mut tracks[point.series.index()]);
            let name = selection.name(series.name);
            *track = match series.subject {
                Subject::Process(process) if !selection.has_process(process) => continue,
                _ if *track != 0 => *track,
                Subject::Process(process) => {
                    self.counter(Some(process), name.into(), series.unit)?
                }
                Subject::Device(device) => {
                    let name = format!("GPU {} {name}", tables.devices[device].index);
                    self.counter(None, name, series.unit)?
                }
            };
            self.value(*track, point.time, point.value)?;
        }
        Ok(())
    }

    /// Each pool's live bytes, as the most of each slice of time and then what that left.
    fn memory(&mut self) -> io::Result<()> {
        let (selection, tables) = (self.selection, self.selection.tables);
        let mut pools = vec![(0, 0i64); tables.pools.len()];
        let mut rows =
            selection.profile.capture.memory.iter().flat_map(|block| block.decode()).peekable();
        while let Some(first) = rows.next() {
            let (mut rise, mut change) = (first.at_pool_peak, first.net_bytes());
            while let Some(row) =
                rows.next_if(|row| (row.time, row.pool) == (first.time, first.pool))
            {
                (rise, change) =
                    (rise.wrapping_add(row.at_pool_peak), change.wrapping_add(row.net_bytes()));
            }
            let (pool, (track, live)) = (tables.pools[first.pool], &mut pools[first.pool.index()]);
            let peak = live.wrapping_add(rise);
            *live = live.wrapping_add(change);
            if !selection.times.contains(&first.time) || !selection.has_process(pool.process) {
                continue;
            }
            if *track == 0 {
                let gpu =
                    pool.device.map(|device| format!(" on GPU {}", tables.devices[device].index));
                let name = format!("{}{}", pool.kind.name(), gpu.unwrap_or_default());
                *track = self.counter(Some(pool.process), name, Unit::Bytes)?;
            }
            if peak > *live {
                self.value(*track, first.time, peak as f64)?;
            }
            self.value(*track, first.time.saturating_add((peak > *live).into()), *live as f64)?;
        }
        Ok(())
    }

    fn frames(&mut self) -> io::Result<()> {
        for frames in Frames::new(self.selection).frames.chunk_by(|a, b| a.process == b.process) {
            let process = Some(frames[0].process);
            let span = self.counter(process, "frame GPU span".into(), Unit::Nanoseconds)?;
            let busy = self.counter(process, "frame GPU busy".into(), Unit::Nanoseconds)?;
            for frame in frames {
                self.value(span, frame.times.start, frame.gpu.span() as f64)?;
                self.value(busy, frame.times.start, frame.gpu.length as f64)?;
            }
        }
        Ok(())
    }

    fn samples(&mut self) -> io::Result<()> {
        let (selection, tables) = (self.selection, self.selection.tables);
        let (mut is_known, mut frames) = (vec![false; tables.stacks.len()], HashMap::default());
        for sample in selection.samples() {
            if sample.count == 0 || tables.events[sample.event].role == EventRole::Wall {
                continue;
            }
            let (stack, mut interned) = (sample.stack.index() as u64 + 1, Interned::default());
            if !std::mem::replace(&mut is_known[sample.stack.index()], true) {
                let mut names = function_names(selection, sample.stack);
                names.extend(names.is_empty().then(|| "[unknown]".into()));
                let ids = names.into_iter().map(|name| {
                    let id = frames.len() as u64 + 1;
                    *frames.entry(name).or_insert_with_key(|name| {
                        interned.function_names.push(Name { id, text: name.to_string() });
                        interned.frames.push(Frame { id, function: id, mapping: 1, address: id });
                        id
                    })
                });
                let frames = ids.collect();
                interned.stacks.push(Stack { id: stack, frames });
            }
            let pid = self.processes[tables.threads[sample.thread].process.index()].1;
            self.write(Packet {
                timestamp: Some(sample.time),
                interned: Some(interned).filter(|interned| !interned.stacks.is_empty()),
                sample: Some(PerfSample { pid, tid: self.threads[sample.thread.index()].1, stack }),
                ..Packet::default()
            })?;
        }
        Ok(())
    }
}
