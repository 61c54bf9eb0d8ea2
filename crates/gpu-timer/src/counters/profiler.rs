//! The interface for a program that counts its own ranges.

use std::collections::VecDeque;

use ash::khr::performance_query;
use ash::vk;

use super::scheduler::{Decoded, Limits, Misuse, Request, Scheduler};
use super::{Catalog, Queries, Selection, Source};
use crate::engine::{Engine, Settings, StatisticsCopy};

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// It was out of order.
    #[error(transparent)]
    Misuse(#[from] Misuse),
    /// The catalog has no counter of this name.
    #[error("there is no counter {0:?} on this queue family")]
    Unknown(String),
    /// The driver refused. A timeout means that another process has the hardware's counters.
    #[error("the driver refused: {0}")]
    Vulkan(#[from] vk::Result),
}

/// Counts named ranges of one queue family, over as many frames as the counters need.
///
/// A range begins and ends in the same primary command buffer, and either inside one subpass or outside
/// render passes. It is not inside a multiview pass. A command buffer with ranges is submitted once, in
/// its pass.
pub struct CounterProfiler {
    device: ash::Device,
    catalog: Catalog,
    lock: Option<performance_query::Device>,
    limits: Limits,
    scheduler: Scheduler<Selection>,
    /// On a software device, what copies the queries.
    copier: Option<Engine<()>>,
    /// Those that have begun, oldest first.
    samples: VecDeque<Counting>,
    /// One for each undecoded pass. Not every driver tells when a query is unfinished.
    fences: VecDeque<vk::Fence>,
    /// What a reset has left behind, which the GPU may still be using.
    abandoned: (Vec<Counting>, Vec<vk::Fence>),
}

/// The queries of one sample.
struct Counting {
    queries: Queries,
    ended: Vec<u32>,
    copy: Option<StatisticsCopy>,
}

impl CounterProfiler {
    /// A profiler for the counters in `catalog`. For the hardware's, this takes the profiling lock,
    /// which must come before any command buffer with ranges is begun.
    ///
    /// # Safety
    /// `device` has Vulkan 1.2's `hostQueryReset` and what the catalog's source needs. The profiler is
    /// dropped after its work has finished, and before the device is destroyed.
    pub unsafe fn new(
        instance: &ash::Instance,
        device: &ash::Device,
        catalog: Catalog,
        limits: Limits,
    ) -> Result<Self, Error> {
        let is_hardware = catalog.source() == Source::Hardware;
        let lock = is_hardware.then(|| performance_query::Device::new(instance, device));
        lock.iter()
            // SAFETY: as the caller promises.
            .try_for_each(|lock| unsafe { lock.acquire_profiling_lock(&Default::default()) })?;
        // SAFETY: as the caller promises, and it is destroyed when the profiler is dropped.
        let engine =
            unsafe { Engine::new(instance, catalog.physical, device, Settings::default()) };
        let copier = Some(engine).filter(|engine| engine.is_software() && !is_hardware);
        let (samples, fences, abandoned) = Default::default();
        Ok(Self {
            device: device.clone(),
            catalog,
            lock,
            copier,
            limits,
            scheduler: Scheduler::new(limits),
            samples,
            fences,
            abandoned,
        })
    }

    /// What can be counted.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Asks for `samples` values of the named counters, for ranges down to `levels` deep. Each sample
    /// takes the counters' passes once for each level. Gives the number that the results will have.
    pub fn enqueue(&mut self, counters: &[&str], levels: u32, samples: u32) -> Result<u64, Error> {
        let config = self
            .catalog
            .select(counters.iter().copied())
            .map_err(|name| Error::Unknown(name.into()))?;
        let (counters, isolated) = (counters.len(), config.passes);
        Ok(self.scheduler.enqueue(Request {
            config,
            counters,
            pipelined: 0,
            isolated,
            levels,
            samples,
        })?)
    }

    /// Begins a pass, which is usually a frame. With nothing queued, it does nothing.
    ///
    /// Where this gives a structure, chain it to each batch that is submitted in the pass. If the
    /// driver has no memory for queries, all requests are forgotten.
    pub fn begin_pass(
        &mut self,
    ) -> Result<Option<vk::PerformanceQuerySubmitInfoKHR<'static>>, Error> {
        self.scheduler.begin_pass()?;
        let Some((pass, selection)) = self.scheduler.current() else { return Ok(None) };
        if pass.begins_sample {
            let count = self.limits.ranges.clamp(1, 1 << 20) as u32;
            // SAFETY: as was promised to `new`. The pool is fresh.
            unsafe {
                let queries =
                    Queries::new(&self.device, selection, count).inspect_err(|_| self.reset())?;
                self.device.reset_query_pool(queries.pool, 0, count);
                self.samples.push_back(Counting { queries, ended: Vec::new(), copy: None });
            }
        }
        Ok(self
            .lock
            .as_ref()
            .map(|_| vk::PerformanceQuerySubmitInfoKHR::default().counter_pass_index(pass.index)))
    }

    /// Begins a range.
    ///
    /// # Safety
    /// `commands` is recording, for the catalog's queue family, and keeps the rules given above.
    pub unsafe fn push(&mut self, commands: vk::CommandBuffer, name: &str) -> Result<(), Error> {
        if let (Some(slot), Some(Counting { queries, .. })) =
            (self.scheduler.push(name)?, self.samples.back())
        {
            // SAFETY: as the caller promises. A pass counts one level, so no other query is active.
            unsafe {
                self.device.cmd_begin_query(commands, queries.pool, slot as u32, Default::default())
            }
        }
        Ok(())
    }

    /// Ends the latest range.
    ///
    /// # Safety
    /// As for [`push`](Self::push).
    pub unsafe fn pop(&mut self, commands: vk::CommandBuffer) -> Result<(), Error> {
        if let (Some(slot), Some(sample)) = (self.scheduler.pop()?, self.samples.back_mut()) {
            sample.ended.push(slot as u32);
            // SAFETY: as the caller promises.
            unsafe { self.device.cmd_end_query(commands, sample.queries.pool, slot as u32) }
        }
        Ok(())
    }

    /// Ends the pass, whose work has all been submitted to `queue`. If the driver refuses, all requests
    /// are forgotten.
    ///
    /// # Safety
    /// As for `vkQueueSubmit`, with which this signals a fence.
    pub unsafe fn end_pass(&mut self, queue: vk::Queue) -> Result<(), Error> {
        if let Some(pass) = self.scheduler.end_pass()? {
            let copy = pass.ends_sample.then(|| self.record_copy()).flatten();
            let batch = copy
                .as_ref()
                .map(|copy| vk::SubmitInfo::default().command_buffers(std::slice::from_ref(copy)));
            // SAFETY: as the caller promises.
            let signalled = unsafe {
                self.device.create_fence(&Default::default(), None).and_then(|fence| {
                    self.fences.push_back(fence);
                    self.device.queue_submit(queue, batch.as_slice(), fence)
                })
            };
            signalled.inspect_err(|_| self.reset())?;
        }
        Ok(())
    }

    /// A command buffer that copies the latest sample's queries, if the device needs one.
    fn record_copy(&mut self) -> Option<vk::CommandBuffer> {
        let (copier, sample) = self.copier.as_ref().zip(self.samples.back_mut())?;
        let statistics = sample.queries.statistics(sample.ended.iter().max()? + 1)?;
        sample.copy = copier.copy_statistics(self.catalog.family, statistics, &sample.ended);
        sample.copy.as_ref().map(|copy| copy.commands)
    }

    /// Whether every request has been decoded.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
    }

    /// Decodes the oldest pass if it has finished. This never waits. Results come in the order of
    /// their requests.
    pub fn decode(&mut self) -> Result<Decoded, Error> {
        let (device, samples, fences) = (&self.device, &mut self.samples, &mut self.fences);
        // SAFETY: each submitted pass has a fence and each sample a pool, which are destroyed once done.
        let decoded = self.scheduler.decode(|_, pass, ranges| unsafe {
            // A lost device will never signal it.
            if device.get_fence_status(fences[0]) == Ok(false) {
                return false;
            }
            fences.drain(..1).for_each(|fence| device.destroy_fence(fence, None));
            for Counting { queries, copy, .. } in samples.drain(..usize::from(pass.ends_sample)) {
                let copied = self.copier.as_ref().map(|copier| {
                    copy.map(|copy| copier.copied_statistics(copy)).unwrap_or_default()
                });
                ranges.iter_mut().for_each(|range| match &copied {
                    Some(copied) => queries.read_copy(copied, range),
                    None => queries.read(device, range),
                });
                device.destroy_query_pool(queries.pool, None);
            }
            true
        });
        Ok(decoded?)
    }

    /// Forgets all requests, and the current pass. Call it with no range open in a command buffer that
    /// will be submitted. The queries of unfinished samples are kept until the profiler is dropped.
    pub fn reset(&mut self) {
        self.scheduler.reset();
        self.abandoned.0.extend(self.samples.drain(..));
        self.abandoned.1.extend(self.fences.drain(..));
    }
}

impl Drop for CounterProfiler {
    fn drop(&mut self) {
        self.reset();
        // SAFETY: as was promised to `new`.
        unsafe {
            self.abandoned
                .0
                .drain(..)
                .for_each(|sample| self.device.destroy_query_pool(sample.queries.pool, None));
            self.copier.iter().for_each(|copier| copier.destroy());
            self.abandoned.1.iter().for_each(|&fence| self.device.destroy_fence(fence, None));
            self.lock.iter().for_each(|lock| lock.release_profiling_lock());
        }
    }
}
