//! Follows processes through their records, and turns samples into stacks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use emberline_capture::{FrameId, FrameKind, ProcessId, StackId, ThreadId, Time, Writer};
use emberline_symbols::{Catalog, Mapping, ModuleFile, Placement, Resolved, StackPath};
use emberline_unwind::arch::{Registers, SP};
use emberline_unwind::local::FrameWord;
use emberline_unwind::{Memory, Walker};
use foldhash::HashMap;
use perf_event_open_sys::bindings as sys;

use crate::{Format, Mmap, Record, SampleRecord, Task, Tasks, Unwinding, Words};

/// What a record came to.
pub enum Converted {
    /// A sample, whose kernel frames are in [`Converter::kernel_frames`].
    Sample(Observed),
    /// A thread has ended.
    ThreadEnded(ThreadId),
    /// Nothing that the caller needs to act on.
    Nothing,
}

/// A sample with its stack.
#[derive(Clone, Copy, Debug)]
pub struct Observed {
    /// Whose it is.
    pub thread: ThreadId,
    /// The stack in user space.
    pub user_stack: StackId,
    /// Whether that lacks its outer frames.
    pub is_truncated: bool,
}

/// What is kept of a thread's previous sample.
#[derive(Default)]
struct History {
    walker: Walker,
    path: StackPath,
    /// The value of [`Converter::remappings`] then.
    remappings: u64,
}

/// The state of the machine, as far as its records have told.
pub struct Converter {
    /// The processes and threads.
    pub tasks: Tasks,
    /// Their binaries.
    pub catalog: Catalog,
    histories: HashMap<ThreadId, History>,
    /// Counts the times that code has been replaced by other code.
    remappings: u64,
    user_addresses: Vec<u64>,
    kernel_frames: Vec<FrameId>,
}

struct StackCopy<'a> {
    start: u64,
    words: Words<'a>,
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        self.words.get((address.wrapping_sub(self.start) / 8) as usize)
    }
}

impl Converter {
    /// One that knows no process yet.
    pub fn new(catalog: Catalog) -> Self {
        let (tasks, histories, user_addresses, kernel_frames) = Default::default();
        Self { tasks, catalog, histories, remappings: 0, user_addresses, kernel_frames }
    }

    /// Takes the next record in order of time.
    pub fn convert(
        &mut self,
        time: Time,
        record: &Record,
        format: &Format,
        writer: &mut Writer,
    ) -> Converted {
        match *record {
            Record::Sample(ref sample) => {
                return Converted::Sample(self.sample(sample, format, writer));
            }
            Record::Mmap(ref mapping) if mapping.pid != u32::MAX => {
                let process = self.tasks.ensure_process(mapping.pid, writer);
                self.map(process, mapping, writer);
            }
            Record::Name { task, name, is_exec } => {
                self.name(time, task, &String::from_utf8_lossy(name), is_exec, writer)
            }
            Record::Fork { task, parent } => self.fork(time, task, parent, writer),
            Record::Exit(task) => {
                if let Some(thread) = self.find(task) {
                    self.histories.remove(&thread);
                    return Converted::ThreadEnded(thread);
                }
            }
            Record::Lost(count) => writer.loss("lost-samples", count),
            Record::Throttle => writer.loss("throttled-samples", 1),
            Record::Mmap(_) | Record::Other => {}
        }
        Converted::Nothing
    }

    /// The kernel frames of the latest sample, from the outermost inwards.
    pub fn kernel_frames(&self) -> &[FrameId] {
        &self.kernel_frames
    }

    /// The frame for a native address or the mark of truncation, packed as a [`FrameWord`].
    #[inline]
    pub fn resolve(
        catalog: &mut Catalog,
        space: &mut emberline_symbols::AddressSpace,
        word: u64,
        writer: &mut Writer,
    ) -> Resolved {
        match FrameWord::unpack(word) {
            FrameWord::Truncated => {
                Resolved::Frame(writer.named_frame(FrameKind::Marker, "[truncated]"))
            }
            _ => catalog.resolve(space, word, writer),
        }
    }

    fn find(&self, task: Task) -> Option<ThreadId> {
        self.tasks.find_thread(self.tasks.process(task.pid)?, task.tid)
    }

    fn name(&mut self, time: Time, task: Task, name: &str, is_exec: bool, writer: &mut Writer) {
        if is_exec && let Some(thread) = self.find(task) {
            self.histories.remove(&thread);
        }
        let process = match self.tasks.process(task.pid).filter(|_| !is_exec) {
            Some(process) => process,
            None => {
                self.tasks.start_process(task.pid, if is_exec { time } else { 0 }, name, writer)
            }
        };
        let thread = self.tasks.thread(process, task.tid, writer);
        self.tasks.name_thread(thread, name, writer);
    }

    fn fork(&mut self, time: Time, task: Task, parent: Task, writer: &mut Writer) {
        let parent_process = self.tasks.ensure_process(parent.pid, writer);
        let name = self.find(parent).map(|thread| self.tasks.thread_name(thread));
        let name = name.unwrap_or(self.tasks.process_name(parent_process)).to_owned();
        let mut process = parent_process;
        if task.pid != parent.pid {
            let program = self.tasks.process_name(parent_process).to_owned();
            process = self.tasks.start_process(task.pid, time, &program, writer);
            *self.tasks.space(process) = self.tasks.space(parent_process).fork(process, task.pid);
        }
        self.tasks.start_thread(process, task.tid, &name, writer);
    }

    pub(crate) fn map(&mut self, process: ProcessId, mapping: &Mmap, writer: &mut Writer) {
        let name = mapping.path.strip_suffix(b" (deleted)").unwrap_or(mapping.path);
        let path = Path::new(OsStr::from_bytes(name));
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        if file_name.starts_with("jit-") && file_name.ends_with(".dump") {
            return self.catalog.follow_jitdump(self.tasks.space(process), path);
        }
        let is_anonymous = ["//anon", "/dev/zero", "/anon_hugepage"]
            .iter()
            .any(|start| name.starts_with(start.as_bytes()))
            || (name.starts_with(b"/memfd:") && mapping.build_id.is_empty());
        let module = (name == b"[vdso]" || (path.is_absolute() && !is_anonymous)).then(|| {
            let Mmap { build_id, inode, pid, .. } = *mapping;
            self.tasks.restore_name(process, &file_name, writer);
            self.catalog.module(ModuleFile { path, build_id, inode, pid })
        });
        let offset = if name == b"[vdso]" { 0 } else { mapping.offset };
        let placement = Placement::FileAt(mapping.start.wrapping_sub(offset));
        let mapping = Mapping { start: mapping.start, end: mapping.end, module, placement };
        self.remappings += u64::from(self.tasks.space(process).insert(mapping));
    }

    fn sample(&mut self, sample: &SampleRecord, format: &Format, writer: &mut Writer) -> Observed {
        self.read_addresses(sample, writer);
        let process = self.tasks.ensure_process(sample.task.pid, writer);
        let thread = self.tasks.thread(process, sample.task.tid, writer);
        let history = self.histories.entry(thread).or_default();
        if std::mem::replace(&mut history.remappings, self.remappings) != self.remappings {
            history.walker.forget();
            history.path.truncate(0);
        }
        let (catalog, space) = (&mut self.catalog, self.tasks.space(process));
        let registers =
            Registers::from_perf(format.sample_regs_user, |index| sample.registers.get(index));
        let mut is_truncated = false;
        if let Some(start) = registers.get(SP).filter(|_| !sample.stack.0.is_empty()) {
            let memory = &mut StackCopy { start, words: sample.stack };
            history.walker.walk(&mut Unwinding { catalog, space, memory }, &registers);
            is_truncated = !history.walker.is_complete();
            let mark = is_truncated.then(|| FrameWord::Truncated.pack());
            let words = mark.into_iter().chain(history.walker.frames().map(|frame| frame.address));
            history
                .path
                .replace(words, writer, |word, writer| Self::resolve(catalog, space, word, writer));
        } else {
            let addresses = self.user_addresses.iter().rev().copied();
            history.path.replace(addresses, writer, |address, writer| {
                catalog.resolve(space, address, writer)
            });
        }
        Observed { thread, user_stack: history.path.sampled_stack(writer), is_truncated }
    }

    /// Sorts the addresses that the sample itself lists into the kernel's and the user's.
    fn read_addresses(&mut self, sample: &SampleRecord, writer: &mut Writer) {
        self.user_addresses.clear();
        self.kernel_frames.clear();
        let (mut in_kernel, mut is_innermost) = (sample.in_kernel, true);
        let has_chain = sample.callchain.iter().any(|address| address < sys::PERF_CONTEXT_MAX);
        for address in sample.callchain.iter().chain((!has_chain).then_some(sys::PERF_CONTEXT_MAX))
        {
            let address = match address {
                sys::PERF_CONTEXT_MAX => {
                    in_kernel = sample.in_kernel;
                    sample.ip
                }
                _ if address > sys::PERF_CONTEXT_MAX => {
                    let is_user =
                        matches!(address, sys::PERF_CONTEXT_USER | sys::PERF_CONTEXT_GUEST_USER);
                    (in_kernel, is_innermost) = (!is_user, true);
                    continue;
                }
                0 => continue,
                _ => address - u64::from(!is_innermost),
            };
            is_innermost = false;
            if in_kernel {
                self.kernel_frames.push(self.catalog.kernel_frame(address, writer));
            } else {
                self.user_addresses.push(address);
            }
        }
        self.kernel_frames.reverse();
        if !sample.calls.0.is_empty() {
            self.user_addresses.truncate(1);
            if self.user_addresses.is_empty() {
                self.user_addresses.extend(sample.calls.get(1));
            }
            self.user_addresses.extend(sample.calls.iter().step_by(3));
        }
    }
}
