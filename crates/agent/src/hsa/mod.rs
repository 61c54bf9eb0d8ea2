//! AMD GPUs, as a tool of the HSA runtime, through which HIP and OpenCL do all their work.

mod api;
mod completion;
mod copies;
mod counters;
mod kernels;
mod memory;
mod queues;
mod roctx;

use std::ffi::CStr;
use std::sync::{Arc, Mutex, OnceLock};

use api::{Api, Handle, Tables};
use emberline_counters::occupancy::amd::Target;

use crate::gpu::{self, lock};
use crate::process;
use crate::thread::own_work;

/// ROCr's own functions. They stay the same if it is shut down and started again.
static API: OnceLock<Api> = OnceLock::new();
static GPUS: Mutex<Option<Arc<[Arc<Gpu>]>>> = Mutex::new(None);

struct Gpu {
    agent: Handle,
    /// The recorder's id for it.
    id: u32,
    target: Option<Target>,
    pools: Vec<Handle>,
    counted: Option<&'static counters::Counted>,
    /// The recorder's id for the track of its copies.
    copies: OnceLock<u32>,
}

#[inline]
fn real() -> &'static Api {
    API.get().expect("hooks are installed after the table is read")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn emberline_hsa_load(tables: &Tables) -> bool {
    // SAFETY: ROCr gives its tables, and our hooks have the types of the entries that they replace.
    let load = || unsafe {
        let Some(api) = tables.read() else {
            return gpu::note("AMD kernels were not recorded: ROCm 5.6 or later is needed.");
        };
        let api = *API.get_or_init(|| api);
        if let Err(error) = completion::start() {
            return gpu::note(&format!(
                "AMD kernels were not recorded: no thread could be started ({error})."
            ));
        }
        gpu::ORDINALS.get_or_init(|| by_ordinal);
        (api.time_copies)(true);
        tables.write(&Api {
            create_queue: queues::create,
            time_queue: queues::keep_timing,
            load_code_object: kernels::load,
            freeze: kernels::freeze,
            allocate: memory::allocate,
            free: memory::free,
            copy: copies::copy,
            copy_on_engine: copies::copy_on_engine,
            destroy_signal: completion::destroy_signal,
            time_copies: copies::keep_timing,
            ..api
        });
    };
    process::attached().is_some() && own_work(load).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn emberline_hsa_unload() {
    completion::finish();
    lock(&GPUS).take();
}

fn gpus() -> Arc<[Arc<Gpu>]> {
    // SAFETY: the iterator gets the list that its visitor expects.
    let agents = || api::collect(|visit, data| unsafe { (real().iterate_agents)(visit, data) });
    lock(&GPUS)
        .get_or_insert_with(|| agents().into_iter().filter_map(describe).map(Arc::new).collect())
        .clone()
}

fn gpu_of(agent: Handle) -> Option<Arc<Gpu>> {
    gpus().iter().find(|gpu| gpu.agent == agent).cloned()
}

fn describe(agent: Handle) -> Option<Gpu> {
    /// From `hsa_agent_info_t` and `hsa_amd_agent_info_t`.
    const ATTRIBUTES: [u32; 5] = [0x11, 0, 0xa009, 0xa006, 0xa00f];
    const IS_GPU: u8 = 1;
    let [kind, name, product, bus, domain] = ATTRIBUTES.map(|attribute| {
        let mut value = [0; 64];
        // SAFETY: none of these is longer.
        unsafe { (real().agent_info)(agent, attribute, &mut value) };
        value
    });
    let text = |bytes: &[u8]| {
        CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
    };
    let place = [b"amd@pci:", &domain[..4], &bus[..4]].concat();
    let title = format!("{} {}", text(&product), text(&name));
    let id = (kind[0] == IS_GPU).then(|| gpu::device(title.trim(), place.try_into().ok()))?;
    let number = |bytes: [u8; 64]| u32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
    Some(Gpu {
        agent,
        id,
        counted: counters::on([domain, bus].map(number), id),
        target: Target::named(&text(&name)),
        // SAFETY: the iterator gets the list that its visitor expects.
        pools: api::collect(|visit, data| unsafe { (real().iterate_pools)(agent, visit, data) }),
        copies: OnceLock::new(),
    })
}

/// HIP numbers only the GPUs that these variables name.
fn by_ordinal(ordinal: u32) -> Option<u32> {
    static VISIBLE: OnceLock<Vec<usize>> = OnceLock::new();
    let visible = VISIBLE.get_or_init(|| {
        let list =
            std::env::var("HIP_VISIBLE_DEVICES").or_else(|_| std::env::var("CUDA_VISIBLE_DEVICES"));
        list.unwrap_or_default().split(',').map_while(|index| index.trim().parse().ok()).collect()
    });
    gpus().get(*visible.get(ordinal as usize).unwrap_or(&(ordinal as usize))).map(|gpu| gpu.id)
}
