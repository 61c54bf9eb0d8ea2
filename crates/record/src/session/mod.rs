//! The rounds of a recording.

mod pace;
mod start;

use std::collections::BTreeSet;

use emberline_capture::{EventId, ProcessId, Sample, ThreadId, Time};
use emberline_channel::{Owner, Receiver, monotonic};
use emberline_perf::live::{FORMAT, Sampler};
use emberline_perf::{Converted, Record};
use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::agents::Agents;
use crate::launch::{Child, Ending};
use crate::signals::{Request, Signals};
use crate::thinning::Thinning;
use crate::watch::Watch;
use crate::window::Window;
use crate::{Error, Options, Outcome, Recording};
use pace::{MILLISECOND, Pace};

/// Heap calls share a reading of the clock for at most this long.
const STAMP_LIFE: u64 = 8 * MILLISECOND;
/// What is older than this survives the recorder's death.
const FLUSH_INTERVAL: u64 = 400 * MILLISECOND;
/// A program that has had this many samples has had time to load the agent.
const SAMPLES_TO_START: u32 = 20;

struct Channel {
    receiver: Receiver<'static>,
    owner: Owner,
}

struct Session {
    recording: Recording,
    sampler: Option<Sampler>,
    named_events: Vec<EventId>,
    /// While CPU samples may yet be thinned.
    thinning: Option<Thinning>,
    channel: Option<Channel>,
    agents: Agents,
    watch: Watch,
    window: Window,
    signals: Signals,
    child: Option<Child>,
    attached: Option<u32>,
    start: Time,
    tracks_heap: bool,
    /// The samples of each process that began with `exec`.
    programs: HashMap<ProcessId, u32>,
    has_explained_missing_agent: bool,
}

/// Records until the program ends. `progress` hears how many addresses have been named, of how many.
///
/// This takes over the process: its signals, and its standard input and output.
pub fn record(options: &Options, progress: &mut dyn FnMut(u64, u64)) -> Result<Outcome, Error> {
    let (path, mut session) = start::start(options)?;
    let (status, cpu_time) = session.run().map(|ending| (ending.status, ending.cpu_time)).unzip();
    Ok(Outcome { path, status, write_error: session.finish(cpu_time, progress).err() })
}

impl Session {
    fn run(&mut self) -> Option<Ending> {
        let mut next_flush = self.start + FLUSH_INTERVAL / 4;
        let (mut is_first, mut pace) = (true, Pace::new(self.start));
        loop {
            let (mut wanted_open, mut stop) = (None, false);
            while let Some(request) =
                self.signals.next_request(self.child.as_ref().map(|child| child.pid))
            {
                match request {
                    Request::Pause => wanted_open = Some(false),
                    Request::Resume => wanted_open = Some(true),
                    Request::Stop => stop = true,
                }
            }
            let now = self.round(wanted_open, std::mem::take(&mut is_first));
            if let Some(ending) = self.child.as_ref().and_then(Child::ending) {
                return Some(ending);
            }
            if stop
                || self
                    .attached
                    .is_some_and(|pid| self.window.is_over() || !self.watch.has_process(pid))
            {
                return None;
            }
            self.thin_if_due(now);
            if now >= next_flush {
                self.flush();
                next_flush = now + FLUSH_INTERVAL;
            }
            self.sleep_until(pace.next(now, self.agents.heap_calls()).min(next_flush));
        }
    }

    /// Samples CPU time less often from `now` on, if the program's calls have become too many.
    fn thin_if_due(&mut self, now: Time) {
        let Some(thinning) = &mut self.thinning else { return };
        let launches = (now, self.agents.gpus.launches);
        let heap_calls = (self.recording.cpu.charged(), self.agents.heap_calls());
        let Some(calls) = thinning.cause(launches, heap_calls) else { return };
        let period = thinning.period;
        self.thinning = None;
        self.channel.iter().for_each(|channel| channel.owner.region().set_thinned());
        self.sampler.iter_mut().for_each(|sampler| sampler.slow_down(!self.window.is_open()));
        self.recording.cpu.set_period(period);
        self.recording.writer.note(format!(
            "From {:.1} s on, the CPU was sampled {:.0} times a second, so as not to slow the many {calls}. --frequency fixes the rate.",
            (now - self.start) as f64 / 1e9,
            1e9 / period as f64,
        ));
    }

    /// Waking early or late does no harm.
    fn sleep_until(&self, next: Time) {
        let next = self.window.deadline().map_or(next, |deadline| deadline.min(next));
        let wakers = self.sampler.iter().flat_map(Sampler::wakers).chain([self.signals.waker()]);
        let mut polls: Vec<_> =
            wakers.map(|waker| PollFd::from_borrowed_fd(waker, PollFlags::IN)).collect();
        loop {
            let left = next.saturating_sub(monotonic());
            let wait = if self.tracks_heap { left.min(STAMP_LIFE) } else { left };
            let timeout = Timespec { tv_sec: 0, tv_nsec: wait as i64 };
            if rustix::event::poll(&mut polls, Some(&timeout)) != Ok(0) || wait == left {
                return;
            }
            self.channel.iter().for_each(|channel| channel.owner.region().expire_stamps());
        }
    }

    /// Drains every source up to now, which it returns. Perf goes first, since it tells of processes.
    fn round(&mut self, wanted_open: Option<bool>, must_look: bool) -> Time {
        let (ticks, now) = self.recording.clock.advance();
        let (mut ended, deep) = self.drain_perf(now);
        if let Some(channel) = &mut self.channel {
            self.agents.drain(&mut channel.receiver, ticks, &mut self.recording);
            if self.agents.gpus.has_enough_kernels() {
                channel.owner.region().set_enough_kernels();
            }
        }
        for thread in self.recording.converter.tasks.take_started() {
            let task = self.recording.converter.tasks.task(thread);
            self.recording.cpu.open(task.tid, thread);
            self.watch.add(thread, task, &mut self.recording);
        }
        let Recording { writer, converter, cpu, .. } = &mut self.recording;
        for thread in
            deep.into_iter().filter(|&thread| self.agents.is_in(converter.tasks.process_of(thread)))
        {
            cpu.sample_inside(converter.tasks.task(thread).tid);
        }
        cpu.end_round(now, writer);
        // A thread that the last look missed ended after that round's drain. Only now are its records in.
        ended.extend(self.watch.gone());
        self.end_threads(&ended, now);

        let was_open = self.window.is_open();
        let in_program = self.channel.as_ref().map(|channel| !channel.owner.region().is_paused());
        self.window.update(now, wanted_open.or(in_program.filter(|&open| open != was_open)));
        let is_open = self.window.is_open();
        self.watch.look(
            must_look || is_open != was_open,
            !was_open,
            &self.agents,
            &mut self.recording,
        );
        // Only to overrule the program. To echo it could undo a request that it has made since.
        if in_program != Some(is_open) {
            self.channel.iter().for_each(|channel| channel.owner.region().set_paused(!is_open));
        }
        if is_open != was_open {
            self.sampler.iter_mut().for_each(|sampler| sampler.set_paused(!is_open));
            self.recording.cpu.set_paused(!is_open);
        }
        now
    }

    /// Returns the threads that have ended, and those whose stacks outgrew perf's copy.
    fn drain_perf(&mut self, until: Time) -> (Vec<ThreadId>, BTreeSet<ThreadId>) {
        let (mut ended, mut deep) = Default::default();
        let Some(sampler) = &mut self.sampler else { return (ended, deep) };
        let Recording { writer, converter, cpu, .. } = &mut self.recording;
        sampler.drain(until, |time, event, record| {
            match (converter.convert(time, record, &FORMAT, writer), record) {
                (Converted::Sample(observed), Record::Sample(sample)) if event == 0 => {
                    let frames = converter.kernel_frames();
                    cpu.outside_sample(sample.task.tid, time, sample.period, observed, frames);
                    self.programs
                        .entry(converter.tasks.process_of(observed.thread))
                        .and_modify(|samples| *samples = samples.saturating_add(1));
                    if observed.is_truncated && sample.stack_is_cut {
                        deep.insert(observed.thread);
                    }
                }
                (Converted::Sample(observed), Record::Sample(sample)) => {
                    let stack = converter
                        .kernel_frames()
                        .iter()
                        .fold(observed.user_stack, |stack, &frame| writer.stack(stack, frame));
                    let event = self.named_events[event - 1];
                    writer.sample(Sample {
                        time,
                        thread: observed.thread,
                        event,
                        stack,
                        count: 1,
                        weight: sample.period,
                    });
                }
                (Converted::ThreadEnded(thread), _) => ended.push(thread),
                (_, Record::Name { task, is_exec: true, .. }) => self
                    .programs
                    .extend(converter.tasks.process(task.pid).map(|process| (process, 0))),
                _ => {}
            }
        });
        (ended, deep)
    }

    fn end_threads(&mut self, threads: &[ThreadId], now: Time) {
        for &thread in threads {
            let tasks = &mut self.recording.converter.tasks;
            let (tid, process) = (tasks.task(thread).tid, tasks.process_of(thread));
            if tasks.end_thread(thread) {
                tasks.forget_code(process);
            }
            self.watch.remove(tid, &mut self.recording);
            self.recording.cpu.close(tid, now, &mut self.recording.writer);
        }
    }

    fn flush(&mut self) {
        self.agents.flush(&mut self.recording);
        let Recording { writer, converter, .. } = &mut self.recording;
        self.watch.flush(writer);
        self.agents.gpus.sampled.flush(monotonic(), &self.window, writer);
        converter.catalog.name_frames(writer);
        writer.flush();
    }

    fn finish(
        mut self,
        cpu_time: Option<u64>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> std::io::Result<()> {
        let end = self.round(None, true);
        self.agents.finish(&mut self.recording);
        self.agents.gpus.sampled.finish(&self.window, &mut self.recording.writer);
        self.explain_gaps();
        drop(self.channel.take());
        self.sampler.iter_mut().for_each(|sampler| sampler.set_paused(true));
        let Recording { mut writer, mut converter, mut cpu, .. } = self.recording;
        let recorded = cpu_time.filter(|_| self.window.was_open_since(self.start));
        cpu.close_all(end, recorded.unwrap_or(0), &mut writer);
        self.watch.flush(&mut writer);
        writer.flush();
        converter.catalog.finish(&mut writer, progress);
        // Freeing millions of entries would only delay the end of the process.
        std::mem::forget((converter, self.agents));
        writer.finish(Some(end))
    }

    fn explain_gaps(&mut self) {
        let Recording { writer, converter, .. } = &mut self.recording;
        if let Some(channel) = &self.channel {
            writer.loss("damaged-agent-records", channel.receiver.damaged_records());
            writer.loss("threads-past-the-limit", channel.owner.region().refused_streams());
        }
        if let running @ 1.. = self.agents.running() {
            writer.note(format!("The recording ended with the program, while processes that it had started ran on ({running})."));
        }
        let without_agent = self.programs.iter().filter(|&(&process, &samples)| {
            samples >= SAMPLES_TO_START && !self.agents.is_in(process)
        });
        let names: BTreeSet<_> =
            without_agent.map(|(&process, _)| converter.tasks.process_name(process)).collect();
        if names.len() > usize::from(self.has_explained_missing_agent) && self.attached.is_none() {
            let names: Vec<_> = names.into_iter().take(5).collect();
            writer.note(format!(
                "Only CPU samples were recorded of {}: the agent cannot enter a program that is statically linked or runs as another user.",
                names.join(", ")
            ));
        }
    }
}
