//! The timestamps of one command buffer, and the ranges between them.

use std::sync::Arc;

use ash::vk;

use super::Gpu;
use super::queries::{Queries, Run};
use super::slots::Slot;
use super::statistics::Statistics;

/// How a range relates to others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// It may begin in one command buffer and end in a later one, and need not nest with others.
    Label,
    /// It ends in the command buffer that began it.
    Scope,
}

/// The index of a stamp in its recording.
pub(super) type StampIndex = u32;

#[derive(Clone)]
pub(super) enum Event<T> {
    Begin(Class, StampIndex, T),
    End(Class, StampIndex),
    Mark(StampIndex, T),
}

/// Where consecutive stamps are found once their command buffer has run.
#[derive(Clone)]
pub(super) enum Source {
    Queries(Run),
    /// So many were moved here, because their secondary command buffer ran again.
    Staged(Arc<Slot>, u32),
}

/// A finished recording. Its queries are used again once it, and every submit of it, is gone.
pub struct Recorded<T> {
    pub(super) commands: vk::CommandBuffer,
    pub(super) events: Vec<Event<T>>,
    pub(super) sources: Vec<Source>,
    pub(super) stamps: u32,
    /// Its own, and those of the secondary command buffers that it runs.
    pub(super) queries: Vec<Arc<Queries>>,
    /// Whether it may be running twice at once.
    pub(super) is_shared: bool,
    /// Ranges, or whole command buffers, that could not be timed.
    pub(super) untimed: u32,
    pub(super) statistics: Option<Statistics>,
}

/// A place in a recording, at which a range can be begun afterwards.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    events: usize,
    stamp: StampIndex,
}

/// A command buffer that is being recorded.
///
/// Each stamp is taken when all earlier work has finished. Its methods write commands, and so are safe
/// only by the promise made to [`Engine::record`](super::Engine::record).
pub struct Recording<T> {
    recorded: Recorded<T>,
    own: Queries,
    /// For each run of a secondary command buffer that may run again, its queries and its sources.
    secondaries: Vec<(Arc<Queries>, std::ops::Range<usize>)>,
    is_timed: bool,
    /// Whether a stamp may be written here.
    is_allowed: bool,
    /// Whether no work has been recorded since the last stamp, which can then serve again.
    is_fresh: bool,
    views: u32,
}

impl<T> Recorded<T> {
    /// Its command buffer.
    pub fn command_buffer(&self) -> vk::CommandBuffer {
        self.commands
    }

    /// Has a run's `statistics` copied with its stamps, into [`Range::statistics`](super::Range). This is
    /// for a software device, where reading them on the host would wait for all work.
    ///
    /// # Safety
    /// Each run of the command buffer resets and ends all of those queries.
    pub unsafe fn fetch(&mut self, statistics: Statistics) {
        self.statistics = Some(statistics).filter(|statistics| statistics.queries > 0);
    }

    pub(super) fn statistics_words(&self) -> u32 {
        self.statistics.map_or(0, Statistics::words)
    }
}

impl Source {
    pub fn count(&self) -> u32 {
        match self {
            Self::Queries(run) => run.count,
            Self::Staged(_, count) => *count,
        }
    }

    /// Records a copy of the stamps to `slot`, from `index` on.
    pub unsafe fn copy(
        &self,
        device: &ash::Device,
        commands: vk::CommandBuffer,
        slot: &Slot,
        index: u32,
    ) {
        let (buffer, dst_offset) = slot.at(index);
        // SAFETY: the caller promises that the buffer is recording, outside a render pass.
        unsafe {
            match self {
                Self::Queries(run) => copy_queries(device, commands, *run, 1, (buffer, dst_offset)),
                Self::Staged(from, count) => {
                    let (source, src_offset) = from.at(0);
                    transfer_barrier(device, commands);
                    device.cmd_copy_buffer(
                        commands,
                        source,
                        buffer,
                        &[vk::BufferCopy { src_offset, dst_offset, size: 8 * u64::from(*count) }],
                    );
                }
            }
        }
    }
}

/// Records a copy of queries that each have `width` values.
pub(super) unsafe fn copy_queries(
    device: &ash::Device,
    commands: vk::CommandBuffer,
    Run { pool, first, count }: Run,
    width: u32,
    (buffer, offset): (vk::Buffer, u64),
) {
    let (stride, flags) =
        (8 * u64::from(width), vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT);
    // SAFETY: the caller promises that the buffer is recording, outside a render pass.
    unsafe {
        device.cmd_copy_query_pool_results(
            commands, pool, first, count, buffer, offset, stride, flags,
        )
    }
}

/// Makes the copies so far visible to later copies and to the host.
pub(super) unsafe fn transfer_barrier(device: &ash::Device, commands: vk::CommandBuffer) {
    use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
    let later = Access::TRANSFER_READ | Access::TRANSFER_WRITE | Access::HOST_READ;
    let barrier =
        vk::MemoryBarrier::default().src_access_mask(Access::TRANSFER_WRITE).dst_access_mask(later);
    // SAFETY: the caller promises that the buffer is recording, outside a render pass.
    unsafe {
        device.cmd_pipeline_barrier(
            commands,
            Stage::TRANSFER,
            Stage::TRANSFER | Stage::HOST,
            Default::default(),
            &[barrier],
            &[],
            &[],
        )
    }
}

impl<T: Clone> Recording<T> {
    pub(super) fn new(
        gpu: Arc<Gpu>,
        commands: vk::CommandBuffer,
        is_timed: bool,
        is_shared: bool,
    ) -> Self {
        let (events, sources, queries, secondaries) = Default::default();
        let recorded = Recorded {
            commands,
            events,
            sources,
            stamps: 0,
            queries,
            is_shared,
            untimed: 0,
            statistics: None,
        };
        Self {
            recorded,
            own: Queries::new(gpu),
            secondaries,
            is_timed,
            is_allowed: true,
            is_fresh: false,
            views: 1,
        }
    }

    /// Its command buffer.
    pub fn command_buffer(&self) -> vk::CommandBuffer {
        self.recorded.commands
    }

    /// Says whether Vulkan allows a timestamp from here on. It does not between a suspended render
    /// pass and its resumption, or where only secondary command buffers may run.
    pub fn allow_stamps(&mut self, is_allowed: bool) {
        self.is_allowed = is_allowed;
    }

    /// Gives the view mask of the render pass from here on, or 0. A stamp takes a query for each view.
    pub fn set_view_mask(&mut self, mask: u32) {
        self.views = mask.count_ones().max(1);
    }

    /// Writes the stamp that the command buffer starts with, unless it has one. It comes late since the
    /// first command may resume a render pass, before which there can be none.
    #[inline]
    pub fn start(&mut self) {
        if self.recorded.stamps == 0 {
            self.stamp(vk::PipelineStageFlags::BOTTOM_OF_PIPE);
        }
    }

    /// Whether it has a stamp yet.
    pub fn has_started(&self) -> bool {
        self.recorded.stamps > 0
    }

    /// Says that work is about to be recorded, or may have been.
    #[inline]
    pub fn work(&mut self) {
        self.start();
        self.is_fresh = false;
    }

    /// Has the stamps so far taken before the next command, which is outside a render pass. Lavapipe
    /// leaves them to its rasteriser, which a dispatch would overtake.
    #[inline]
    pub fn await_stamps(&mut self) {
        if self.own.gpu.is_software && self.is_timed && self.is_allowed {
            // SAFETY: the buffer is recording.
            unsafe { transfer_barrier(&self.own.gpu.device, self.recorded.commands) }
        }
    }

    /// Begins a range. Where no stamp is allowed, it begins at the next.
    #[inline]
    pub fn begin(&mut self, class: Class, tag: T) {
        let is_waiting_to_start = class == Class::Label && self.recorded.stamps == 0;
        let stamp = if is_waiting_to_start { None } else { self.shared_stamp() };
        match self.is_timed {
            true => self.recorded.events.push(Event::Begin(
                class,
                stamp.unwrap_or(self.recorded.stamps),
                tag,
            )),
            false => self.recorded.untimed += 1,
        }
    }

    /// Ends the latest range of this class. Where no stamp is allowed, it ends at the last.
    #[inline]
    pub fn end(&mut self, class: Class) {
        if self.is_timed {
            let stamp = if self.recorded.stamps == 0 { None } else { self.shared_stamp() };
            self.recorded
                .events
                .push(Event::End(class, stamp.unwrap_or(self.recorded.stamps.saturating_sub(1))));
        }
    }

    /// Takes a stamp when earlier work has passed `stage`, and gives it a tag.
    pub fn mark(&mut self, stage: vk::PipelineStageFlags, tag: T) {
        match self.stamp(stage) {
            Some(stamp) => self.recorded.events.push(Event::Mark(stamp, tag)),
            None => self.recorded.untimed += 1,
        }
        self.is_fresh = false;
    }

    /// The number of the stretch that is being recorded. A stretch lies between two stamps.
    pub fn stretch(&self) -> u32 {
        self.recorded.stamps.saturating_sub(1)
    }

    /// The place of the last stamp.
    pub fn position(&self) -> Position {
        Position { events: self.recorded.events.len(), stamp: self.stretch() }
    }

    /// Adds a range from an earlier `position` to here, around the whole ranges in between.
    pub fn close_range(&mut self, position: Position, tag: T) {
        if self.is_timed && position.events <= self.recorded.events.len() {
            self.start();
            self.recorded
                .events
                .insert(position.events, Event::Begin(Class::Scope, position.stamp, tag));
            self.end(Class::Scope);
        }
    }

    /// Says that a secondary command buffer is about to run here, as a range with `tag`.
    pub fn execute(&mut self, secondary: &Recorded<T>, tag: T) {
        self.work();
        self.recorded.untimed += secondary.untimed;
        if secondary.stamps == 0 {
            return;
        }
        if secondary.is_shared {
            secondary.queries.iter().for_each(|queries| self.move_aside(queries));
        }
        let (base, recorded) = (self.recorded.stamps, &mut self.recorded);
        recorded.events.push(Event::Begin(Class::Scope, base, tag));
        recorded.events.extend(secondary.events.iter().cloned().map(|mut event| {
            let (Event::Begin(_, stamp, _) | Event::End(_, stamp) | Event::Mark(stamp, _)) =
                &mut event;
            *stamp += base;
            event
        }));
        recorded.stamps += secondary.stamps;
        recorded.events.push(Event::End(Class::Scope, recorded.stamps - 1));
        let sources = recorded.sources.len()..recorded.sources.len() + secondary.sources.len();
        recorded.sources.extend(secondary.sources.iter().cloned());
        recorded.is_shared |= secondary.is_shared;
        for queries in &secondary.queries {
            if !secondary.is_shared
                || !recorded.queries.iter().any(|known| Arc::ptr_eq(known, queries))
            {
                recorded.queries.push(queries.clone());
            }
            self.secondaries
                .extend(secondary.is_shared.then(|| (queries.clone(), sources.clone())));
        }
        self.is_fresh = true;
    }

    /// Writes the last stamp. Call this just before `vkEndCommandBuffer`.
    pub fn finish(mut self) -> Recorded<T> {
        if self.recorded.stamps < 2 {
            self.work();
        }
        self.shared_stamp();
        let mut recorded = self.recorded;
        recorded.queries.extend((!self.own.blocks.is_empty()).then(|| self.own.into()));
        recorded
    }

    /// Saves the stamps that an earlier run has left in `queries`, and resets those for another.
    fn move_aside(&mut self, queries: &Arc<Queries>) {
        let Some(earlier) =
            self.secondaries.iter().position(|(known, _)| Arc::ptr_eq(known, queries))
        else {
            return;
        };
        let (gpu, commands) = (&self.own.gpu, self.recorded.commands);
        let sources = self.secondaries.swap_remove(earlier).1;
        for source in self.recorded.sources[sources]
            .iter_mut()
            .filter(|source| matches!(source, Source::Queries(_)))
        {
            // Without memory, the later run's stamps come twice, and count as invalid.
            let Some(slot) = Slot::new(gpu, source.count()) else { continue };
            // SAFETY: only a buffer that continues no render pass is both shared and timed.
            unsafe { source.copy(&gpu.device, commands, &slot, 0) };
            *source = Source::Staged(slot.into(), source.count());
        }
        // SAFETY: likewise.
        queries.blocks.iter().for_each(|block| unsafe {
            gpu.device.cmd_reset_query_pool(commands, block.pool, block.first, block.count)
        });
    }

    #[inline]
    fn shared_stamp(&mut self) -> Option<StampIndex> {
        if self.is_fresh && self.is_allowed {
            Some(self.recorded.stamps - 1)
        } else {
            self.stamp(vk::PipelineStageFlags::BOTTOM_OF_PIPE)
        }
    }

    #[inline]
    fn stamp(&mut self, stage: vk::PipelineStageFlags) -> Option<StampIndex> {
        let query = (self.is_timed && self.is_allowed).then(|| self.own.allocate(self.views))??;
        // SAFETY: the buffer is recording, and the query is reset before each run.
        unsafe {
            self.own.gpu.device.cmd_write_timestamp(
                self.recorded.commands,
                stage,
                query.pool,
                query.first,
            )
        };
        let recorded = &mut self.recorded;
        // A secondary's sources may be moved aside later, so they are not extended.
        let is_extended = match recorded.sources.last_mut() {
            Some(Source::Queries(run)) if self.secondaries.is_empty() => run.extend(query),
            _ => false,
        };
        if !is_extended {
            recorded.sources.push(Source::Queries(query));
        }
        self.is_fresh = true;
        recorded.stamps += 1;
        Some(recorded.stamps - 1)
    }
}
