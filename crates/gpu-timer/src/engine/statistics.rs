//! Copies of pipeline statistics, for a software device: there the host cannot read a query without
//! waiting for all work, some of which may be waiting for the host.

use ash::vk;

use super::queries::Run;
use super::recording::{copy_queries, transfer_barrier};
use super::slots::Slot;
use super::{Engine, lock};

/// The first so many queries of a pool of pipeline statistics.
#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    /// The pool.
    pub pool: vk::QueryPool,
    /// How many queries.
    pub queries: u32,
    /// How many values each has.
    pub width: u32,
}

/// A command buffer that does nothing but copy statistics.
pub(crate) struct StatisticsCopy {
    pub commands: vk::CommandBuffer,
    family: u32,
    slot: Slot,
    words: u32,
}

impl Statistics {
    pub(super) fn words(self) -> u32 {
        self.queries * self.width
    }

    /// Records a copy of the values to `slot`, from `index` on.
    pub(super) unsafe fn copy(
        self,
        device: &ash::Device,
        commands: vk::CommandBuffer,
        slot: &Slot,
        index: u32,
    ) {
        let run = Run { pool: self.pool, first: 0, count: self.queries };
        // SAFETY: the caller promises that the buffer is recording, outside a render pass.
        unsafe { copy_queries(device, commands, run, self.width, slot.at(index)) }
    }
}

impl<T> Engine<T> {
    /// Records a copy of those `statistics` that have `ended`, for a queue of `family`.
    pub(crate) fn copy_statistics(
        &self,
        family: u32,
        statistics: Statistics,
        ended: &[u32],
    ) -> Option<StatisticsCopy> {
        let (device, Statistics { pool, width, .. }) = (&self.gpu.device, statistics);
        let slot = Slot::new(&self.gpu, statistics.words())?;
        let carriers = &mut lock(&self.state).carriers;
        let commands = carriers.begin(device, family)?;
        // SAFETY: the buffer is ours, and is recording. The slot has room for each of the queries.
        unsafe {
            for &first in ended.iter().filter(|&&query| query < statistics.queries) {
                let run = Run { pool, first, count: 1 };
                copy_queries(device, commands, run, width, slot.at(first * width));
            }
            transfer_barrier(device, commands);
            device.end_command_buffer(commands).ok()?;
        }
        Some(StatisticsCopy { commands, family, slot, words: statistics.words() })
    }

    /// The values of a `copy` that has run.
    pub(crate) fn copied_statistics(&self, copy: StatisticsCopy) -> Vec<u64> {
        lock(&self.state).carriers.give_back(copy.family, &mut vec![copy.commands]);
        copy.slot.read(0, copy.words)
    }
}
