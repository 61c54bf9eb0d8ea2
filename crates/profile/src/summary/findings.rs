//! What stands out in a summary, in sentences.

use std::ops::Range;

use emberline_capture::Time;
use serde::Serialize;

use super::{Device, Summary, top_costs};
use crate::activity::Gap;
use crate::units::{bytes, count, duration, percent, short_name};
use crate::verdict::Verdict;
use crate::{Metric, Places, Selection};

/// Where the evidence for a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    Cpu,
    Kernels,
    Timeline,
    Frames,
    Memory,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub text: String,
    pub topic: Topic,
    /// The time that it is about.
    pub during: Option<Range<u64>>,
}

struct Findings<'s, 'a> {
    summary: &'s Summary<'a>,
    selection: &'s Selection<'a>,
    places: &'s Places<'a>,
    found: Vec<Finding>,
}

pub(super) fn find<'a>(
    summary: &Summary<'a>,
    selection: &Selection<'a>,
    places: &Places<'a>,
) -> Vec<Finding> {
    let mut findings = Findings { summary, selection, places, found: Vec::new() };
    findings.failures();
    findings.stragglers();
    findings.hottest_function();
    // Past a few, the table of devices says it better.
    summary.gpu.devices.iter().take(4).for_each(|device| findings.device(device));
    findings.verdicts();
    findings.waits();
    findings.slow_frames();
    findings.memory();
    findings.found
}

impl Findings<'_, '_> {
    fn add(&mut self, kind: &'static str, topic: Topic, during: Option<Range<Time>>, text: String) {
        let start = self.selection.profile.start;
        let during =
            during.map(|times| times.start.saturating_sub(start)..times.end.saturating_sub(start));
        self.found.push(Finding { kind, text, topic, during });
    }

    fn since_start(&self, time: Time) -> String {
        duration(time.saturating_sub(self.selection.profile.start))
    }

    fn failures(&mut self) {
        if let Some(failure) = self.summary.failed_allocations.last() {
            let (request, live) = (bytes(failure.bytes), bytes(failure.live));
            let text = format!(
                "A request for {request} of {} failed in {}, with {live} in use.",
                failure.pool, failure.from
            );
            self.add("allocation-failed", Topic::Memory, None, text);
        }
    }

    fn stragglers(&mut self) {
        let mut slow: Vec<_> = self.summary.ranks.iter().filter(|rank| rank.straggler).collect();
        slow.sort_by_key(|rank| u64::MAX - rank.work_ns);
        for rank in slow.into_iter().take(5) {
            let host =
                if rank.host.is_empty() { String::new() } else { format!(" on {}", rank.host) };
            let waits = match rank.collective_ns {
                0 => String::new(),
                time => format!(", and spends {} in collectives", duration(time)),
            };
            let text = format!(
                "Rank {}{host} is a straggler: it has {:.2} times the work of the median rank{waits}.",
                rank.rank, rank.work_ratio
            );
            let topic = if rank.gpu_ns > 0 { Topic::Timeline } else { Topic::Cpu };
            self.add("straggler", topic, None, text);
        }
    }

    fn hottest_function(&mut self) {
        if let Some(cpu) = &self.summary.cpu
            && let Some(top) = cpu
                .functions
                .first()
                .filter(|top| top.own > cpu.total / 5 && !top.function.starts_with('['))
        {
            let text = format!(
                "{} has {} of {} in its own code.",
                short_name(&top.function, 80),
                percent(top.own, cpu.total),
                cpu.metric
            );
            self.add("hot-function", Topic::Cpu, None, text);
        }
    }

    fn device(&mut self, device: &Device) {
        let (activity, name) =
            (&device.activity, format!("GPU {} ({})", device.index, device.name));
        let (share, span) = (percent(device.busy_ns, device.span_ns), duration(device.span_ns));
        let text =
            format!("{name} was busy for {share} of the {span} from its first work to its last.");
        self.add("gpu-busy", Topic::Timeline, Some(activity.busy.start..activity.busy.end), text);
        for gap in activity
            .gaps
            .iter()
            .filter(|gap| gap.times.end - gap.times.start > (device.span_ns / 100).max(100_000))
        {
            let (length, at) =
                (duration(gap.times.end - gap.times.start), self.since_start(gap.times.start));
            let text = format!(
                "GPU {} was idle for {length} at {at}{}.",
                device.index,
                self.cpu_during(gap)
            );
            self.add("gpu-idle", Topic::Timeline, Some(gap.times.clone()), text);
        }
        if let Some(longest) =
            activity.stretches.first().filter(|_| device.launch_bound_ns > device.span_ns / 50)
        {
            let text = format!(
                "GPU {} was launch-bound for {}: it finished work faster than the CPU launched it. The longest stretch has {} launches \
                 from {} on, at {}, and is {} busy. Fuse kernels, or replay them as a graph.",
                device.index,
                duration(device.launch_bound_ns),
                count(longest.launches),
                self.places.of(self.selection.tables.sites[longest.first].stack),
                self.since_start(longest.busy.start),
                percent(longest.busy.length, longest.busy.span()),
            );
            self.add(
                "launch-bound",
                Topic::Timeline,
                Some(longest.busy.start..longest.busy.end),
                text,
            );
        }
    }

    /// What the thread that ended `gap` did meanwhile.
    fn cpu_during(&self, gap: &Gap) -> String {
        let next = self.selection.tables.sites[gap.next];
        let mut during = self.selection.profile.all();
        during.times = gap.times.clone();
        let mut times = vec![0i64; self.places.all().len()];
        during.weigh(&Metric::WallTime, |thread, stack, weight| {
            let time = &mut times[self.places.index(stack)];
            *time = time.saturating_add(if thread == next.thread { weight } else { 0 });
        });
        let total = times.iter().fold(0, |sum: u64, &time| sum.saturating_add(time as u64));
        let costs = top_costs(self.places, times.into_iter().enumerate().skip(1));
        let main = costs.iter().take(2).filter(|cost| cost.value > total / 10);
        match main
            .map(|cost| format!("{} ({})", cost.place, percent(cost.value, total)))
            .collect::<Vec<_>>()
            .join(" and ")
        {
            places if places.is_empty() => {
                format!(", until work came from {}", self.places.of(next.stack))
            }
            places => format!(", while the CPU was in {places}"),
        }
    }

    fn verdicts(&mut self) {
        let (summary, whole) = (self.summary, self.summary.totals["gpu-time"]);
        for work in summary.gpu.work.iter().take(3).filter(|work| work.total_ns > whole / 20) {
            let Some(Verdict { bound, percent_of_peak, estimated }) = work.verdict else {
                continue;
            };
            let about = if estimated { "about " } else { "" };
            let peak = percent_of_peak.map_or(String::new(), |percent| {
                format!(", at {about}{percent:.0}% of the device's peak")
            });
            let (name, share) = (short_name(&work.name, 60), percent(work.total_ns, whole));
            let text = format!(
                "{name} has {share} of gpu-time and is {}{peak}. {}",
                <&str>::from(bound),
                bound.advice()
            );
            self.add("verdict", Topic::Kernels, None, text);
        }
    }

    fn waits(&mut self) {
        if let Some(wait) =
            self.summary.gpu.waits.first().filter(|wait| wait.total_ns > self.summary.duration / 20)
        {
            let (time, calls) = (duration(wait.total_ns), count(wait.count));
            let text = format!(
                "The CPU waited for {time} in {} from {} (calls: {calls}).",
                wait.name, wait.from
            );
            self.add("gpu-wait", Topic::Timeline, None, text);
        }
    }

    fn slow_frames(&mut self) {
        let Some(times) =
            self.summary.gpu.frame_times.as_ref().filter(|_| self.summary.gpu.frames >= 10)
        else {
            return;
        };
        for (side, spread) in [("CPU", times.cpu), ("GPU", times.gpu_busy)] {
            if spread.max > 2 * spread.median
                && spread.max > times.cpu.median.max(times.gpu_busy.median)
            {
                let (worst, median) = (duration(spread.max), duration(spread.median));
                let text = format!(
                    "The slowest frame took {worst} on the {side}, against a median of {median}."
                );
                self.add("slow-frame", Topic::Frames, None, text);
            }
        }
    }

    fn memory(&mut self) {
        /// Stacks, data and the allocator's slack account for this much in any program.
        const UNREMARKABLE: u64 = 32 << 20;
        for memory in self.summary.memory.iter().filter(|memory| memory.peak >= 1 << 20) {
            if let Some(top) = memory.at_peak.first() {
                let (peak, share) = (bytes(memory.peak), percent(top.value, memory.peak));
                let text = format!(
                    "At its peak of {peak}, {share} of {} is held by {}.",
                    memory.pool, top.place
                );
                self.add("memory-peak", Topic::Memory, None, text);
            }
        }
        let mut named = Vec::new();
        for process in &self.summary.resident {
            let own = process.peak.saturating_sub(process.inherited);
            let heap = process.heap.filter(|&heap| own.saturating_sub(UNREMARKABLE) / 2 > heap);
            let Some(heap) = heap.filter(|_| !named.contains(&process.process)) else {
                continue;
            };
            named.push(process.process);
            let cause = match process.mmap.filter(|&mapped| heap + mapped > own / 2) {
                Some(mapped) => format!("It maps {} itself, as a statically linked allocator does: see mmap-peak.", bytes(mapped)),
                None => "The rest is untracked: a statically linked allocator, static data, stacks or fragmentation.".into(),
            };
            let (resident, heap) = (bytes(own), bytes(heap));
            let text = format!(
                "The tracked heap of {} explains only {heap} of its {resident} of resident memory. {cause}",
                process.process
            );
            self.add("unexplained-resident-memory", Topic::Memory, None, text);
        }
    }
}
