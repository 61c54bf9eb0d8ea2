//! PyTorch's tensors, and the link from its backward pass to the code that asked for it.
//!
//! Its libraries call these functions of one another by name, so ours come first. Exceptions pass
//! through them, so they hold nothing that would have to be undone.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};

use emberline_capture::PoolKind;
use emberline_channel::{Message, Origin, Step};

use crate::gpu::{self, lock};
use crate::next::Next;
use crate::thread::own_work;

/// `c10::DeviceType::CUDA`, which is also what ROCm's GPUs are called.
const GPU: u8 = 1;

/// The latest call of `backward()`.
static BACKWARD: LazyLock<Mutex<Origin>> = LazyLock::new(Mutex::default);
/// Counts those calls, so that the lock need not be taken for each kernel and tensor.
static BACKWARD_CALLS: AtomicU64 = AtomicU64::new(0);

/// What a thread knows of the backward pass.
struct Worker {
    /// The count of calls at which it last looked.
    calls_seen: Cell<u64>,
    /// The latest of them, if it is one of the threads that run the pass.
    caller: Cell<Origin>,
    /// Whether the recorder has yet to hear of that one.
    is_news: Cell<bool>,
    /// The `c10::Device` of its latest tensor on a GPU, and our id for that.
    device: Cell<(u16, u32)>,
}

emberline_unwind::thread_slot!(unsafe fn worker() -> &Worker);

impl Worker {
    #[cold]
    fn catch_up(&self, calls: u64) {
        let is_first = self.calls_seen.replace(calls) == 0;
        let has_the_name =
            || rustix::thread::name().is_ok_and(|name| name.to_bytes().starts_with(b"pt_autograd"));
        own_work(|| {
            if self.caller.get().tid != 0 || (is_first && has_the_name()) {
                let latest = *lock(&BACKWARD);
                let has_moved = self.caller.replace(latest).stack != latest.stack;
                self.is_news.set(self.is_news.get() || has_moved);
            }
        });
    }

    /// Our id for a `c10::Device`, which is a type and an index of one byte each, if it is a GPU.
    #[inline(always)]
    fn gpu(&self, device: u16) -> Option<u32> {
        let [GPU, index] = device.to_le_bytes() else { return None };
        if self.device.get().0 != device {
            std::hint::cold_path();
            self.device.set((device, own_work(|| gpu::device_by_ordinal(index.into()))??));
        }
        Some(self.device.get().1)
    }
}

/// The call that this thread works for, if it is one of those that run the backward pass.
/// Otherwise all is zero.
#[inline(always)]
pub fn backward_caller() -> Origin {
    let calls = BACKWARD_CALLS.load(Ordering::Acquire);
    if worker().calls_seen.get() != calls {
        worker().catch_up(calls);
    }
    worker().caller.get()
}

/// Tells the recorder which call this thread's next allocations are made for.
#[inline(always)]
pub fn announce_caller() {
    let caller = backward_caller();
    if worker().is_news.take() {
        std::hint::cold_path();
        gpu::send(&Message::OnBehalfOf(caller.stack));
    }
}

/// Python loads these libraries outside the global search order.
#[cold]
fn find(next: &Next, library: &std::ffi::CStr) -> *mut c_void {
    if next.get().is_null() {
        // SAFETY: the name is a C string, and nothing is loaded.
        let handle = own_work(|| unsafe {
            libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
        });
        handle.filter(|handle| !handle.is_null()).map(|handle| next.find_in(handle));
    }
    next.known()
}

#[inline(always)]
fn report(step: Step, address: usize, size: u64, device: u16) {
    if let Some(device) = worker().gpu(device) {
        gpu::memory(step, PoolKind::Tensor, device, address as u64, size);
    }
}

macro_rules! pytorch_hooks {
    ($($library:literal fn $name:ident($($argument:ident: $type:ty),*) $before:block)*) => {$(
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[allow(non_snake_case)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> usize {
            static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));
            $before
            // SAFETY: the arguments are passed on as they came.
            unsafe {
                let real = if NEXT.known().is_null() { find(&NEXT, $library) } else { NEXT.known() };
                let real = std::mem::transmute::<*mut c_void, Option<unsafe extern "C-unwind" fn($($type),*) -> usize>>(real);
                real.map_or(0, |real| real($($argument),*))
            }
        }
    )*};
}

pytorch_hooks! {
    c"libc10.so" fn _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE(block: usize, change: i64, allocated: usize, reserved: usize, device: u16) {
        report(if change > 0 { Step::Allocate } else { Step::Release }, block, change.max(0) as u64, device);
    }

    c"libc10.so" fn _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE(size: i64, allocated: usize, reserved: usize, device: u16) {
        report(Step::Allocate, 0, size as u64, device);
    }

    // torch::autograd::Engine::execute, whose result is written through its first argument.
    c"libtorch_cpu.so" fn _ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_(
        result: usize, engine: usize, roots: usize, inputs: usize, keep: usize, create: usize, accumulate: usize, outputs: usize
    ) {
        own_work(|| {
            // A checkpoint runs a backward pass inside another.
            if backward_caller().tid == 0 {
                let origin = gpu::origin();
                *lock(&BACKWARD) = origin;
                BACKWARD_CALLS.fetch_add(1, Ordering::Release);
            }
        });
    }
}
