//! Builds small profiles by hand.
#![allow(dead_code, reason = "each test uses a part")]

use std::collections::BTreeMap;

use emberline_capture::*;
use emberline_profile::*;

pub struct Builder {
    file: MemoryFile,
    pub writer: Writer,
    pub process: ProcessId,
    pub thread: ThreadId,
}

impl Builder {
    pub fn new() -> Self {
        let file = MemoryFile::default();
        let mut writer = Writer::new(file.clone(), Run { start: 1, ..Run::default() });
        let name = writer.name("app");
        let process = writer.add_process(Process { run: RunId(0), pid: 1, name, rank: None });
        let thread = writer.add_thread(Thread { process, tid: 1, name });
        Self { file, writer, process, thread }
    }

    /// Frames are joined by `;`. A prefix `py:`, `c:` or `gpu:` gives a frame its kind.
    pub fn stack(&mut self, frames: &str) -> StackId {
        frames.split(';').fold(StackId::ROOT, |parent, frame| {
            let (kind, name) = match frame.split_once(':') {
                Some(("py", name)) => (FrameKind::Python, name),
                Some(("c", name)) => (FrameKind::Interpreter, name),
                Some(("gpu", name)) => (FrameKind::Gpu, name),
                _ => (FrameKind::Native, frame),
            };
            let frame = self.writer.named_frame(kind, name);
            self.writer.stack(parent, frame)
        })
    }

    pub fn track(&mut self, kind: Option<TrackKind>) -> TrackId {
        let name = self.writer.name("track");
        let kind = kind.unwrap_or_else(|| {
            TrackKind::Gpu(self.writer.add_device(Device { run: RunId(0), name, index: 0 }))
        });
        self.writer.add_track(Track { process: self.process, kind, name, clock_error: 0 })
    }

    pub fn span(&mut self, track: TrackId, kind: SpanKind, name: &str, span: Span) {
        let (stack, name) = (self.stack(&format!("main;gpu:{name}")), self.writer.name(name));
        let operation = self.writer.operation(&Operation { kind, name, launch: None });
        let site = self.writer.site(Site { operation, thread: self.thread, stack, depth: 0 });
        self.writer.span(track, Span { site, ..span });
    }

    pub fn finish(self) -> Profile {
        self.writer.finish(Some(1)).unwrap();
        Profile::new(Capture::read(self.file.take()).unwrap())
    }
}

/// Each path below the process with its own value.
pub fn paths(selection: &Selection, metric: Metric, options: TreeOptions) -> BTreeMap<String, u64> {
    let tree = CallTree::new(selection, &[metric], options);
    let (mut path, mut paths) = (Vec::new(), BTreeMap::new());
    for (node, depth) in tree.depth_first(|_| true) {
        path.truncate(depth);
        path.push(tree.label(node).text.to_string());
        if tree.own(node, 0) > 0 {
            paths.insert(path.join(";").trim_start_matches("app;").to_owned(), tree.own(node, 0));
        }
    }
    paths
}

pub fn map<const N: usize>(entries: [(&str, u64); N]) -> BTreeMap<String, u64> {
    entries.map(|(path, value)| (path.to_owned(), value)).into()
}
