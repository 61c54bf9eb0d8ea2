//! The frames of the latest stack that was defined. The next one rebuilds only those that differ.

use super::python::PythonFrames;
use super::{FrameWord, Sink};
use crate::Walker;
use crate::pages::PageVec;
use crate::python::interleave;

/// Where a frame came from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    /// The walker's read with so many before it.
    Native(u32),
    /// The Python frame with so many callers.
    Python(u32),
    Nowhere,
}

/// A packed [`FrameWord`], and its source.
pub(super) type Part = (u64, Source);

#[derive(Default)]
pub(super) struct Definition {
    /// The parts, from the outermost.
    words: PageVec<u64>,
    sources: PageVec<Source>,
    /// How many of them the sink has.
    sent: usize,
    /// The id by which it has all of them and no more, or 0.
    id: u32,
}

impl Definition {
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn clear(&mut self) {
        self.cut(0);
    }

    pub fn set_single_frame(&mut self, address: u64) {
        self.clear();
        self.put(0, (FrameWord::Native(address).pack(), Source::Nowhere));
    }

    /// Takes the walker's frames but for those at or below `floor`, with the Python frames among them.
    pub fn update(
        &mut self,
        walker: &mut Walker,
        floor: u64,
        python: &mut PythonFrames,
        sink: &mut impl Sink,
    ) {
        let reusable = self.reusable(walker.take_unchanged(), python.take_unchanged());
        let [mut length, reads, callers] = reusable.unwrap_or_default();
        let gap = (!walker.is_complete()).then_some((FrameWord::Truncated.pack(), Source::Nowhere));
        let innermost = walker.frames_from(0).rfind(|(_, frame)| frame.sp > floor);
        let end = innermost.map_or(0, |(read, _)| read + 1);
        let native = walker.frames_from(reads).take_while(|&(read, _)| read < end);
        let native = native.map(|(read, frame)| {
            (frame.sp, (FrameWord::Native(frame.address).pack(), Source::Native(read as u32)))
        });
        let add = |part| length += usize::from(self.put(length, part).is_some());
        interleave(gap, native, python.read(callers, sink), add);
        if length < self.words.len() {
            self.cut(length);
        }
    }

    /// Tells the sink that these frames are stack `id`, unless that is what it heard last.
    pub fn send(&mut self, id: u32, sink: &mut impl Sink) -> u32 {
        if std::mem::replace(&mut self.id, id) != id {
            sink.stack(id, self.sent, &self.words[self.sent..]);
        }
        self.sent = self.words.len();
        id
    }

    /// How many parts still hold if so many `reads` and Python `frames` are unchanged, and how many
    /// of each went into those.
    ///
    /// Where there is Python they end before a call of its evaluator whose first frame is unchanged.
    /// Only there is it certain that no new Python frame belongs among them.
    fn reusable(&self, reads: usize, frames: Option<usize>) -> Option<[usize; 3]> {
        let (end, read) = self.sources.windows(2).enumerate().rev().find_map(|(end, pair)| {
            let Source::Native(read) = pair[0] else { return None };
            let is_certain = frames.is_none_or(
                |frames| matches!(pair[1], Source::Python(callers) if (callers as usize) < frames),
            );
            (is_certain && (read as usize) < reads).then_some((end, read as usize))
        })?;
        let callers = frames.and_then(|_| {
            self.sources[..end].iter().rev().find_map(|source| match source {
                Source::Python(callers) => Some(*callers as usize + 1),
                _ => None,
            })
        });
        Some([end, read, callers.unwrap_or(0)])
    }

    #[inline]
    fn put(&mut self, at: usize, (word, source): Part) -> Option<()> {
        if self.words.get(at) == Some(&word) {
            self.sources[at] = source;
            return Some(());
        }
        self.cut(at);
        self.sources.push(source)?;
        self.words.push(word)
    }

    #[inline]
    fn cut(&mut self, length: usize) {
        (self.sent, self.id) = (self.sent.min(length), 0);
        self.words.truncate(length);
        self.sources.truncate(length);
    }
}
