//! The queries in one command buffer.

use std::sync::Arc;

use ash::vk;
use gpu_timer::counters::Source;
use gpu_timer::engine::Statistics;

use super::Family;
use super::runs::{Lease, QUERIES};
use crate::gpu::Name;

/// A piece of work that holds no range.
pub struct Segment {
    /// The stretch of the recording in which it begins.
    pub stretch: u32,
    /// `None` if Vulkan gives no way to count it. The others have their queries in order.
    pub name: Option<Name>,
}

/// A finished recording.
#[derive(Clone)]
pub struct Counted {
    pub(super) lease: Arc<Lease>,
    pub(super) segments: Arc<[Segment]>,
}

impl Counted {
    /// The queries that it resets and ends, if they are pipeline statistics.
    pub fn statistics(&self) -> Option<Statistics> {
        self.lease.statistics(self.segments.iter().filter(|one| one.name.is_some()).count() as u32)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    None,
    /// One query goes around it.
    Whole,
    /// Its subpasses are counted from inside, where that can be done.
    Divided,
    Uncounted,
}

/// A command buffer that is being recorded. Its methods write commands to it.
pub struct Segments {
    device: ash::Device,
    buffer: vk::CommandBuffer,
    family: Arc<Family>,
    lease: Option<Arc<Lease>>,
    segments: Vec<Segment>,
    used: u32,
    is_active: bool,
    is_reset: bool,
    pass: Pass,
    /// Lavapipe crashes at a query if constants were pushed for graphics, or for compute, with no such
    /// pipeline bound.
    pub would_crash: [bool; 2],
}

impl Segments {
    pub(super) fn new(
        device: &ash::Device,
        buffer: vk::CommandBuffer,
        family: Arc<Family>,
        earlier: Option<&Counted>,
    ) -> Self {
        let (lease, segments) = (earlier.map(|counted| counted.lease.clone()), Vec::new());
        Self {
            device: device.clone(),
            buffer,
            family,
            lease,
            segments,
            used: 0,
            is_active: false,
            is_reset: false,
            pass: Pass::None,
            would_crash: [false; 2],
        }
    }

    /// Makes the queries ready, outside a render pass. The hardware's may not be reset by the buffer that
    /// uses them, and are left to the host.
    fn prepare(&mut self) {
        self.lease = self.lease.take().or_else(|| Lease::new(&self.device, &self.family));
        if let Some(lease) = self.lease.as_ref().filter(|_| !self.is_reset) {
            self.is_reset = true;
            if self.family.selection.source == Source::Statistics {
                // SAFETY: the buffer is recording, outside a render pass.
                unsafe { self.device.cmd_reset_query_pool(self.buffer, lease.pool, 0, QUERIES) }
            }
        }
    }

    fn begin(&mut self, stretch: u32, name: Name) {
        let lease = self
            .lease
            .as_ref()
            .filter(|_| self.is_reset && self.used < QUERIES && self.would_crash == [false; 2]);
        // SAFETY: the buffer is recording, and the query is unused.
        lease.iter().for_each(|lease| unsafe {
            self.device.cmd_begin_query(self.buffer, lease.pool, self.used, Default::default())
        });
        self.is_active = lease.is_some();
        self.segments.push(Segment { stretch, name: lease.map(|_| name) });
    }

    fn end(&mut self) {
        if let Some(lease) = self.lease.as_ref().filter(|_| std::mem::take(&mut self.is_active)) {
            // SAFETY: the query was begun in the same subpass, or also outside render passes.
            unsafe { self.device.cmd_end_query(self.buffer, lease.pool, self.used) };
            self.used += 1;
        }
    }

    /// Says that work comes which cannot be counted, such as a secondary command buffer.
    pub fn skip(&mut self, stretch: u32) {
        self.end();
        self.segments.push(Segment { stretch, name: None });
    }

    /// Says that a new stretch has begun. `command` is the one command that fills it, if there is one.
    pub fn follow(&mut self, stretch: u32, command: Option<&Name>) {
        match (self.pass, command) {
            (Pass::None, Some(name)) => {
                self.prepare();
                self.begin(stretch, name.clone());
            }
            (Pass::Divided, _) if self.is_active => {
                self.end();
                self.begin(stretch, Name::default());
            }
            _ => {}
        }
    }

    /// Says that such a command has been recorded.
    pub fn end_command(&mut self) {
        if self.pass == Pass::None {
            self.end();
        }
    }

    /// Call this before a pass begins. `is_single` says that it is one whole subpass with its commands
    /// inline, and `resumes` that nothing may come before it.
    pub fn before_pass(
        &mut self,
        stretch: u32,
        name: &Name,
        is_single: bool,
        is_multiview: bool,
        resumes: bool,
    ) {
        if !resumes {
            self.prepare();
        }
        self.pass = match self.family.selection.source == Source::Statistics && !is_multiview {
            true => Pass::Divided,
            false if is_single => Pass::Whole,
            false => Pass::Uncounted,
        };
        if self.pass == Pass::Whole {
            self.begin(stretch, name.clone());
        }
    }

    /// Call this once a subpass has begun.
    pub fn enter_subpass(&mut self, stretch: u32, is_inline: bool) {
        match self.pass {
            Pass::Divided if is_inline => self.begin(stretch, Name::default()),
            Pass::Divided | Pass::Uncounted => self.skip(stretch),
            Pass::None | Pass::Whole => {}
        }
    }

    /// Call this before a subpass ends.
    pub fn leave_subpass(&mut self) {
        if self.pass == Pass::Divided {
            self.end();
        }
    }

    /// Call this once a pass has ended.
    pub fn after_pass(&mut self) {
        self.pass = Pass::None;
        self.end();
    }

    pub fn finish(self) -> Option<Counted> {
        Some(Counted { lease: self.lease?, segments: self.segments.into() })
    }
}
