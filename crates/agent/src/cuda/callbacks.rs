//! The driver calls that CUPTI tells us of. The runtime interface goes through these too.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};

use emberline_capture::SpanKind;
use emberline_channel::{Origin, monotonic};

use super::launches::Launched;
use super::{Functions, Handle, TRACER, Tracer, exact, graphs, launches, memory};
use crate::gpu;
use crate::thread::own_work;

/// `CUpti_CallbackDomain`.
const DRIVER: u32 = 1;
const RESOURCE: u32 = 3;
/// `CUpti_CallbackIdResource`.
const CONTEXT_ENDING: u32 = 2;
const MODULE_LOADED: u32 = 6;
const NODE_CREATED: u32 = 13;
const NODE_CLONED: u32 = 20;

const MOST_CALLS: u32 = 2000;
/// An asynchronous copy that takes this long has waited, as one to pageable memory does.
const BLOCKING_COPY: u64 = 50_000;

pub type Callback = unsafe extern "C" fn(Handle, u32, u32, *const c_void);

/// `CUpti_CallbackData`.
#[repr(C)]
pub struct Call {
    is_exit: u32,
    pub function: *const c_char,
    /// The call's arguments, as a structure.
    pub arguments: *const u64,
    status: *const u32,
    /// A launched kernel's mangled name.
    pub symbol: *const c_char,
    pub context: Handle,
    _context_id: u32,
    /// Ours, from the call's entry to its exit.
    start: *mut u64,
    pub correlation: u32,
}

/// `CUpti_ResourceData`.
#[repr(C)]
struct Resource {
    context: Handle,
    _stream: Handle,
    description: *const c_void,
}

/// `CUpti_ModuleResourceData`.
#[repr(C)]
struct Module {
    _id: u32,
    length: usize,
    bytes: *const u8,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Launch(Launched),
    /// A copy, and whether it returns only when it is done.
    Copy(bool),
    Wait,
    Memory(memory::Action),
    Window(bool),
    /// Something that bears on which kernels can run alone.
    Concurrency(exact::Event),
}

impl Role {
    /// Whether it is followed outside the windows too.
    fn is_lasting(self) -> bool {
        matches!(self, Self::Memory(_) | Self::Window(_) | Self::Concurrency(_))
    }
}

/// The role and the name of each call, by CUPTI's id for it. Names do not change with versions.
pub struct Calls(Vec<Option<(Role, &'static str)>>);

emberline_unwind::thread_slot! {
    /// The origin of the call that this thread is in.
    unsafe fn call_origin() -> &Cell<Origin>
}

fn role(name: &str) -> Option<Role> {
    Some(match name {
        "cuLaunchKernel" | "cuLaunchKernelEx" | "cuLaunchCooperativeKernel" => {
            Role::Launch(Launched::Kernel)
        }
        "cuGraphLaunch" => Role::Launch(Launched::Graph),
        "cuCtxSynchronize" | "cuStreamSynchronize" | "cuEventSynchronize" => Role::Wait,
        "cuProfilerStart" | "cuProfilerStop" => Role::Window(name.ends_with("Start")),
        _ if name.starts_with("cuMemcpy") => {
            Role::Copy(!name.contains("Async") && !name.contains("DtoD"))
        }
        _ if name.starts_with("cuMemset") => Role::Launch(Launched::Copy),
        _ => match exact::Event::of(name).filter(|_| gpu::exact_counting().is_some()) {
            Some(event) => Role::Concurrency(event),
            None => Role::Memory(memory::Action::of(name)?),
        },
    })
}

impl Calls {
    pub fn new(cupti: &Functions) -> Self {
        let describe = |id| {
            let mut name = std::ptr::null();
            // SAFETY: on success, the name is a C string that lasts.
            let name = unsafe {
                ((cupti.cuptiGetCallbackName)(DRIVER, id, &mut name) == 0 && !name.is_null())
                    .then(|| CStr::from_ptr(name))
            }?;
            let name = name.to_str().ok()?.split('_').next()?;
            Some((role(name)?, name))
        };
        Self((0..MOST_CALLS).map(describe).collect())
    }

    /// Those that are followed outside the windows too.
    pub fn enable_lasting(&self, tracer: &Tracer) {
        self.enable(tracer, true, Role::is_lasting);
        // SAFETY: the subscription is ours.
        _ = [CONTEXT_ENDING, MODULE_LOADED, NODE_CREATED, NODE_CLONED].map(|id| unsafe {
            (tracer.cupti.cuptiEnableCallback)(1, tracer.subscriber, RESOURCE, id)
        });
    }

    pub fn enable_tracing(&self, tracer: &Tracer, is_on: bool) {
        self.enable(tracer, is_on, |role| !role.is_lasting());
    }

    fn enable(&self, tracer: &Tracer, is_on: bool, wanted: impl Fn(Role) -> bool) {
        for (_, id) in
            self.0.iter().zip(0..).filter(|(call, _)| call.is_some_and(|(role, _)| wanted(role)))
        {
            // SAFETY: the subscription is ours.
            unsafe {
                (tracer.cupti.cuptiEnableCallback)(is_on.into(), tracer.subscriber, DRIVER, id)
            };
        }
    }
}

pub unsafe extern "C" fn callback(_: Handle, domain: u32, id: u32, data: *const c_void) {
    let Some(tracer) = TRACER.get() else { return };
    // SAFETY: the domain and the id say what the data is.
    unsafe {
        match (domain, tracer.calls.0.get(id as usize)) {
            (DRIVER, Some(&Some((role, name)))) => {
                let call: &Call = &*data.cast();
                match call.is_exit {
                    0 => _ = own_work(|| on_entry(tracer, role, name, call)),
                    _ if has_simply_launched(tracer, role, call) => {}
                    _ => _ = own_work(|| on_exit(tracer, role, name, call)),
                }
            }
            (RESOURCE, _) => _ = own_work(|| on_resource(tracer, id, &*data.cast())),
            _ => {}
        }
    }
}

/// A driver runs so much code between two launches that each line of ours misses the cache. So all
/// that a usual launch does not need is kept out of the way.
#[inline(always)]
unsafe fn on_entry(tracer: &'static Tracer, role: Role, name: &'static str, call: &Call) {
    graphs::begin_call();
    let what = match role {
        Role::Launch(what) => Some(what),
        Role::Copy(_) => Some(Launched::Copy),
        Role::Wait => None,
        // SAFETY: as the caller promises.
        _ => return unsafe { on_rare_entry(tracer, role, call) },
    };
    let (now, origin) = (monotonic(), gpu::origin());
    call_origin().set(origin);
    // SAFETY: CUPTI gives this word to the subscriber.
    unsafe { *call.start = now };
    let Some(what) = what else { return };
    launches::add(call.correlation, what, origin, now);
    if let Some(exact) = tracer.exact.as_ref().filter(|_| what != Launched::Copy) {
        std::hint::cold_path();
        // SAFETY: the call is the launch that its name says.
        unsafe { exact.before_launch(tracer, what, name, call, origin) };
    }
}

#[cold]
unsafe fn on_rare_entry(tracer: &'static Tracer, role: Role, call: &Call) {
    // SAFETY: the arguments are those of the call that the role stands for.
    unsafe {
        match (role, &tracer.exact) {
            (Role::Memory(action), _) => memory::before(action, call),
            (Role::Concurrency(event), Some(exact)) => exact.before_event(tracer, event, call),
            _ => {}
        }
    }
}

/// Whether a call that returns leaves nothing to be done.
#[inline(always)]
unsafe fn has_simply_launched(tracer: &Tracer, role: Role, call: &Call) -> bool {
    matches!(role, Role::Launch(_)) && tracer.exact.is_none()
        // SAFETY: the call is at its exit.
        && unsafe { has_worked(call) }
}

/// Whether a launch or a copy, at its exit, has given the GPU work.
#[inline(always)]
unsafe fn has_worked(call: &Call) -> bool {
    // SAFETY: at its exit, a call has a status.
    unsafe { *call.status == 0 && !graphs::call_was_captured() }
}

#[cold]
unsafe fn on_exit(tracer: &'static Tracer, role: Role, name: &'static str, call: &Call) {
    // SAFETY: at its exit, a call has a status.
    let (status, start) = unsafe { (*call.status, *call.start) };
    match (&tracer.exact, role) {
        (Some(exact), Role::Launch(_)) => exact.after_launch(tracer, status == 0),
        (Some(exact), Role::Concurrency(event)) => exact.after_event(event, status == 0),
        _ => {}
    }
    match role {
        // SAFETY: as above.
        Role::Launch(_) | Role::Copy(_) if unsafe { !has_worked(call) } => {
            launches::cancel(call.correlation)
        }
        Role::Launch(_) | Role::Concurrency(_) => {}
        Role::Copy(_) | Role::Wait => {
            let end = monotonic();
            // A window may have opened during the call, whose entry we then did not see.
            if start != 0
                && start <= end
                && (role != Role::Copy(false) || end - start > BLOCKING_COPY)
            {
                gpu::thread_span(SpanKind::Wait, name, call_origin().get(), (start, end), 0);
            }
        }
        // SAFETY: as above.
        Role::Memory(action) => unsafe { memory::after(tracer, action, call, status) },
        Role::Window(is_open) => {
            gpu::program_sets_window(is_open);
            tracer.follow_window();
        }
    }
}

#[cold]
unsafe fn on_resource(tracer: &Tracer, id: u32, &Resource { context, description, .. }: &Resource) {
    // SAFETY: the id says what is described.
    unsafe {
        match id {
            CONTEXT_ENDING => {
                tracer.exact.iter().for_each(|exact| exact.end_context(tracer, context))
            }
            MODULE_LOADED => {
                let module = &*description.cast::<Module>();
                gpu::save_module(
                    gpu_timer::engine::slice(module.bytes, module.length as u32),
                    "cubin",
                );
            }
            NODE_CREATED | NODE_CLONED => {
                graphs::node_made(tracer, &*description.cast(), id == NODE_CLONED)
            }
            _ => {}
        }
    }
}
