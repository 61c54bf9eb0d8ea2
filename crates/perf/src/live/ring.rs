//! One CPU's ring buffer.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

const HEADER_PAGE: usize = 4096;

pub(super) struct Ring {
    pub file: Arc<File>,
    map: MmapRaw,
    size: usize,
}

impl Ring {
    /// Maps `size` bytes, a power of two, for the event that is `file`.
    pub fn new(file: File, size: usize) -> io::Result<Self> {
        Ok(Self {
            map: MmapOptions::new().len(HEADER_PAGE + size).map_raw(&file)?,
            file: file.into(),
            size,
        })
    }

    /// Visits all that the kernel has written, and lets it overwrite that.
    pub fn read(&mut self, mut visit: impl FnMut(&[u8])) {
        let head = self.position(std::mem::offset_of!(perf_event_mmap_page, data_head));
        let (mut position, end) =
            (self.tail().load(Ordering::Relaxed), head.load(Ordering::Acquire));
        while position < end {
            let start = position as usize % self.size;
            let header = self.bytes(start, 8);
            let length =
                usize::from(u16::from_le_bytes([header[6], header[7]])).clamp(8, self.size);
            let first = self.bytes(start, length.min(self.size - start));
            match length - first.len() {
                0 => visit(first),
                wrapped => visit(&[first, self.bytes(0, wrapped)].concat()),
            }
            position += length as u64;
        }
        self.tail().store(position, Ordering::Release);
    }

    fn bytes(&self, start: usize, length: usize) -> &[u8] {
        assert!(start + length <= self.size);
        // SAFETY: the range is in the mapping, and the kernel leaves unread records alone.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(HEADER_PAGE + start), length) }
    }

    fn tail(&self) -> &AtomicU64 {
        self.position(std::mem::offset_of!(perf_event_mmap_page, data_tail))
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: an aligned field of the header page, which the kernel treats as atomic.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }
}
