//! Turns what the agents send into the capture's events.

mod gpu;
mod memory;
mod sampled;
mod stacks;

use std::os::fd::OwnedFd;

use emberline_capture::{ProcessId, StackId, ThreadId, Time};
use emberline_channel::{
    Handler, ImageId, MemoryCall, Message, Receiver, Settings, StackRef, Ticks,
};
use emberline_symbols::AddressSpace;
use emberline_unwind::python::Runtime;
use foldhash::{HashMap, HashSet};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

use crate::{Recording, watch};
use gpu::{GpuNames, Gpus};
use memory::{Memory, Pools, ThreadCalls};
pub use sampled::Sampled;
use stacks::Stacks;

/// One process that has an agent.
struct Image {
    process: ProcessId,
    pid: u32,
    /// Readable once it has ended. Old kernels have none.
    ending: Option<OwnedFd>,
    space: AddressSpace,
    /// Whether `/proc` is still to be asked for a jitdump file, of which no perf event will tell.
    may_hide_jitdump: bool,
    pools: Pools,
    gpu: GpuNames,
}

#[derive(Default)]
struct Stream {
    image: ImageId,
    thread: Option<(ThreadId, u32)>,
    stacks: Stacks,
    calls: ThreadCalls,
}

/// All agents of a recording.
#[derive(Default)]
pub struct Agents {
    images: HashMap<ImageId, Image>,
    streams: Vec<Stream>,
    stream_numbers: HashMap<u32, usize>,
    /// Every process that has had an agent.
    hosts: HashSet<ProcessId>,
    by_pid: HashMap<u32, ImageId>,
    replaced: Vec<ImageId>,
    pythons: HashMap<ProcessId, Runtime>,
    memory: Memory,
    pub gpus: Gpus,
    has_perf_events: bool,
    tracks_heap: bool,
}

impl Agents {
    /// With perf events, those tell of new processes first.
    pub fn new(has_perf_events: bool, tracks_heap: bool, settings: &Settings) -> Self {
        Self { has_perf_events, tracks_heap, gpus: Gpus::new(settings), ..Self::default() }
    }

    /// Whether `process` has, or had, an agent.
    pub fn is_in(&self, process: ProcessId) -> bool {
        self.hosts.contains(&process)
    }

    /// The CPython that `process` is.
    pub fn python(&self, process: ProcessId) -> Option<Runtime> {
        self.pythons.get(&process).copied()
    }

    /// How many of their processes have not ended.
    pub fn running(&self) -> usize {
        self.images.len()
    }

    /// Roughly how many calls to the heap have been counted.
    pub fn heap_calls(&self) -> u64 {
        self.memory.heap_calls
    }

    /// Handles all that was sent up to `until`.
    pub fn drain(&mut self, receiver: &mut Receiver, until: Ticks, recording: &mut Recording) {
        self.ended(recording).into_iter().for_each(|image| receiver.end(image));
        receiver.drain(until, &mut Dispatch { agents: self, recording });
    }

    /// Writes what is held back.
    pub fn flush(&mut self, recording: &mut Recording) {
        self.memory.end_slice(recording.clock.now(), &mut recording.writer);
    }

    /// Counts what will never come now.
    pub fn finish(&mut self, recording: &mut Recording) {
        self.flush(recording);
        self.images.values_mut().for_each(|image| image.gpu.finish(&mut recording.writer));
    }

    /// The images whose process has exited, or has run another program.
    fn ended(&mut self, recording: &Recording) -> Vec<ImageId> {
        let mut polls: Vec<_> = self
            .images
            .values()
            .filter_map(|image| Some(PollFd::new(image.ending.as_ref()?, PollFlags::IN)))
            .collect();
        if !polls.is_empty() {
            // A failure leaves every process looking alive, until the next round.
            let _ = rustix::event::poll(&mut polls, Some(&Timespec::default()));
        }
        let mut polls = polls.iter();
        let ended = self.images.iter().filter(|(_, image)| {
            let has_exited = match image.ending {
                Some(_) => polls.next().is_some_and(|poll| !poll.revents().is_empty()),
                None => Pid::from_raw(image.pid as i32).is_some_and(|pid| {
                    rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH)
                }),
            };
            has_exited || recording.converter.tasks.process(image.pid) != Some(image.process)
        });
        ended.map(|(&id, _)| id).chain(self.replaced.drain(..)).collect()
    }

    fn hello(
        &mut self,
        id: ImageId,
        time: Time,
        pid: u32,
        name: &str,
        recording: &mut Recording,
    ) -> ProcessId {
        // What the old program held must be gone before the new one allocates.
        if let Some(old) = self.by_pid.insert(pid, id) {
            self.end(old, recording);
            self.replaced.push(old);
        }
        let Recording { writer, converter, .. } = recording;
        let known = converter
            .tasks
            .process_at(pid, time)
            .filter(|&process| self.has_perf_events && !self.is_in(process));
        let process =
            known.unwrap_or_else(|| converter.tasks.start_process(pid, time, name, writer));
        converter.tasks.restore_name(process, name, writer);
        self.hosts.insert(process);
        let ending = Pid::from_raw((pid as i32).max(0))
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        let (pools, gpu) = Default::default();
        let (space, may_hide_jitdump) = (AddressSpace::new(process, pid), !self.has_perf_events);
        self.images.insert(id, Image { process, pid, ending, space, may_hide_jitdump, pools, gpu });
        process
    }

    fn end(&mut self, id: ImageId, recording: &mut Recording) {
        let Some(mut image) = self.images.remove(&id) else { return };
        self.by_pid.retain(|_, &mut other| other != id);
        self.pythons.remove(&image.process);
        self.memory.end(&image.pools);
        image.gpu.finish(&mut recording.writer);
        for stream in self.streams.iter_mut().filter(|stream| stream.image == id) {
            *stream = Stream::default();
        }
        self.stream_numbers
            .retain(|_, &mut number| self.streams[number].image != ImageId::default());
    }
}

fn stack_of(streams: &[Stream], numbers: &HashMap<u32, usize>, at: StackRef) -> Option<StackId> {
    streams[*numbers.get(&at.stream)?].stacks.get(at.stack)
}

struct Dispatch<'a> {
    agents: &'a mut Agents,
    recording: &'a mut Recording,
}

impl Handler for Dispatch<'_> {
    fn stream(&mut self, number: usize, id: u32, image: ImageId) {
        let streams = &mut self.agents.streams;
        streams.resize_with(streams.len().max(number + 1), Stream::default);
        streams[number] = Stream { image, ..Stream::default() };
        self.agents.stream_numbers.insert(id, number);
    }

    fn memory(&mut self, calls: &[(usize, Ticks, MemoryCall)]) {
        let Agents { streams, images, memory, .. } = self.agents;
        memory.calls(calls, streams, images, self.recording);
    }

    fn frames(&mut self, number: usize, id: Option<u32>, keep: usize, frames: &[u64]) {
        let stream = &mut self.agents.streams[number];
        if let Some(image) = self.agents.images.get_mut(&stream.image) {
            stream.stacks.define(id, keep, frames, &mut image.space, self.recording);
            if image.space.has_strays() && std::mem::take(&mut image.may_hide_jitdump) {
                self.recording.converter.read_mappings(image.process, &mut self.recording.writer);
            }
        }
    }

    fn message(&mut self, number: usize, ticks: Ticks, message: Message) {
        let (agents, recording) = (&mut *self.agents, &mut *self.recording);
        let (time, id) = (recording.clock.time(ticks), agents.streams[number].image);
        if let Message::Hello { pid, name, rank, is_fork } = message {
            if !agents.images.contains_key(&id) {
                let process =
                    agents.hello(id, time, pid, &String::from_utf8_lossy(name), recording);
                if is_fork && agents.tracks_heap {
                    watch::note_inherited(process, pid, time, &mut recording.writer);
                }
                rank.into_iter().for_each(|rank| recording.writer.rank_process(process, rank));
            }
            return;
        }
        let (Some(image), stream) = (agents.images.get_mut(&id), &mut agents.streams[number])
        else {
            return;
        };
        let Recording { writer, converter, cpu, .. } = recording;
        match message {
            Message::Thread { tid } => {
                let thread = converter.tasks.thread(image.process, tid, writer);
                if converter.tasks.process(image.pid) == Some(image.process) {
                    cpu.open(tid, thread);
                }
                (stream.thread, stream.calls) = (Some((thread, tid)), ThreadCalls::default());
                stream.stacks.heap_accounts.clear();
            }
            Message::Module { .. } => stacks::add_module(&message, image, &mut converter.catalog),
            Message::Code { id, function, file } => {
                stream.stacks.name_code(id, function, file, writer)
            }
            Message::Python { minor, runtime, code_type } => {
                agents
                    .pythons
                    .insert(image.process, Runtime { minor, address: runtime, code_type });
            }
            Message::Sample { cpu_time, trigger } => {
                if let Some((_, tid)) = stream.thread {
                    let stack = stream.stacks.latest_sample(writer);
                    cpu.inside_sample(tid, time, stack, cpu_time, trigger, writer);
                }
            }
            Message::ThreadEnd { stack, cpu_time, name } => {
                if let Some((thread, tid)) = stream.thread {
                    converter.tasks.name_thread(thread, &String::from_utf8_lossy(name), writer);
                    cpu.settle(
                        tid,
                        time,
                        Some(cpu_time),
                        stream.stacks.get(stack).unwrap_or(StackId::ROOT),
                        writer,
                    );
                }
            }
            Message::OnBehalfOf(caller) => {
                let stack = stack_of(&agents.streams, &agents.stream_numbers, caller);
                agents.streams[number].calls.work_for(stack.unwrap_or(StackId::ROOT));
            }
            Message::Loss(loss, count) => writer.loss(loss.name(), count),
            Message::Note(note) => writer.note(note),
            Message::Shader(shader) => writer.shader(shader),
            other => {
                let stack = |at| stack_of(&agents.streams, &agents.stream_numbers, at);
                image.gpu.message(other, time, image.process, &stack, &mut agents.gpus, recording);
            }
        }
    }

    fn ended(&mut self, image: ImageId) {
        self.agents.end(image, self.recording);
    }
}
