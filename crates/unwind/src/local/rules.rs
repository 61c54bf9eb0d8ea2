//! The rule for each return address met so far, shared by all threads without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::Rule;

const SET_BITS: u32 = 15;

/// An entry is the address's high bits above its rule. With the set's number they tell the whole
/// of a 47-bit address. Rules are never zero.
#[repr(align(4096))]
struct Sets([[AtomicU64; 2]; 1 << SET_BITS]);

static SETS: Sets = Sets([const { [const { AtomicU64::new(0) }; 2] }; 1 << SET_BITS]);

#[inline(always)]
fn set_and_tag(address: u64) -> (&'static [AtomicU64; 2], u64) {
    let tag = address >> SET_BITS;
    (&SETS.0[(address ^ tag) as usize % (1 << SET_BITS)], tag)
}

#[inline(always)]
pub(crate) fn get(address: u64) -> Option<Rule> {
    let (set, tag) = set_and_tag(address);
    let mut entries = set.iter().map(|entry| entry.load(Acquire));
    entries
        .find(|entry| entry >> 32 == tag)
        .map(|entry| Rule(entry as u32))
        .filter(|rule| rule.0 != 0)
}

pub(crate) fn insert(address: u64, rule: Rule) {
    let ([newer, older], tag) = set_and_tag(address);
    if tag >> 32 == 0 {
        older.store(newer.load(Relaxed), Release);
        newer.store(tag << 32 | u64::from(rule.0), Release);
    }
}

pub(crate) fn clear() {
    let start = SETS.0.as_ptr().cast_mut().cast();
    // SAFETY: these whole pages hold only atomics, which become zero as if by stores.
    let dropped =
        unsafe { rustix::mm::madvise(start, size_of::<Sets>(), rustix::mm::Advice::LinuxDontNeed) };
    if dropped.is_err() {
        SETS.0.as_flattened().iter().for_each(|entry| entry.store(0, Relaxed));
    }
}
