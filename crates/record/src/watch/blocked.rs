//! The stack of a thread that is blocked, read without stopping or waking it.
//!
//! `/proc` gives such a thread's stack and instruction pointers to its parent, with no privilege.
//! It does not give the frame pointer. Where a frame needs that, it is worked out from the function's
//! prologue, and believed only if it leads to a real call and on to the outermost frame.

use std::fs::File;
use std::os::unix::fs::FileExt;

use emberline_capture::{FrameId, FrameKind, Location, ProcessId, StackId, ThreadId, Writer};
use emberline_perf::{Converter, Task, Unwinding};
use emberline_symbols::{Resolved, StackPath};
use emberline_unwind::arch::{self, FP, Registers};
use emberline_unwind::local::FrameWord;
use emberline_unwind::python::{self, Interpreter, Item, PythonFrame, Runtime};
use emberline_unwind::{Memory, NativeFrame, Walker};
use foldhash::HashMap;

use super::remote::Remote;
use crate::Recording;

/// How far above a frame of unknown size its end is looked for.
const MOST_SEARCHED: u64 = 16 << 10;
const MOST_CACHED_FRAMES: usize = 1 << 18;

#[derive(Default)]
pub(super) struct BlockedStacks {
    walker: Walker,
    python_frames: HashMap<(ProcessId, u64), Option<FrameId>>,
}

/// What `/proc` says of a thread.
pub(super) enum State {
    Running,
    /// With its registers, if we may see them.
    Blocked(Option<(u64, u64)>),
}

/// A running thread will be asked again soon, so its file is `kept`. Opening costs more than reading.
pub(super) fn state(task: Task, kept: &mut Option<File>) -> Option<State> {
    let open = |file: &str| File::open(format!("/proc/{}/task/{}/{file}", task.pid, task.tid)).ok();
    let read = |file: &File| {
        let mut bytes = [0; 512];
        let length = file.read_at(&mut bytes, 0).ok()?;
        Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
    };
    let file = kept.take().or_else(|| open("syscall"));
    let Some(call) = file.as_ref().and_then(read) else {
        let is_running = read(&open("stat")?)?.rsplit_once(") ")?.1.starts_with('R');
        return Some(if is_running { State::Running } else { State::Blocked(None) });
    };
    let mut numbers = call
        .split_whitespace()
        .rev()
        .map(|text| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok());
    Some(match (numbers.next().flatten(), numbers.next().flatten()) {
        (Some(0), _) => return None,
        (Some(ip), Some(sp)) => State::Blocked(Some((ip, sp))),
        _ => {
            *kept = file;
            State::Running
        }
    })
}

#[derive(Clone, Copy)]
enum Frame {
    Native(u64),
    Python(FrameId),
}

impl BlockedStacks {
    /// The stack of `thread`, and whether it is whole. `python_state` remembers its Python side.
    pub fn read(
        &mut self,
        thread: ThreadId,
        (ip, sp): (u64, u64),
        python: Option<Runtime>,
        python_state: &mut u64,
        recording: &mut Recording,
    ) -> (StackId, bool) {
        let Recording { writer, converter, .. } = recording;
        let process = converter.tasks.process_of(thread);
        let memory = &mut Remote::new(converter.tasks.pid(process));
        let (catalog, space) = (&mut converter.catalog, converter.tasks.space(process));
        // The pointer is past the system call, which may be the last instruction of its function.
        self.walk(
            &mut Unwinding { catalog, space, memory },
            Registers::at(ip.saturating_sub(1), sp),
        );
        let native: Vec<NativeFrame> = self.walker.frames().collect();
        let top = native.first().filter(|_| self.walker.is_complete()).map_or(sp, |frame| frame.sp);
        let interpreter = python.and_then(|runtime| Interpreter::new(runtime, memory));
        let mut items = Vec::new();
        if let Some(interpreter) = interpreter {
            let found = python_items(&interpreter, sp..top, python_state, memory).into_iter();
            items.extend(found.filter_map(|item| {
                item.try_map(|frame| {
                    self.python_frame(process, &interpreter, frame, memory, writer)
                        .map(Frame::Python)
                })
            }));
        }
        let gap =
            (!self.walker.is_complete()).then_some(Frame::Native(FrameWord::Truncated.pack()));
        let native = native.iter().map(|frame| (frame.sp, Frame::Native(frame.address)));
        let mut path = StackPath::default();
        python::interleave(gap, native, &items, |frame| {
            let frame = match frame {
                Frame::Native(word) => Converter::resolve(catalog, space, word, writer),
                Frame::Python(frame) => Resolved::Frame(frame),
            };
            path.push(0, frame, writer);
        });
        (path.sampled_stack(writer), self.walker.is_complete())
    }

    fn walk(&mut self, target: &mut Unwinding<Remote>, registers: Registers) -> Option<()> {
        self.walker.forget();
        self.walker.walk(target, &registers);
        let stuck = self.walker.frames().next().filter(|_| !self.walker.is_complete())?;
        let function = target.catalog.function_start(target.space, stuck.address)?;
        let likely = arch::likely_frame_sizes(&target.memory.bytes::<64>(function)?)
            .map(|size| (size, false));
        for (size, must_call_directly) in
            likely.chain((0..MOST_SEARCHED).step_by(8).map(|size| (size, true)))
        {
            let frame_pointer = stuck.sp.wrapping_add(size);
            let return_address = target
                .word(frame_pointer.wrapping_add(8))
                .filter(|&address| target.space.find(address).is_some());
            let call = return_address.and_then(|address| {
                Some((address, arch::preceding_call(target.memory.bytes(address - 8)?)?))
            });
            let Some((address, distance)) = call else { continue };
            if !must_call_directly
                || distance
                    .is_some_and(|distance| address.wrapping_add_signed(distance) == function)
            {
                let mut guess = registers;
                guess.set(FP, Some(frame_pointer));
                self.walker.walk(target, &guess);
                if self.walker.is_complete() {
                    return Some(());
                }
            }
        }
        self.walker.walk(target, &registers);
        None
    }

    fn python_frame(
        &mut self,
        process: ProcessId,
        interpreter: &Interpreter,
        frame: PythonFrame,
        memory: &mut Remote,
        writer: &mut Writer,
    ) -> Option<FrameId> {
        if self.python_frames.len() >= MOST_CACHED_FRAMES {
            self.python_frames.clear();
        }
        *self.python_frames.entry((process, frame.hash())).or_insert_with(|| {
            let mut room = [0; python::TEXT_BYTES];
            let (line, (function, file)) =
                (interpreter.line(frame, memory)?, interpreter.names(frame, memory, &mut room)?);
            let location =
                Location { function: writer.name(function), file: writer.name(file), line };
            Some(writer.frame_at(FrameKind::Python, location))
        })
    }
}

/// The frames of the thread state whose evaluator runs on the `stack`. `known` is tried first.
fn python_items(
    interpreter: &Interpreter,
    stack: std::ops::Range<u64>,
    known: &mut u64,
    memory: &mut Remote,
) -> Vec<Item<PythonFrame>> {
    let items_of = |state: u64, memory: &mut Remote| {
        let mut items = Vec::new();
        interpreter.walk(state, python::MOST_FRAMES, memory, |_, item, _| items.push(item));
        items
            .iter()
            .any(|item| matches!(item, Item::Entry(address) if stack.contains(address)))
            .then_some((state, items))
    };
    let found = items_of(*known, memory).or_else(|| {
        interpreter.threads(memory).into_iter().find_map(|state| items_of(state, memory))
    });
    let Some((state, items)) = found else { return Vec::new() };
    *known = state;
    items
}
