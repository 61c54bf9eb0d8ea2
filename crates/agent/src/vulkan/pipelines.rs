//! Pipelines: which is bound, and what the compiler says of its shaders.

use std::ffi::{CStr, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ash::khr::pipeline_executable_properties;
use ash::vk;
use emberline_capture::Shader;
use emberline_channel::Message;
use foldhash::HashMap;
use gpu_timer::engine::{chained, slice};

use super::commands;
use super::device::Device;
use crate::gpu::{self, lock};
use crate::thread::own_work;

pub struct Pipelines {
    calls: Option<pipeline_executable_properties::Device>,
    /// Those whose statistics have not been sent, with their numbers. They go at the first bind, by
    /// when the pipeline has its name.
    unreported: Mutex<HashMap<vk::Pipeline, usize>>,
    created: AtomicUsize,
}

/// The two kinds of create info that are given statistics.
trait CreateInfo: Copy {
    fn chain_and_flags(&mut self) -> (*const c_void, &mut vk::PipelineCreateFlags);
}

impl CreateInfo for vk::GraphicsPipelineCreateInfo<'_> {
    fn chain_and_flags(&mut self) -> (*const c_void, &mut vk::PipelineCreateFlags) {
        (self.p_next, &mut self.flags)
    }
}

impl CreateInfo for vk::ComputePipelineCreateInfo<'_> {
    fn chain_and_flags(&mut self) -> (*const c_void, &mut vk::PipelineCreateFlags) {
        (self.p_next, &mut self.flags)
    }
}

/// Asks for statistics, unless the flags are elsewhere, or that would change how it is built.
unsafe fn ask_for_statistics(info: &mut impl CreateInfo) -> bool {
    use vk::{PipelineCreateFlags as Flags, StructureType as Kind};
    let (chain, flags) = info.chain_and_flags();
    // SAFETY: the chain is as Vulkan demands.
    let has = |kind| unsafe { chained(chain, kind) }.next().is_some();
    let is_plain = !flags.intersects(Flags::FAIL_ON_PIPELINE_COMPILE_REQUIRED | Flags::LIBRARY_KHR)
        && ![Kind::PIPELINE_CREATE_FLAGS_2_CREATE_INFO_KHR, Kind::PIPELINE_LIBRARY_CREATE_INFO_KHR]
            .into_iter()
            .any(has);
    *flags |= if is_plain { Flags::CAPTURE_STATISTICS_KHR } else { Flags::empty() };
    is_plain
}

impl Pipelines {
    pub fn new(calls: Option<pipeline_executable_properties::Device>) -> Self {
        Self { calls, unreported: Mutex::default(), created: 0.into() }
    }

    unsafe fn create<I: CreateInfo>(
        &self,
        infos: &[I],
        made: *const vk::Pipeline,
        create: impl FnOnce(*const I) -> vk::Result,
    ) -> vk::Result {
        if self.calls.is_none() {
            return create(infos.as_ptr());
        }
        let mut infos = infos.to_vec();
        // SAFETY: the infos are as Vulkan demands.
        let asked: Vec<bool> =
            infos.iter_mut().map(|info| unsafe { ask_for_statistics(info) }).collect();
        let result = create(infos.as_ptr());
        if result == vk::Result::SUCCESS {
            // SAFETY: one pipeline has been written for each info.
            let made = unsafe { slice(made, infos.len() as u32) }
                .iter()
                .zip(asked)
                .filter(|(_, asked)| *asked);
            lock(&self.unreported)
                .extend(made.map(|(&pipeline, _)| (pipeline, self.created.fetch_add(1, Relaxed))));
        }
        result
    }
}

unsafe fn report(device: &Device, pipeline: vk::Pipeline) -> Option<()> {
    let calls = device.pipelines.calls.as_ref()?;
    let number = lock(&device.pipelines.unreported).remove(&pipeline)?;
    let name =
        device.names.get(pipeline).map_or_else(|| format!("pipeline {number}"), String::from);
    let text = |text: Result<&CStr, _>| text.unwrap_or_default().to_string_lossy().into_owned();
    // SAFETY: the pipeline is alive and has statistics, and each value is read as its format says.
    own_work(|| unsafe {
        for (stage, index) in calls
            .get_pipeline_executable_properties(&vk::PipelineInfoKHR::default().pipeline(pipeline))
            .ok()?
            .iter()
            .zip(0..)
        {
            let figures = calls.get_pipeline_executable_statistics(
                &vk::PipelineExecutableInfoKHR::default()
                    .pipeline(pipeline)
                    .executable_index(index),
            );
            let statistics = figures.ok()?.into_iter().map(|figure| {
                let value = match figure.format {
                    vk::PipelineExecutableStatisticFormatKHR::BOOL32 => {
                        (figure.value.b32 != 0).to_string()
                    }
                    vk::PipelineExecutableStatisticFormatKHR::INT64 => figure.value.i64.to_string(),
                    vk::PipelineExecutableStatisticFormatKHR::FLOAT64 => {
                        figure.value.f64.to_string()
                    }
                    _ => figure.value.u64.to_string(),
                };
                (text(figure.name_as_c_str()), value)
            });
            gpu::send(&Message::Shader(Shader {
                pipeline: name.clone(),
                stage: text(stage.name_as_c_str()),
                statistics: statistics.collect(),
            }));
        }
        Some(())
    })?
}

hooks! {
    |device, next| [vkCreateGraphicsPipelines](handle: vk::Device, cache: u64, count: u32, infos: *const vk::GraphicsPipelineCreateInfo, allocator: *const c_void, made: *mut vk::Pipeline) -> vk::Result {
        device.pipelines.create(slice(infos, count), made, |infos| next(handle, cache, count, infos, allocator, made))
    }

    |device, next| [vkCreateComputePipelines](handle: vk::Device, cache: u64, count: u32, infos: *const vk::ComputePipelineCreateInfo, allocator: *const c_void, made: *mut vk::Pipeline) -> vk::Result {
        device.pipelines.create(slice(infos, count), made, |infos| next(handle, cache, count, infos, allocator, made))
    }

    |device, next| [vkDestroyPipeline](handle: vk::Device, pipeline: vk::Pipeline, allocator: *const c_void) -> () {
        report(device, pipeline);
        device.names.forget(pipeline);
        next(handle, pipeline, allocator)
    }

    |device, next| [vkCmdBindPipeline](buffer: vk::CommandBuffer, point: vk::PipelineBindPoint, pipeline: vk::Pipeline) -> () {
        commands::with(buffer, |open| {
            let which = usize::from(point != vk::PipelineBindPoint::GRAPHICS);
            open.pipelines[which] = pipeline;
            open.count(|segments, _| segments.would_crash[which] = false);
        });
        report(device, pipeline);
        next(buffer, point, pipeline)
    }
}
