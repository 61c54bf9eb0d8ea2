//! A pool of counter queries, from either source.

use ash::prelude::VkResult;
use ash::vk::{self, PerformanceCounterStorageKHR as Storage};

use super::scheduler::Measured;
use super::{Selection, Source};
use crate::engine::Statistics;

/// Queries that each count a [`Selection`].
pub struct Queries {
    /// The pool, for beginning, ending and resetting them.
    pub pool: vk::QueryPool,
    /// For each counter, its position in a result and its type.
    layout: Vec<(usize, Storage)>,
    width: usize,
    source: Source,
}

impl Queries {
    /// Makes `count` of them, which have to be reset. The caller destroys the pool.
    ///
    /// # Safety
    /// The device is alive, and has what the selection's source needs.
    pub unsafe fn new(device: &ash::Device, selection: &Selection, count: u32) -> VkResult<Self> {
        let (indices, info) =
            (selection.indices(), vk::QueryPoolCreateInfo::default().query_count(count));
        let mut hardware = vk::QueryPoolPerformanceCreateInfoKHR::default()
            .queue_family_index(selection.family)
            .counter_indices(&indices);
        let info = match selection.source {
            Source::Hardware => {
                info.query_type(vk::QueryType::PERFORMANCE_QUERY_KHR).push_next(&mut hardware)
            }
            Source::Statistics => {
                let bits = vk::QueryPipelineStatisticFlags::from_raw(
                    indices.iter().map(|bit| 1 << bit).sum(),
                );
                info.query_type(vk::QueryType::PIPELINE_STATISTICS).pipeline_statistics(bits)
            }
        };
        let place = |index| indices.partition_point(|&other| other < index);
        Ok(Self {
            // SAFETY: as the caller promises.
            pool: unsafe { device.create_query_pool(&info, None) }?,
            layout: selection
                .counters
                .iter()
                .map(|counter| (place(counter.index), counter.storage))
                .collect(),
            width: indices.len(),
            source: selection.source,
        })
    }

    /// Gives `range` the values of the query that is its slot, unless the driver has none.
    ///
    /// # Safety
    /// The device is that of the pool, and all passes of the query have finished.
    pub unsafe fn read(&self, device: &ash::Device, range: &mut Measured) {
        let flags = if self.source == Source::Statistics {
            vk::QueryResultFlags::TYPE_64
        } else {
            Default::default()
        };
        let (mut words, bytes) = (vec![0u64; self.width], 8 * self.width);
        // SAFETY: as the caller promises. A result of either source has eight bytes.
        let result = unsafe {
            (device.fp_v1_0().get_query_pool_results)(
                device.handle(),
                self.pool,
                range.slot as u32,
                1,
                bytes,
                words.as_mut_ptr().cast(),
                bytes as u64,
                flags,
            )
        };
        self.decode((result == vk::Result::SUCCESS).then_some(&*words), range);
    }

    /// The first so many, for a device that has them copied and not [`read`](Self::read).
    pub fn statistics(&self, queries: u32) -> Option<Statistics> {
        let statistics = Statistics { pool: self.pool, queries, width: self.width as u32 };
        (self.source == Source::Statistics).then_some(statistics)
    }

    /// Gives `range` the values of its slot in such a `copy`, unless that is too short.
    pub fn read_copy(&self, copy: &[u64], range: &mut Measured) {
        self.decode(copy.chunks_exact(self.width).nth(range.slot), range);
    }

    fn decode(&self, words: Option<&[u64]>, range: &mut Measured) {
        let value = |words: &[u64], &(position, storage): &(usize, Storage)| match (
            words[position],
            storage,
        ) {
            (word, Storage::INT32) => f64::from(word as i32),
            (word, Storage::UINT32) => f64::from(word as u32),
            (word, Storage::INT64) => word as i64 as f64,
            (word, Storage::FLOAT32) => f32::from_bits(word as u32).into(),
            (word, Storage::FLOAT64) => f64::from_bits(word),
            (word, _) => word as f64,
        };
        range.values =
            self.layout.iter().map(|place| words.map(|words| value(words, place))).collect();
    }
}
