//! Some stacks with all their callers, numbered densely.
//!
//! The heap can add millions of stacks to a capture, of which a tree of CPU time needs few.

use emberline_capture::{Id, StackId, Tables};

pub(crate) struct Ancestry {
    /// A bit for each stack, beside the count of those that are set in the words before.
    words: Vec<(u64, u32)>,
    count: usize,
}

impl Ancestry {
    /// The root is always among them.
    pub fn of(tables: &Tables, stacks: impl Iterator<Item = StackId>) -> Self {
        let mut words = vec![(0u64, 0); tables.stacks.len().div_ceil(64)];
        words[0].0 = 1;
        for mut stack in stacks {
            while let (word, bit) = (&mut words[stack.index() / 64].0, 1 << (stack.0 % 64))
                && *word & bit == 0
            {
                *word |= bit;
                stack = tables.stacks[stack].parent;
            }
        }
        let mut count = 0;
        for (word, before) in &mut words {
            (*before, count) = (count, count + word.count_ones());
        }
        Self { words, count: count as usize }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// The number of one of them.
    #[inline]
    pub fn position(&self, stack: StackId) -> usize {
        let (word, before) = self.words[stack.index() / 64];
        (before + (word & !(u64::MAX << (stack.0 % 64))).count_ones()) as usize
    }

    /// All of them in order, and so callers first.
    pub fn stacks(&self) -> impl Iterator<Item = StackId> {
        self.words.iter().zip((0..).step_by(64)).flat_map(|(&(word, _), first)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests
                .take_while(|&rest| rest != 0)
                .map(move |rest| StackId(first + rest.trailing_zeros()))
        })
    }
}
