//! Containers on memory that comes straight from the kernel, for use where `malloc` is not allowed.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use rustix::mm::{Advice, MapFlags, MremapFlags, ProtFlags};

/// A table of this size is read all over, and in small pages each read would miss the TLB.
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A vector of plain integers.
pub(crate) struct PageVec<T: Copy> {
    start: NonNull<T>,
    length: usize,
    capacity: usize,
}

// SAFETY: it owns its elements, as a `Vec` does.
unsafe impl<T: Copy + Send> Send for PageVec<T> {}

impl<T: Copy> Default for PageVec<T> {
    fn default() -> Self {
        Self { start: NonNull::dangling(), length: 0, capacity: 0 }
    }
}

impl<T: Copy> PageVec<T> {
    /// Appends `value`, or gives `None` if there is no memory for it.
    #[inline]
    pub fn push(&mut self, value: T) -> Option<()> {
        self.reserve(1)?;
        // SAFETY: there is room.
        unsafe { self.start.add(self.length).write(value) };
        self.length += 1;
        Some(())
    }

    /// Appends all `values`, or none if there is no memory for them.
    #[inline]
    pub fn extend(&mut self, values: impl ExactSizeIterator<Item = T>) -> Option<()> {
        let count = values.len();
        self.reserve(count)?;
        let mut length = self.length;
        for value in values.take(count) {
            // SAFETY: there is room.
            unsafe { self.start.add(length).write(value) };
            length += 1;
        }
        self.length = length;
        Some(())
    }

    #[inline]
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.length = 0;
    }

    #[inline]
    fn reserve(&mut self, more: usize) -> Option<()> {
        if self.capacity - self.length >= more { Some(()) } else { self.grow(more) }
    }

    #[cold]
    fn grow(&mut self, more: usize) -> Option<()> {
        self.set_capacity((self.length + more).next_power_of_two().max(1024))
    }

    fn set_capacity(&mut self, capacity: usize) -> Option<()> {
        let (old, new) = (self.capacity * size_of::<T>(), capacity * size_of::<T>());
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a fresh mapping, or the one that we own and nothing borrows.
        let start = unsafe {
            match old {
                0 => {
                    rustix::mm::mmap_anonymous(std::ptr::null_mut(), new, access, MapFlags::PRIVATE)
                }
                _ => rustix::mm::mremap(self.start.as_ptr().cast(), old, new, MremapFlags::MAYMOVE),
            }
        };
        let start = start.ok()?;
        if new >= HUGE_PAGE_BYTES {
            // SAFETY: the advice changes no contents.
            _ = unsafe { rustix::mm::madvise(start, new, Advice::LinuxHugepage) };
        }
        (self.start, self.capacity) = (NonNull::new(start.cast())?, capacity);
        Some(())
    }
}

impl<T: Copy> Deref for PageVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `length` elements have been written.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl<T: Copy> DerefMut for PageVec<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl<T: Copy> Drop for PageVec<T> {
    fn drop(&mut self) {
        if self.capacity > 0 {
            // SAFETY: we own the mapping.
            let _ = unsafe {
                rustix::mm::munmap(self.start.as_ptr().cast(), self.capacity * size_of::<T>())
            };
        }
    }
}

/// One large value, whose pages take up memory only once they are written.
pub(crate) struct PageBox<T: Copy>(PageVec<T>);

impl<T: Copy> PageBox<T> {
    /// # Safety
    /// Zeros are a valid `T`.
    pub unsafe fn zeroed() -> Option<Self> {
        let mut pages = PageVec::default();
        pages.set_capacity(1)?;
        Some(Self(pages))
    }
}

impl<T: Copy> Deref for PageBox<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: there is room for one, which began as valid zeros.
        unsafe { self.0.start.as_ref() }
    }
}

impl<T: Copy> DerefMut for PageBox<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { self.0.start.as_mut() }
    }
}

/// Stirs `value` into `hash`.
#[inline(always)]
pub(crate) const fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value ^ 0x243f_6a88_85a3_08d3) as u128 * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// A map from well-mixed hashes to nonzero numbers.
#[derive(Default)]
pub(crate) struct PageMap {
    slots: PageVec<(u64, u64)>,
    entries: usize,
}

impl PageMap {
    pub fn len(&self) -> usize {
        self.entries
    }

    #[inline(always)]
    pub fn get(&self, hash: u64) -> Option<u64> {
        let mut index = hash as usize;
        loop {
            let &(key, value) = self.slots.get(index & self.slots.len().wrapping_sub(1))?;
            if key == hash || value == 0 {
                return (value != 0).then_some(value);
            }
            index = index.wrapping_add(1);
        }
    }

    /// The value for `hash`, which is `otherwise` if it had none. Without memory, it stays absent.
    #[inline]
    pub fn entry(&mut self, hash: u64, otherwise: u64) -> Option<&mut u64> {
        if 4 * self.entries >= 3 * self.slots.len() {
            self.grow()?;
        }
        let mask = self.slots.len() - 1;
        let mut index = hash as usize & mask;
        while self.slots[index].0 != hash && self.slots[index].1 != 0 {
            index = (index + 1) & mask;
        }
        if self.slots[index].1 == 0 {
            self.slots[index] = (hash, otherwise);
            self.entries += 1;
        }
        Some(&mut self.slots[index].1)
    }

    /// Adds a hash that is not there yet.
    pub fn insert(&mut self, hash: u64, value: u64) {
        self.entry(hash, value);
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let mut slots = PageVec::default();
        slots.extend(std::iter::repeat_n((0, 0), (2 * self.slots.len()).max(256)))?;
        let old = std::mem::replace(self, Self { slots, entries: 0 });
        old.slots.iter().filter(|slot| slot.1 != 0).for_each(|slot| self.insert(slot.0, slot.1));
        Some(())
    }

    pub fn clear(&mut self) {
        self.slots.fill((0, 0));
        self.entries = 0;
    }
}
