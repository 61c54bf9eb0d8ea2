//! The rules for frames, on the machine's first Vulkan device.
#![allow(clippy::undocumented_unsafe_blocks, reason = "they are plain uses of Vulkan")]

#[path = "../examples/gpu/mod.rs"]
mod gpu;

use ash::vk::{self, CommandBufferUsageFlags as Usage, PipelineStageFlags as Stage};
use gpu::{FAMILY, Gpu};
use gpu_timer::{Commands, Frame, GpuTimer, Settings, Timed};

struct Rig {
    timer: GpuTimer,
    gpu: Gpu,
}

/// Runs `check` with and without the optional features.
fn both_ways(check: impl Fn(&Rig)) {
    for is_modern in [false, true] {
        let Ok(gpu) = Gpu::new(is_modern) else {
            return eprintln!("skipped: there is no such Vulkan device");
        };
        let timer = unsafe {
            GpuTimer::new(
                &gpu.instance,
                gpu.physical,
                &gpu.device,
                Settings { host_query_reset: is_modern },
            )
        };
        check(&Rig { timer, gpu });
    }
}

impl Rig {
    fn record(
        &self,
        name: &'static str,
        body: impl FnOnce(&mut Commands),
    ) -> (vk::CommandBuffer, Timed) {
        let buffer = self.gpu.begin(Usage::SIMULTANEOUS_USE).unwrap();
        unsafe {
            let mut commands = self.timer.begin(buffer, FAMILY, Usage::SIMULTANEOUS_USE, name);
            self.gpu.device.cmd_fill_buffer(buffer, self.gpu.buffer, 0, 1 << 16, 0);
            body(&mut commands);
            let timed = commands.finish();
            self.gpu.device.end_command_buffer(buffer).unwrap();
            (buffer, timed)
        }
    }

    fn submit(&self, (buffer, timed): &(vk::CommandBuffer, Timed)) {
        let batch = vk::SubmitInfo::default().command_buffers(std::slice::from_ref(buffer));
        unsafe {
            self.timer.submit(
                self.gpu.queue,
                FAMILY,
                &[batch],
                vk::Fence::null(),
                std::slice::from_ref(timed),
            )
        }
        .unwrap();
    }

    fn finished(&self) -> Vec<Frame> {
        unsafe { self.gpu.device.device_wait_idle() }.unwrap();
        std::iter::from_fn(|| self.timer.poll()).collect()
    }
}

fn names(frame: &Frame) -> Vec<(&str, u32)> {
    frame.ranges.iter().map(|range| (&*range.name, range.depth)).collect()
}

#[test]
fn a_frame_comes_once_after_it_has_ended_with_its_own_work() {
    both_ways(|rig| {
        let _never_submitted = rig.record("unused", |_| {});
        rig.submit(&rig.record("first", |commands| {
            drop(commands.scope("outer").scope(format!("inner {}", 1)))
        }));
        assert_eq!(rig.finished(), []);
        rig.timer.end_frame();
        rig.timer.end_frame();
        rig.submit(&rig.record("second", |_| {}));
        rig.timer.end_frame();
        let frames = rig.finished();
        let expected =
            [vec![("first", 0), ("outer", 1), ("inner 1", 2)], vec![], vec![("second", 0)]];
        assert_eq!(frames.iter().map(names).collect::<Vec<_>>(), expected);
        assert!(frames.iter().map(|frame| frame.number).eq(0..3) && rig.finished().is_empty());
    });
}

#[test]
fn marks_go_across_command_buffers_and_threads() {
    both_ways(|rig| {
        for name in ["a", "b", "c"] {
            let record =
                || rig.record("part", |commands| commands.mark(Stage::BOTTOM_OF_PIPE, name));
            rig.submit(&std::thread::scope(|scope| scope.spawn(record).join().unwrap()));
        }
        rig.timer.end_frame();
        let frame = &rig.finished()[0];
        let [a, b, c] = &frame.stamps[..] else { panic!("{frame}") };
        assert_eq!(
            (&*a.name, &*c.name, a.since_first, c.since_first),
            ("a", "c", 0, b.since_previous + c.since_previous)
        );
        assert!(a.raw < c.raw && frame.busy() <= frame.span() && frame.busy() > 0);
    });
}

#[test]
fn pools_grow_and_each_run_of_a_buffer_is_timed_on_the_hosts_clock() {
    let now = || {
        std::time::Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Monotonic))
            .unwrap()
            .as_nanos() as u64
    };
    both_ways(|rig| {
        let (recorded, before) = (
            rig.record("crowd", |commands| (0..699).for_each(|_| drop(commands.scope("one")))),
            now(),
        );
        (0..100).for_each(|_| rig.submit(&recorded));
        rig.timer.end_frame();
        let (frame, after) = (&rig.finished()[0], now());
        assert_eq!((frame.ranges.len(), frame.invalid, frame.untimed), (70_000, 0, 0));
        let runs: Vec<_> = frame.ranges.iter().filter(|range| range.depth == 0).collect();
        assert!(runs.is_sorted_by(|one, next| one.end < next.end));
        let (start, end) = frame.extent().unwrap();
        assert!(before <= start + frame.clock_error && end <= after + frame.clock_error);
    });
}
