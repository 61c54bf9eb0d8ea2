//! Tells Emberline's layer of our ranges, where the program runs under `emberline record`.

use ash::vk;

type Named = unsafe extern "system" fn(vk::CommandBuffer, *const u8, usize);

/// Functions that only that layer has.
#[derive(Clone, Copy)]
pub(crate) struct Profiler {
    pub begin_range: Named,
    pub mark: Named,
    pub end_range: unsafe extern "system" fn(vk::CommandBuffer),
    pub end_frame: unsafe extern "system" fn(vk::Device),
}

impl Profiler {
    #[allow(clippy::missing_transmute_annotations, reason = "the fields have the types")]
    pub unsafe fn find(instance: &ash::Instance, device: vk::Device) -> Option<Self> {
        macro_rules! function {
            ($name:literal) => {
                // SAFETY: the caller vouches for the handles, and the layer defines these types.
                unsafe {
                    std::mem::transmute::<unsafe extern "system" fn(), _>(
                        instance.get_device_proc_addr(device, $name.as_ptr())?,
                    )
                }
            };
        }
        Some(Self {
            begin_range: function!(c"vkCmdBeginRangeEMBERLINE"),
            mark: function!(c"vkCmdMarkEMBERLINE"),
            end_range: function!(c"vkCmdEndRangeEMBERLINE"),
            end_frame: function!(c"vkEndFrameEMBERLINE"),
        })
    }
}
