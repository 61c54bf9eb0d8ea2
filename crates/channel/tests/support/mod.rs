//! A handler that remembers what it was given.

use emberline_channel::*;

#[derive(Default)]
pub struct Log {
    pub calls: Vec<(Ticks, MemoryCall)>,
    pub other: Vec<String>,
    pub stack: Vec<u64>,
    /// The calls that had come before each definition.
    pub defined_after: Vec<usize>,
}

impl Handler for Log {
    fn stream(&mut self, _: usize, _: u32, _: ImageId) {}

    fn memory(&mut self, calls: &[(usize, Ticks, MemoryCall)]) {
        self.calls.extend(calls.iter().map(|&(_, time, call)| (time, call)));
    }

    fn frames(&mut self, _: usize, id: Option<u32>, keep: usize, frames: &[u64]) {
        self.defined_after.push(self.calls.len());
        self.stack.truncate(keep);
        self.stack.extend(frames);
        self.other.extend(id.map(|id| format!("stack {id}")));
    }

    fn message(&mut self, _: usize, _: Ticks, message: Message) {
        self.other.push(format!("{message:?}"));
    }

    fn ended(&mut self, image: ImageId) {
        self.other.push(format!("{image:?} ended after {} calls", self.calls.len()));
    }
}

pub fn allocation(address: u64) -> MemoryCall {
    MemoryCall { step: Step::Allocate, pool: PoolTag::HEAP, stack: 1, address, size: !address }
}
