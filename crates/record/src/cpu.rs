//! Makes each thread's samples add up to the CPU time that it really used.
//!
//! Perf samples a thread from *outside*. The agent may also sample it from *inside*, which gives
//! Python frames and stacks of any depth; its samples then take the place of perf's. Time that neither
//! saw, in the kernel or at a thread's end, is added under a frame that says so.

use std::os::fd::OwnedFd;

use emberline_capture::{
    Event, EventId, EventRole, FrameId, Sample, StackId, ThreadId, Time, Unit, Writer,
};
use emberline_channel::{Trigger, signal_on_cpu_time};
use emberline_perf::Observed;
use foldhash::HashMap;

/// The longest that a kernel's tick can be.
const MOST_TICK: u64 = 10_000_000;
/// With this many outside samples in a row, those from inside have stopped coming.
const MOST_HELD: usize = 24;
/// A total that is short by less than this, or by less than a hundredth, is left as it is.
const LEAST_UNATTRIBUTED: u64 = 10_000_000;

/// An outside sample that waits to see whether one from inside covers it.
struct Held {
    time: Time,
    period: u64,
    sample: Observed,
    kernel_frames: Vec<FrameId>,
}

#[derive(Default)]
struct Account {
    thread: ThreadId,
    /// The CPU time that has been written, or that was used outside the windows.
    charged: u64,
    /// Its CPU time in all, as last seen.
    used: u64,
    last_stack: Option<StackId>,
    is_sampled_inside: bool,
    held: Vec<Held>,
    /// Has the agent sample a thread whose stack outgrew perf's copy.
    trigger: Option<Option<OwnedFd>>,
}

/// The accounts of all live threads, by tid, since a thread's clock runs on through `exec`.
pub struct Accounts {
    accounts: HashMap<u32, Account>,
    holding: Vec<u32>,
    drained: Time,
    rules: Rules,
    /// The program's first thread.
    first: Option<(u32, ThreadId)>,
    /// What the accounts that are closed were charged.
    closed: u64,
}

#[derive(Clone, Copy)]
struct Rules {
    event: EventId,
    period: u64,
    has_perf_events: bool,
    /// The name for time that outside samples miss.
    unseen: &'static str,
    is_paused: bool,
}

impl Account {
    fn charge(
        &mut self,
        rules: &Rules,
        time: Time,
        stack: StackId,
        (count, weight): (u64, u64),
        writer: &mut Writer,
    ) {
        self.charged = self.charged.saturating_add(weight);
        writer.sample(Sample {
            time,
            thread: self.thread,
            event: rules.event,
            stack,
            count,
            weight,
        });
    }

    /// Writes a held sample, with `user_stack` in place of its own if there is one.
    fn release(
        &mut self,
        rules: &Rules,
        held: Held,
        user_stack: Option<StackId>,
        writer: &mut Writer,
    ) {
        writer.loss("truncated-stacks", (held.sample.is_truncated && user_stack.is_none()).into());
        let user_stack = user_stack.unwrap_or(held.sample.user_stack);
        let stack =
            held.kernel_frames.iter().fold(user_stack, |stack, &frame| writer.stack(stack, frame));
        let thread = std::mem::replace(&mut self.thread, held.sample.thread);
        self.charge(rules, held.time, stack, (1, held.period), writer);
        self.thread = thread;
        if user_stack != StackId::ROOT {
            self.last_stack = Some(user_stack);
        }
    }

    fn release_all(&mut self, rules: &Rules, writer: &mut Writer) {
        let mut held = std::mem::take(&mut self.held);
        held.drain(..).for_each(|held| self.release(rules, held, None, writer));
        self.held = held;
    }
}

impl Accounts {
    /// `samples_kernel` is `None` where there are no perf events.
    pub fn new(period: u64, samples_kernel: Option<bool>, writer: &mut Writer) -> Self {
        let event =
            Event { name: writer.name("cpu-clock"), unit: Unit::Nanoseconds, role: EventRole::Cpu };
        let unseen = if samples_kernel == Some(false) { "[kernel]" } else { "[unsampled]" };
        let rules = Rules {
            event: writer.add_event(event),
            period,
            has_perf_events: samples_kernel.is_some(),
            unseen,
            is_paused: false,
        };
        let (accounts, holding, drained, first, closed) = Default::default();
        Self { accounts, holding, drained, rules, first, closed }
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.rules.is_paused = paused;
    }

    /// Says that samples come every `period` from now on.
    pub fn set_period(&mut self, period: u64) {
        self.rules.period = period;
        for (&tid, account) in &mut self.accounts {
            if let Some(trigger @ Some(_)) = &mut account.trigger {
                *trigger = signal_on_cpu_time(tid, period).ok();
            }
        }
    }

    /// Opens a thread's account, or after `exec` moves it to the new thread.
    pub fn open(&mut self, tid: u32, thread: ThreadId) {
        if self.first.is_none_or(|(first, _)| first == tid) {
            self.first = Some((tid, thread));
        }
        let account = self.accounts.entry(tid).or_default();
        if account.thread != thread {
            (account.thread, account.last_stack, account.is_sampled_inside, account.trigger) =
                (thread, None, false, None);
        }
    }

    /// The CPU time of all threads that is accounted for.
    pub fn charged(&self) -> u64 {
        self.accounts.values().map(|account| account.charged).fold(self.closed, u64::saturating_add)
    }

    /// Where the thread was last seen running.
    pub fn last_stack(&self, tid: u32) -> Option<StackId> {
        self.accounts.get(&tid)?.last_stack
    }

    pub fn outside_sample(
        &mut self,
        tid: u32,
        time: Time,
        period: u64,
        sample: Observed,
        kernel_frames: &[FrameId],
    ) {
        let account = self
            .accounts
            .entry(tid)
            .or_insert_with(|| Account { thread: sample.thread, ..Account::default() });
        if account.held.is_empty() {
            self.holding.push(tid);
        }
        account.held.push(Held { time, period, sample, kernel_frames: kernel_frames.into() });
    }

    /// Has the agent sample the thread from now on, if the thread takes the signal.
    pub fn sample_inside(&mut self, tid: u32) {
        let Some(account) =
            self.accounts.get_mut(&tid).filter(|account| !account.is_sampled_inside)
        else {
            return;
        };
        account.trigger.get_or_insert_with(|| {
            let status = std::fs::read_to_string(format!("/proc/{tid}/status")).ok()?;
            let has_signal = |field: &str| {
                let mask = status.lines().find_map(|line| {
                    u64::from_str_radix(line.strip_prefix(field)?.trim(), 16).ok()
                });
                mask.is_some_and(|mask| mask >> (emberline_channel::SAMPLE_SIGNAL - 1) & 1 == 1)
            };
            (has_signal("SigCgt:") && !has_signal("SigBlk:"))
                .then(|| signal_on_cpu_time(tid, self.rules.period).ok())?
        });
    }

    pub fn inside_sample(
        &mut self,
        tid: u32,
        time: Time,
        stack: StackId,
        cpu_time: u64,
        trigger: Trigger,
        writer: &mut Writer,
    ) {
        let (Some(account), rules) = (self.accounts.get_mut(&tid), &self.rules) else { return };
        let covered: Vec<_> =
            account.held.drain(..account.held.partition_point(|held| held.time <= time)).collect();
        let in_user_code = covered.iter().filter(|held| held.kernel_frames.is_empty()).count();
        let was_covered =
            std::mem::replace(&mut account.is_sampled_inside, true) && in_user_code <= MOST_HELD;
        let last = covered.len().saturating_sub(1);
        for (index, held) in covered.into_iter().enumerate() {
            match (was_covered || index == last, held.kernel_frames.is_empty()) {
                (true, true) => {}
                (true, false) => account.release(rules, held, Some(stack), writer),
                (false, _) => account.release(rules, held, None, writer),
            }
        }
        let owed = cpu_time.saturating_sub(account.charged);
        let (usual, marker) = match trigger {
            Trigger::TimerInKernel => (0, "[kernel]"),
            Trigger::PerfEvent => (rules.period, "[kernel]"),
            Trigger::Timer => (rules.period.max(MOST_TICK), "[unsampled]"),
        };
        let weight = if owed <= usual * 5 / 2 { owed } else { usual };
        if usual > 0 {
            account.charge(rules, time, stack, (1, weight), writer);
        }
        if owed > weight {
            let marked = writer.marked_stack(stack, marker);
            account.charge(
                rules,
                time,
                marked,
                ((usual == 0 && !rules.has_perf_events).into(), owed - weight),
                writer,
            );
        }
        (account.used, account.last_stack) = (cpu_time, Some(stack));
    }

    /// Every sample up to `drained` has come. Writes the outside ones that no inside one will cover.
    pub fn end_round(&mut self, drained: Time, writer: &mut Writer) {
        self.drained = drained;
        self.holding.sort_unstable();
        self.holding.dedup();
        self.holding.retain(|tid| {
            let Some(account) = self.accounts.get_mut(tid) else { return false };
            account.is_sampled_inside &=
                account.held.iter().filter(|held| held.kernel_frames.is_empty()).count()
                    <= MOST_HELD;
            if !account.is_sampled_inside {
                account.release_all(&self.rules, writer);
            }
            !account.held.is_empty()
        });
    }

    /// The thread has `used` so much by `time`. With `is_baseline`, none of that is ours to account for.
    pub fn note_used(
        &mut self,
        tid: u32,
        time: Time,
        used: u64,
        is_baseline: bool,
        writer: &mut Writer,
    ) {
        let (Some(account), rules) = (self.accounts.get_mut(&tid), &self.rules) else { return };
        // The samples of whatever it has used since the last drain are still to come.
        account.used = account.used.max(used.saturating_sub(time.saturating_sub(self.drained)));
        // Each CPU that the thread has been on may have part of a period still to run.
        let slack = 8 * rules.period;
        let unseen = account.used.saturating_sub(account.charged + slack);
        if is_baseline || rules.is_paused {
            account.charged = used;
        } else if rules.has_perf_events && !account.is_sampled_inside && unseen > slack {
            let stack = writer.marked_stack(StackId::ROOT, rules.unseen);
            account.charge(rules, time, stack, (0, unseen), writer);
        }
    }

    /// Writes what is left of the time of a thread that began at `start` and is ending.
    pub fn settle(
        &mut self,
        tid: u32,
        time: Time,
        used: Option<u64>,
        start: StackId,
        writer: &mut Writer,
    ) {
        let (Some(account), rules) = (self.accounts.get_mut(&tid), &self.rules) else { return };
        if account.is_sampled_inside {
            account.held.retain(|held| !held.kernel_frames.is_empty());
        }
        account.release_all(rules, writer);
        let owed = used.unwrap_or(account.used).saturating_sub(account.charged);
        if rules.is_paused {
            return;
        }
        // The last sample is the best guess for the part of a period that followed it.
        let period = if rules.has_perf_events { rules.period } else { rules.period.max(MOST_TICK) };
        let tail = account.last_stack.map_or(0, |_| owed.min(2 * period));
        if let Some(stack) = account.last_stack.filter(|_| tail > 0) {
            account.charge(rules, time, stack, (0, tail), writer);
        }
        if owed > tail {
            let stack =
                writer.marked_stack(start, if tail == 0 { "[unsampled]" } else { rules.unseen });
            account.charge(rules, time, stack, (0, owed - tail), writer);
        }
    }

    /// Settles and drops the account of a thread that has ended.
    pub fn close(&mut self, tid: u32, time: Time, writer: &mut Writer) {
        self.settle(tid, time, None, StackId::ROOT, writer);
        let charged = self.accounts.remove(&tid).map_or(0, |account| account.charged);
        self.closed = self.closed.saturating_add(charged);
    }

    /// `total` is the least that all threads together are known to have used. It shows the time of
    /// processes that were ending, or were too short for a sample.
    pub fn close_all(&mut self, time: Time, total: u64, writer: &mut Writer) {
        let tids: Vec<u32> = self.accounts.keys().copied().collect();
        tids.into_iter().for_each(|tid| self.close(tid, time, writer));
        let weight = total.saturating_sub(self.closed);
        if let Some((_, thread)) = self.first
            && weight >= LEAST_UNATTRIBUTED.max(total / 100)
        {
            let stack = writer.marked_stack(StackId::ROOT, "[unattributed]");
            writer.sample(Sample {
                time,
                thread,
                event: self.rules.event,
                stack,
                count: 0,
                weight,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorder_that_stalls_before_its_look_counts_nothing_twice() {
        const PERIOD: u64 = 1_000_000;
        let writer = &mut Writer::new(std::io::sink(), Default::default());
        let mut accounts = Accounts::new(PERIOD, Some(false), writer);
        accounts.open(1, ThreadId::default());
        accounts.end_round(0, writer);
        accounts.note_used(1, 100 * PERIOD, 100 * PERIOD, false, writer);
        assert_eq!(accounts.accounts[&1].charged, 0);
        // With still no samples after the next drain, the time was spent in the kernel.
        accounts.end_round(100 * PERIOD, writer);
        accounts.note_used(1, 100 * PERIOD, 100 * PERIOD, false, writer);
        assert_eq!(accounts.accounts[&1].charged, 92 * PERIOD);
    }
}
