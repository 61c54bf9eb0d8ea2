//! What `vkQueueSubmit` and `vkQueueSubmit2` have in common.

use ash::vk;

/// A `VkSubmitInfo` or a `VkSubmitInfo2`.
pub trait Batch: Copy + Default {
    /// How it lists a command buffer.
    type Entry: Copy;
    /// The entry for `commands`.
    fn entry(commands: vk::CommandBuffer) -> Self::Entry;
    /// The command buffer of `entry`.
    fn commands(entry: &Self::Entry) -> vk::CommandBuffer;
    /// Its command buffers.
    ///
    /// # Safety
    /// Its pointers are valid.
    unsafe fn entries(&self) -> &[Self::Entry];
    /// Whether a structure in its chain depends on the number of its command buffers.
    ///
    /// # Safety
    /// Its pointers are valid.
    unsafe fn has_fixed_length(&self) -> bool;
    /// The same batch with other command buffers, which must outlive its use.
    fn with_entries(self, entries: &[Self::Entry]) -> Self;
    /// The head of its `pNext` chain.
    fn chain(&mut self) -> &mut *const std::ffi::c_void;
}

/// The array that Vulkan gives as a pointer, which may be null, and a count.
///
/// # Safety
/// Unless the count is 0, the pointer is valid for it.
pub unsafe fn slice<'a, T>(pointer: *const T, count: u32) -> &'a [T] {
    if count == 0 || pointer.is_null() {
        &[]
    } else {
        // SAFETY: as the caller promises.
        unsafe { std::slice::from_raw_parts(pointer, count as usize) }
    }
}

/// The structures of type `kind` in a `pNext` chain.
///
/// # Safety
/// The chain is valid.
pub unsafe fn chained(
    next: *const std::ffi::c_void,
    kind: vk::StructureType,
) -> impl Iterator<Item = *const vk::BaseInStructure<'static>> {
    let not_null = |link: *const vk::BaseInStructure<'static>| (!link.is_null()).then_some(link);
    let links = std::iter::successors(not_null(next.cast()), move |&link| {
        // SAFETY: as the caller promises.
        not_null(unsafe { (*link).p_next })
    });
    // SAFETY: likewise.
    links.filter(move |&link| unsafe { (*link).s_type } == kind)
}

impl Batch for vk::SubmitInfo<'_> {
    type Entry = vk::CommandBuffer;

    fn entry(commands: vk::CommandBuffer) -> Self::Entry {
        commands
    }

    fn commands(entry: &Self::Entry) -> vk::CommandBuffer {
        *entry
    }

    unsafe fn entries(&self) -> &[Self::Entry] {
        // SAFETY: as the caller promises.
        unsafe { slice(self.p_command_buffers, self.command_buffer_count) }
    }

    unsafe fn has_fixed_length(&self) -> bool {
        // SAFETY: as the caller promises.
        unsafe { chained(self.p_next, vk::StructureType::DEVICE_GROUP_SUBMIT_INFO) }
            .next()
            .is_some()
    }

    fn chain(&mut self) -> &mut *const std::ffi::c_void {
        &mut self.p_next
    }

    fn with_entries(self, entries: &[Self::Entry]) -> Self {
        Self {
            p_command_buffers: entries.as_ptr(),
            command_buffer_count: entries.len() as u32,
            ..self
        }
    }
}

impl<'a> Batch for vk::SubmitInfo2<'a> {
    type Entry = vk::CommandBufferSubmitInfo<'a>;

    fn entry(commands: vk::CommandBuffer) -> Self::Entry {
        Self::Entry::default().command_buffer(commands)
    }

    fn commands(entry: &Self::Entry) -> vk::CommandBuffer {
        entry.command_buffer
    }

    unsafe fn entries(&self) -> &[Self::Entry] {
        // SAFETY: as the caller promises.
        unsafe { slice(self.p_command_buffer_infos, self.command_buffer_info_count) }
    }

    unsafe fn has_fixed_length(&self) -> bool {
        false
    }

    fn chain(&mut self) -> &mut *const std::ffi::c_void {
        &mut self.p_next
    }

    fn with_entries(self, entries: &[Self::Entry]) -> Self {
        Self {
            p_command_buffer_infos: entries.as_ptr(),
            command_buffer_info_count: entries.len() as u32,
            ..self
        }
    }
}
