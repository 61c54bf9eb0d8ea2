//! The counters of AMD GPUs, through rocprofiler-sdk.

pub mod api;
mod plan;

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};

use api::{Data, Id};
use emberline_capture::Unit;
pub use plan::{Plan, Rotation};

use crate::library::{Library, loaded_paths};
use crate::names::Counter;

const FILE_NAME: &str = "librocprofiler-sdk.so";

/// The loaded library.
pub struct Sdk {
    functions: api::Functions,
    create_config: api::CreateConfig,
    /// Where it is.
    pub path: PathBuf,
}

/// A GPU, as the SDK knows it.
pub struct Gpu {
    id: Id,
    /// Its product and its architecture.
    pub name: String,
    /// Its PCI domain, and its bus, device and function.
    pub place: [u32; 2],
}

/// One of the vendor's counters.
pub struct Metric {
    id: Id,
    /// What it counts.
    pub counter: Counter,
}

/// # Safety
/// `text` is null or a C string.
unsafe fn owned(text: *const c_char) -> String {
    // SAFETY: as the caller promises.
    let text = unsafe { text.as_ref().map(|start| CStr::from_ptr(start)) };
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// What one of the SDK's iterators gives, which `copy` keeps.
fn collect<Owner, Item, Kept>(
    copy: unsafe fn(&Item) -> Option<Kept>,
    iterate: impl FnOnce(api::OnList<Owner, Item>, Data) -> u32,
) -> Vec<Kept> {
    type List<Item, Kept> = (unsafe fn(&Item) -> Option<Kept>, Vec<Kept>);
    unsafe extern "C" fn add<Owner, Item, Kept>(
        _: Owner,
        items: *const Item,
        count: usize,
        list: Data,
    ) -> u32 {
        // SAFETY: the SDK gives so many items, and the list below.
        unsafe {
            let (copy, kept) = &mut *list.cast::<List<Item, Kept>>();
            kept.extend((0..count).filter_map(|at| copy(&*items.add(at))));
        }
        0
    }
    let mut list: List<Item, Kept> = (copy, Vec::new());
    iterate(add::<Owner, Item, Kept>, (&raw mut list).cast());
    list.1
}

impl Sdk {
    /// Loads that of the dynamic linker's path, `ROCM_PATH` or `/opt/rocm`.
    pub fn find() -> Option<Self> {
        let roots = std::env::var_os("ROCM_PATH").into_iter().chain(["/opt/rocm".into()]);
        let folders =
            [PathBuf::new()].into_iter().chain(roots.map(|root| Path::new(&root).join("lib")));
        let mut paths = folders
            .flat_map(|folder| [".1", ".0", ""].map(|end| folder.join(FILE_NAME.to_owned() + end)));
        paths.find_map(Library::load).and_then(|_| Self::loaded())
    }

    /// The one that this process has loaded.
    pub fn loaded() -> Option<Self> {
        let is_it = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(FILE_NAME))
        };
        let path = loaded_paths().into_iter().find(is_it)?;
        let library = Library::loaded(&path)?;
        let create_config = library
            .symbol(c"rocprofiler_create_counter_config")
            .or_else(|| library.symbol(c"rocprofiler_create_profile_config"))?;
        Some(Self {
            functions: api::Functions::load(library)?,
            // SAFETY: the function has this type under both of its names.
            create_config: unsafe { std::mem::transmute::<Data, api::CreateConfig>(create_config) },
            path: std::path::absolute(path).ok()?,
        })
    }

    /// The machine's GPUs.
    pub fn gpus(&self) -> Vec<Gpu> {
        unsafe fn copy(agent: &*const api::Agent) -> Option<Gpu> {
            // SAFETY: the agent is the SDK's.
            unsafe {
                let agent = agent.as_ref().filter(|agent| agent.kind == api::GPU)?;
                let name = format!("{} {}", owned(agent.product), owned(agent.name));
                Some(Gpu { id: agent.id, name, place: [agent.domain, agent.location] })
            }
        }
        let query = self.functions.rocprofiler_query_available_agents;
        // SAFETY: the callback gets the list that it expects.
        collect(copy, |add, list| unsafe {
            query(api::AGENT_VERSION, add, size_of::<api::Agent>(), list)
        })
    }

    /// The vendor's counters of `gpu`.
    pub fn metrics(&self, gpu: &Gpu) -> Vec<Metric> {
        let iterate = self.functions.rocprofiler_iterate_agent_supported_counters;
        // SAFETY: the callback gets the list that it expects.
        let ids = collect(|id: &Id| Some(*id), |add, list| unsafe { iterate(gpu.id, add, list) });
        // SAFETY: the call fills in the structure, whose texts last.
        let describe = |id| unsafe {
            let mut about = api::CounterInfo::default();
            let status = (self.functions.rocprofiler_query_counter_info)(
                id,
                api::COUNTER_VERSION,
                &mut about,
            );
            let (name, description) = (owned(about.name), owned(about.description));
            // The SDK has no units. A derived counter may be a ratio, unless it says that it is a sum.
            let additive = about.flags & 0b11 == 0 || name.ends_with("_sum");
            (status == 0).then_some(Metric {
                id,
                counter: Counter { name, unit: Unit::Count, additive, description },
            })
        };
        ids.into_iter().filter_map(describe).collect()
    }

    /// Has the SDK ask `choose` about each dispatch. It works only while a tool is being initialised.
    pub fn start(&self, choose: api::OnDispatch, take: api::OnRecords) -> Result<(), u32> {
        let (functions, mut context, none) = (&self.functions, 0, std::ptr::null_mut());
        let checked = |status| if status == 0 { Ok(()) } else { Err(status) };
        // SAFETY: the callbacks have the SDK's types, and are never unloaded.
        unsafe {
            checked((functions.rocprofiler_create_context)(&mut context))?;
            checked((functions.rocprofiler_configure_callback_dispatch_counting_service)(
                context, choose, none, take, none,
            ))?;
            checked((functions.rocprofiler_start_context)(context))
        }
    }

    /// The time on its clock, in nanoseconds.
    pub fn now(&self) -> u64 {
        let mut time = 0;
        // SAFETY: the call only writes the number.
        unsafe { (self.functions.rocprofiler_get_timestamp)(&mut time) };
        time
    }
}
