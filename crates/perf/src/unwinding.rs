//! Another process's stack and code, as something to walk.

use emberline_symbols::{AddressSpace, Catalog};
use emberline_unwind::arch::Registers;
use emberline_unwind::{Memory, Rule, Step, Target};

/// The code in `space` with the stack in `memory`.
pub struct Unwinding<'a, M> {
    /// The binaries.
    pub catalog: &'a mut Catalog,
    /// Where the process has them.
    pub space: &'a mut AddressSpace,
    /// A copy of the stack, or the process itself.
    pub memory: &'a mut M,
}

impl<M: Memory> Memory for Unwinding<'_, M> {
    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        self.memory.word(address)
    }
}

impl<M: Memory> Target for Unwinding<'_, M> {
    #[inline]
    fn rule(&mut self, address: u64) -> Rule {
        self.catalog.rule(self.space, address)
    }

    fn step(&mut self, address: u64, registers: &mut Registers) -> Option<Step> {
        self.catalog.step(self.space, address, registers, self.memory)
    }
}
