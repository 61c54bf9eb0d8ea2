//! Opens captures: the tables at once, blocks of rows on demand.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use zstd::bulk::Decompressor;

use crate::chunk::{self, BLOCK_ROWS, CHUNK_HEADER_BYTES, Header};
use crate::columns::{self, Row};
use crate::{FORMAT_VERSION, Id, Relocation, Tables, Time, TrackId, rows::*};

/// Why a file cannot be opened at all.
#[derive(Debug, thiserror::Error, PartialEq)]
pub enum ReadError {
    /// It is some other kind of file.
    #[error("not an Emberline capture")]
    NotACapture,
    /// A later release wrote it.
    #[error(
        "the capture has format version {0}, but this Emberline reads up to version \
         {FORMAT_VERSION}; install a newer one"
    )]
    NewerFormat(u32),
    /// Not even its first chunk is whole.
    #[error("the capture is cut or damaged before its first record")]
    Empty,
}

/// The bytes of one file.
struct Source {
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    has_damaged_block: AtomicBool,
}

/// Up to 32,768 rows, still compressed. Spans are sorted by start, enclosing ones first.
pub struct Block<R> {
    /// The track, if the rows are spans.
    pub track: TrackId,
    /// How many rows it has.
    pub rows: usize,
    /// The earliest moment in it.
    pub first: Time,
    /// The latest moment in it.
    pub last: Time,
    source: Arc<Source>,
    payload: Range<usize>,
    relocation: Arc<Relocation>,
    row: PhantomData<R>,
}

/// One or more capture files, with their ids and clocks joined.
#[derive(Default)]
pub struct Capture {
    /// The definitions.
    pub tables: Tables,
    /// Blocks of samples.
    pub samples: Vec<Block<Sample>>,
    /// Blocks of spans, each of one track.
    pub spans: Vec<Block<Span>>,
    /// Blocks of memory changes, in order of time within each file.
    pub memory: Vec<Block<MemoryChange>>,
    /// Blocks of counter values over time.
    pub points: Vec<Block<Point>>,
    /// Blocks of counter values of spans.
    pub measurements: Vec<Block<Measurement>>,
    cut: bool,
    sources: Vec<Arc<Source>>,
}

macro_rules! each_block {
    ($capture:ident, $block:ident => $body:expr) => {{
        $capture.samples.iter_mut().for_each(|$block| $body);
        $capture.spans.iter_mut().for_each(|$block| $body);
        $capture.memory.iter_mut().for_each(|$block| $body);
        $capture.points.iter_mut().for_each(|$block| $body);
        $capture.measurements.iter_mut().for_each(|$block| $body);
    }};
}

impl Capture {
    /// Opens a file's bytes. One that is cut or damaged opens up to that place.
    pub fn read(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, ReadError> {
        let source = Arc::new(Source { bytes: Box::new(bytes), has_damaged_block: false.into() });
        let file = (*source.bytes).as_ref();
        if !chunk::is_capture(file) {
            return Err(ReadError::NotACapture);
        }
        match chunk::version(file).ok_or(ReadError::Empty)? {
            0 => return Err(ReadError::NotACapture),
            1..=FORMAT_VERSION => {}
            newer => return Err(ReadError::NewerFormat(newer)),
        }
        let mut capture = Self { sources: vec![source.clone()], ..Self::default() };
        let mut position = chunk::FILE_HEADER_BYTES;
        while let Some((header, payload)) = Header::read(&file[position..]) {
            let start = position + CHUNK_HEADER_BYTES;
            if capture.add_chunk(header, &source, start..start + payload.len()).is_none() {
                break;
            }
            position = start + payload.len();
        }
        if capture.tables.runs.is_empty() {
            return Err(ReadError::Empty);
        }
        capture.cut = position < file.len() || capture.tables.end.is_none();
        let bounds = Arc::new(capture.tables.bounds());
        each_block!(capture, block => block.relocation = bounds.clone());
        Ok(capture)
    }

    /// Joins captures that each came from [`read`](Self::read).
    ///
    /// Times stay on the clock of the one that began first. Other hosts are aligned to it by their
    /// wall clocks.
    pub fn merge(mut captures: Vec<Self>) -> Self {
        if captures.len() == 1 {
            return captures.swap_remove(0);
        }
        let runs = captures.iter().map(|capture| &capture.tables.runs.rows()[0]);
        let anchor =
            runs.filter(|run| run.wall_clock != 0).min_by_key(|run| run.wall_clock).cloned();
        let mut merged = Self::default();
        for mut capture in captures {
            let run = &capture.tables.runs.rows()[0];
            let shift = anchor.as_ref().map_or(0, |anchor| clock_shift(run, anchor));
            let to = Arc::new(merged.tables.append(std::mem::take(&mut capture.tables), shift));
            each_block!(capture, block => block.relocate(&to));
            merged.samples.append(&mut capture.samples);
            merged.spans.append(&mut capture.spans);
            merged.memory.append(&mut capture.memory);
            merged.points.append(&mut capture.points);
            merged.measurements.append(&mut capture.measurements);
            merged.sources.append(&mut capture.sources);
            merged.cut |= capture.cut;
        }
        merged
    }

    /// Whether every file came to its end, and every block decoded so far was sound.
    pub fn is_complete(&self) -> bool {
        let damaged = |source: &Arc<Source>| source.has_damaged_block.load(Ordering::Relaxed);
        !self.cut && !self.sources.iter().any(damaged)
    }

    fn add_chunk(&mut self, header: Header, source: &Arc<Source>, at: Range<usize>) -> Option<()> {
        match header.tag {
            chunk::DEFINITIONS => {
                let size = header.count as usize;
                let payload = &(*source.bytes).as_ref()[at];
                unpack(payload, size.min(chunk::MOST_DEFINITION_BYTES), |mut bytes| {
                    while !bytes.is_empty() {
                        let (definition, rest) = postcard::take_from_bytes(bytes).ok()?;
                        self.tables.define(definition)?;
                        bytes = rest;
                    }
                    Some(())
                })?;
            }
            Stack::TAG => {
                let mut stacks = Vec::new();
                Block::new(header, source, at)?.unpack_into(&mut stacks)?;
                self.tables.define_stacks(&stacks)?;
            }
            Span::TAG if (header.track as usize) < self.tables.tracks.len() => {
                self.spans.push(Block::new(header, source, at)?);
            }
            Sample::TAG => self.samples.push(Block::new(header, source, at)?),
            MemoryChange::TAG => self.memory.push(Block::new(header, source, at)?),
            Point::TAG => self.points.push(Block::new(header, source, at)?),
            Measurement::TAG => self.measurements.push(Block::new(header, source, at)?),
            _ => return None,
        }
        Some(())
    }
}

/// What to add to the times of `run` to put them on the clock of `anchor`.
fn clock_shift(run: &crate::Run, anchor: &crate::Run) -> i64 {
    let boot = |run: &crate::Run| run.wall_clock.wrapping_sub(run.start);
    let shift = boot(run).wrapping_sub(boot(anchor)) as i64;
    let same_clock = run.host == anchor.host && shift.unsigned_abs() < 1_000_000_000;
    if same_clock || run.wall_clock == 0 { 0 } else { shift }
}

fn unpack(payload: &[u8], most: usize, read: impl FnOnce(&[u8]) -> Option<()>) -> Option<()> {
    thread_local! {
        static SCRATCH: RefCell<(Decompressor<'static>, Vec<u8>)> = RefCell::default();
    }
    SCRATCH.with_borrow_mut(|(decompressor, bytes)| {
        bytes.clear();
        bytes.reserve(most);
        decompressor.decompress_to_buffer(payload, bytes).ok()?;
        read(bytes)
    })
}

impl<R: Row> Block<R> {
    /// The rows. A damaged block has none, and makes its capture incomplete.
    pub fn decode(&self) -> Vec<R> {
        let mut rows = Vec::new();
        self.decode_into(&mut rows);
        rows
    }

    /// Replaces the contents of `rows` as [`decode`](Self::decode) would, reusing its memory.
    pub fn decode_into(&self, rows: &mut Vec<R>) {
        rows.clear();
        let relocation = &*self.relocation;
        let sound = self.unpack_into(rows).is_some()
            && rows.iter_mut().all(|row| row.relocate(relocation).is_some());
        if !sound {
            rows.clear();
            self.source.has_damaged_block.store(true, Ordering::Relaxed);
        }
    }

    fn new(header: Header, source: &Arc<Source>, payload: Range<usize>) -> Option<Self> {
        let rows = header.count as usize;
        (rows <= BLOCK_ROWS && header.first <= header.last).then(|| Self {
            track: TrackId(header.track),
            rows,
            first: header.first,
            last: header.last,
            source: source.clone(),
            payload,
            relocation: Arc::default(),
            row: PhantomData,
        })
    }

    fn unpack_into(&self, rows: &mut Vec<R>) -> Option<()> {
        let payload = &(*self.source.bytes).as_ref()[self.payload.clone()];
        let most = columns::largest_encoding::<R>(self.rows);
        unpack(payload, most, |bytes| columns::decode(bytes, self.rows, rows))
    }

    fn relocate(&mut self, to: &Arc<Relocation>) {
        self.track.0 = self.track.0.wrapping_add(to.bases[TrackId::TABLE]);
        to.time(&mut self.first);
        to.time(&mut self.last);
        self.relocation = to.clone();
    }
}
