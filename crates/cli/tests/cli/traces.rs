//! Small foreign files with known answers, which several modules read.

use emberline_capture::{
    Device, FrameKind, Operation, Process, Run, RunId, Site, Span, SpanKind, StackId, Thread,
    ThreadId, Time, Track, TrackId, TrackKind, Writer,
};
use serde_json::{Value, json};

use crate::support::*;

impl Lab {
    /// Writes a file, and gives it as an input.
    pub fn input(&self, name: &str, bytes: impl AsRef<[u8]>) -> Capture {
        std::fs::write(self.path(name), bytes).unwrap();
        Capture(self.path(name))
    }
}

impl Capture {
    /// The first row of a query's answer, with its cells joined by commas.
    #[track_caller]
    pub fn answer(&self, sql: &str) -> String {
        self.run(&["query", "--sql", sql]).lines().nth(1).unwrap_or_default().into()
    }

    pub fn folded_lines(&self, metric: &str) -> Vec<String> {
        let text = self.run(&["export", "--format", "folded", "--metric", metric]);
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        lines.sort();
        lines
    }
}

pub fn slice(
    category: &str,
    name: &str,
    tid: u32,
    start: u64,
    length: u64,
    arguments: Value,
) -> Value {
    let pid = if tid < 100 { 0 } else { 100 };
    json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": length, "args": arguments})
}

/// A step as torch.profiler writes it: 70 µs of kernels, two of which overlap on their stream, and a
/// copy of 5 µs. The backward kernel is launched by the autograd thread.
pub fn torch_trace() -> String {
    let kernel = |name, start, length, id: u32| {
        let arguments = json!({"device": 0, "stream": 7, "correlation": id, "grid": [8, 1, 1],
            "block": [256, 1, 1], "registers per thread": 64, "shared memory": 0});
        slice("kernel", name, 7, start, length, arguments)
    };
    let call = |name, tid, start, id: u32| {
        slice("cuda_runtime", name, tid, start, 2, json!({"correlation": id}))
    };
    let events = [
        kernel("gemm<float, 8>", 30, 40, 1),
        kernel("relu", 60, 20, 2),
        kernel("gemm_grad", 130, 10, 3),
        slice("gpu_memcpy", "Memcpy DtoH", 7, 190, 5, json!({"correlation": 4, "bytes": 64})),
        slice("gpu_user_annotation", "step", 7, 30, 165, json!({})),
        call("cudaLaunchKernel", 100, 20, 1),
        call("cudaLaunchKernel", 100, 52, 2),
        call("cudaLaunchKernel", 101, 120, 3),
        call("cudaMemcpyAsync", 100, 180, 4),
        slice("cpu_op", "aten::mm", 100, 10, 30, json!({})),
        slice("cpu_op", "aten::relu", 100, 50, 10, json!({})),
        slice(
            "cpu_op",
            "autograd::engine::evaluate_function: MmBackward0",
            101,
            110,
            20,
            json!({}),
        ),
        slice("python_function", "model.py(7): forward", 100, 10, 50, json!({})),
        slice("python_function", "train.py(3): step", 100, 0, 200, json!({})),
        slice("python_function", "torch/_tensor.py(9): backward", 100, 100, 60, json!({})),
        json!({"ph": "C", "name": "queue", "pid": 100, "ts": 5, "args": {"length": 3}}),
        json!({"ph": "M", "name": "process_name", "pid": 100, "args": {"name": "python"}}),
        json!({"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "python"}}),
    ];
    let gpu = json!({"id": 0, "name": "NVIDIA H100", "computeMajor": 9, "computeMinor": 0, "warpSize": 32});
    serde_json::to_string_pretty(&json!({"deviceProperties": [gpu], "traceEvents": events}))
        .unwrap()
}

pub const ROCPROF_COUNTERS: &str = "\
\"Dispatch_Id\",\"Agent_Id\",\"Queue_Id\",\"Process_Id\",\"Thread_Id\",\"Grid_Size\",\"Kernel_Name\",\"Workgroup_Size\",\"LDS_Block_Size\",\"VGPR_Count\",\"SGPR_Count\",\"Counter_Name\",\"Counter_Value\",\"Start_Timestamp\",\"End_Timestamp\"
1,\"Agent 2\",1,50,51,1024,\"saxpy(float, float*)\",256,0,100,16,\"SQ_WAVES\",16.000000,1000,1500
1,\"Agent 2\",1,50,51,1024,\"saxpy(float, float*)\",256,0,100,16,\"VALUBusy\",12.500000,1000,1500
2,\"Agent 2\",1,50,51,512,\"scale\",256,0,8,16,\"SQ_WAVES\",8.000000,2000,2200
";

pub const FOLDED: &str =
    "app;main;parse 30\napp;main;std::sort<int, 2> 12\napp;run (job.py:4);[gpu] gemm 8\n";

/// A capture of GPU work, written by hand.
pub struct Job {
    writer: Writer,
    thread: ThreadId,
    stream: TrackId,
    swapchain: TrackId,
}

impl Job {
    /// Eight ranks share a host.
    pub fn new(path: &std::path::Path, rank: Option<u32>) -> Self {
        let host = format!("node{}", rank.unwrap_or(0) / 8);
        let run = Run { host, rank, command: vec!["app".into()], start: 1, wall_clock: 1 };
        let mut writer = Writer::new(std::fs::File::create(path).unwrap(), run);
        let name = writer.name("app");
        let process = writer.add_process(Process { run: RunId(0), pid: 7, name, rank: None });
        let thread = writer.add_thread(Thread { process, tid: 7, name });
        let device = writer.add_device(Device { run: RunId(0), name, index: 0 });
        let [stream, swapchain] = [TrackKind::Gpu(device), TrackKind::Frames]
            .map(|kind| writer.add_track(Track { process, kind, name, clock_error: 0 }));
        Self { writer, thread, stream, swapchain }
    }

    pub fn work(&mut self, kind: SpanKind, name: &str, start: Time, length: u64) {
        let frame = self.writer.named_frame(FrameKind::Gpu, name);
        let (stack, name) = (self.writer.stack(StackId::ROOT, frame), self.writer.name(name));
        let operation = self.writer.operation(&Operation { kind, name, launch: None });
        let site = self.writer.site(Site { operation, thread: self.thread, stack, depth: 0 });
        let track = if kind == SpanKind::Frame { self.swapchain } else { self.stream };
        self.writer.span(
            track,
            Span { start, end: start + length, site, issued: start, ..Span::default() },
        );
    }

    pub fn frame(&mut self, start: Time, length: u64) {
        self.work(SpanKind::Frame, "frame", start, length);
    }

    pub fn finish(self) {
        self.writer.finish(Some(1)).unwrap();
    }
}
