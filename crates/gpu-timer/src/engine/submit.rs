//! Resets the queries of a submit before it, and fetches them after it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ash::prelude::VkResult;
use ash::vk;

use super::carriers::Carriers;
use super::clock::Point;
use super::queries::{Queries, Run};
use super::recording::{Source, transfer_barrier};
use super::slots::Slot;
use super::{Batch, Engine, Gpu, Recorded, State, lock, monotonic};

/// One run of a command buffer.
pub(super) struct Execution<T> {
    pub recorded: Arc<Recorded<T>>,
    pub tag: T,
    /// Whether its stamps are fetched. If not, it still opens and closes labels.
    pub is_timed: bool,
    /// Its stamps, once they have been read.
    pub values: Vec<u64>,
    pub statistics: Vec<u64>,
    /// Its batch, and its position there.
    place: (usize, usize),
    /// Whether its queries have been used earlier in this submit.
    begins_group: bool,
}

/// What a submit needs to have its stamps copied.
struct Copying {
    family: u32,
    slot: Slot,
    commands: Vec<vk::CommandBuffer>,
    fence: vk::Fence,
}

/// A submit whose results have not been reported.
pub(super) struct InFlight<T> {
    serial: u64,
    pub ticket: u64,
    pub submitted: (u64, Option<Point>),
    pub labels: Vec<Option<T>>,
    pub executions: Vec<Execution<T>>,
    copying: Option<Copying>,
}

fn timed<T>(executions: &[Execution<T>]) -> impl Iterator<Item = &Recorded<T>> {
    executions.iter().filter(|execution| execution.is_timed).map(|execution| &*execution.recorded)
}

fn queries<T>(executions: &[Execution<T>]) -> impl Iterator<Item = &Queries> {
    timed(executions).flat_map(|recorded| recorded.queries.iter().map(|queries| &**queries))
}

/// The used queries of `executions`, in as few runs as they allow.
fn runs<T>(executions: &[Execution<T>]) -> Vec<Run> {
    let mut runs: Vec<Run> =
        queries(executions).flat_map(|queries| queries.blocks.iter().copied()).collect();
    runs.dedup_by(|next, run| run.extend(*next));
    runs
}

impl<T> Execution<T> {
    /// Reads its stamps from their queries if they are ready, and tells whether it has them.
    fn read_on_host(&mut self, gpu: &Gpu) -> bool {
        if !self.is_timed || !self.values.is_empty() {
            return true;
        }
        let mut values = vec![0; self.recorded.stamps as usize];
        let mut rest = values.as_mut_slice();
        for source in self.recorded.sources.iter().rev() {
            let start = rest.len() - source.count() as usize;
            if let (Source::Queries(run), Some(part)) = (source, rest.split_off_mut(start..)) {
                // SAFETY: the queries were reset before the submit, and this does not wait. Any other
                // error means a lost device, and leaves zeros.
                let result = unsafe {
                    gpu.device.get_query_pool_results(
                        run.pool,
                        run.first,
                        part,
                        vk::QueryResultFlags::TYPE_64,
                    )
                };
                if result == Err(vk::Result::NOT_READY) {
                    return false;
                }
            }
        }
        self.values = values;
        true
    }
}

impl<T> InFlight<T> {
    /// Reads its stamps if they are ready, and tells whether it has them all.
    pub fn read(&mut self, gpu: &Gpu, carriers: &mut Carriers) -> bool {
        let Some(copying) = &mut self.copying else {
            return self.executions.iter_mut().all(|execution| execution.read_on_host(gpu));
        };
        // SAFETY: the fence is ours. An error means a lost device, which will write nothing more.
        let Ok(is_done) = (unsafe { gpu.device.get_fence_status(copying.fence) }) else {
            self.executions.iter_mut().for_each(|execution| execution.is_timed = false);
            return true;
        };
        if is_done {
            let mut index = 0;
            for execution in self.executions.iter_mut().filter(|execution| execution.is_timed) {
                execution.values = copying.slot.read(index, execution.recorded.stamps);
                index += execution.recorded.stamps;
                execution.statistics =
                    copying.slot.read(index, execution.recorded.statistics_words());
                index += execution.recorded.statistics_words();
            }
            carriers.give_back(copying.family, &mut copying.commands);
            carriers.give_back_fence(&gpu.device, copying.fence);
            self.copying = None;
        }
        is_done
    }
}

impl<T: Clone> Engine<T> {
    /// Submits `batches` through `submit`, which is `vkQueueSubmit` or `vkQueueSubmit2` for `queue`.
    /// `find` gives the recording of a command buffer, and a tag for this run of it. The results come
    /// from [`poll`](Self::poll) with the same `ticket`, if this returns true.
    ///
    /// # Safety
    /// As for the Vulkan call. `queue` is of `family`.
    pub unsafe fn submit<B: Batch>(
        &self,
        (queue, family): (vk::Queue, u32),
        (batches, fence): (&[B], vk::Fence),
        ticket: u64,
        mut find: impl FnMut(vk::CommandBuffer) -> Option<(Arc<Recorded<T>>, T)>,
        mut submit: impl FnMut(&[B], vk::Fence) -> vk::Result,
    ) -> VkResult<bool> {
        let mut executions = Vec::new();
        for (number, batch) in batches.iter().enumerate() {
            // SAFETY: as the caller promises.
            let found = unsafe { batch.entries() }
                .iter()
                .enumerate()
                .filter_map(|(index, entry)| Some((index, find(B::commands(entry))?)));
            executions.extend(found.map(|(index, (recorded, tag))| Execution {
                is_timed: recorded.stamps > 0,
                recorded,
                tag,
                values: Vec::new(),
                statistics: Vec::new(),
                place: (number, index),
                begins_group: false,
            }));
        }
        if executions.is_empty() {
            return submit(batches, fence).result_with_success(false);
        }
        // SAFETY: as the caller promises.
        let mut work = self.prepare(queue, family, executions, |number| unsafe {
            batches[number].has_fixed_length()
        });
        (work.ticket, work.submitted.0) = (ticket, monotonic());
        let result = match &work.copying {
            None => submit(batches, fence),
            Some(copying) => {
                // SAFETY: as the caller promises.
                let lists = unsafe { entry_lists(batches, &work.executions, &copying.commands) };
                let all =
                    [B::default()].into_iter().chain(batches.iter().copied()).chain([B::default()]);
                let all: Vec<B> =
                    all.zip(&lists).map(|(batch, entries)| batch.with_entries(entries)).collect();
                let has_own = fence != vk::Fence::null();
                let result = submit(&all, if has_own { fence } else { copying.fence });
                if has_own
                    && result == vk::Result::SUCCESS
                    && submit(&[], copying.fence) != vk::Result::SUCCESS
                {
                    // Nothing will tell when our objects are free again.
                    std::mem::forget(work);
                    return Ok(false);
                }
                result
            }
        };
        let mut state = lock(&self.state);
        if result == vk::Result::SUCCESS {
            state.queue(queue, family).in_flight.push_back(work);
        } else if let Some(mut copying) = work.copying {
            state.carriers.give_back(family, &mut copying.commands);
            state.carriers.give_back_fence(&self.gpu.device, copying.fence);
        }
        result.result_with_success(true)
    }

    fn prepare(
        &self,
        queue: vk::Queue,
        family: u32,
        mut executions: Vec<Execution<T>>,
        has_fixed_length: impl Fn(usize) -> bool,
    ) -> InFlight<T> {
        let state = &mut *lock(&self.state);
        state.serial += 1;
        let (serial, mut must_copy) = (state.serial, self.gpu.host_reset.is_none());
        for execution in &mut executions {
            let own = &execution.recorded.queries;
            let earlier =
                own.iter().filter_map(|queries| state.release(&self.gpu, queries, serial));
            // Another queue's reset could leave our copy waiting for ever.
            execution.is_timed &=
                earlier.inspect(|_| must_copy = true).filter(|&other| other != queue).count() == 0;
            execution.begins_group =
                own.iter().any(|queries| queries.last_group.load(Relaxed) == state.serial);
            execution.is_timed &= !execution.begins_group || !has_fixed_length(execution.place.0);
            execution.begins_group &= execution.is_timed;
            state.serial += u64::from(execution.begins_group);
            must_copy |= execution.recorded.is_shared;
            for queries in own.iter().filter(|_| execution.is_timed) {
                queries.last_submit.store(serial, Relaxed);
                queries.last_group.store(state.serial, Relaxed);
            }
        }
        let copying = (must_copy && queries(&executions).next().is_some())
            .then(|| self.record_copies(family, &executions, &mut state.carriers))
            .flatten();
        match self.gpu.host_reset {
            _ if must_copy && copying.is_none() => {
                executions.iter_mut().for_each(|execution| execution.is_timed = false)
            }
            // SAFETY: a buffer that is not shared has finished its last run by now.
            Some(reset) if !must_copy => runs(&executions).iter().for_each(|run| unsafe {
                reset(self.gpu.device.handle(), run.pool, run.first, run.count)
            }),
            _ => {}
        }
        let (submitted, labels) =
            ((0, state.clock.refresh()), std::mem::take(&mut state.queue(queue, family).labels));
        InFlight { serial, ticket: 0, submitted, labels, executions, copying }
    }

    /// Records a command buffer for before the submit, one for between each two groups, and one for after.
    fn record_copies(
        &self,
        family: u32,
        executions: &[Execution<T>],
        carriers: &mut Carriers,
    ) -> Option<Copying> {
        let device = &self.gpu.device;
        let words = |recorded: &Recorded<T>| {
            recorded.sources.iter().map(Source::count).sum::<u32>() + recorded.statistics_words()
        };
        let slot = Slot::new(&self.gpu, timed(executions).map(words).sum())
            .filter(|_| self.gpu.can_copy(family))?;
        let groups = executions.chunk_by(|_, next| !next.begins_group);
        let (mut commands, mut index) = (Vec::new(), 0);
        for (before, after) in
            [&[][..]].into_iter().chain(groups.clone()).zip(groups.chain([&[][..]]))
        {
            let own = carriers.begin(device, family)?;
            // SAFETY: the buffer is ours, and is recording.
            unsafe {
                for recorded in timed(before) {
                    for source in &recorded.sources {
                        source.copy(device, own, &slot, index);
                        index += source.count();
                    }
                    recorded.statistics.inspect(|it| it.copy(device, own, &slot, index));
                    index += recorded.statistics_words();
                }
                if !before.is_empty() {
                    transfer_barrier(device, own);
                }
                runs(after).iter().for_each(|run| {
                    device.cmd_reset_query_pool(own, run.pool, run.first, run.count)
                });
                device.end_command_buffer(own).ok()?;
            }
            commands.push(own);
        }
        Some(Copying { family, slot, commands, fence: carriers.fence(device)? })
    }
}

impl<T> State<T> {
    /// Saves what the last submit of `queries` wrote, before the `current` one resets them. Gives that
    /// submit's queue if it has still to copy them.
    fn release(&mut self, gpu: &Gpu, queries: &Arc<Queries>, current: u64) -> Option<vk::Queue> {
        let serial = queries.last_submit.load(Relaxed);
        let mut queues = self.queues.iter_mut().filter(|_| serial != 0 && serial != current);
        let (handle, work) = queues.find_map(|queue| {
            let index = queue.in_flight.binary_search_by_key(&serial, |work| work.serial).ok()?;
            Some((queue.handle, &mut queue.in_flight[index]))
        })?;
        if work.read(gpu, &mut self.carriers) || work.copying.is_some() {
            return work.copying.as_ref().map(|_| handle);
        }
        // Another buffer of that submit is still running.
        for execution in work.executions.iter_mut().filter(|execution| {
            execution.recorded.queries.iter().any(|own| Arc::ptr_eq(own, queries))
        }) {
            execution.is_timed = execution.read_on_host(gpu);
        }
        None
    }
}

/// The command buffers of a batch of ours, of each of `batches`, and of another of ours.
unsafe fn entry_lists<B: Batch, T>(
    batches: &[B],
    executions: &[Execution<T>],
    ours: &[vk::CommandBuffer],
) -> Vec<Vec<B::Entry>> {
    let mut ours = ours.iter().map(|&commands| B::entry(commands));
    let mut seams = executions
        .iter()
        .filter(|execution| execution.begins_group)
        .map(|execution| execution.place)
        .peekable();
    let mut lists = vec![Vec::from_iter(ours.next())];
    for (number, batch) in batches.iter().enumerate() {
        let mut list = Vec::new();
        // SAFETY: as the caller promises.
        for (index, &entry) in unsafe { batch.entries() }.iter().enumerate() {
            list.extend(seams.next_if_eq(&(number, index)).and_then(|_| ours.next()));
            list.push(entry);
        }
        lists.push(list);
    }
    lists.push(ours.collect());
    lists
}
