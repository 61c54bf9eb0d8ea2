//! Captures the current thread's stack, in a hook or a signal handler.

mod chain;
mod code_deaths;
mod definition;
mod measure;
mod memo;
mod memory;
mod modules;
mod python;
mod rules;
mod shapes;

use std::sync::atomic::{AtomicU32, Ordering};

use definition::Definition;
use memo::Memo;
use memory::OwnMemory;
pub use modules::LoadedModule;
use modules::Modules;
use python::PythonFrames;
pub use python::find_python;

use crate::arch::{Caller, Registers};
use crate::pages::mix;
use crate::{Memory, Rule, Scratch, Step, Target, Walker};

/// The caches are emptied after this many stacks, so that memory stays bounded.
const MOST_STACKS: usize = 1 << 20;

/// Counts the times that code has been unloaded.
static EPOCH: AtomicU32 = AtomicU32::new(0);

/// Forgets all that is known about code, for every thread. Modules are announced again.
pub fn forget_code() {
    rules::clear();
    EPOCH.fetch_add(1, Ordering::Release);
}

/// One frame in a stack's definition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameWord {
    /// The callers could not be found.
    Truncated,
    /// An address inside an instruction.
    Native(u64),
    /// A line of a function that [`Sink::code`] has named.
    Python {
        /// The function.
        code: u32,
        /// The line.
        line: u32,
    },
}

impl FrameWord {
    const PYTHON: u64 = 1 << 63;

    /// As one word.
    #[inline]
    pub fn pack(self) -> u64 {
        match self {
            Self::Truncated => 0,
            Self::Native(address) => address & !Self::PYTHON,
            Self::Python { code, line } => Self::PYTHON | u64::from(code) << 32 | u64::from(line),
        }
    }

    /// Undoes [`pack`](Self::pack).
    #[inline]
    pub fn unpack(word: u64) -> Self {
        match word {
            0 => Self::Truncated,
            1..Self::PYTHON => Self::Native(word),
            _ => Self::Python { code: ((word & !Self::PYTHON) >> 32) as u32, line: word as u32 },
        }
    }
}

/// Learns what an [`Unwinder`]'s ids stand for. Each thing comes before the first use of it.
pub trait Sink {
    /// Native frames may lie in this module.
    fn module(&mut self, module: LoadedModule);
    /// Python frames may name this function.
    fn code(&mut self, id: u32, function: &str, file: &str);
    /// Stack `id` is the outermost `keep` frames of the previous definition, then these packed
    /// [`FrameWord`]s. This replaces any earlier meaning of `id`.
    fn stack(&mut self, id: u32, keep: usize, frames: &[u64]);
}

/// The id of every stack from [`Unwinder::sample`] and [`Unwinder::single_frame`].
pub const PASSING_ID: u32 = 1;

/// Turns the stacks of one thread into small ids. It never calls `malloc` or takes a lock.
#[derive(Default)]
pub struct Unwinder {
    epoch: u32,
    memo: Memo,
    python: PythonFrames,
    ids_given: u32,
    ids_are_permanent: bool,
    definition: Definition,
    walker: Walker,
    memory: OwnMemory,
    modules: Modules,
    scratch: Scratch,
}

impl Unwinder {
    /// The id of the stack from `caller` outwards. It is never 0.
    #[inline(always)]
    pub fn capture(&mut self, caller: &Caller, sink: &mut impl Sink) -> u32 {
        let slot = (&raw const caller.return_address).addr() as u64;
        let python = self.python.refresh();
        if self.epoch == EPOCH.load(Ordering::Acquire)
            && let Some(id) = self.memo.find(slot, caller.return_address, python)
        {
            return id;
        }
        self.capture_anew(caller, python, sink)
    }

    /// The stack of the code that a signal interrupted. Its id holds until the next call.
    pub fn sample(&mut self, registers: &Registers, sink: &mut impl Sink) -> u32 {
        self.make_room();
        let (walker, mut process) = self.process(sink);
        walker.walk(&mut process, registers);
        self.python.distrust_memory();
        self.python.refresh();
        self.definition.update(&mut self.walker, 0, &mut self.python, sink);
        self.definition.send(PASSING_ID, sink)
    }

    /// A stack of just the code at `address`. Its id holds until the next call.
    pub fn single_frame(&mut self, address: u64, sink: &mut impl Sink) -> u32 {
        self.make_room();
        self.process(sink).1.rule(address);
        self.definition.set_single_frame(address);
        self.definition.send(PASSING_ID, sink)
    }

    /// Gives the address at which the current thread's stack begins, or 0 if that is unknown. Stacks
    /// that end there are recognised several times faster.
    ///
    /// # Safety
    /// All from there down to the stack pointer stays mapped until this is called again.
    pub unsafe fn set_stack_top(&mut self, top: u64) {
        self.memo.set_top(top);
    }

    /// From now on no id of [`capture`](Self::capture) is used again, so others may keep them.
    pub fn make_ids_permanent(&mut self) {
        self.ids_are_permanent = true;
    }

    #[cold]
    #[inline(never)]
    fn capture_anew(&mut self, caller: &Caller, python: u64, sink: &mut impl Sink) -> u32 {
        self.make_room();
        let slot = (&raw const caller.return_address).addr() as u64;
        let (walker, mut process) = self.process(sink);
        walker.walk_from_return(&mut process, slot, caller.return_address);
        if walker.lacked_registers() {
            walker.walk(&mut process, &Registers::here());
        }
        let unused = self.ids_given.wrapping_add(PASSING_ID + 1);
        let id = match self.walker.take_reads() {
            Some((reads, unchanged)) => {
                let id = self.memo.learn(reads, unchanged, python, unused);
                if id == unused {
                    self.definition.update(&mut self.walker, slot, &mut self.python, sink);
                }
                id
            }
            // The stack is no plain function of its reads, so it is known by its frames.
            None => {
                self.definition.update(&mut self.walker, slot, &mut self.python, sink);
                self.memo.id_of(self.definition.words().iter().copied().fold(0, mix), unused)
            }
        };
        if id == unused {
            self.ids_given = self.ids_given.wrapping_add(1);
            self.definition.send(id, sink);
        }
        id
    }

    fn make_room(&mut self) {
        let epoch = EPOCH.load(Ordering::Acquire);
        if epoch != self.epoch {
            self.modules.forget();
            self.walker.forget();
        }
        let ids_used_up = !self.ids_are_permanent && self.ids_given as usize >= MOST_STACKS;
        if epoch != self.epoch || ids_used_up || self.memo.is_full() {
            self.memo.clear();
            self.definition.clear();
            self.epoch = epoch;
            if !self.ids_are_permanent {
                self.ids_given = 0;
            }
        }
    }

    fn process<'a, S: Sink>(&'a mut self, sink: &'a mut S) -> (&'a mut Walker, OwnProcess<'a, S>) {
        let Self { walker, memory, modules, scratch, .. } = self;
        (walker, OwnProcess { memory, modules, scratch, sink })
    }
}

struct OwnProcess<'a, S> {
    memory: &'a mut OwnMemory,
    modules: &'a mut Modules,
    scratch: &'a mut Scratch,
    sink: &'a mut S,
}

impl<S: Sink> OwnProcess<'_, S> {
    #[cold]
    fn compile_rule(&mut self, address: u64) -> Rule {
        let cfi = self.modules.cfi(address, |module| self.sink.module(module));
        let rule = cfi.and_then(|cfi| cfi.rule(address, self.scratch)).unwrap_or(Rule::GUESS);
        rules::insert(address, rule);
        rule
    }
}

impl<S> Memory for OwnProcess<'_, S> {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        self.memory.word(address)
    }
}

impl<S: Sink> Target for OwnProcess<'_, S> {
    #[inline(always)]
    fn rule(&mut self, address: u64) -> Rule {
        rules::get(address).unwrap_or_else(|| self.compile_rule(address))
    }

    fn step(&mut self, address: u64, registers: &mut Registers) -> Option<Step> {
        let cfi = self.modules.cfi(address, |module| self.sink.module(module))?;
        cfi.step(address, self.scratch, registers, self.memory)
    }
}
