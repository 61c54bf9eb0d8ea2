//! The processes and threads of a recording, by the ids that the kernel gives them.

use emberline_capture::{Id, Process, ProcessId, RunId, Thread, ThreadId, Time, Writer};
use emberline_symbols::AddressSpace;
use foldhash::HashMap;

use crate::Task;

/// The kernel cuts a task's name to this length.
const NAME_BYTES: usize = 15;

struct ProcessState {
    pid: u32,
    start: Time,
    /// The one that had the same pid before.
    predecessor: Option<ProcessId>,
    name: String,
    live_threads: u32,
    space: Option<Box<AddressSpace>>,
}

struct ThreadState {
    process: ProcessId,
    tid: u32,
    name: String,
    is_live: bool,
}

/// Defines processes and threads in a capture as they appear. No one else may define any.
#[derive(Default)]
pub struct Tasks {
    processes: Vec<ProcessState>,
    threads: Vec<ThreadState>,
    by_pid: HashMap<u32, ProcessId>,
    by_tid: HashMap<(ProcessId, u32), ThreadId>,
    started: Vec<ThreadId>,
}

impl Tasks {
    /// A new process, which takes the place of any other with its `pid`.
    pub fn start_process(
        &mut self,
        pid: u32,
        start: Time,
        name: &str,
        writer: &mut Writer,
    ) -> ProcessId {
        let row = Process { run: RunId::default(), pid, name: writer.name(name), rank: None };
        let process = writer.add_process(row);
        let predecessor = self.by_pid.insert(pid, process);
        if let Some(old) = predecessor {
            self.processes[old.index()].space = None;
        }
        self.processes.push(ProcessState {
            pid,
            start,
            predecessor,
            name: name.into(),
            live_threads: 0,
            space: None,
        });
        process
    }

    /// The latest process with this `pid`.
    pub fn process(&self, pid: u32) -> Option<ProcessId> {
        self.by_pid.get(&pid).copied()
    }

    /// The process that had this `pid` at `time`.
    pub fn process_at(&self, pid: u32, time: Time) -> Option<ProcessId> {
        let mut history =
            std::iter::successors(self.process(pid), |id| self.processes[id.index()].predecessor);
        history.find(|id| self.processes[id.index()].start <= time)
    }

    /// The latest process with this `pid`, which is defined if there is none.
    pub fn ensure_process(&mut self, pid: u32, writer: &mut Writer) -> ProcessId {
        self.process(pid)
            .unwrap_or_else(|| self.start_process(pid, 0, &format!(":{}", pid as i32), writer))
    }

    /// A new thread, which takes the place of any other with its `tid`.
    pub fn start_thread(
        &mut self,
        process: ProcessId,
        tid: u32,
        name: &str,
        writer: &mut Writer,
    ) -> ThreadId {
        let row = Thread { process, tid, name: writer.name(name) };
        let thread = writer.add_thread(row);
        self.by_tid.insert((process, tid), thread);
        self.threads.push(ThreadState { process, tid, name: name.into(), is_live: true });
        self.processes[process.index()].live_threads += 1;
        self.started.push(thread);
        thread
    }

    /// The thread of `process` with this `tid`, which is defined if there is none.
    #[inline]
    pub fn thread(&mut self, process: ProcessId, tid: u32, writer: &mut Writer) -> ThreadId {
        self.find_thread(process, tid).unwrap_or_else(|| {
            let name = self.process_name(process).to_owned();
            self.start_thread(process, tid, &name, writer)
        })
    }

    /// The thread of `process` with this `tid`.
    #[inline]
    pub fn find_thread(&self, process: ProcessId, tid: u32) -> Option<ThreadId> {
        self.by_tid.get(&(process, tid)).copied()
    }

    /// Takes the threads that have been defined since the last call.
    pub fn take_started(&mut self) -> Vec<ThreadId> {
        std::mem::take(&mut self.started)
    }

    /// Says that a thread has ended. Tells whether it was the last of its process.
    pub fn end_thread(&mut self, thread: ThreadId) -> bool {
        let state = &mut self.threads[thread.index()];
        let process = &mut self.processes[state.process.index()];
        process.live_threads -= u32::from(std::mem::take(&mut state.is_live));
        process.live_threads == 0
    }

    /// Frees what is known of a process's code.
    pub fn forget_code(&mut self, process: ProcessId) {
        self.processes[process.index()].space = None;
    }

    /// Gives a thread a new name.
    pub fn name_thread(&mut self, thread: ThreadId, name: &str, writer: &mut Writer) {
        let known = &mut self.threads[thread.index()].name;
        if known != name && !(name.len() == NAME_BYTES && known.starts_with(name)) {
            name.clone_into(known);
            writer.name_thread(thread, name);
        }
    }

    /// Gives a process a new name.
    pub fn name_process(&mut self, process: ProcessId, name: &str, writer: &mut Writer) {
        name.clone_into(&mut self.processes[process.index()].name);
        writer.name_process(process, name);
    }

    /// Replaces a process's name with `longer`, if it is just what the kernel left of that.
    pub fn restore_name(&mut self, process: ProcessId, longer: &str, writer: &mut Writer) {
        let name = self.process_name(process);
        if name.len() == NAME_BYTES && longer.len() > NAME_BYTES && longer.starts_with(name) {
            self.name_process(process, longer, writer);
        }
    }

    /// A process's name.
    pub fn process_name(&self, process: ProcessId) -> &str {
        &self.processes[process.index()].name
    }

    /// A thread's name.
    pub fn thread_name(&self, thread: ThreadId) -> &str {
        &self.threads[thread.index()].name
    }

    /// A thread's process.
    pub fn process_of(&self, thread: ThreadId) -> ProcessId {
        self.threads[thread.index()].process
    }

    /// The kernel's ids for a thread.
    pub fn task(&self, thread: ThreadId) -> Task {
        let state = &self.threads[thread.index()];
        Task { pid: self.pid(state.process), tid: state.tid }
    }

    /// The kernel's id for a process.
    pub fn pid(&self, process: ProcessId) -> u32 {
        self.processes[process.index()].pid
    }

    /// A process's code.
    #[inline]
    pub fn space(&mut self, process: ProcessId) -> &mut AddressSpace {
        let state = &mut self.processes[process.index()];
        state.space.get_or_insert_with(|| AddressSpace::new(process, state.pid).into())
    }
}
