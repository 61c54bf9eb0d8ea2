//! Timestamp queries, handed out in blocks from pools that grow as needed.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use ash::vk;

use super::{Gpu, lock};

const BLOCK: u32 = 64;
const POOL_BLOCKS: u32 = 64;

/// Consecutive queries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Run {
    pub pool: vk::QueryPool,
    pub first: u32,
    pub count: u32,
}

impl Run {
    /// Takes in `next` if it follows directly.
    #[inline]
    pub fn extend(&mut self, next: Self) -> bool {
        let follows = self.pool == next.pool && self.first + self.count == next.first;
        self.count += if follows { next.count } else { 0 };
        follows
    }
}

#[derive(Default)]
pub(super) struct QueryStore {
    /// All pools, and the free blocks.
    lists: Mutex<(Vec<vk::QueryPool>, Vec<Run>)>,
}

impl QueryStore {
    /// A block of which no query is used yet.
    fn take(&self, device: &ash::Device) -> Option<Run> {
        let (pools, free) = &mut *lock(&self.lists);
        if free.is_empty() {
            let info = vk::QueryPoolCreateInfo::default()
                .query_type(vk::QueryType::TIMESTAMP)
                .query_count(BLOCK * POOL_BLOCKS);
            // SAFETY: the device is alive.
            let pool = unsafe { device.create_query_pool(&info, None) }.ok()?;
            pools.push(pool);
            free.extend((0..POOL_BLOCKS).rev().map(|block| Run {
                pool,
                first: block * BLOCK,
                count: 0,
            }));
        }
        free.pop()
    }

    pub unsafe fn destroy(&self, device: &ash::Device) {
        // SAFETY: the caller promises that none is in use.
        lock(&self.lists)
            .0
            .drain(..)
            .for_each(|pool| unsafe { device.destroy_query_pool(pool, None) });
    }
}

/// The queries that one command buffer writes.
pub(super) struct Queries {
    pub gpu: Arc<Gpu>,
    /// The used part of each block.
    pub blocks: Vec<Run>,
    /// The serial number of the last submit that used them, and of its last group of buffers.
    pub last_submit: AtomicU64,
    pub last_group: AtomicU64,
}

impl Queries {
    pub fn new(gpu: Arc<Gpu>) -> Self {
        Self { gpu, blocks: Vec::new(), last_submit: 0.into(), last_group: 0.into() }
    }

    /// Sets `count` consecutive queries aside, and gives the first.
    #[inline]
    pub fn allocate(&mut self, count: u32) -> Option<Run> {
        if self.blocks.last().is_none_or(|block| block.count + count > BLOCK) {
            self.blocks.push(self.gpu.queries.take(&self.gpu.device)?);
        }
        let block = self.blocks.last_mut()?;
        block.count += count;
        Some(Run { pool: block.pool, first: block.first + block.count - count, count: 1 })
    }
}

impl Drop for Queries {
    fn drop(&mut self) {
        if !self.blocks.is_empty() {
            lock(&self.gpu.queries.lists)
                .1
                .extend(self.blocks.iter().rev().map(|&block| Run { count: 0, ..block }));
        }
    }
}
