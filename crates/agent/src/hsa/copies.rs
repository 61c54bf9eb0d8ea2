//! Copies that go to a GPU's copy engines. Those that HIP does with a kernel are seen as kernels.

use std::sync::{LazyLock, Mutex};

use emberline_capture::SpanKind;
use emberline_channel::Message;

use super::api::{Data, Handle, Status};
use super::completion::{self, Timer};
use super::{gpu_of, real};
use crate::gpu::{self, lock};
use crate::recent::Recent;
use crate::thread::own_work;

/// The times of the latest copy that each of the program's signals stood for.
static TIMES: LazyLock<Mutex<Recent<Handle, Option<[u64; 2]>>>> = LazyLock::new(Mutex::default);

pub fn remember(signal: Handle, times: Option<[u64; 2]>) {
    lock(&TIMES).insert(signal, times);
}

pub unsafe extern "C" fn times(signal: Handle, times: *mut [u64; 2]) -> Status {
    // SAFETY: the arguments are the program's.
    unsafe {
        match own_work(|| *lock(&TIMES).get(&signal)?).flatten().zip(times.as_mut()) {
            Some((known, times)) => *times = known,
            None => return (real().copy_times)(signal, times),
        }
    }
    0
}

/// The program cannot turn timestamps off.
pub unsafe extern "C" fn keep_timing(_: bool) -> Status {
    0
}

#[inline(always)]
fn timed(
    [to, from]: [Handle; 2],
    bytes: usize,
    signal: Handle,
    copy: impl FnOnce(Handle) -> Status,
) -> Status {
    let prepare = || {
        remember(signal, None);
        // ROCr does not touch the signal of an empty copy.
        let (name, gpu) = match [from, to]
            .map(|agent| gpu_of(agent).filter(|_| gpu::is_recording() && bytes > 0 && signal != 0))
        {
            [Some(gpu), Some(_)] => (if from == to { "memcpy DtoD" } else { "memcpy PtoP" }, gpu),
            [Some(gpu), None] => ("memcpy DtoH", gpu),
            [None, gpu] => ("memcpy HtoD", gpu?),
        };
        let queue = *gpu.copies.get_or_init(|| {
            let id = gpu::new_id();
            gpu::send(&Message::Queue { id, device: gpu.id, name: "copies", clock_error: 0 });
            id
        });
        completion::prepare(
            Timer::Copy,
            queue,
            gpu::path(0, SpanKind::Copy, name.into(), None),
            bytes as u64,
            signal,
        )
    };
    let Some(pending) = own_work(prepare).flatten() else { return copy(signal) };
    let status = copy(pending.ours);
    own_work(|| if status == 0 { _ = completion::watch(pending) } else { pending.cancel() });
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
    timed([to, from], bytes, signal, |signal| unsafe {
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
    timed([to, from], bytes, signal, |signal| unsafe {
        (real().copy_on_engine)(
            target, to, source, from, bytes, count, after, signal, engine, is_forced,
        )
    })
}
