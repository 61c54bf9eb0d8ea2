//! Instances and devices: our place in the loader's chain.

use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, Mutex};

use ash::vk::{self, Handle};
use gpu_timer::engine::{chained, slice};

use super::additions::Additions;
use super::device;
use crate::gpu::lock;
use crate::process;
use crate::thread::own_work;

/// `VkLayerInstanceCreateInfo` and `VkLayerDeviceCreateInfo`.
#[repr(C)]
struct LoaderInfo {
    kind: vk::StructureType,
    next: *const c_void,
    /// 0 where `link` is the next layer's.
    function: u32,
    link: *const Link,
}

/// `VkLayerDeviceLink`. An instance's differs only in its last field.
#[repr(C)]
struct Link {
    next: *const Link,
    instance_function: vk::PFN_vkGetInstanceProcAddr,
    device_function: vk::PFN_vkGetDeviceProcAddr,
}

pub struct Instance {
    key: usize,
    pub function: vk::PFN_vkGetInstanceProcAddr,
    pub calls: ash::Instance,
    /// `vkGetPhysicalDeviceProperties2` by whichever name it has.
    pub properties2: Option<vk::PFN_vkGetPhysicalDeviceProperties2>,
}

static INSTANCES: Mutex<Vec<Arc<Instance>>> = Mutex::new(Vec::new());

/// The loader's table, which an object shares with its instance or device.
pub unsafe fn dispatch_key(handle: impl Handle) -> usize {
    // SAFETY: a dispatchable handle points to that.
    unsafe { (handle.as_raw() as *const usize).read() }
}

/// The instance of an instance or of a physical device.
pub unsafe fn instance(handle: impl Handle + Copy) -> Option<Arc<Instance>> {
    // SAFETY: as the caller promises.
    let key = (!handle.is_null()).then(|| unsafe { dispatch_key(handle) })?;
    lock(&INSTANCES).iter().find(|instance| instance.key == key).cloned()
}

/// Takes the next layer's link out of the chain, as each layer must.
unsafe fn take_link<'a>(chain: *const c_void, kind: vk::StructureType) -> Option<&'a Link> {
    // SAFETY: the loader has put these structures there, for layers to change.
    unsafe {
        let info = chained(chain, kind)
            .map(|info| info.cast::<LoaderInfo>().cast_mut())
            .find(|&info| (*info).function == 0)?;
        let link = (*info).link.as_ref()?;
        (*info).link = link.next;
        Some(link)
    }
}

unsafe fn with_extensions(
    names: *const *const c_char,
    count: u32,
    more: &[&'static CStr],
) -> Vec<*const c_char> {
    // SAFETY: as the caller promises.
    let asked = unsafe { slice(names, count) };
    // SAFETY: likewise.
    let missing = more
        .iter()
        .filter(|&&name| !asked.iter().any(|&other| unsafe { CStr::from_ptr(other) } == name));
    asked.iter().copied().chain(missing.map(|name| name.as_ptr())).collect()
}

pub unsafe extern "system" fn create_instance(
    info: &vk::InstanceCreateInfo,
    allocator: *const c_void,
    handle: &mut vk::Instance,
) -> vk::Result {
    type Create = Option<
        unsafe extern "system" fn(
            &vk::InstanceCreateInfo,
            *const c_void,
            &mut vk::Instance,
        ) -> vk::Result,
    >;
    // SAFETY: the arguments are as Vulkan demands, and functions have the types of their names.
    unsafe {
        let Some(link) = take_link(info.p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO)
        else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let function = link.instance_function;
        let create = std::mem::transmute::<vk::PFN_vkVoidFunction, Create>(function(
            vk::Instance::null(),
            c"vkCreateInstance".as_ptr(),
        ));
        let is_1_0 = info
            .p_application_info
            .as_ref()
            .is_none_or(|application| application.api_version < vk::API_VERSION_1_1);
        // The loader leaves these out for a driver that lacks them.
        let needed = [
            ash::khr::get_physical_device_properties2::NAME,
            ash::khr::external_memory_capabilities::NAME,
        ];
        let extensions = with_extensions(
            info.pp_enabled_extension_names,
            info.enabled_extension_count,
            if is_1_0 { &needed } else { &[] },
        );
        let result = create.map_or(vk::Result::ERROR_INITIALIZATION_FAILED, |create| {
            create(&info.enabled_extension_names(&extensions), allocator, handle)
        });
        if result == vk::Result::SUCCESS {
            let calls =
                ash::Instance::load(&ash::StaticFn { get_instance_proc_addr: function }, *handle);
            let properties2 = function(
                *handle,
                if is_1_0 {
                    c"vkGetPhysicalDeviceProperties2KHR"
                } else {
                    c"vkGetPhysicalDeviceProperties2"
                }
                .as_ptr(),
            );
            let properties2 = std::mem::transmute::<
                vk::PFN_vkVoidFunction,
                Option<vk::PFN_vkGetPhysicalDeviceProperties2>,
            >(properties2);
            lock(&INSTANCES)
                .push(Instance { key: dispatch_key(*handle), function, calls, properties2 }.into());
        }
        result
    }
}

pub unsafe extern "system" fn destroy_instance(
    handle: vk::Instance,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the arguments are as Vulkan demands.
    unsafe {
        let Some(instance) = instance(handle) else { return };
        lock(&INSTANCES).retain(|other| other.key != instance.key);
        (instance.calls.fp_v1_0().destroy_instance)(handle, allocator);
    }
}

pub unsafe extern "system" fn create_device(
    physical: vk::PhysicalDevice,
    info: &vk::DeviceCreateInfo,
    allocator: *const c_void,
    handle: &mut vk::Device,
) -> vk::Result {
    type Create = Option<
        unsafe extern "system" fn(
            vk::PhysicalDevice,
            &vk::DeviceCreateInfo,
            *const c_void,
            &mut vk::Device,
        ) -> vk::Result,
    >;
    // SAFETY: the arguments are as Vulkan demands, and functions have the types of their names.
    unsafe {
        let (Some(instance), Some(link)) = (
            instance(physical),
            take_link(info.p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO),
        ) else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let create = (link.instance_function)(instance.calls.handle(), c"vkCreateDevice".as_ptr());
        let mut additions = process::link()
            .and_then(|_| own_work(|| Additions::choose(&instance, physical, info)))
            .unwrap_or_default();
        let extensions = with_extensions(
            info.pp_enabled_extension_names,
            info.enabled_extension_count,
            &additions.extensions,
        );
        let mut ours = info.enabled_extension_names(&extensions);
        additions.apply(&mut ours);
        let create = std::mem::transmute::<vk::PFN_vkVoidFunction, Create>(create);
        let result = create.map_or(vk::Result::ERROR_INITIALIZATION_FAILED, |create| {
            create(physical, &ours, allocator, handle)
        });
        if result == vk::Result::SUCCESS {
            let group =
                chained(info.p_next, vk::StructureType::DEVICE_GROUP_DEVICE_CREATE_INFO).next();
            additions.added.is_group = group.is_some_and(|group| {
                (*group.cast::<vk::DeviceGroupDeviceCreateInfo>()).physical_device_count > 1
            });
            own_work(|| {
                device::add(&instance, physical, *handle, link.device_function, additions.added)
            });
        }
        result
    }
}
