//! Recognises a stack that has been walked before, without walking it.
//!
//! A walk is a chain of dependent loads: return address, rule, next return address. But it is also a
//! function of the words that it reads, so it can be remembered as a list of (slot, value), which a
//! CPU checks many at a time. Lists that begin alike form a trie: where a value differs, that value
//! leads to the list of the remaining reads. Checks run in the walk's own order, so they touch only
//! memory that a walk would.

use crate::arch::peek;
use crate::pages::{PageMap, PageVec, mix};
use crate::walk::Read;

/// The memo is emptied when it holds this many checks, which take 12 bytes each.
const MOST_CHECKS: usize = 1 << 21;
/// Deeper stacks are left to the walker, so that a few cannot crowd out the rest.
const MOST_READS: usize = 4096;

/// The word `offset` bytes above the first return address was `value`. A list ends with a check
/// that always fails, whose value is the stack's id in its low half and all ones in its high half.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Check {
    offset: i32,
    value: u64,
}

/// No return address has these bits, so the first one never equals the last check of a list.
const END: u64 = 0xffff_ffff << 32;

/// Where a search left the trie.
pub(crate) struct Miss {
    key: u64,
    /// The reads that led there.
    depth: usize,
}

#[derive(Default)]
pub(crate) struct Memo {
    checks: PageVec<Check>,
    /// From a branch to the position of its list in `checks`, plus one.
    branches: PageMap,
}

impl Memo {
    /// The id of the stack whose first return address, `value`, is at `slot`.
    #[inline(always)]
    pub fn find(&self, slot: u64, value: u64) -> Result<u32, Miss> {
        let mut at = Miss { key: mix(mix(0, slot), value), depth: 1 };
        loop {
            let Some(list) = self.branches.get(at.key) else { return Err(at) };
            let mut position = list as usize - 1;
            let (check, found) = loop {
                // SAFETY: every list ends with a check that fails. And a walk that had read the
                // values so far went on to read this slot, so it is part of a live frame.
                let (check, found) = unsafe {
                    let check = *self.checks.get_unchecked(position);
                    (check, peek(slot.wrapping_add_signed(check.offset.into())))
                };
                position += 1;
                if found != check.value {
                    break (check, found);
                }
            };
            if check.offset == 0 {
                return Ok(check.value as u32);
            }
            let depth = at.depth + position + 1 - list as usize;
            at = Miss { key: mix(mix(0, position as u64), found), depth };
        }
    }

    /// Remembers that the walk which began at `slot` and made `reads`, from the root, gave `id`.
    pub fn insert(&mut self, miss: Miss, slot: u64, reads: &[Read], id: u32) -> Option<()> {
        let rest = reads
            .get(..reads.len().checked_sub(miss.depth)?)
            .filter(|_| reads.len() <= MOST_READS)?;
        let offset = |read: &Read| read.slot.wrapping_sub(slot) as i64;
        if value_is_reserved(reads.last()?.value)
            || rest.iter().any(|read| offset(read) == 0 || i32::try_from(offset(read)).is_err())
        {
            return None;
        }
        let list = self.checks.len() as u64 + 1;
        self.checks.extend(
            rest.iter().rev().map(|read| Check { offset: offset(read) as i32, value: read.value }),
        )?;
        self.checks.push(Check { offset: 0, value: END | u64::from(id) })?;
        self.branches.insert(miss.key, list);
        Some(())
    }

    pub fn is_full(&self) -> bool {
        self.checks.len() >= MOST_CHECKS
    }

    pub fn clear(&mut self) {
        self.checks.clear();
        self.branches.clear();
    }
}

fn value_is_reserved(value: u64) -> bool {
    value & END == END
}
