//! Copies that go to a GPU's copy engines. Those that HIP does with a kernel are seen as kernels.

use emberline_capture::SpanKind;

use super::api::{Data, Handle, Status};
use super::completion::{self, Pending, Timer};
use super::{gpu_of, real};
use crate::gpu;
use crate::thread::own_work;

/// The program cannot turn timestamps off.
pub unsafe extern "C" fn keep_timing(_: bool) -> Status {
    0
}

#[inline(always)]
fn timed(
    [to, from]: [Handle; 2],
    bytes: usize,
    signal: Handle,
    copy: impl FnOnce() -> Status,
) -> Status {
    let prepare = || {
        // ROCr does not touch the signal of an empty copy.
        if !gpu::is_recording() || bytes == 0 || signal == 0 {
            return None;
        }
        let (name, gpu) = match [from, to].map(gpu_of) {
            [Some(gpu), Some(_)] => (if from == to { "memcpy DtoD" } else { "memcpy PtoP" }, gpu),
            [Some(gpu), None] => ("memcpy DtoH", gpu),
            [None, gpu] => ("memcpy HtoD", gpu?),
        };
        let queue = *gpu.copies.get_or_init(|| gpu::queue(gpu.id, "copies"));
        Some(Pending::new(
            Timer::Copy,
            queue,
            gpu::path(0, SpanKind::Copy, name.into(), None),
            bytes as u64,
        ))
    };
    completion::settle(signal);
    let (pending, status) = (own_work(prepare).flatten(), copy());
    own_work(|| pending.filter(|_| status == 0).map(|pending| pending.watch(signal)));
    status
}

#[allow(clippy::too_many_arguments, reason = "ROCr has them")]
pub unsafe extern "C" fn copy(
    target: Data,
    to: Handle,
    source: Data,
    from: Handle,
    bytes: usize,
    count: u32,
    after: Data,
    signal: Handle,
) -> Status {
    // SAFETY: the arguments are the program's.
    timed([to, from], bytes, signal, || unsafe {
        (real().copy)(target, to, source, from, bytes, count, after, signal)
    })
}

#[allow(clippy::too_many_arguments, reason = "ROCr has them")]
pub unsafe extern "C" fn copy_on_engine(
    target: Data,
    to: Handle,
    source: Data,
    from: Handle,
    bytes: usize,
    count: u32,
    after: Data,
    signal: Handle,
    engine: u32,
    is_forced: bool,
) -> Status {
    // SAFETY: the arguments are the program's.
    timed([to, from], bytes, signal, || unsafe {
        (real().copy_on_engine)(
            target, to, source, from, bytes, count, after, signal, engine, is_forced,
        )
    })
}
