//! The device functions that we intercept, and the next layer's version of each.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{
    actions, commands, counters, device, frames, memory, names, passes, pipelines, queues,
};
use crate::process;

/// One intercepted function.
pub struct Hook {
    /// Its name, with a zero byte after it.
    pub name: &'static str,
    pub function: *const (),
    /// Its position in [`HOOKS`], and so in each device's table.
    pub index: AtomicUsize,
}

// SAFETY: the pointer is to code.
unsafe impl Sync for Hook {}

/// Defines the module's `HOOKS`: for each name, a function with those arguments and that body. The
/// first argument is a dispatchable handle. In the body, `$device` is its [`Device`](device::Device) and
/// `$next` the next layer's function.
macro_rules! hooks {
    ($(|$device:ident, $next:ident| [$($name:ident),*] $arguments:tt -> $result:ty $body:block)*) => {
        pub(super) static HOOKS: &[&$crate::vulkan::table::Hook] =
            &[$($(hooks!(@one $name $device $next $arguments $result, $body),)*)*];
    };
    (@one $name:ident $device:ident $next:ident ($handle:ident: $first:ty $(, $argument:ident: $type:ty)* $(,)?) $result:ty, $body:block) => {{
        static HOOK: $crate::vulkan::table::Hook = $crate::vulkan::table::Hook {
            name: concat!(stringify!($name), "\0"),
            function: hook as *const (),
            index: std::sync::atomic::AtomicUsize::new(0),
        };
        unsafe extern "system" fn hook($handle: $first $(, $argument: $type)*) -> $result {
            #[allow(dead_code)]
            const NAME: &str = stringify!($name);
            // SAFETY: the arguments are as Vulkan demands, and a hook is given out only where the next
            // layer has the function.
            #[allow(clippy::macro_metavars_in_unsafe)]
            unsafe {
                let $device = $crate::vulkan::device::of($handle);
                let $next = $device.next[HOOK.index.load(std::sync::atomic::Ordering::Relaxed)];
                let $next = std::mem::transmute::<usize, unsafe extern "system" fn($first $(, $type)*) -> $result>($next);
                $body
            }
        }
        &HOOK
    }};
}

pub static HOOKS: LazyLock<Vec<&Hook>> = LazyLock::new(|| {
    let modules = [
        actions::HOOKS,
        commands::HOOKS,
        counters::HOOKS,
        device::HOOKS,
        frames::HOOKS,
        memory::HOOKS,
        names::HOOKS,
        passes::HOOKS,
        pipelines::HOOKS,
        queues::HOOKS,
    ];
    let all = modules.concat();
    all.iter().enumerate().for_each(|(index, hook)| hook.index.store(index, Ordering::Relaxed));
    all
});

/// Our version of the function with this name, if we want one.
pub fn hook(name: &[u8]) -> Option<*const ()> {
    let is_wanted = match process::link() {
        Some(_) if name == b"vkCmdPushConstants" => crate::gpu::exact_counting().is_some(),
        Some(link) => link.settings.time_draws || !name.starts_with(b"vkCmdDraw"),
        None => name == b"vkDestroyDevice",
    };
    let hook = HOOKS.iter().find(|hook| hook.name.as_bytes().strip_suffix(b"\0") == Some(name));
    hook.filter(|_| is_wanted).map(|hook| hook.function)
}

/// Whether the function belongs to an instance extension.
pub fn is_of_instance(name: &[u8]) -> bool {
    name.windows(10).any(|part| part == b"DebugUtils")
}
