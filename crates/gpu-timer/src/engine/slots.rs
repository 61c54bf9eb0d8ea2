//! Mapped memory that timestamps are copied to. A device allows few allocations, so they are shared.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use ash::vk;

use super::{Gpu, lock};

const ARENA_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy)]
struct Place {
    buffer: vk::Buffer,
    offset: u64,
    bytes: u64,
    mapped: NonNull<u64>,
}

// SAFETY: the mapping belongs to no thread, and only a slot's owner reads it.
unsafe impl Send for Place {}
// SAFETY: likewise.
unsafe impl Sync for Place {}

#[derive(Default)]
struct Lists {
    arenas: Vec<(vk::Buffer, vk::DeviceMemory)>,
    /// By the logarithm of their size.
    free: Vec<Vec<Place>>,
}

pub(super) struct SlotStore {
    memory: vk::PhysicalDeviceMemoryProperties,
    lists: Mutex<Lists>,
}

/// Room for some timestamps.
pub(super) struct Slot {
    gpu: Arc<Gpu>,
    place: Place,
}

impl Slot {
    pub fn new(gpu: &Arc<Gpu>, stamps: u32) -> Option<Self> {
        let bytes = (8 * u64::from(stamps)).next_power_of_two().max(256);
        let class = bytes.ilog2() as usize;
        let lists = &mut *lock(&gpu.slots.lists);
        lists.free.resize_with(lists.free.len().max(class + 1), Vec::new);
        if lists.free[class].is_empty() {
            let arena =
                gpu.slots.add_arena(&gpu.device, bytes.max(ARENA_BYTES), &mut lists.arenas)?;
            let place = |offset: u64| Place {
                offset,
                bytes,
                // SAFETY: each offset lies inside the mapping.
                mapped: unsafe { arena.mapped.byte_add(offset as usize) },
                ..arena
            };
            lists.free[class].extend((0..arena.bytes).step_by(bytes as usize).map(place));
        }
        Some(Self { gpu: gpu.clone(), place: lists.free[class].pop()? })
    }

    /// The buffer and the offset of the stamp at `index`.
    pub fn at(&self, index: u32) -> (vk::Buffer, u64) {
        (self.place.buffer, self.place.offset + 8 * u64::from(index))
    }

    /// The `count` stamps from `index` on, once the GPU has finished with them.
    pub fn read(&self, index: u32, count: u32) -> Vec<u64> {
        assert!(8 * u64::from(index + count) <= self.place.bytes);
        // SAFETY: the memory is mapped, coherent and long enough.
        unsafe {
            std::slice::from_raw_parts(
                self.place.mapped.as_ptr().add(index as usize),
                count as usize,
            )
        }
        .to_vec()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.gpu.slots.lists).free[self.place.bytes.ilog2() as usize].push(self.place);
    }
}

impl SlotStore {
    pub fn new(memory: vk::PhysicalDeviceMemoryProperties) -> Self {
        Self { memory, lists: Mutex::default() }
    }

    fn add_arena(
        &self,
        device: &ash::Device,
        bytes: u64,
        arenas: &mut Vec<(vk::Buffer, vk::DeviceMemory)>,
    ) -> Option<Place> {
        use vk::MemoryPropertyFlags as Flags;
        let info = vk::BufferCreateInfo::default()
            .size(bytes)
            .usage(vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST);
        // SAFETY: the device is alive, and each object is used as the specification says.
        unsafe {
            let buffer = device.create_buffer(&info, None).ok()?;
            arenas.push((buffer, vk::DeviceMemory::null()));
            let needs = device.get_buffer_memory_requirements(buffer);
            let with = |flags: Flags| {
                let mut types = self.memory.memory_types_as_slice().iter().zip(0..);
                types
                    .find(|(kind, index)| {
                        needs.memory_type_bits >> index & 1 == 1
                            && kind.property_flags.contains(flags)
                    })
                    .map(|(_, index)| index)
            };
            let coherent = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
            let kind = with(coherent | Flags::HOST_CACHED).or_else(|| with(coherent))?;
            let memory = device
                .allocate_memory(
                    &vk::MemoryAllocateInfo::default()
                        .allocation_size(needs.size)
                        .memory_type_index(kind),
                    None,
                )
                .ok()?;
            arenas.last_mut()?.1 = memory;
            device.bind_buffer_memory(buffer, memory, 0).ok()?;
            let mapped =
                device.map_memory(memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty()).ok()?;
            Some(Place { buffer, offset: 0, bytes, mapped: NonNull::new(mapped.cast())? })
        }
    }

    pub unsafe fn destroy(&self, device: &ash::Device) {
        for (buffer, memory) in lock(&self.lists).arenas.drain(..) {
            // SAFETY: the caller promises that none is in use.
            unsafe {
                device.destroy_buffer(buffer, None);
                device.free_memory(memory, None);
            }
        }
    }
}
