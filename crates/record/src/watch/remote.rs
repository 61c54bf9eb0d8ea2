//! Another process's memory, read a page at a time.

use emberline_unwind::Memory;
use foldhash::HashMap;

const PAGE_WORDS: usize = 512;
const PAGE_BYTES: u64 = 8 * PAGE_WORDS as u64;

/// A snapshot: each page is read once.
pub(super) struct Remote {
    pid: u32,
    pages: HashMap<u64, Option<Box<[u64; PAGE_WORDS]>>>,
}

impl Remote {
    pub fn new(pid: u32) -> Self {
        Self { pid, pages: HashMap::default() }
    }

    /// The bytes at any `address`.
    pub fn bytes<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        for (byte, at) in bytes.iter_mut().zip(address..=u64::MAX) {
            *byte = self.word(at & !7)?.to_le_bytes()[at as usize % 8];
        }
        Some(bytes)
    }
}

impl Memory for Remote {
    fn word(&mut self, address: u64) -> Option<u64> {
        let start = address & !(PAGE_BYTES - 1);
        let page = self.pages.entry(start).or_insert_with(|| {
            let mut page = Box::new([0; PAGE_WORDS]);
            let ours =
                libc::iovec { iov_base: page.as_mut_ptr().cast(), iov_len: PAGE_BYTES as usize };
            let theirs = libc::iovec { iov_base: start as _, ..ours };
            // SAFETY: the call writes only to `page`.
            let read = unsafe { libc::process_vm_readv(self.pid as i32, &ours, 1, &theirs, 1, 0) };
            (read == PAGE_BYTES as isize).then_some(page)
        });
        Some(page.as_ref()?[(address - start) as usize / 8])
    }
}
