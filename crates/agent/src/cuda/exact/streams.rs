//! What the program's streams are doing, as far as it decides whether a kernel may run alone.
//!
//! A kernel that waits for another, or for the host, would hang if it were run alone. So none is until
//! it has been seen to finish by itself, and every wait of ours has a limit.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use emberline_counters::library::Library;
use foldhash::HashSet;

use super::super::Handle;
use crate::gpu::lock;

/// The longest that we wait for work which may be waiting for the program.
const PATIENCE: Duration = Duration::from_millis(200);
/// Waiting in vain counts two, and finding all idle takes one off. At this count, we only look.
const MOST_TIMEOUTS: u32 = 10;
/// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
pub const LEGACY: usize = 1;
pub const PER_THREAD: usize = 2;
const NON_BLOCKING: u32 = 1;
const NOT_READY: u32 = 600;

emberline_counters::functions! {
    pub struct Driver {
        fn cuStreamQuery(usize);
        fn cuCtxPushCurrent_v2(Handle);
        fn cuCtxPopCurrent_v2(&mut Handle);
    }
}

/// A call that changes what may run together.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    CreateStream,
    DestroyStream,
    BeginCapture,
    EndCapture,
    /// Memory is shared with another GPU or process.
    Share,
}

impl Event {
    pub fn of(call: &str) -> Option<Self> {
        Some(match call {
            "cuStreamCreate" | "cuStreamCreateWithPriority" => Self::CreateStream,
            "cuStreamDestroy" => Self::DestroyStream,
            "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" => Self::BeginCapture,
            "cuStreamEndCapture" => Self::EndCapture,
            "cuIpcGetMemHandle"
            | "cuIpcOpenMemHandle"
            | "cuCtxEnablePeerAccess"
            | "cuMemExportToShareableHandle"
            | "cuMemImportFromShareableHandle"
            | "cuGreenCtxStreamCreate"
            | "cuMemHostGetDevicePointer" => Self::Share,
            _ => return None,
        })
    }
}

pub struct Streams {
    pub driver: Driver,
    /// Contexts and streams that have had launches since they were last seen idle.
    busy: Mutex<HashSet<(usize, usize)>>,
    created: AtomicU32,
    /// Whether the program has anything that could run beside a kernel and talk to it.
    has_company: AtomicBool,
    captures: AtomicU32,
    timeouts: AtomicU32,
}

impl Streams {
    pub fn new() -> Option<Self> {
        let (busy, created, has_company, captures, timeouts) = Default::default();
        Some(Self {
            driver: Driver::load(Library::loaded("libcuda.so.1")?)?,
            busy,
            created,
            has_company,
            captures,
            timeouts,
        })
    }

    /// `arguments` are the first two of the call.
    pub fn before(&self, event: Event, arguments: impl Fn(usize) -> u64) {
        match event {
            // One stream that synchronises with the default one still leaves a single order of work.
            Event::CreateStream
                if self.created.fetch_add(1, SeqCst) == 0
                    && arguments(1) as u32 & NON_BLOCKING == 0 => {}
            Event::CreateStream | Event::Share => self.has_company.store(true, SeqCst),
            Event::DestroyStream => {
                lock(&self.busy).retain(|&(_, stream)| stream as u64 != arguments(0))
            }
            Event::BeginCapture => _ = self.captures.fetch_add(1, SeqCst),
            Event::EndCapture => {}
        }
    }

    pub fn after(&self, event: Event, has_succeeded: bool) {
        if event == Event::EndCapture || (event == Event::BeginCapture && !has_succeeded) {
            _ = self.captures.try_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        }
    }

    /// Whether a graph is being captured, which any call of ours could spoil.
    pub fn is_capturing(&self) -> bool {
        self.captures.load(SeqCst) > 0
    }

    /// Whether no kernel can be waiting for another.
    pub fn is_sequential(&self) -> bool {
        !self.has_company.load(SeqCst)
    }

    /// Says that a launch is about to be made there.
    pub fn note_stream(&self, context: Handle, stream: usize) {
        if stream == PER_THREAD || lock(&self.busy).iter().any(|other| other.0 != context.addr()) {
            self.has_company.store(true, SeqCst);
        }
    }

    /// Says that it is being made.
    pub fn add_launch(&self, context: Handle, stream: usize) {
        lock(&self.busy).insert((context.addr(), stream));
    }

    /// Waits a little for all work of the current context, and tells whether it has finished.
    pub fn settle(&self, context: Handle) -> bool {
        let (start, timeouts) = (Instant::now(), self.timeouts.load(SeqCst));
        loop {
            let mut busy = lock(&self.busy);
            busy.retain(|&(owner, stream)| {
                owner != context.addr()
                    // SAFETY: a stream is taken out of the set before it is destroyed.
                    || unsafe { (self.driver.cuStreamQuery)(stream) } == NOT_READY
            });
            let is_idle = busy.iter().all(|other| other.0 != context.addr());
            if is_idle || start.elapsed() > PATIENCE || timeouts >= MOST_TIMEOUTS {
                self.timeouts.store(
                    if is_idle {
                        timeouts.saturating_sub(1)
                    } else {
                        MOST_TIMEOUTS.min(timeouts + 2)
                    },
                    SeqCst,
                );
                return is_idle;
            }
            drop(busy);
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    pub fn forget_context(&self, context: Handle) {
        lock(&self.busy).retain(|other| other.0 != context.addr());
    }
}
