//! Looks at every thread through `/proc`, some fifty times a second.
//!
//! The scheduler counts each thread's time on a CPU and its time waiting for one. The rest of the
//! wall clock is blocked time, which goes to the stacks at which the thread is found blocked.

mod blocked;
mod remote;
mod resident;

use std::fs::File;
use std::os::unix::fs::FileExt;

use blocked::{BlockedStacks, State};
use emberline_capture::{Event, EventId, EventRole, Sample, StackId, ThreadId, Time, Unit, Writer};
use emberline_perf::Task;
use foldhash::HashMap;
use resident::Resident;
pub use resident::note_inherited;

use crate::Recording;
use crate::agents::Agents;

/// Looks are spaced so that they take at most one part in this many of a CPU.
const COST_RATIO: u64 = 100;
/// Looks are never further apart than this, unless there are hundreds of threads.
const MOST_INTERVAL: u64 = 250_000_000;
/// A long block is written in pieces of this length, so that a time filter can cut it.
const PIECE: i64 = 50_000_000;

/// The first `N` numbers in a file of `/proc`.
fn numbers<const N: usize>(file: &File) -> Option<[u64; N]> {
    let mut bytes = [0; 128];
    let length = file.read_at(&mut bytes, 0).ok()?;
    let mut numbers = std::str::from_utf8(&bytes[..length])
        .ok()?
        .split_whitespace()
        .map(|text| text.parse().ok());
    let found = [(); N].map(|()| numbers.next().flatten());
    found.iter().all(Option::is_some).then(|| found.map(Option::unwrap_or_default))
}

struct Watched {
    thread: ThreadId,
    task: Task,
    scheduler: Option<File>,
    system_call: Option<File>,
    resident: Option<Resident>,
    looks: u32,
    /// When it was last looked at, and its time running, its time waiting, and its turns then.
    last: (Time, [u64; 3]),
    /// Blocked time that has not been written. A running thread's counts lag, so it may be negative.
    owed: i64,
    /// Where it was blocked at the last look.
    block: Option<StackId>,
    python_state: u64,
    is_gone: bool,
}

/// The watch over all threads.
pub struct Watch {
    threads: HashMap<u32, Watched>,
    stacks: BlockedStacks,
    events: Events,
    next_look: Time,
    last_cost: u64,
    has_perf_events: bool,
    /// Threads that were there before the recording have used CPU time that is not ours.
    has_old_threads: bool,
}

#[derive(Clone, Copy)]
struct Events {
    blocked: EventId,
    runnable: EventId,
}

impl Watch {
    pub fn new(has_perf_events: bool, has_old_threads: bool, writer: &mut Writer) -> Self {
        let [blocked, runnable] = ["blocked", "runnable"].map(|name| {
            let event =
                Event { name: writer.name(name), unit: Unit::Nanoseconds, role: EventRole::Wall };
            writer.add_event(event)
        });
        if !std::path::Path::new("/proc/self/schedstat").exists() {
            writer.note(
                "This kernel keeps no scheduler statistics, so wall-time lacks blocked time.",
            );
        }
        let (threads, stacks) = Default::default();
        Self {
            threads,
            stacks,
            events: Events { blocked, runnable },
            next_look: 0,
            last_cost: 0,
            has_perf_events,
            has_old_threads,
        }
    }

    pub fn add(&mut self, thread: ThreadId, task: Task, recording: &mut Recording) {
        self.remove(task.tid, recording);
        let (scheduler, system_call, resident, looks, last, owed, block, python_state, is_gone) =
            Default::default();
        self.threads.insert(
            task.tid,
            Watched {
                thread,
                task,
                scheduler,
                system_call,
                resident,
                looks,
                last,
                owed,
                block,
                python_state,
                is_gone,
            },
        );
    }

    pub fn remove(&mut self, tid: u32, recording: &mut Recording) {
        if let Some(mut watched) = self.threads.remove(&tid) {
            watched.pay(self.events, &mut recording.writer);
        }
    }

    /// Whether any thread of process `pid` is left.
    pub fn has_process(&self, pid: u32) -> bool {
        self.threads.values().any(|watched| watched.task.pid == pid)
    }

    /// Writes the blocked time that is held back.
    pub fn flush(&mut self, writer: &mut Writer) {
        self.threads.values_mut().for_each(|watched| watched.pay(self.events, writer));
    }

    /// The threads that a look did not find.
    pub fn gone(&self) -> impl Iterator<Item = ThreadId> {
        self.threads.values().filter(|watched| watched.is_gone).map(|watched| watched.thread)
    }

    /// Looks at every thread, if that is `due` or it is time to.
    pub fn look(&mut self, due: bool, paused: bool, agents: &Agents, recording: &mut Recording) {
        let start = emberline_channel::monotonic();
        if !due && start < self.next_look {
            return;
        }
        let mut threads = std::mem::take(&mut self.threads);
        for watched in threads.values_mut() {
            watched.is_gone = self.look_at(watched, paused, agents, recording).is_none();
        }
        (self.threads, self.has_old_threads) = (threads, false);
        // One slow look means little: it may have read a binary, or waited for a CPU.
        let cost = emberline_channel::monotonic() - start;
        let usual = cost.min(std::mem::replace(&mut self.last_cost, cost));
        let longest = MOST_INTERVAL.max(self.threads.len() as u64 * 500_000);
        self.next_look = start + (usual * COST_RATIO).min(longest);
    }

    fn look_at(
        &mut self,
        watched: &mut Watched,
        paused: bool,
        agents: &Agents,
        recording: &mut Recording,
    ) -> Option<()> {
        let Task { pid, tid } = watched.task;
        let folder = || format!("/proc/{pid}/task/{tid}");
        let process = recording.converter.tasks.process_of(watched.thread);
        watched.looks += 1;
        if watched.looks == 1 {
            watched.scheduler = File::open(folder() + "/schedstat").ok();
            watched.resident = (pid == tid).then(|| Resident::open(process, pid)).flatten();
        }
        if let Some(resident) = &mut watched.resident {
            resident.look(emberline_channel::monotonic(), &mut recording.writer);
        }
        if !self.has_perf_events && watched.looks.is_power_of_two() {
            let name = std::fs::read(folder() + "/comm").ok()?;
            recording.converter.tasks.name_thread(
                watched.thread,
                String::from_utf8_lossy(&name).trim_end(),
                &mut recording.writer,
            );
        }
        let Some(scheduler) = &watched.scheduler else {
            return std::fs::metadata(folder()).ok().map(drop);
        };
        let counts @ [running, waiting, _] = numbers(scheduler)?;
        // Read after the counts, so that all that they hold was used by then.
        let time = emberline_channel::monotonic();
        recording.cpu.note_used(tid, time, running, self.has_old_threads, &mut recording.writer);
        let (then, before) = std::mem::replace(&mut watched.last, (time, counts));
        if paused {
            watched.pay(self.events, &mut recording.writer);
            watched.block = None;
            return Some(());
        }
        if watched.looks > 1 {
            let waited = waiting.saturating_sub(before[1]);
            watched.owed +=
                (time - then) as i64 - running.saturating_sub(before[0]) as i64 - waited as i64;
            if waited > 0 {
                let last = recording.cpu.last_stack(tid).or(watched.block).unwrap_or(StackId::ROOT);
                let stack = recording.writer.marked_stack(last, "[waiting for a CPU]");
                recording.writer.sample(Sample {
                    time,
                    thread: watched.thread,
                    event: self.events.runnable,
                    stack,
                    count: 0,
                    weight: waited,
                });
            }
        }
        if watched.block.is_none() || counts != before {
            watched.pay(self.events, &mut recording.writer);
            watched.block = self.find_block(watched, agents, recording);
        }
        if watched.owed >= PIECE || counts != before {
            watched.pay(self.events, &mut recording.writer);
        }
        Some(())
    }

    /// Where the thread is blocked, if it stays so while its stack is read.
    fn find_block(
        &mut self,
        watched: &mut Watched,
        agents: &Agents,
        recording: &mut Recording,
    ) -> Option<StackId> {
        let State::Blocked(registers) = blocked::state(watched.task, &mut watched.system_call)?
        else {
            return None;
        };
        let Some(registers) = registers else {
            recording.writer.note("The stacks of blocked threads cannot be read: kernel.yama.ptrace_scope or the process forbids it.");
            return Some(recording.writer.marked_stack(StackId::ROOT, "[blocked]"));
        };
        let process = recording.converter.tasks.process_of(watched.thread);
        let mut read = |recording: &mut Recording| {
            self.stacks.read(
                watched.thread,
                registers,
                agents.python(process),
                &mut watched.python_state,
                recording,
            )
        };
        // With no perf events to report mappings, they are read when a stack seems to need them.
        let known = self.has_perf_events
            || recording.converter.tasks.space(process).find(registers.0).is_some();
        let (stack, is_whole) = known
            .then(|| read(recording))
            .filter(|&(_, is_whole)| is_whole || self.has_perf_events)
            .unwrap_or_else(|| {
                recording.converter.read_mappings(process, &mut recording.writer);
                read(recording)
            });
        let has_run = numbers(watched.scheduler.as_ref()?) != Some(watched.last.1);
        recording.writer.loss("truncated-blocked-stacks", (!is_whole && !has_run).into());
        (!has_run).then_some(stack)
    }
}

impl Watched {
    /// Writes the blocked time that is owed, if the thread was blocked at the last look.
    fn pay(&mut self, events: Events, writer: &mut Writer) {
        if let Some(stack) = self.block.filter(|_| self.owed > 0) {
            let weight = std::mem::take(&mut self.owed) as u64;
            writer.sample(Sample {
                time: self.last.0.saturating_sub(weight / 2),
                thread: self.thread,
                event: events.blocked,
                stack,
                count: 0,
                weight,
            });
        }
    }
}
