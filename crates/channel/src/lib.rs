//! The shared-memory transport from the agent, inside each profiled process, to the recorder.
//!
//! The recorder owns the memory, so whatever a program has published survives its death. Each
//! [`Sender`] is one *stream*, used by one thread at a time, and appends records to a chunk of its
//! own without a lock. The [`Receiver`] merges all streams by time. `layout` has the details.

mod clock;
mod decode;
mod layout;
mod message;
mod receiver;
mod sender;
mod settings;
#[cfg(not(loom))]
mod shared;
mod trigger;

pub use clock::{Clock, ClockMap, Ticks, monotonic};
pub use layout::Region;
pub use message::*;
pub use receiver::{Handler, Receiver};
pub use sender::Sender;
pub use settings::*;
#[cfg(not(loom))]
pub use shared::{ADDRESS_VARIABLE, Owner, attach};
pub use trigger::{SAMPLE_SIGNAL, THINNING, Trigger, signal_on_cpu_time};
