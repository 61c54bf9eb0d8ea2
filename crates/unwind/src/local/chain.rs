//! The thread's Python frames as they were last seen, and a hash of them.
//!
//! An import can be hundreds of frames deep, and only the innermost few change from one allocation to
//! the next. The others are only compared, which needs no check of each pointer.

use super::memory::OwnMemory;
use crate::pages::{PageVec, mix};
use crate::python::{Interpreter, Link, MOST_FRAMES};

/// A frame is looked for among so many of the innermost known ones.
const NEAR: usize = 16;

#[derive(Default)]
pub(super) struct Chain {
    /// From the outermost, each with the hash of all up to it.
    links: PageVec<(Link, u64)>,
    /// From the innermost, each with its summary.
    fresh: PageVec<(Link, u64)>,
    unchanged: usize,
}

/// The position of the innermost of `links` that no longer holds.
///
/// # Safety
/// The last one's frame is live. Each one that holds then leads to another live frame.
#[inline(always)]
unsafe fn innermost_change(python: &Interpreter, links: &[(Link, u64)]) -> Option<usize> {
    // SAFETY: as the caller promises.
    links.iter().rposition(|(link, _)| unsafe { !python.holds(link) })
}

impl Chain {
    pub fn len(&self) -> usize {
        self.links.len()
    }

    pub fn clear(&mut self) {
        self.links.clear();
        self.unchanged = 0;
    }

    /// How many of the outermost frames have stayed as they were since the last call.
    pub fn take_unchanged(&mut self) -> usize {
        std::mem::replace(&mut self.unchanged, self.links.len())
    }

    /// Becomes the frames from `frame` outwards, and gives their hash.
    #[inline(always)]
    pub fn follow(&mut self, python: &Interpreter, frame: u64, memory: &mut OwnMemory) -> u64 {
        let (known, hash) = self.links.last().map_or((0, 0), |&(link, hash)| (link.frame, hash));
        if known != frame {
            return self.change(python, frame, self.links.len(), memory);
        }
        // SAFETY: the innermost frame is the thread's current one.
        match unsafe { innermost_change(python, &self.links) } {
            Some(changed) => self.change(python, frame, changed, memory),
            None => hash,
        }
    }

    /// The same, when at most the outermost `known` frames can still be as they were.
    #[inline(never)]
    fn change(
        &mut self,
        python: &Interpreter,
        frame: u64,
        known: usize,
        memory: &mut OwnMemory,
    ) -> u64 {
        let kept = self.read_fresh(python, frame, known, memory).unwrap_or(0);
        self.links.truncate(kept);
        self.unchanged = self.unchanged.min(kept);
        let mut hash = self.links.last().map_or(0, |&(_, hash)| hash);
        self.links.extend(self.fresh.iter().rev().map(|&(link, summary)| {
            hash = mix(hash, summary);
            (link, hash)
        }));
        hash
    }

    /// Reads frames until it meets a known one from which all are unchanged. Gives the count of those.
    #[inline(always)]
    fn read_fresh(
        &mut self,
        python: &Interpreter,
        mut frame: u64,
        known: usize,
        memory: &mut OwnMemory,
    ) -> Option<usize> {
        self.fresh.clear();
        let mut known = &self.links[..known];
        while frame != 0 && self.fresh.len() < MOST_FRAMES {
            let back = known.iter().rev().take(NEAR).position(|(link, _)| link.frame == frame);
            if let Some(count) = back.map(|back| known.len() - back) {
                // SAFETY: a live frame has just led to the innermost.
                match unsafe { innermost_change(python, &known[..count]) } {
                    Some(changed) => known = &known[..changed],
                    None => return Some(count),
                }
            }
            let (link, summary) = python.link(frame, memory)?;
            self.fresh.push((link, summary))?;
            frame = link.previous;
        }
        None
    }
}
