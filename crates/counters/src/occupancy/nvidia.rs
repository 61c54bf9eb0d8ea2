//! Warps on one multiprocessor, by the rules of CUDA's occupancy calculator.

use emberline_capture::{Launch, Occupancy, Resource};

const WARP: u32 = 32;
const REGISTER_GRANULE: u32 = 256;
const REGISTERS: u32 = 64 << 10;

/// The limits of one multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Multiprocessor {
    /// The compute capability, such as (9, 0).
    pub capability: (u32, u32),
    /// The most resident threads.
    pub threads: u32,
    /// The most resident blocks.
    pub blocks: u32,
    /// The shared memory that its blocks divide among them.
    pub shared_bytes: u32,
}

impl Multiprocessor {
    /// That of a known compute capability.
    pub fn of(major: u32, minor: u32) -> Option<Self> {
        let (threads, blocks, shared_kib) = match (major, minor) {
            (5, 0 | 3) | (6, 0 | 2) => (2048, 32, 64),
            (5, 2) | (6, 1) | (7, 0 | 2) => (2048, 32, 96),
            (7, 5) => (1024, 16, 64),
            (8, 0) => (2048, 32, 164),
            (8, 6) => (1536, 16, 100),
            (8, 7) => (1536, 16, 164),
            (8, 9) | (12, _) => (1536, 24, 100),
            (9, 0) | (10, 0 | 3) => (2048, 32, 228),
            (10, 1) | (11, 0) => (1536, 24, 228),
            _ => return None,
        };
        Some(Self { capability: (major, minor), threads, blocks, shared_bytes: shared_kib << 10 })
    }

    /// The shared memory that the driver takes for itself in each block.
    pub fn reserved_shared_bytes(&self) -> u32 {
        if self.capability.0 >= 8 { 1024 } else { 0 }
    }

    /// The occupancy of `launch`, if its block, registers and shared memory are known.
    pub fn occupancy(&self, launch: &Launch) -> Option<Occupancy> {
        let (warps, most) = (super::group_size(launch)?.div_ceil(WARP), self.threads / WARP);
        let partitions = if self.capability == (6, 0) { 2 } else { 4 };
        let warp_registers =
            (launch.registers?.min(REGISTERS) * WARP).next_multiple_of(REGISTER_GRANULE);
        let by_registers = (REGISTERS / partitions)
            .checked_div(warp_registers)
            .map(|each| each * partitions / warps);
        let granule = if self.capability.0 >= 8 { 128 } else { 256 };
        let shared = (launch.shared_bytes?.min(1 << 30) + self.reserved_shared_bytes())
            .next_multiple_of(granule);
        let blocks = [
            (Resource::Waves, Some(most / warps)),
            (Resource::Registers, by_registers),
            (Resource::SharedMemory, self.shared_bytes.checked_div(shared)),
            (Resource::Groups, Some(self.blocks)),
        ];
        let allowed = blocks.map(|(resource, blocks)| {
            (resource, blocks.map_or(most, |blocks| (blocks * warps).min(most)))
        });
        Some(Occupancy { most, allowed: allowed.into() })
    }
}
