//! The things that rows refer to. Field and variant order is part of the file format.

use serde::{Deserialize, Serialize};

use crate::{Time, ids::*};

/// One recording, on one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The host's name, or nothing if unknown.
    pub host: String,
    /// The rank in a multi-node job.
    pub rank: Option<u32>,
    /// The program and its arguments, or the imported file's name.
    pub command: Vec<String>,
    /// When the recording began.
    pub start: Time,
    /// The same moment in nanoseconds since 1970, or 0 if unknown.
    pub wall_clock: u64,
}

/// An executable or a shared library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    /// Its path where it was recorded.
    pub path: NameId,
    /// Its GNU build id, or nothing.
    pub build_id: Vec<u8>,
}

/// What a frame stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FrameKind {
    /// Machine code of the program, compiled ahead or just in time.
    Native,
    /// Machine code of the operating system.
    Kernel,
    /// A Python function.
    Python,
    /// Machine code of the Python interpreter, hidden by default beneath Python frames.
    Interpreter,
    /// A range that the program named on the CPU, as with NVTX.
    Range,
    /// Work on a GPU.
    Gpu,
    /// A remark of ours in square brackets, such as `[truncated]`.
    Marker,
}

/// A place in the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The demangled function.
    pub function: NameId,
    /// The source file, or nothing.
    pub file: NameId,
    /// The line, or 0.
    pub line: u32,
}

/// One level of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// What it stands for.
    pub kind: FrameKind,
    /// The file that holds its code.
    pub module: Option<ModuleId>,
    /// An address inside the instruction, as the module's ELF headers number it; or 0.
    pub address: u64,
    /// The function, then those inlined into it. Empty while the address has no name.
    pub locations: Vec<Location>,
}

/// One program image: `exec` begins a new process with the same `pid`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// The recording that saw it.
    pub run: RunId,
    /// Its id on the host.
    pub pid: u32,
    /// The program's name.
    pub name: NameId,
    /// Its rank, where a launcher inside the run gave it one. Otherwise that of the run holds.
    pub rank: Option<u32>,
}

/// A CPU thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    /// Its process.
    pub process: ProcessId,
    /// Its id on the host.
    pub tid: u32,
    /// The last name that it had.
    pub name: NameId,
}

/// What a number counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unit {
    /// Occurrences.
    Count,
    /// Time.
    Nanoseconds,
    /// Memory.
    Bytes,
    /// A rate of transfer.
    BytesPerSecond,
    /// Hundredths of some whole.
    Percent,
}

/// Which of the standard metrics an event's weights add to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum EventRole {
    /// Time on a CPU: `cpu-time` and `wall-time`.
    Cpu,
    /// Time that passed and is not in a `Cpu` event: `wall-time`.
    Wall,
    /// Only the metric of the event's own name.
    Other,
}

/// What samples measure.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Event {
    /// Such as `cpu-clock`.
    pub name: NameId,
    /// The unit of the samples' weights.
    pub unit: Unit,
    /// Which standard metrics it adds to.
    pub role: EventRole,
}

/// A GPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Device {
    /// The recording that saw it.
    pub run: RunId,
    /// Its product name.
    pub name: NameId,
    /// Its number among the run's devices.
    pub index: u32,
}

/// What a track shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TrackKind {
    /// A queue or a stream.
    Gpu(DeviceId),
    /// Calls and named ranges of a CPU thread.
    Thread(ThreadId),
    /// The frames of one swapchain.
    Frames,
}

/// A row of the timeline. Its spans may nest and overlap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Track {
    /// Its process.
    pub process: ProcessId,
    /// What it shows.
    pub kind: TrackKind,
    /// Such as `stream 7`.
    pub name: NameId,
    /// The most by which its times may differ from the host's clock, or 0 if unknown.
    pub clock_error: u64,
}

/// What a span stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SpanKind {
    /// A CUDA kernel or an HSA dispatch.
    Kernel,
    /// A copy or a fill.
    Copy,
    /// One execution of a Vulkan command buffer.
    CommandBuffer,
    /// A render pass.
    Pass,
    /// A Vulkan draw or dispatch.
    Command,
    /// A range that the program named, on the CPU or the GPU.
    Range,
    /// A call that hands command buffers to a queue.
    Submit,
    /// A call that waits for the GPU or the display.
    Wait,
    /// The CPU's side of a frame, from one present to the next.
    Frame,
}

/// Something that bounds how many waves or warps a compute unit holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Resource {
    /// The slots for waves, filled by whole groups.
    Waves,
    /// Vector registers.
    Registers,
    /// Scalar registers.
    ScalarRegisters,
    /// Shared memory, or LDS.
    SharedMemory,
    /// The slots for groups and their barriers.
    Groups,
}

/// Theoretical occupancy, in waves or warps.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Occupancy {
    /// The most that the hardware holds.
    pub most: u32,
    /// How many each resource allows.
    pub allowed: Vec<(Resource, u32)>,
}

/// A kernel's shape and needs. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Launch {
    /// Groups in each dimension.
    pub grid: Option<[u32; 3]>,
    /// Threads of a group in each dimension.
    pub block: Option<[u32; 3]>,
    /// Vector registers a thread.
    pub registers: Option<u32>,
    /// Scalar registers a wave.
    pub scalar_registers: Option<u32>,
    /// Accumulation registers a thread.
    pub accumulation_registers: Option<u32>,
    /// Shared memory or LDS a group, static and dynamic.
    pub shared_bytes: Option<u32>,
    /// Local or scratch memory a thread.
    pub local_bytes: Option<u32>,
    /// What those allow on the device.
    pub occupancy: Option<Occupancy>,
}

/// What many spans have in common, wherever they came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operation {
    /// What it stands for.
    pub kind: SpanKind,
    /// The demangled kernel, or the range's name.
    pub name: NameId,
    /// A kernel's shape.
    pub launch: Option<Launch>,
}

/// An operation and the code that asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    /// What was done.
    pub operation: OperationId,
    /// The thread that asked.
    pub thread: ThreadId,
    /// Its stack. For GPU work, GPU frames follow, ending with the operation's own.
    pub stack: StackId,
    /// How many spans of the same track enclose it as its parents.
    pub depth: u16,
}

/// A family of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PoolKind {
    /// The malloc family and C++ `new`.
    Heap,
    /// Anonymous mappings.
    Mmap,
    /// Memory obtained from a GPU driver.
    GpuMemory,
    /// PyTorch tensors on a GPU.
    Tensor,
}

/// The memory of one kind that one process holds on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pool {
    /// Its family.
    pub kind: PoolKind,
    /// Its process.
    pub process: ProcessId,
    /// Its GPU.
    pub device: Option<DeviceId>,
}

/// What a series describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subject {
    /// A process, as with resident memory.
    Process(ProcessId),
    /// A whole GPU, as with hardware counters.
    Device(DeviceId),
}

/// Ends the name of a series that only gives the rate of another over time, and is measured for no span.
pub const RATE_ENDING: &str = "/s";

/// A quantity that changes over time, or is measured for spans.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Series {
    /// Such as `resident-memory`.
    pub name: NameId,
    /// The unit of its values.
    pub unit: Unit,
    /// What it describes.
    pub subject: Subject,
    /// Whether the values of two spans can be added.
    pub additive: bool,
}

/// An allocation that was refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllocationFailure {
    /// When. A slice of memory changes begins here, so the live bytes are exact.
    pub time: Time,
    /// Where the memory was sought.
    pub pool: PoolId,
    /// Who asked.
    pub thread: ThreadId,
    /// From which stack.
    pub stack: StackId,
    /// For how much.
    pub bytes: u64,
}

/// A compiler's figures for one stage of a pipeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shader {
    /// The pipeline's name.
    pub pipeline: String,
    /// The driver's name for the stage.
    pub stage: String,
    /// Names and values, as the driver gives them.
    pub statistics: Vec<(String, String)>,
}

/// One entry of a capture's list of definitions. Most take the next id of their table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Definition {
    Name(String),
    Run(Run),
    Module(Module),
    Frame(Frame),
    Process(Process),
    Thread(Thread),
    Event(Event),
    Device(Device),
    Track(Track),
    Operation(Operation),
    Site(Site),
    Pool(Pool),
    Series(Series),
    FrameNames(FrameId, FrameKind, Vec<Location>),
    ProcessName(ProcessId, NameId),
    ProcessRank(ProcessId, u32),
    ThreadName(ThreadId, NameId),
    TrackName(TrackId, NameId),
    ClockError(TrackId, u64),
    AllocationFailure(AllocationFailure),
    Shader(Shader),
    Loss(String, u64),
    Note(String),
    End(Time),
}

impl Occupancy {
    /// The waves that can be resident at once.
    pub fn waves(&self) -> u32 {
        self.allowed.iter().map(|&(_, waves)| waves).fold(self.most, u32::min)
    }

    /// [`waves`](Self::waves) as a fraction of the most.
    pub fn fraction(&self) -> f64 {
        f64::from(self.waves()) / f64::from(self.most.max(1))
    }

    /// The resource that allows the fewest waves; the first listed if several do.
    pub fn limiter(&self) -> Resource {
        let waves = self.waves();
        let tightest = self.allowed.iter().find(|&&(_, allowed)| allowed == waves);
        tightest.map_or(Resource::Waves, |&(resource, _)| resource)
    }
}

impl Resource {
    /// Its name in tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waves => "waves",
            Self::Registers => "registers",
            Self::ScalarRegisters => "scalar-registers",
            Self::SharedMemory => "shared-memory",
            Self::Groups => "groups",
        }
    }
}

impl SpanKind {
    /// Its name in tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::CommandBuffer => "command-buffer",
            Self::Pass => "pass",
            Self::Command => "command",
            Self::Range => "range",
            Self::Submit => "submit",
            Self::Wait => "wait",
            Self::Frame => "frame",
        }
    }
}

impl PoolKind {
    /// Every kind, in the order of their discriminants.
    pub const ALL: [Self; 4] = [Self::Heap, Self::Mmap, Self::GpuMemory, Self::Tensor];

    /// The first part of its metrics' names.
    pub fn name(self) -> &'static str {
        ["heap", "mmap", "gpu-memory", "tensor"][self as usize]
    }
}
