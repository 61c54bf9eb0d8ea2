//! Theoretical occupancy: how many waves or warps of a kernel each resource lets a GPU hold.

pub mod amd;
pub mod nvidia;

use emberline_capture::Launch;

/// The threads in one group, if that is known and not zero.
fn group_size(launch: &Launch) -> Option<u32> {
    launch
        .block?
        .into_iter()
        .try_fold(1u32, u32::checked_mul)
        .filter(|size| (1..=1 << 16).contains(size))
}
