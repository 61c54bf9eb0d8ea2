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
    /// From the innermost.
    fresh: PageVec<Link>,
    unchanged: usize,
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
        let kept = self.read_fresh(python, frame, memory).unwrap_or(0);
        self.links.truncate(kept);
        self.unchanged = self.unchanged.min(kept);
        let mut hash = self.links.last().map_or(0, |&(_, hash)| hash);
        self.links.extend(self.fresh.iter().rev().map(|&link| {
            hash = mix(hash, link.summary());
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
        memory: &mut OwnMemory,
    ) -> Option<usize> {
        self.fresh.clear();
        let mut known = &self.links[..];
        while frame != 0 && self.fresh.len() < MOST_FRAMES {
            let back = known.iter().rev().take(NEAR).position(|(link, _)| link.frame == frame);
            if let Some(count) = back.map(|back| known.len() - back) {
                // SAFETY: each was readable, and the frame before it is seen to lead to it still.
                match known[..count].iter().rposition(|(link, _)| unsafe { !python.holds(link) }) {
                    Some(changed) => known = &known[..changed],
                    None => return Some(count),
                }
            }
            let link = python.link(frame, memory)?;
            self.fresh.push(link)?;
            frame = link.previous;
        }
        None
    }
}
