//! What the CUDA driver says of its devices.

use std::ffi::{CStr, c_int};

use crate::library::Library;
use crate::occupancy::nvidia::Multiprocessor;

pub(super) const LIBRARY: &str = "libcuda.so.1";

functions! {
    struct Functions {
        fn cuInit(u32);
        fn cuDriverGetVersion(&mut c_int);
        fn cuDeviceGetCount(&mut c_int);
        fn cuDeviceGetName(*mut u8, c_int, c_int);
        fn cuDeviceGetUuid_v2(&mut [u8; 16], c_int);
        fn cuDeviceGetAttribute(&mut c_int, u32, c_int);
    }
}

/// The driver's library.
pub struct Driver(Functions);

/// One GPU.
#[derive(Clone, Debug)]
pub struct Device {
    /// Its product name.
    pub name: String,
    /// The same that Vulkan gives it.
    pub uuid: [u8; 16],
    /// Its limits.
    pub multiprocessor: Multiprocessor,
}

impl Driver {
    /// The driver that the process has loaded.
    pub fn loaded() -> Option<Self> {
        Library::loaded(LIBRARY).and_then(Functions::load).map(Self)
    }

    /// Loads and starts the driver, if there is one with a GPU.
    pub fn start() -> Option<Self> {
        // SAFETY: the call takes no pointer.
        Library::load(LIBRARY)
            .and_then(Functions::load)
            .filter(|driver| unsafe { (driver.cuInit)(0) } == 0)
            .map(Self)
    }

    /// The newest CUDA that it supports, such as 13.
    pub fn major_version(&self) -> u32 {
        let mut version = 0;
        // SAFETY: the call only writes the number.
        unsafe { (self.0.cuDriverGetVersion)(&mut version) };
        version as u32 / 1000
    }

    /// Its GPUs, by their ordinals.
    pub fn devices(&self) -> Vec<Device> {
        let mut count = 0;
        // SAFETY: the call only writes the number.
        unsafe { (self.0.cuDeviceGetCount)(&mut count) };
        (0..count as u32).map_while(|ordinal| self.device(ordinal)).collect()
    }

    /// The GPU with this ordinal.
    pub fn device(&self, ordinal: u32) -> Option<Device> {
        /// From `CUdevice_attribute`: compute capability, threads, blocks and shared memory.
        const ATTRIBUTES: [u32; 5] = [75, 76, 39, 106, 81];
        let (mut name, mut uuid, mut values, device) =
            ([0; 256], [0; 16], [0; 5], ordinal as c_int);
        // SAFETY: each call writes only to its first argument, within the length given.
        let statuses = unsafe {
            let attributes = values
                .iter_mut()
                .zip(ATTRIBUTES)
                .map(|(value, which)| (self.0.cuDeviceGetAttribute)(value, which, device));
            attributes
                .chain([
                    (self.0.cuDeviceGetName)(name.as_mut_ptr(), 255, device),
                    (self.0.cuDeviceGetUuid_v2)(&mut uuid, device),
                ])
                .max()
        };
        let [major, minor, threads, blocks, shared_bytes] = values.map(|value| value as u32);
        let name = CStr::from_bytes_until_nul(&name)
            .ok()
            .filter(|_| statuses == Some(0))?
            .to_string_lossy()
            .into();
        Some(Device {
            name,
            uuid,
            multiprocessor: Multiprocessor {
                capability: (major, minor),
                threads,
                blocks,
                shared_bytes,
            },
        })
    }
}
