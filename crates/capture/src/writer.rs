//! Interns definitions, batches rows, and writes both as chunks.

use std::io::{self, Write};

use foldhash::{HashMap, HashSet};
use zstd::stream::raw::{Encoder, InBuffer, Operation as _, OutBuffer};

use crate::chunk::{self, BLOCK_ROWS, Header};
use crate::columns::{OpenBlock, Row};
use crate::{Time, Trie, definitions::*, ids::*, rows::*};

/// Longer names are cut, so that one of them cannot make a chunk too large to read.
const MOST_NAME_BYTES: usize = 1 << 20;
const DEFINITION_CHUNK_BYTES: usize = 1 << 20;

/// Builds one capture.
///
/// No method fails: the first error of the output stops all writing, which leaves a cut but valid
/// file, and [`finish`](Self::finish) returns it.
pub struct Writer {
    output: Box<dyn Write + Send>,
    error: Option<io::Error>,
    compressor: Encoder<'static>,
    counts: [u32; TABLES],
    names: HashMap<Box<str>, NameId>,
    named_frames: HashMap<(FrameKind, Location), FrameId>,
    stacks: Vec<Stack>,
    stack_ids: Trie<FrameId>,
    stacks_written: usize,
    operations: HashMap<Operation, OperationId>,
    sites: HashMap<Site, SiteId>,
    notes: HashSet<String>,
    pending: Pending,
}

/// What has not been written yet.
#[derive(Default)]
struct Pending {
    /// Definitions that stacks may need, or that need no stack.
    early: Vec<u8>,
    /// Definitions that may need stacks.
    late: Vec<u8>,
    losses: HashMap<&'static str, u64>,
    samples: OpenBlock<Sample>,
    spans: Vec<Vec<Span>>,
    memory: OpenBlock<MemoryChange>,
    points: OpenBlock<Point>,
    measurements: OpenBlock<Measurement>,
}

macro_rules! definers {
    ($($method:ident: $row:ident => $id:ident,)*) => {$(
        #[doc = concat!("Defines a new [`", stringify!($row), "`].")]
        pub fn $method(&mut self, row: $row) -> $id {
            self.define(Definition::$row(row));
            self.next_id()
        }
    )*};
}

macro_rules! adders {
    ($($method:ident: $row:ident => $list:ident,)*) => {$(
        #[doc = concat!("Adds a [`", stringify!($row), "`].")]
        #[inline]
        pub fn $method(&mut self, row: $row) {
            self.pending.$list.push(row);
            if self.pending.$list.len() == BLOCK_ROWS {
                self.write_rows(|pending| &mut pending.$list);
            }
        }
    )*};
}

impl Writer {
    /// Begins a capture of `run`, which gets the default [`RunId`].
    pub fn new(output: impl Write + Send + 'static, run: Run) -> Self {
        let mut writer = Self {
            output: Box::new(output),
            error: None,
            compressor: Encoder::new(1).expect("level 1 is valid"),
            counts: [0; TABLES],
            names: HashMap::from_iter([("".into(), NameId::EMPTY)]),
            named_frames: HashMap::default(),
            stacks: vec![Stack::default()],
            stack_ids: Trie::new(FrameId::default()),
            stacks_written: 1,
            operations: HashMap::default(),
            sites: HashMap::default(),
            notes: HashSet::default(),
            pending: Pending::default(),
        };
        writer.counts[NameId::TABLE] = 1;
        writer.write(&chunk::file_header());
        writer.add_run(run);
        writer.flush();
        writer
    }

    definers! {
        add_run: Run => RunId,
        add_module: Module => ModuleId,
        add_frame: Frame => FrameId,
        add_process: Process => ProcessId,
        add_thread: Thread => ThreadId,
        add_event: Event => EventId,
        add_device: Device => DeviceId,
        add_track: Track => TrackId,
        add_pool: Pool => PoolId,
        add_series: Series => SeriesId,
    }

    adders! {
        sample: Sample => samples,
        memory_change: MemoryChange => memory,
        point: Point => points,
        measurement: Measurement => measurements,
    }

    /// Adds a span to `track`. Spans may come in any order.
    #[inline]
    pub fn span(&mut self, track: TrackId, span: Span) {
        if track.index() >= self.pending.spans.len() {
            self.pending.spans.resize_with(track.index() + 1, Vec::new);
        }
        let spans = &mut self.pending.spans[track.index()];
        spans.push(Span { end: span.end.max(span.start), ..span });
        if spans.len() == BLOCK_ROWS {
            self.write_spans(track.index());
        }
    }

    /// The id of `text`.
    pub fn name(&mut self, text: &str) -> NameId {
        let text = &text[..text.floor_char_boundary(MOST_NAME_BYTES)];
        if let Some(&id) = self.names.get(text) {
            return id;
        }
        self.define(Definition::Name(text.into()));
        let id = self.next_id();
        self.names.insert(text.into(), id);
        id
    }

    /// The frame that has a place in the source and no address.
    pub fn frame_at(&mut self, kind: FrameKind, location: Location) -> FrameId {
        if let Some(&id) = self.named_frames.get(&(kind, location)) {
            return id;
        }
        let id =
            self.add_frame(Frame { kind, module: None, address: 0, locations: vec![location] });
        self.named_frames.insert((kind, location), id);
        id
    }

    /// The frame that has only a name.
    pub fn named_frame(&mut self, kind: FrameKind, name: &str) -> FrameId {
        let function = self.name(name);
        self.frame_at(kind, Location { function, ..Location::default() })
    }

    /// The stack in which `parent` called `frame`.
    #[inline]
    pub fn stack(&mut self, parent: StackId, frame: FrameId) -> StackId {
        let (id, is_new) = self.stack_ids.child(parent.0, frame);
        if is_new {
            self.stacks.push(Stack { parent, frame });
        }
        StackId(id)
    }

    /// The stack in which `outer` called all the frames of `inner`.
    pub fn join_stacks(&mut self, outer: StackId, inner: StackId) -> StackId {
        if outer == StackId::ROOT {
            return inner;
        }
        let levels =
            std::iter::successors(Some(inner), |stack| Some(self.stacks[stack.index()].parent));
        let levels = levels.take_while(|&stack| stack != StackId::ROOT);
        let frames: Vec<_> = levels.map(|stack| self.stacks[stack.index()].frame).collect();
        frames.into_iter().rfold(outer, |parent, frame| self.stack(parent, frame))
    }

    /// The stack in which `parent` is followed by a [`FrameKind::Marker`].
    pub fn marked_stack(&mut self, parent: StackId, marker: &str) -> StackId {
        let frame = self.named_frame(FrameKind::Marker, marker);
        self.stack(parent, frame)
    }

    /// The id of `operation`.
    pub fn operation(&mut self, operation: &Operation) -> OperationId {
        if let Some(&id) = self.operations.get(operation) {
            return id;
        }
        self.define(Definition::Operation(operation.clone()));
        let id = self.next_id();
        self.operations.insert(operation.clone(), id);
        id
    }

    /// The id of `site`.
    pub fn site(&mut self, site: Site) -> SiteId {
        if let Some(&id) = self.sites.get(&site) {
            return id;
        }
        self.define(Definition::Site(site));
        let id = self.next_id();
        self.sites.insert(site, id);
        id
    }

    /// Gives its names to a frame that was defined with only an address.
    pub fn name_frame(&mut self, frame: FrameId, kind: FrameKind, locations: Vec<Location>) {
        self.define(Definition::FrameNames(frame, kind, locations));
    }

    /// Renames a process.
    pub fn name_process(&mut self, process: ProcessId, name: &str) {
        let name = self.name(name);
        self.define(Definition::ProcessName(process, name));
    }

    /// Gives a process its rank.
    pub fn rank_process(&mut self, process: ProcessId, rank: u32) {
        self.define(Definition::ProcessRank(process, rank));
    }

    /// Renames a thread.
    pub fn name_thread(&mut self, thread: ThreadId, name: &str) {
        let name = self.name(name);
        self.define(Definition::ThreadName(thread, name));
    }

    /// Renames a track.
    pub fn name_track(&mut self, track: TrackId, name: &str) {
        let name = self.name(name);
        self.define(Definition::TrackName(track, name));
    }

    /// Replaces a track's [`clock_error`](Track::clock_error).
    pub fn set_clock_error(&mut self, track: TrackId, nanoseconds: u64) {
        self.define(Definition::ClockError(track, nanoseconds));
    }

    /// Records a refused allocation.
    pub fn allocation_failure(&mut self, failure: AllocationFailure) {
        self.define(Definition::AllocationFailure(failure));
    }

    /// Records shader statistics.
    pub fn shader(&mut self, shader: Shader) {
        self.define(Definition::Shader(shader));
    }

    /// Counts data that is missing or invalid. `kind` is in kebab case, like `truncated-stacks`.
    pub fn loss(&mut self, kind: &'static str, count: u64) {
        if count > 0 {
            let total = self.pending.losses.entry(kind).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Tells the capture's reader something, once however often it is said.
    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if self.notes.insert(note.clone()) {
            self.define(Definition::Note(note));
        }
    }

    /// Writes everything so far, so that it survives our death.
    pub fn flush(&mut self) {
        for (kind, count) in std::mem::take(&mut self.pending.losses) {
            self.define(Definition::Loss(kind.into(), count));
        }
        self.write_definitions();
        self.write_rows(|pending| &mut pending.samples);
        (0..self.pending.spans.len()).for_each(|track| self.write_spans(track));
        self.write_rows(|pending| &mut pending.memory);
        self.write_rows(|pending| &mut pending.points);
        self.write_rows(|pending| &mut pending.measurements);
        if self.error.is_none() {
            self.error = self.output.flush().err();
        }
    }

    /// Goes on in `output`, which has been given a copy of all that was written so far.
    pub fn continue_in(&mut self, output: impl Write + Send + 'static) {
        self.output = Box::new(output);
    }

    /// Ends the capture. With no `end` time it reads as incomplete, as befits a cut import.
    pub fn finish(mut self, end: Option<Time>) -> io::Result<()> {
        self.flush();
        if let Some(time) = end {
            self.define(Definition::End(time));
            self.flush();
        }
        self.error.map_or(Ok(()), Err)
    }

    fn next_id<I: Id>(&mut self) -> I {
        self.counts[I::TABLE] += 1;
        I::from_index(self.counts[I::TABLE] as usize - 1)
    }

    fn define(&mut self, definition: Definition) {
        let list = match definition {
            Definition::Site(_) | Definition::AllocationFailure(_) => &mut self.pending.late,
            _ => &mut self.pending.early,
        };
        postcard::to_extend(&definition, list).expect("definitions serialise to memory");
        if list.len() >= DEFINITION_CHUNK_BYTES {
            self.write_definitions();
        }
    }

    fn write_definitions(&mut self) {
        let early = std::mem::take(&mut self.pending.early);
        self.write_definition_chunk(&early);
        let stacks = std::mem::take(&mut self.stacks);
        stacks[self.stacks_written..]
            .chunks(BLOCK_ROWS)
            .for_each(|block| self.write_block(0, OpenBlock::of(block)));
        (self.stacks_written, self.stacks) = (stacks.len(), stacks);
        let late = std::mem::take(&mut self.pending.late);
        self.write_definition_chunk(&late);
    }

    fn write_definition_chunk(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            let count = bytes.len() as u32;
            let header = Header { tag: chunk::DEFINITIONS, count, ..Header::default() };
            self.write_chunk(header, |write| write(bytes));
        }
    }

    fn write_spans(&mut self, track: usize) {
        let spans = &mut self.pending.spans[track];
        spans.sort_by_key(|span| (span.start, u64::MAX - span.end));
        let block = OpenBlock::of(spans);
        // Fresh memory would cost page faults. A list that stays empty loses its room next time.
        if spans.is_empty() {
            spans.shrink_to_fit();
        }
        spans.clear();
        self.write_after_definitions(track as u32, block);
    }

    fn write_rows<R: Row>(&mut self, block: impl Fn(&mut Pending) -> &mut OpenBlock<R>) {
        let block = std::mem::take(block(&mut self.pending));
        self.write_after_definitions(0, block);
    }

    fn write_after_definitions<R: Row>(&mut self, track: u32, block: OpenBlock<R>) {
        if block.len() > 0 {
            self.write_definitions();
            self.write_block(track, block);
        }
    }

    fn write_block<R: Row>(&mut self, track: u32, mut block: OpenBlock<R>) {
        let Some((first, last)) = block.close() else { return };
        let header = Header { tag: R::TAG, count: block.len() as u32, track, first, last };
        self.write_chunk(header, |write| block.write(write));
    }

    /// Compresses the pieces that `produce` gives. A large one ends a zstd block.
    fn write_chunk(&mut self, header: Header, produce: impl FnOnce(&mut dyn FnMut(&[u8]))) {
        const FRAME_OVERHEAD: usize = 1024;
        let compressor = &mut self.compressor;
        let mut payload = Vec::new();
        let mut waiting = 0;
        let mut compress = |piece: &[u8], last: bool| -> io::Result<()> {
            waiting += piece.len();
            payload.reserve(zstd::zstd_safe::compress_bound(waiting) + FRAME_OVERHEAD);
            let position = payload.len();
            let mut output = OutBuffer::around_pos(&mut payload, position);
            let mut input = InBuffer::around(piece);
            while input.pos() < piece.len() {
                compressor.run(&mut input, &mut output)?;
            }
            if last {
                compressor.finish(&mut output, true)?;
            } else if waiting >= 1024 {
                compressor.flush(&mut output)?;
                waiting = 0;
            }
            Ok(())
        };
        let mut result = Ok(());
        produce(&mut |piece| {
            if result.is_ok() {
                result = compress(piece, false);
            }
        });
        if let Err(error) = result.and_then(|()| compress(&[], true)) {
            self.error.get_or_insert(error);
        }
        let mut bytes = Vec::new();
        header.write(&payload, &mut bytes);
        self.write(&bytes);
    }

    fn write(&mut self, bytes: &[u8]) {
        if self.error.is_none() {
            self.error = self.output.write_all(bytes).err();
        }
    }
}

/// An output for a capture that is read again without touching a disk.
#[derive(Clone, Default)]
pub struct MemoryFile(std::sync::Arc<std::sync::Mutex<Vec<u8>>>);

impl MemoryFile {
    /// Takes what has been written.
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().expect("writing to a vector does not panic"))
    }
}

impl Write for MemoryFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().expect("writing to a vector does not panic").write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
