//! Interns the stacks of one thread, looking up only the frames that differ from the last.

use emberline_capture::{StackId, Writer};

use crate::Resolved;

/// A stack under construction, from its outermost frame inwards.
#[derive(Default)]
pub struct StackPath {
    levels: Vec<Level>,
}

#[derive(Clone, Copy)]
struct Level {
    /// What the caller knows the frame by.
    key: u64,
    stack: StackId,
    /// The same without the tracer's frames at its end.
    origin: StackId,
    is_ours: bool,
}

impl StackPath {
    /// The number of frames pushed.
    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    /// Keeps the outermost `depth` frames.
    pub fn truncate(&mut self, depth: usize) {
        self.levels.truncate(depth);
    }

    /// Adds an inner frame. The profiler's own are left out.
    #[inline]
    pub fn push(&mut self, key: u64, frame: Resolved, writer: &mut Writer) {
        let (stack, is_ours) = match frame {
            Resolved::Frame(frame) | Resolved::Tracer(frame) => {
                (writer.stack(self.whole(), frame), false)
            }
            Resolved::Profiler => (self.whole(), true),
        };
        let origin = if matches!(frame, Resolved::Frame(_)) { stack } else { self.stack() };
        self.levels.push(Level { key, stack, origin, is_ours });
    }

    /// Becomes the stack of `keys`. Only those past the part in common go to `resolve`.
    #[inline]
    pub fn replace(
        &mut self,
        keys: impl Iterator<Item = u64>,
        writer: &mut Writer,
        mut resolve: impl FnMut(u64, &mut Writer) -> Resolved,
    ) {
        let mut depth = 0;
        for key in keys {
            if self.levels.get(depth).is_none_or(|level| level.key != key) {
                self.truncate(depth);
                let frame = resolve(key, writer);
                self.push(key, frame, writer);
            }
            depth += 1;
        }
        self.truncate(depth);
    }

    /// The stack, as the origin of a call.
    #[inline]
    pub fn stack(&self) -> StackId {
        self.levels.last().map_or(StackId::ROOT, |level| level.origin)
    }

    fn whole(&self) -> StackId {
        self.levels.last().map_or(StackId::ROOT, |level| level.stack)
    }

    /// The stack, as the place of a sample. Time in the profiler's own code is marked as such.
    pub fn sampled_stack(&self, writer: &mut Writer) -> StackId {
        if !self.levels.last().is_some_and(|level| level.is_ours) {
            return self.whole();
        }
        writer.marked_stack(self.whole(), "[emberline]")
    }
}
