//! The one line of a stack that its author would want to look at.

use std::fmt;

use emberline_capture::{Frame, FrameKind, Id, Location, StackId, Tables};
use foldhash::HashMap;
use serde::Serialize;

use crate::labels::base_name;

/// A line of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Place<'a> {
    /// The function.
    pub function: &'a str,
    /// Its source file, or nothing.
    pub file: &'a str,
    /// The line, or 0.
    pub line: u32,
}

impl Place<'_> {
    /// `file:line` without the folder, or nothing.
    pub fn source(&self) -> String {
        if self.file.is_empty() {
            String::new()
        } else {
            format!("{}:{}", base_name(self.file), self.line)
        }
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let function = crate::units::short_name(self.function, 60);
        match self.source().as_str() {
            "" => write!(formatter, "{function}"),
            source => write!(formatter, "{function} ({source})"),
        }
    }
}

/// How likely a place is to be the user's own.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Interest {
    #[default]
    None,
    /// What nvcc calls from its stand-in for a kernel, which has the kernel's name and line.
    KernelStub,
    /// The runtime that everything passes through.
    Runtime,
    /// A library, or a program with no debug information.
    Library,
    /// Python code that was installed.
    PythonLibrary,
    Own,
}

/// For each stack, the innermost of the places most likely to be the user's own.
pub struct Places<'a> {
    places: Vec<Place<'a>>,
    by_stack: Vec<u32>,
}

impl<'a> Places<'a> {
    /// Takes one pass over the stacks.
    pub fn new(tables: &'a Tables) -> Self {
        let mut places = vec![Place { function: "[unknown]", ..Place::default() }];
        let (mut interests, mut ids) = (vec![Interest::None], HashMap::default());
        let of_frame = |frame: &'a Frame| {
            let of_location = |location| {
                let (interest, place) = rate(tables, frame, location);
                *ids.entry(place).or_insert_with(|| {
                    places.push(place);
                    interests.push(interest);
                    places.len() as u32 - 1
                })
            };
            frame.locations.iter().map(of_location).collect()
        };
        let by_frame: Vec<Vec<u32>> = tables.frames.rows().iter().map(of_frame).collect();
        // The best place so far, and the best without the latest.
        let step = |(outer, before): (u32, u32), &inner: &u32| match interests[inner as usize] {
            Interest::KernelStub => (before, before),
            interest if interest >= interests[outer as usize] => (inner, outer),
            _ => (outer, outer),
        };
        let mut by_stack = vec![0; tables.stacks.len()];
        let has_stubs = interests.contains(&Interest::KernelStub);
        let mut without_latest = vec![0; if has_stubs { by_stack.len() } else { 0 }];
        for (id, stack) in tables.stacks.iter().skip(1) {
            let parent = stack.parent.index();
            let outer = (by_stack[parent], without_latest.get(parent).copied().unwrap_or(0));
            let (best, before) = by_frame[stack.frame.index()].iter().fold(outer, step);
            by_stack[id.index()] = best;
            without_latest.get_mut(id.index()).into_iter().for_each(|kept| *kept = before);
        }
        Self { places, by_stack }
    }

    /// All places.
    pub fn all(&self) -> &[Place<'a>] {
        &self.places
    }

    /// The position of a stack's place in [`all`](Self::all).
    #[inline]
    pub fn index(&self, stack: StackId) -> usize {
        self.by_stack[stack.index()] as usize
    }

    /// A stack's place.
    pub fn of(&self, stack: StackId) -> Place<'a> {
        self.places[self.index(stack)]
    }
}

fn rate<'a>(tables: &'a Tables, frame: &Frame, location: &Location) -> (Interest, Place<'a>) {
    const RUNTIMES: [&str; 11] = [
        "libc.so",
        "libc-",
        "ld-linux",
        "libstdc++",
        "libc++",
        "libpthread",
        "libcuda",
        "libcupti",
        "libamdhip64",
        "libhsa-runtime",
        "libvulkan.so",
    ];
    const INSTALLED: [&str; 12] = [
        "/usr/include/",
        "/include/crt/",
        "/cuda_runtime.h",
        "/usr/lib/",
        "/usr/local/cuda",
        "/opt/rocm",
        "/rustc/",
        "/include/c++/",
        "/.cargo/registry/",
        "-packages/",
        "/lib/python3",
        "/rustlib/",
    ];
    const GLUE: [&str; 2] = ["__rust_", "__rustc::"];
    const STUBS: [&str; 2] = ["__device_stub__", "__wrapper__device_stub"];
    let place = Place {
        function: &tables.names[location.function],
        file: &tables.names[location.file],
        line: location.line,
    };
    let module =
        frame.module.map_or("", |module| base_name(&tables.names[tables.modules[module].path]));
    let is_installed =
        INSTALLED.iter().any(|part| place.file.contains(part)) || place.file.starts_with("<frozen");
    let interest = match frame.kind {
        FrameKind::Python if is_installed => Interest::PythonLibrary,
        FrameKind::Python => Interest::Own,
        FrameKind::Interpreter => Interest::Runtime,
        FrameKind::Native if RUNTIMES.iter().any(|name| module.starts_with(name)) => {
            Interest::Runtime
        }
        FrameKind::Native if STUBS.iter().any(|start| place.function.starts_with(start)) => {
            Interest::KernelStub
        }
        FrameKind::Native if GLUE.iter().any(|start| place.function.starts_with(start)) => {
            Interest::Runtime
        }
        FrameKind::Native if is_installed || place.file.is_empty() => Interest::Library,
        FrameKind::Native => Interest::Own,
        FrameKind::Kernel | FrameKind::Range | FrameKind::Gpu | FrameKind::Marker => Interest::None,
    };
    (
        interest,
        if interest == Interest::None {
            Place { function: "[unknown]", ..Place::default() }
        } else {
            place
        },
    )
}
