//! The runs of counted command buffers, as the passes of a scheduler.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ash::vk;
use emberline_channel::{Loss, Value};
use gpu_timer::counters::scheduler::{Decoded, Limits, Request, Scheduler};
use gpu_timer::counters::{Queries, Source};
use gpu_timer::engine::{Batch, Range, Statistics};

use super::super::device::Device;
use super::super::{Tag, commands, queues};
use super::{Counted, Family};
use crate::gpu::{self, lock};

/// The most pieces of work that are counted in one command buffer, and the most such buffers at once.
pub const QUERIES: u32 = 1024;
const MOST_BANKS: usize = 512;
/// How long a submit waits for the last run of the same buffer, whose results it would overwrite.
const PATIENCE: Duration = Duration::from_millis(200);

/// The queries of one command buffer, and how far their passes have come.
pub(super) struct Bank {
    queries: Queries,
    scheduler: Scheduler<()>,
    /// The hardware's pass that should come next. A sample may begin with any.
    next_index: u32,
    /// How many runs have been submitted, and whether the last has still to be read.
    runs: u64,
    is_unread: bool,
}

/// A bank that a command buffer has. The next owner may well record the same, and go on with its passes.
pub(super) struct Lease {
    pub pool: vk::QueryPool,
    device: ash::Device,
    family: Arc<Family>,
    bank: Mutex<Option<Bank>>,
}

/// One run of a command buffer.
pub struct Run {
    counted: Counted,
    /// Its number in its bank, and whether the scheduler has it as a pass.
    number: (u64, bool),
}

/// The counted command buffers of a submit, and the pass of each batch.
#[derive(Default)]
pub struct Submit {
    runs: Vec<(vk::CommandBuffer, Arc<Run>)>,
    passes: Vec<Option<vk::PerformanceQuerySubmitInfoKHR<'static>>>,
}

impl Lease {
    pub fn new(device: &ash::Device, family: &Arc<Family>) -> Option<Arc<Self>> {
        let spare = lock(&family.spare).pop();
        let bank = spare.or_else(|| {
            let pools = &mut *lock(&family.pools);
            // SAFETY: the device has what the selection needs.
            let queries = (pools.len() < MOST_BANKS)
                .then(|| unsafe { Queries::new(device, &family.selection, QUERIES) })?
                .ok()?;
            pools.push(queries.pool);
            let scheduler =
                Scheduler::new(Limits { ranges: QUERIES as usize, passes_in_flight: 1 });
            Some(Bank { queries, scheduler, next_index: 0, runs: 0, is_unread: false })
        })?;
        Some(Arc::new(Self {
            pool: bank.queries.pool,
            device: device.clone(),
            family: family.clone(),
            bank: Some(bank).into(),
        }))
    }

    pub fn statistics(&self, queries: u32) -> Option<Statistics> {
        self.with_bank(|bank| bank.queries.statistics(queries))
    }

    fn with_bank<T: Default>(&self, work: impl FnOnce(&mut Bank) -> T) -> T {
        lock(&self.bank).as_mut().map(work).unwrap_or_default()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.family.spare)
            .extend(lock(&self.bank).take().map(|bank| Bank { is_unread: false, ..bank }));
    }
}

impl Run {
    /// Submits the scheduler's next pass, for which the hardware counts its pass `index`.
    fn begin(counted: Counted, index: u32) -> Self {
        let (lease, selection) = (&counted.lease, &counted.lease.family.selection);
        let schedule = |bank: &mut Bank| {
            let overlaps = std::mem::replace(&mut bank.is_unread, true);
            bank.runs += 1;
            if overlaps || bank.next_index != index {
                bank.scheduler.reset();
            }
            bank.next_index = (index + 1) % selection.passes;
            if overlaps {
                return None;
            }
            if bank.scheduler.is_idle() {
                let (counters, pipelined) = (selection.counters.len(), selection.passes);
                bank.scheduler
                    .enqueue(Request {
                        config: (),
                        counters,
                        pipelined,
                        isolated: 0,
                        levels: 1,
                        samples: 1,
                    })
                    .ok()?;
                if selection.source == Source::Hardware {
                    // SAFETY: the last run has finished, and the device can reset on the host.
                    unsafe { lease.device.reset_query_pool(lease.pool, 0, QUERIES) }
                }
            }
            bank.scheduler.begin_pass().ok()?;
            for name in counted.segments.iter().filter_map(|segment| segment.name.as_ref()) {
                bank.scheduler.push(name).and(bank.scheduler.pop()).ok()?;
            }
            bank.scheduler.end_pass().ok()
        };
        let number = lease.with_bank(|bank| (bank.runs + 1, schedule(bank).is_some()));
        Self { counted, number }
    }

    /// Says that it has finished. If that completes a sample, gives the values of each segment:
    /// from the `copy` of its queries, on a device that makes one.
    fn finish(&self, copy: Option<&[u64]>) -> Option<Vec<Option<Vec<f64>>>> {
        let lease = &self.counted.lease;
        let sample = lease.with_bank(|bank| {
            bank.is_unread &= self.number.0 != bank.runs;
            let decoded = (self.number == (bank.runs, true)).then(|| {
                bank.scheduler.decode(|_, pass, ranges| {
                    for range in ranges.iter_mut().filter(|_| pass.ends_sample) {
                        match copy {
                            Some(copy) => bank.queries.read_copy(copy, range),
                            // SAFETY: all passes of these queries have finished.
                            None => unsafe { bank.queries.read(&lease.device, range) },
                        }
                    }
                    true
                })
            });
            match decoded {
                Some(Ok(Decoded::Request(sample, _))) => Some(sample),
                Some(Ok(_)) => None,
                _ => {
                    gpu::count_loss(Loss::UncountedGpuWork, self.counted.segments.len() as u64);
                    None
                }
            }
        })?;
        let mut ranges = sample.ranges.into_iter();
        let values = self.counted.segments.iter().map(|segment| {
            segment.name.as_ref().and_then(|_| ranges.next()?.values.into_iter().collect())
        });
        let values: Vec<_> = values.collect();
        gpu::count_loss(
            Loss::UncountedGpuWork,
            values.iter().filter(|one| one.is_none()).count() as u64,
        );
        Some(values)
    }
}

impl Submit {
    /// Begins the runs of the counted buffers in `batches`.
    pub unsafe fn new<B: Batch>(device: &Device, batches: &[B]) -> Self {
        let mut this = Self::default();
        for batch in batches.iter().filter(|_| device.counters.is_some()) {
            // SAFETY: as the caller promises.
            let buffers = unsafe { batch.entries() }.iter().map(B::commands);
            let counted: Vec<_> =
                buffers.filter_map(|buffer| Some((buffer, commands::counted(buffer)?))).collect();
            let is_earlier = |buffer| this.runs.iter().all(|run| run.0 != buffer);
            let is_unread = || {
                counted.iter().any(|(buffer, one)| {
                    one.lease.with_bank(|bank| bank.is_unread) && is_earlier(*buffer)
                })
            };
            let start = Instant::now();
            queues::report(device);
            while is_unread() && start.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_micros(50));
                queues::report(device);
            }
            let first = counted.first().map(|(_, first)| &first.lease);
            let index = first.map_or(0, |lease| lease.with_bank(|bank| bank.next_index));
            let is_hardware =
                first.is_some_and(|lease| lease.family.selection.source == Source::Hardware);
            this.passes.push(
                is_hardware.then(|| {
                    vk::PerformanceQuerySubmitInfoKHR::default().counter_pass_index(index)
                }),
            );
            this.runs.extend(
                counted
                    .into_iter()
                    .map(|(buffer, counted)| (buffer, Run::begin(counted, index).into())),
            );
        }
        this
    }

    /// `batches` with their passes, if any has one. They point into `self`.
    pub fn with_passes<B: Batch>(&mut self, batches: &[B]) -> Option<Vec<B>> {
        let chain = |(mut batch, pass): (B, &mut Option<vk::PerformanceQuerySubmitInfoKHR>)| {
            if let Some(pass) = pass {
                pass.p_next = std::mem::replace(batch.chain(), std::ptr::from_ref(pass).cast());
            }
            batch
        };
        self.passes
            .iter()
            .any(Option::is_some)
            .then(|| batches.iter().copied().zip(&mut self.passes).map(chain).collect())
    }

    /// The next run of `buffer`.
    pub fn take(&mut self, buffer: vk::CommandBuffer) -> Option<Arc<Run>> {
        self.runs
            .iter()
            .position(|run| run.0 == buffer)
            .map(|position| self.runs.remove(position).1)
    }
}

/// The values of each of the ranges of a submit that has finished.
pub fn values(device: &Device, ranges: &[Range<Tag>]) -> Vec<Vec<Value>> {
    let mut all: Vec<Vec<Value>> = Vec::new();
    for buffer in ranges.chunk_by(|_, next| next.parent.is_some()) {
        let copy = device.engine.is_software().then_some(&*buffer[0].statistics);
        let finished =
            buffer[0].tag.run.as_ref().and_then(|run| Some((&run.counted, run.finish(copy)?)));
        for range in buffer {
            let sums = finished.as_ref().and_then(|(counted, values)| {
                let [first, end] = [range.stretches.start, range.stretches.end]
                    .map(|at| counted.segments.partition_point(|one| one.stretch < at));
                let (inside, family) = (
                    values
                        .get(first..end)?
                        .iter()
                        .map(Option::as_ref)
                        .collect::<Option<Vec<_>>>()?,
                    &counted.lease.family,
                );
                let counters = family.selection.counters.iter().zip(&family.ids).enumerate();
                let known = counters.filter(|(_, (counter, _))| {
                    inside.len() == 1 || (counter.is_additive() && !inside.is_empty())
                });
                Some(
                    known
                        .map(|(at, (_, &counter))| Value {
                            counter,
                            value: inside.iter().map(|one| one[at]).sum(),
                            nested: 0.0,
                        })
                        .collect(),
                )
            });
            let sums: Vec<Value> = sums.unwrap_or_default();
            for outer in range.parent.map_or(&mut [][..], |parent| &mut all[parent]) {
                outer.nested += sums
                    .iter()
                    .find(|inner| inner.counter == outer.counter)
                    .map_or(0.0, |inner| inner.value);
            }
            all.push(sums);
        }
    }
    all
}
