//! The stack that put each node into its graph. Instantiating a graph copies its nodes.

use std::cell::Cell;
use std::sync::{LazyLock, Mutex};

use emberline_channel::Origin;

use super::{Handle, Tracer};
use crate::gpu::{self, lock};
use crate::recent::Recent;

/// The beginning of `CUpti_GraphData`.
#[repr(C)]
pub struct GraphData {
    _graphs: [Handle; 2],
    node: Handle,
    original_node: Handle,
}

pub static NODES: LazyLock<Mutex<Recent<u64, Origin>>> = LazyLock::new(Mutex::default);

emberline_unwind::thread_slot!(unsafe fn has_made_node() -> &Cell<bool>);

pub fn begin_call() {
    has_made_node().set(false);
}

/// Whether this thread's current call went into a graph, and so did nothing yet.
pub fn call_was_captured() -> bool {
    has_made_node().get()
}

pub fn node_made(tracer: &Tracer, data: &GraphData, is_clone: bool) {
    let id_of = |node| {
        let mut id = 0;
        // SAFETY: the node is alive during its callback.
        (unsafe { (tracer.cupti.cuptiGetGraphNodeId)(node, &mut id) } == 0).then_some(id)
    };
    has_made_node().set(true);
    let origin = if is_clone {
        id_of(data.original_node).and_then(|id| lock(&NODES).get(&id).copied())
    } else {
        Some(gpu::origin())
    };
    if let (Some(id), Some(origin)) = (id_of(data.node), origin) {
        lock(&NODES).insert(id, origin);
    }
}
