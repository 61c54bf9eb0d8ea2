//! One CPU's ring buffer.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

const HEADER_PAGE: usize = 4096;

pub(super) struct Ring {
    pub file: File,
    pub cpu: i32,
    map: MmapRaw,
    size: usize,
}

impl Ring {
    /// Maps `size` bytes, a power of two, for the event that is `file`.
    pub fn new(file: File, cpu: i32, size: usize) -> io::Result<Self> {
        Ok(Self {
            map: MmapOptions::new().len(HEADER_PAGE + size).map_raw(&file)?,
            file,
            cpu,
            size,
        })
    }

    /// The positions that the kernel has written and we have not released.
    pub fn unread(&self) -> std::ops::Range<u64> {
        let head = self.position(std::mem::offset_of!(perf_event_mmap_page, data_head));
        self.tail().load(Ordering::Relaxed)..head.load(Ordering::Acquire)
    }

    /// Lets the kernel overwrite everything before `position`.
    pub fn release(&mut self, position: u64) {
        self.tail().store(position, Ordering::Release);
    }

    /// The record at an unread `position`, copied to `spare` if it wraps around.
    pub fn record<'a>(&'a self, position: u64, spare: &'a mut Vec<u8>) -> &'a [u8] {
        let start = position as usize % self.size;
        let header = self.bytes(start, 8);
        let length = usize::from(u16::from_le_bytes([header[6], header[7]])).clamp(8, self.size);
        let first = self.bytes(start, length.min(self.size - start));
        if first.len() == length {
            return first;
        }
        spare.clear();
        spare.extend(first);
        spare.extend(self.bytes(0, length - first.len()));
        spare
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
