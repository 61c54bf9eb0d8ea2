//! Queues whose packets pass through us. A dispatch with no completion signal gets one.

use std::sync::{Arc, Mutex};

use emberline_capture::{Launch, SpanKind};
use emberline_counters::code_object::Kernel;
use foldhash::HashMap;

use super::api::{Data, Handle, Packet, Status, Writer};
use super::completion::{self, Pending, Timer};
use super::counters::Counted;
use super::{Gpu, gpu_of, kernels, real};
use crate::gpu::{self, lock};
use crate::thread::own_work;

const DISPATCH: u8 = 2;
const COOPERATIVE: u32 = 2;

/// The kernel's address in our memory, its grid and group, and its LDS and scratch.
type Shape = (usize, [u32; 3], [u16; 3], u32, u32);

/// Holding the kernel keeps its address from being used again.
type Path = (u32, Option<Arc<Kernel>>);

struct Queue {
    gpu: Arc<Gpu>,
    id: u32,
    paths: Mutex<HashMap<Shape, Path>>,
}

#[allow(clippy::too_many_arguments, reason = "ROCr has them")]
pub unsafe extern "C" fn create(
    agent: Handle,
    size: u32,
    kind: u32,
    on_error: Data,
    data: Data,
    local: u32,
    shared: u32,
    queue: &mut Handle,
) -> Status {
    let gpu = own_work(|| gpu_of(agent)).flatten();
    // SAFETY: the arguments are the program's, and what the interceptor gets is never freed.
    unsafe {
        // All cooperative queues of a GPU are one, which cannot be wrapped.
        let Some(gpu) = gpu.filter(|_| kind != COOPERATIVE) else {
            own_work(|| {
                (kind == COOPERATIVE)
                    .then(|| gpu::note("Cooperative kernels on AMD GPUs are not recorded."))
            });
            return (real().create_queue)(agent, size, kind, on_error, data, local, shared, queue);
        };
        // Where it counts, the SDK has put its own function in the table, and intercepts the queue too.
        let create = if gpu.counted.is_some() {
            real().create_queue
        } else {
            real().create_intercepted_queue
        };
        let status = create(agent, size, kind, on_error, data, local, shared, queue);
        let watch = || {
            // The fifth word of `hsa_queue_t`.
            let number = *(*queue as *const u64).add(4);
            let id = gpu::queue(gpu.id, &format!("queue {number}"));
            (real().time_queue)(*queue, 1);
            (real().intercept)(
                *queue,
                on_packets,
                Box::into_raw(Box::new(Queue { gpu, id, paths: Mutex::default() })).cast(),
            );
        };
        if status == 0 {
            own_work(watch);
        }
        status
    }
}

/// The program cannot turn timestamps off.
pub unsafe extern "C" fn keep_timing(queue: Handle, _: i32) -> Status {
    // SAFETY: the queue is the program's.
    unsafe { (real().time_queue)(queue, 1) }
}

unsafe extern "C" fn on_packets(
    packets: *const Packet,
    count: u64,
    _: u64,
    queue: Data,
    write: Writer,
) {
    // SAFETY: ROCr gives so many packets, and the data that we registered.
    unsafe {
        let queue = &*queue.cast::<Queue>();
        for &(mut packet) in std::slice::from_raw_parts(packets, count as usize) {
            completion::settle(packet.signal);
            let is_wanted = packet.header as u8 == DISPATCH && gpu::wants_kernels();
            match is_wanted.then(|| own_work(|| queue.watch(&mut packet))).flatten().flatten() {
                Some((counted, pending)) => counted.count(pending, || write(&packet, 1)),
                None => write(&packet, 1),
            }
        }
    }
}

impl Queue {
    /// Awaits the dispatch on its signal, or gives it back if it is to be counted instead.
    #[inline(always)]
    fn watch(&self, packet: &mut Packet) -> Option<(&'static Counted, Pending)> {
        let pending = Pending::new(Timer::Dispatch(self.gpu.agent), self.id, self.path(packet), 0);
        if let Some(counted) = self.gpu.counted {
            return Some((counted, pending));
        }
        packet.signal = pending.watch(packet.signal);
        None
    }

    fn path(&self, packet: &Packet) -> u32 {
        let kernel = kernels::at(packet.kernel);
        let address = kernel.as_ref().map_or(0, |kernel| Arc::as_ptr(kernel).addr());
        let define = || {
            let block = packet.group.map(|threads| u32::from(threads).max(1));
            let launch = Launch {
                grid: Some([0, 1, 2].map(|axis| packet.grid[axis].div_ceil(block[axis]))),
                block: Some(block),
                shared_bytes: Some(packet.shared_bytes),
                local_bytes: Some(packet.local_bytes),
                ..Launch::default()
            };
            let (name, launch) = match &kernel {
                Some(kernel) => (kernel.name.clone(), kernel.complete(launch, self.gpu.target)),
                None => (format!("kernel at {:#x}", packet.kernel), launch),
            };
            (gpu::path(0, SpanKind::Kernel, name.into(), Some(launch)), kernel)
        };
        let key = if address == 0 { packet.kernel as usize } else { address };
        lock(&self.paths)
            .entry((key, packet.grid, packet.group, packet.shared_bytes, packet.local_bytes))
            .or_insert_with(define)
            .0
    }
}
