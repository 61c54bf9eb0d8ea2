//! The names under which frames are grouped.

use std::borrow::Cow;
use std::ops::{Index, Range};

use emberline_capture::{FrameId, FrameKind, Id, Location, Tables};
use foldhash::HashMap;

/// Which frames count as the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Grouping {
    /// Native frames by function and Python frames by line, as in folded stacks.
    #[default]
    Folded,
    /// By function.
    Function,
    /// By function and line.
    Line,
    /// By instruction.
    Address,
}

/// A position in [`Labels`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LabelId(pub u32);

/// A group of frames. What is not part of the grouping is that of the group's first frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Label<'a> {
    /// The name to show, such as `step (train.py:12)` or `[gpu] copy`.
    pub text: Cow<'a, str>,
    /// What it stands for. `None` is a process, or the root.
    pub kind: Option<FrameKind>,
    /// The bare function.
    pub function: &'a str,
    /// The source file, or nothing.
    pub file: &'a str,
    /// The line, or 0.
    pub line: u32,
    /// The binary's path, or nothing.
    pub module: &'a str,
    /// The address in the binary, or 0.
    pub address: u64,
    /// Whether the compiler put it inside its caller.
    pub is_inlined: bool,
}

/// The labels of one tree.
pub struct Labels<'a> {
    tables: &'a Tables,
    grouping: Grouping,
    labels: Vec<Label<'a>>,
    by_text: HashMap<(Cow<'a, str>, Option<FrameKind>), LabelId>,
    /// For each frame met so far, its part of `frame_labels`.
    by_frame: Vec<Range<u32>>,
    frame_labels: Vec<LabelId>,
}

impl<'a> Index<LabelId> for Labels<'a> {
    type Output = Label<'a>;

    fn index(&self, id: LabelId) -> &Label<'a> {
        &self.labels[id.0 as usize]
    }
}

/// The last part of a path.
pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl<'a> Labels<'a> {
    pub(crate) fn new(tables: &'a Tables, grouping: Grouping) -> Self {
        let (labels, by_text, frame_labels) = Default::default();
        Self {
            tables,
            grouping,
            labels,
            by_text,
            by_frame: vec![0..0; tables.frames.len()],
            frame_labels,
        }
    }

    /// All of them, in the order of their ids.
    pub fn all(&self) -> &[Label<'a>] {
        &self.labels
    }

    /// The label that is only a name.
    pub(crate) fn plain(&mut self, name: &'a str) -> LabelId {
        let (file, module, line, address, is_inlined) = Default::default();
        self.intern(Label {
            text: name.into(),
            kind: None,
            function: name,
            file,
            line,
            module,
            address,
            is_inlined,
        })
    }

    /// The labels of a frame: its function, then those inlined into it.
    #[inline]
    pub(crate) fn of_frame(&mut self, frame: FrameId) -> &[LabelId] {
        if self.by_frame[frame.index()].is_empty() {
            let start = self.frame_labels.len() as u32;
            for level in 0..self.tables.frames[frame].locations.len().max(1) {
                let label = self.intern(self.describe(frame, level));
                self.frame_labels.push(label);
            }
            self.by_frame[frame.index()] = start..self.frame_labels.len() as u32;
        }
        let Range { start, end } = self.by_frame[frame.index()];
        &self.frame_labels[start as usize..end as usize]
    }

    fn intern(&mut self, label: Label<'a>) -> LabelId {
        *self.by_text.entry((label.text.clone(), label.kind)).or_insert_with(|| {
            self.labels.push(label);
            LabelId(self.labels.len() as u32 - 1)
        })
    }

    fn describe(&self, frame: FrameId, level: usize) -> Label<'a> {
        let (frame, names) = (&self.tables.frames[frame], &self.tables.names);
        let Location { function, file, line } =
            frame.locations.get(level).copied().unwrap_or_default();
        let (function, file, address) =
            (names[function].as_str(), names[file].as_str(), frame.address);
        let module = frame.module.map_or("", |module| &names[self.tables.modules[module].path]);
        let is_python = frame.kind == FrameKind::Python && !file.is_empty();
        let text = match self.grouping {
            _ if function.is_empty() && frame.locations.is_empty() => {
                format!("{}+{address:#x}", base_name(module)).into()
            }
            _ if frame.kind == FrameKind::Gpu => format!("[gpu] {function}").into(),
            Grouping::Function if is_python => format!("{function} ({file})").into(),
            Grouping::Address if address != 0 => {
                format!("{function} ({}+{address:#x})", base_name(module)).into()
            }
            Grouping::Line | Grouping::Address if !file.is_empty() => {
                format!("{function} ({file}:{line})").into()
            }
            _ if is_python => format!("{function} ({file}:{line})").into(),
            _ => Cow::Borrowed(function),
        };
        Label {
            text,
            kind: Some(frame.kind),
            function,
            file,
            line,
            module,
            address,
            is_inlined: level > 0,
        }
    }
}
