//! Threads that name addresses, so that reading debug information never holds up a recording.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use emberline_capture::FrameId;
use foldhash::HashMap;

use crate::kernel::KernelSymbols;
use crate::namer::Namer;
use crate::{Binary, Symbol};

/// Addresses of one module.
pub(crate) struct Job {
    pub module: usize,
    /// `None` is the kernel.
    pub binary: Option<(Arc<Binary>, PathBuf)>,
    pub addresses: Vec<(FrameId, u64)>,
}

/// A job's module, and the symbols of each of its frames. There are none if the file was unusable.
pub(crate) type Answer = (usize, Vec<(FrameId, Vec<Symbol>)>);

pub(crate) struct Workers {
    /// A module always goes to the same worker, which keeps its debug information.
    queues: Vec<Option<Sender<Job>>>,
    assigned: HashMap<usize, usize>,
    answer: Sender<Answer>,
    answers: Receiver<Answer>,
    unanswered: usize,
}

impl Default for Workers {
    fn default() -> Self {
        let (answer, answers) = channel();
        Self { queues: Vec::new(), assigned: HashMap::default(), answer, answers, unanswered: 0 }
    }
}

impl Workers {
    pub fn submit(&mut self, job: Job) {
        const MOST_WORKERS: usize = 6;
        if self.queues.is_empty() {
            let cpus = std::thread::available_parallelism().map_or(1, usize::from);
            self.queues.resize_with(cpus.min(MOST_WORKERS), || None);
        }
        let next = self.assigned.len() % self.queues.len();
        let queue = &mut self.queues[*self.assigned.entry(job.module).or_insert(next)];
        let queue = queue.get_or_insert_with(|| {
            let ((queue, jobs), answer) = (channel(), self.answer.clone());
            // If no thread can be had, sending fails, and the frames keep their addresses.
            let builder = std::thread::Builder::new().name("symbols".into()).stack_size(32 << 20);
            drop(builder.spawn(move || work(&jobs, &answer)));
            queue
        });
        self.unanswered += usize::from(queue.send(job).is_ok());
    }

    /// The next answer, if one is ready or, with `wait`, still to come.
    pub fn answer(&mut self, wait: bool) -> Option<Answer> {
        self.unanswered.checked_sub(1)?;
        let answer = if wait { self.answers.recv().ok() } else { self.answers.try_recv().ok() }?;
        self.unanswered -= 1;
        Some(answer)
    }
}

fn work(jobs: &Receiver<Job>, answer: &Sender<Answer>) {
    let mut namers = HashMap::default();
    let kernel = std::cell::LazyCell::new(KernelSymbols::load);
    for job in jobs {
        let mut symbols = |address| match &job.binary {
            Some((binary, path)) => namers
                .entry(job.module)
                .or_insert_with(|| Namer::new(binary.clone(), path))
                .symbols(address),
            None => kernel
                .as_ref()
                .and_then(|kernel| kernel.name(address))
                .map(Symbol::named)
                .into_iter()
                .collect(),
        };
        let mut is_usable = !job.binary.as_ref().is_some_and(|(binary, _)| binary.is_stale());
        let frames = job.addresses.iter().map(|&(frame, address)| {
            // A parser that panics on one odd file must not cost the recording.
            let found = is_usable
                .then(|| catch_unwind(AssertUnwindSafe(|| symbols(address))).ok())
                .flatten();
            is_usable = found.is_some();
            (frame, found.unwrap_or_default())
        });
        if answer.send((job.module, frames.collect())).is_err() {
            break;
        }
    }
}
