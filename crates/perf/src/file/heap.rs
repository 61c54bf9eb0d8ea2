//! Feeds the memory ledger from tracepoints named `perfprofiler_*`, which are known by their fields.

use std::ops::Range;

use emberline_capture::{Pool, PoolId, PoolKind, ProcessId, StackId, ThreadId, Time, Writer};
use emberline_profile::ledger::{Addressing, Halves, Ledger};
use foldhash::HashMap;

use super::tracepoints::Tracepoint;

const SLICE: Time = 1_000_000;

/// Where a tracepoint has each of the fields that tell of a call.
pub(super) struct Probe([Option<Range<usize>>; 5]);

impl Probe {
    pub fn new(tracepoint: &Tracepoint) -> Option<Self> {
        let names =
            ["requested_amount", "requested_blocks", "released_id", "obtained_id", "moved_id"];
        let places = names.map(|name| tracepoint.field(name));
        let is_ours = tracepoint.name.split(':').any(|part| part.starts_with("perfprofiler_"));
        (is_ours && places.iter().any(Option::is_some)).then_some(Self(places))
    }

    /// The values, or `None` if `raw` is too short for them.
    fn read(&self, raw: &[u8]) -> Option<[Option<u64>; 5]> {
        let mut values = [None; 5];
        for (value, place) in values.iter_mut().zip(&self.0) {
            if let Some(place) = place {
                let bytes = raw.get(place.clone())?.iter();
                *value = Some(bytes.rfold(0, |value, &byte| value << 8 | u64::from(byte)));
            }
        }
        Some(values)
    }
}

/// One hit of a [`Probe`].
pub(super) struct Hit<'a> {
    pub time: Time,
    pub process: ProcessId,
    pub thread: ThreadId,
    pub stack: StackId,
    pub raw: &'a [u8],
}

#[derive(Default)]
pub(super) struct Heap {
    ledger: Ledger,
    slice_end: Time,
    pools: HashMap<ProcessId, (PoolId, HashMap<ThreadId, Halves>)>,
}

impl Heap {
    pub fn add(&mut self, probe: &Probe, hit: &Hit, writer: &mut Writer) {
        let Some([amount, blocks, released, obtained, moved]) = probe.read(hit.raw) else {
            return writer.loss("unreadable-records", 1);
        };
        self.advance(hit.time, writer);
        let (pool, threads) = self.pools.entry(hit.process).or_insert_with(|| {
            let pool = Pool { kind: PoolKind::Heap, process: hit.process, device: None };
            (self.ledger.add_pool(pool, Addressing::Lossy, writer), HashMap::default())
        });
        let (halves, book) = (threads.entry(hit.thread).or_default(), self.ledger.book(*pool));
        let by = book.account(hit.thread, hit.stack);
        match (amount.map(|amount| amount.checked_mul(blocks.unwrap_or(1))), released) {
            (Some(size), old) => {
                // The call will fail, and its return must still find this request.
                writer.loss("invalid-sizes", size.is_none().into());
                halves.request(by, size.unwrap_or(0), old.filter(|_| size.is_some()).unwrap_or(0));
            }
            (None, Some(address)) => halves.release(book, by, address),
            (None, None) => {}
        }
        match (obtained, moved) {
            (Some(address), _) => halves.obtain(book, by, address),
            (None, Some(address)) => halves.moved(book, by, address),
            (None, None) => {}
        }
    }

    /// A process has ended, or begun another program.
    pub fn end_process(&mut self, process: ProcessId, time: Time, writer: &mut Writer) {
        if let Some((pool, _)) = self.pools.remove(&process) {
            self.advance(time, writer);
            self.ledger.end_pool(pool);
        }
    }

    pub fn finish(&mut self, writer: &mut Writer) {
        self.ledger.begin_slice(self.slice_end, writer);
    }

    fn advance(&mut self, time: Time, writer: &mut Writer) {
        if time >= self.slice_end {
            self.slice_end = self.ledger.begin_slice(time, writer).saturating_add(SLICE);
        }
    }
}
