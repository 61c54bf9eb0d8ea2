//! CUDA, through CUPTI: callbacks give each launch its stack, and activity records give it its times.

mod callbacks;
mod exact;
mod graphs;
mod handover;
mod launches;
mod memory;
mod nvtx;
mod records;

use std::ffi::{c_char, c_void};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use emberline_capture::Time;
use emberline_channel::{Loss, monotonic};
use emberline_counters::cupti::{self, Device, Driver, activity};

use crate::gpu::{self, lock};
use crate::process;
use crate::thread::own_work;

/// How often our thread looks whether a window has opened or closed, and asks for finished records.
const WINDOW_INTERVAL: Duration = Duration::from_millis(5);
const FLUSH_INTERVAL: Time = 250_000_000;
const FLUSH_EVEN_IF_UNFINISHED: u32 = 1;
const MOST_DEVICES: usize = 64;

type Handle = *mut c_void;

emberline_counters::functions! {
    struct Functions {
        fn cuptiSubscribe(&mut usize, callbacks::Callback, Handle);
        fn cuptiUnsubscribe(usize);
        fn cuptiEnableCallback(u32, usize, u32, u32);
        fn cuptiGetCallbackName(u32, u32, &mut *const c_char);
        fn cuptiGetDeviceId(Handle, &mut u32);
        fn cuptiGetGraphNodeId(Handle, &mut u64);
        fn cuptiActivityRegisterTimestampCallback(extern "C" fn() -> u64);
        fn cuptiActivityRegisterCallbacks(records::Request, records::Complete);
        fn cuptiActivityEnable(u32);
        fn cuptiActivityDisable(u32);
        fn cuptiActivityFlushAll(u32);
        fn cuptiActivityGetNextRecord(*mut u8, usize, &mut *const u32);
        fn cuptiActivityGetNumDroppedRecords(Handle, u32, &mut usize);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Outside a window: only memory and graphs are followed.
    Idle,
    Tracing,
    /// CUPTI is no longer ours, or the process is ending.
    Ended,
}

struct Tracer {
    cupti: Functions,
    subscriber: usize,
    calls: callbacks::Calls,
    exact: Option<exact::Exact>,
    state: Mutex<State>,
    pid: u32,
}

static TRACER: OnceLock<Tracer> = OnceLock::new();

/// The recorder's id of the GPU with this ordinal, and what the driver says of it.
fn device(ordinal: u32) -> Option<&'static (u32, Device)> {
    static DEVICES: [OnceLock<Option<(u32, Device)>>; MOST_DEVICES] =
        [const { OnceLock::new() }; MOST_DEVICES];
    let describe = || {
        Driver::loaded()?
            .device(ordinal)
            .map(|device| (gpu::device(&device.name, Some(device.uuid)), device))
    };
    DEVICES.get(ordinal as usize)?.get_or_init(describe).as_ref()
}

/// The driver calls this as it starts, because `CUDA_INJECTION64_PATH` names us.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    if process::attached().is_some() {
        gpu::ORDINALS.get_or_init(|| |ordinal| device(ordinal).map(|&(id, _)| id));
        own_work(|| {
            start().inspect_err(|cause| {
                gpu::note(&format!("CUDA kernels were not recorded: {cause}."))
            })
        });
    }
    1
}

fn start() -> Result<(), String> {
    extern "C" fn now() -> u64 {
        monotonic()
    }
    extern "C" fn finish() {
        own_work(|| TRACER.get().map(Tracer::end));
    }
    if handover::program_has_cupti() {
        return Err("the program uses CUPTI itself".into());
    }
    let found = cupti::find(Driver::loaded().ok_or(cupti::MISSING)?.major_version(), None)?;
    let cupti = Functions::load(found.0).ok_or(cupti::MISSING)?;
    let mut subscriber = 0;
    // SAFETY: the callbacks have the types that CUPTI calls them by.
    unsafe {
        let check = |status| {
            if status == 0 {
                Ok(())
            } else {
                Err(format!(
                    "CUPTI refused with error {status}, as it does beside another profiler"
                ))
            }
        };
        check((cupti.cuptiSubscribe)(&mut subscriber, callbacks::callback, std::ptr::null_mut()))?;
        check((cupti.cuptiActivityRegisterTimestampCallback)(now))?;
        check((cupti.cuptiActivityRegisterCallbacks)(records::request, records::complete))?;
    }
    let calls = callbacks::Calls::new(&cupti);
    let tracer = TRACER.get_or_init(|| Tracer {
        cupti,
        subscriber,
        calls,
        exact: gpu::exact_counting()
            .and_then(|counting| exact::Exact::new(counting, cupti::Profiling::new(&found))),
        state: Mutex::new(State::Idle),
        pid: std::process::id(),
    });
    tracer.calls.enable_lasting(tracer);
    tracer.follow_window();
    gpu::at_exit(finish);
    gpu::spawn("emberline-cuda", || tracer.keep_up())
        .map_err(|error| format!("no thread could be started ({error})"))
}

impl Tracer {
    /// Turns tracing on or off as the window asks. Off, launches cost nothing.
    fn follow_window(&self) {
        let mut state = lock(&self.state);
        match (*state, gpu::wants_kernels()) {
            (State::Idle, true) => *state = self.set_tracing(true),
            (State::Tracing, false) => *state = self.set_tracing(false),
            _ => {}
        }
    }

    /// Callbacks come first and go last, so that no traced launch lacks its stack.
    fn set_tracing(&self, is_on: bool) -> State {
        if is_on {
            self.calls.enable_tracing(self, true);
        } else if let Some(exact) = &self.exact {
            exact.set_on(self, false);
        }
        let switch =
            if is_on { self.cupti.cuptiActivityEnable } else { self.cupti.cuptiActivityDisable };
        if let Some(status) = activity::KINDS
            // SAFETY: the call takes no pointer.
            .map(|kind| unsafe { switch(kind) })
            .into_iter()
            .find(|&status| is_on && status != 0)
        {
            gpu::note(&format!(
                "Some CUDA work was not recorded: CUPTI refused with error {status}. It may be too old for this GPU."
            ));
        }
        if !is_on {
            self.calls.enable_tracing(self, false);
        } else if let Some(exact) = &self.exact {
            exact.set_on(self, true);
        }
        if is_on { State::Tracing } else { State::Idle }
    }

    fn keep_up(&self) {
        let mut flushed = monotonic();
        while *lock(&self.state) != State::Ended {
            std::thread::sleep(WINDOW_INTERVAL);
            self.follow_window();
            if monotonic() - flushed >= FLUSH_INTERVAL {
                let _not_ending = lock(&FLUSHING);
                if *lock(&self.state) != State::Ended {
                    self.flush(0);
                }
                flushed = monotonic();
            }
        }
    }

    fn flush(&self, flags: u32) {
        let mut dropped = 0;
        // SAFETY: the second call only writes the number.
        unsafe {
            (self.cupti.cuptiActivityFlushAll)(flags);
            (self.cupti.cuptiActivityGetNumDroppedRecords)(std::ptr::null_mut(), 0, &mut dropped);
        }
        gpu::count_loss(Loss::DroppedGpuRecords, dropped as u64);
    }

    /// Takes the last records, and lets go of CUPTI. Tells whether it was ours until now.
    fn end(&self) -> bool {
        if self.pid != std::process::id() {
            return false;
        }
        let _not_flushing = lock(&FLUSHING);
        let before = std::mem::replace(&mut *lock(&self.state), State::Ended);
        if before != State::Ended {
            self.exact.iter().for_each(|exact| exact.finish(self));
            self.flush(FLUSH_EVEN_IF_UNFINISHED);
            self.set_tracing(false);
            launches::forget_graph_launches();
            // SAFETY: the subscription is ours.
            unsafe { (self.cupti.cuptiUnsubscribe)(self.subscriber) };
        }
        before != State::Ended
    }
}

/// Keeps our thread out of CUPTI once the process has begun to take that apart.
static FLUSHING: Mutex<()> = Mutex::new(());
