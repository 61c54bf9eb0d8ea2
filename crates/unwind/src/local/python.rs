//! The Python frames of the current thread.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::chain::Chain;
use super::code_deaths;
use super::definition::{Part, Source};
use super::memory::OwnMemory;
use super::{FrameWord, Sink};
use crate::pages::{PageMap, PageVec};
use crate::python::{Interpreter, Item, PythonFrame, Runtime, TEXT_BYTES};

/// The cache of lines is emptied at this size.
const MOST_LINES: usize = 1 << 18;

struct OwnPython {
    interpreter: Interpreter,
    /// These only read a thread-specific key and a flag, so they are safe in a signal handler.
    thread_state: extern "C" fn() -> u64,
    is_finalizing: extern "C" fn() -> c_int,
}

static PYTHON: OnceLock<OwnPython> = OnceLock::new();

/// Looks for CPython in this process, before any stack is captured. From then on stacks have its
/// frames. The error is the version of a CPython whose structures are unknown.
pub fn find_python(symbol: impl Fn(&CStr) -> *mut c_void) -> Option<Result<Runtime, String>> {
    let address = |name| Some(symbol(name) as u64).filter(|&address| address != 0);
    let get_version = address(c"Py_GetVersion")?;
    // SAFETY: that is the function's type. It works before the interpreter starts, and gives a C
    // string that begins like "3.12.1 (".
    let version = unsafe {
        let get_version = std::mem::transmute::<u64, extern "C" fn() -> *const c_char>(get_version);
        CStr::from_ptr(get_version()).to_string_lossy()
    };
    let version = version.split(' ').next().unwrap_or_default();
    let supported = || {
        let minor = version.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
        let runtime = Runtime {
            minor,
            address: address(c"_PyRuntime")?,
            code_type: address(c"PyCode_Type")?,
        };
        let interpreter = Interpreter::new(runtime, &mut OwnMemory::default())?;
        let thread_state = address(c"PyGILState_GetThisThreadState")?;
        let is_finalizing = address(c"Py_IsFinalizing").or_else(|| address(c"_Py_IsFinalizing"))?;
        // SAFETY: that is the type of code objects.
        unsafe { code_deaths::watch(runtime.code_type) }?;
        // SAFETY: those are the functions' types.
        PYTHON.get_or_init(|| unsafe {
            let thread_state = std::mem::transmute::<u64, extern "C" fn() -> u64>(thread_state);
            let is_finalizing = std::mem::transmute::<u64, extern "C" fn() -> c_int>(is_finalizing);
            OwnPython { interpreter, thread_state, is_finalizing }
        });
        Some(runtime)
    };
    Some(supported().ok_or_else(|| version.into()))
}

impl OwnPython {
    /// At finalisation the states of other threads are freed, though those threads may run on.
    #[inline]
    fn current_thread(&self) -> Option<u64> {
        ((self.is_finalizing)() == 0).then(|| (self.thread_state)()).filter(|&state| state != 0)
    }
}

#[derive(Default)]
pub(super) struct PythonFrames {
    memory: OwnMemory,
    chain: Chain,
    /// The count of freed code objects when the chain was read.
    code_deaths: u64,
    names: Names,
    items: PageVec<Item<Part>>,
}

#[derive(Default)]
struct Names {
    /// From the hash of a code object to its id, and from that of an instruction to its frame.
    known: PageMap,
    last_code: u32,
    text: PageVec<u8>,
}

impl PythonFrames {
    /// A signal may stop the interpreter while it points to a frame that it has just unmapped.
    pub fn distrust_memory(&mut self) {
        self.memory.forget();
        self.chain.clear();
    }

    /// Looks at the thread's frames. Gives their hash, which is 0 if there are none.
    #[inline(always)]
    pub fn refresh(&mut self) -> u64 {
        PYTHON.get().map_or(0, |python| self.follow(python))
    }

    #[inline(never)]
    fn follow(&mut self, python: &OwnPython) -> u64 {
        if self.code_deaths != code_deaths::count() {
            std::hint::cold_path();
            self.code_deaths = code_deaths::count();
            self.chain.clear();
        }
        let (interpreter, memory) = (&python.interpreter, &mut self.memory);
        let innermost =
            python.current_thread().and_then(|thread| interpreter.innermost(thread, memory));
        self.chain.follow(interpreter, innermost.map_or(0, |(frame, _)| frame), memory)
    }

    /// See [`Chain::take_unchanged`]. `None` in a process with no Python.
    pub fn take_unchanged(&mut self) -> Option<usize> {
        PYTHON.get().map(|_| self.chain.take_unchanged())
    }

    /// The frames of the latest [`refresh`](Self::refresh), from the innermost, but for so many `callers`.
    pub fn read(&mut self, callers: usize, sink: &mut impl Sink) -> &[Item<Part>] {
        let Self { memory, chain, names, items, .. } = self;
        items.clear();
        if let Some(python) = PYTHON.get()
            && let Some(thread) = python.current_thread()
        {
            let most = chain.len().saturating_sub(callers);
            python.interpreter.walk(thread, most, memory, |index, item, memory| {
                let source = Source::Python((chain.len() - 1 - index) as u32);
                let item = item.try_map(|frame| {
                    Some((names.word(&python.interpreter, frame, memory, sink)?, source))
                });
                item.and_then(|item| items.push(item));
            });
        }
        items
    }
}

impl Names {
    fn word(
        &mut self,
        python: &Interpreter,
        frame: PythonFrame,
        memory: &mut OwnMemory,
        sink: &mut impl Sink,
    ) -> Option<u64> {
        if let Some(word) = self.known.get(frame.hash()) {
            return Some(word);
        }
        if self.known.len() >= MOST_LINES {
            self.known.clear();
        }
        let line = python.line(frame, memory)?;
        let code = match self.known.get(frame.code_hash) {
            Some(code) => code as u32,
            None => {
                self.text.extend(std::iter::repeat_n(0, TEXT_BYTES - self.text.len()))?;
                let (function, file) = python.names(frame, memory, &mut self.text)?;
                self.last_code += 1;
                sink.code(self.last_code, function, file);
                self.known.insert(frame.code_hash, self.last_code.into());
                self.last_code
            }
        };
        let word = FrameWord::Python { code, line }.pack();
        self.known.insert(frame.hash(), word);
        Some(word)
    }
}
