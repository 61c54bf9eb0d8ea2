//! Reads of our own process that cannot fault, whatever the address.

use crate::Memory;
use crate::arch::{peek, system_call};

const PAGE_BITS: u32 = 12;
const REMEMBERED: usize = 256;

/// Asks the kernel whether a page is readable, and remembers the answer if it is.
pub(crate) struct OwnMemory {
    /// Page numbers, inverted so that zero is no page.
    readable: [u64; REMEMBERED],
    /// Those that were last pushed out. Two busy pages with one place would ask the kernel for ever.
    evicted: [u64; 8],
}

impl Default for OwnMemory {
    fn default() -> Self {
        Self { readable: [0; REMEMBERED], evicted: [0; 8] }
    }
}

impl OwnMemory {
    /// Forgets the answers, before following pointers that may lead to freed memory.
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    /// The `length` bytes at `address`, which must stay mapped and unchanged while they are used.
    pub fn bytes<'a>(&mut self, address: u64, length: u64) -> Option<&'a [u8]> {
        let last = address.checked_add(length.checked_sub(1)?)?;
        (address >> PAGE_BITS..=last >> PAGE_BITS)
            .try_for_each(|page| self.word(page << PAGE_BITS).map(drop))?;
        // SAFETY: every page is readable.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, length as usize) })
    }

    #[cold]
    fn probe(&mut self, address: u64) -> bool {
        let page = address >> PAGE_BITS;
        let place = &mut self.readable[page as usize % REMEMBERED];
        if let Some(evicted) = self.evicted.iter_mut().find(|evicted| **evicted == !page) {
            std::mem::swap(evicted, place);
            return true;
        }
        // The kernel copies the signal set before it rejects the operation.
        // SAFETY: the call fails either way, and so changes nothing.
        let error =
            unsafe { system_call(libc::SYS_rt_sigprocmask, [u64::MAX, address, 0, 8, 0, 0]) };
        let readable = error == -i64::from(libc::EINVAL);
        if readable && let before @ 1.. = std::mem::replace(place, !page) {
            self.evicted.rotate_right(1);
            self.evicted[0] = before;
        }
        readable
    }
}

impl Memory for OwnMemory {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        let (address, page) = (address & !7, address >> PAGE_BITS);
        let readable = self.readable[page as usize % REMEMBERED] == !page || self.probe(address);
        // SAFETY: the page is readable, and an aligned word lies within one.
        readable.then(|| unsafe { peek(address) })
    }

    #[inline(always)]
    fn fields<const N: usize>(&mut self, address: u64, offsets: [u64; N]) -> Option<[u64; N]> {
        self.word(address)?;
        if address % (1 << PAGE_BITS) + 264 > 1 << PAGE_BITS {
            self.word(address.wrapping_add(offsets.into_iter().fold(0, u64::max) % 256))?;
        }
        // SAFETY: the pages of the first byte and of the last field are readable.
        Some(offsets.map(|offset| unsafe { peek((address & !7).wrapping_add(offset & 248)) }))
    }
}
