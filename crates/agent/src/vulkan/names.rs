//! The program's own names: of objects, of labels, and of `gpu-timer`'s scopes and marks.

use std::ffi::{CStr, c_char};
use std::sync::Mutex;

use ash::vk::{self, Handle};
use emberline_capture::SpanKind;
use foldhash::HashMap;
use gpu_timer::engine::Class;

use super::commands::{self, Open};
use super::device::Device;
use super::{Tag, queues};
use crate::gpu::{Name, lock};
use crate::thread::own_work;

/// The names of one device's render passes, framebuffers and pipelines.
#[derive(Default)]
pub struct Names(Mutex<HashMap<(vk::ObjectType, u64), Name>>);

impl Names {
    pub fn get<H: Handle>(&self, handle: H) -> Option<Name> {
        lock(&self.0).get(&(H::TYPE, handle.as_raw())).cloned()
    }

    pub fn forget<H: Handle>(&self, handle: H) {
        lock(&self.0).remove(&(H::TYPE, handle.as_raw()));
    }
}

unsafe fn text(pointer: *const c_char) -> Option<Name> {
    // SAFETY: Vulkan demands a C string or null.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    (!text.is_empty()).then(|| text.to_string_lossy().into_owned().into())
}

fn set_name(device: &Device, kind: vk::ObjectType, handle: u64, name: Option<Name>) {
    own_work(|| match (kind, name) {
        (vk::ObjectType::COMMAND_BUFFER, name) => {
            commands::name(vk::CommandBuffer::from_raw(handle), name)
        }
        (vk::ObjectType::QUEUE, Some(name)) => {
            queues::name(device, vk::Queue::from_raw(handle), name)
        }
        (
            vk::ObjectType::RENDER_PASS | vk::ObjectType::FRAMEBUFFER | vk::ObjectType::PIPELINE,
            Some(name),
        ) => _ = lock(&device.names.0).insert((kind, handle), name),
        (_, _) => _ = lock(&device.names.0).remove(&(kind, handle)),
    });
}

#[inline(always)]
fn range(name: Option<Name>) -> Tag {
    Tag::here(SpanKind::Range, name.unwrap_or("unnamed".into()))
}

impl Open {
    #[inline(always)]
    fn begin_label(&mut self, name: Option<Name>) {
        self.before_boundary();
        self.recording.begin(Class::Label, range(name));
        self.after_boundary();
        self.marks.push(self.recording.position());
    }

    fn end_label(&mut self) {
        self.before_boundary();
        self.recording.end(Class::Label);
        self.after_boundary();
        self.marks.truncate(self.marks.len().max(2) - 1);
    }
}

unsafe fn library_name(text: *const u8, length: usize) -> Option<Name> {
    // SAFETY: the library gives the parts of a string.
    Some(
        String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text, length) })
            .into_owned()
            .into(),
    )
}

pub unsafe extern "system" fn begin_range(
    buffer: vk::CommandBuffer,
    text: *const u8,
    length: usize,
) {
    // SAFETY: as the caller promises.
    commands::with(buffer, |open| open.begin_label(unsafe { library_name(text, length) }));
}

pub extern "system" fn end_range(buffer: vk::CommandBuffer) {
    commands::with(buffer, Open::end_label);
}

/// A mark names the work since the one before it, or since the range around it began.
pub unsafe extern "system" fn mark(buffer: vk::CommandBuffer, text: *const u8, length: usize) {
    commands::with(buffer, |open| {
        open.before_boundary();
        let since = open.marks.pop().unwrap_or_default();
        // SAFETY: as the caller promises.
        open.recording.close_range(since, range(unsafe { library_name(text, length) }));
        open.after_boundary();
        open.marks.push(open.recording.position());
    });
}

hooks! {
    |device, next| [vkSetDebugUtilsObjectNameEXT](handle: vk::Device, info: &vk::DebugUtilsObjectNameInfoEXT) -> vk::Result {
        set_name(device, info.object_type, info.object_handle, text(info.p_object_name));
        next(handle, info)
    }

    // The older extension numbers these types of object alike.
    |device, next| [vkDebugMarkerSetObjectNameEXT](handle: vk::Device, info: &vk::DebugMarkerObjectNameInfoEXT) -> vk::Result {
        set_name(device, vk::ObjectType::from_raw(info.object_type.as_raw()), info.object, text(info.p_object_name));
        next(handle, info)
    }

    // A marker has the same layout as a label.
    |device, next| [vkCmdBeginDebugUtilsLabelEXT, vkCmdDebugMarkerBeginEXT](buffer: vk::CommandBuffer, label: &vk::DebugUtilsLabelEXT) -> () {
        commands::with(buffer, |open| open.begin_label(text(label.p_label_name)));
        next(buffer, label)
    }

    |device, next| [vkCmdEndDebugUtilsLabelEXT, vkCmdDebugMarkerEndEXT](buffer: vk::CommandBuffer) -> () {
        next(buffer);
        end_range(buffer)
    }

    |device, next| [vkQueueBeginDebugUtilsLabelEXT](queue: vk::Queue, label: &vk::DebugUtilsLabelEXT) -> () {
        own_work(|| queues::label(device, queue, Some(range(text(label.p_label_name)))));
        next(queue, label)
    }

    |device, next| [vkQueueEndDebugUtilsLabelEXT](queue: vk::Queue) -> () {
        own_work(|| queues::label(device, queue, None));
        next(queue)
    }
}
