//! Feeds the agents' memory calls to the ledger.

use emberline_capture::{AllocationFailure, Pool, PoolId, PoolKind, StackId, Time, Writer};
use emberline_channel::{ImageId, MemoryCall, PoolTag, Step, Ticks};
use emberline_profile::ledger::{AccountId, Addressing, Book, Calls, Ledger};
use emberline_unwind::arch::prefetch;
use foldhash::HashMap;

use super::{Image, Stream};
use crate::Recording;

/// The length of a slice, and so the precision of a time filter on memory.
const SLICE: u64 = 10_000_000;
/// Some programs probe for memory until they are refused, again and again.
const MOST_FAILURES: u32 = 1000;

/// What a call needs is fetched this many calls before it.
const AHEAD: usize = 16;

/// The pools of one process.
pub(super) type Pools = HashMap<PoolTag, PoolId>;

/// One thread's calls.
#[derive(Default)]
pub(super) struct ThreadCalls {
    heap_pool: Option<PoolId>,
    heap: Calls,
    others: HashMap<PoolTag, Calls>,
    /// The stack that its tensors are made for, and that joined with each of its own.
    caller: StackId,
    joined: HashMap<(StackId, StackId), StackId>,
}

impl ThreadCalls {
    pub fn work_for(&mut self, caller: StackId) {
        self.caller = caller;
    }
}

#[derive(Default)]
pub(super) struct Memory {
    ledger: Ledger,
    slice_end: Ticks,
    failures: u32,
    /// Roughly how many calls to the heap have been counted.
    pub heap_calls: u64,
}

type Call = (usize, Ticks, MemoryCall);

#[inline(always)]
fn apply(book: &mut Book, calls: &mut Calls, by: Option<AccountId>, call: &MemoryCall) {
    // A `match` would jump through a table, which the CPU foresees less well.
    if call.step == Step::Release {
        book.release(calls, by, call.address, call.size);
    } else if let (Step::Allocate, Some(by)) = (call.step, by) {
        book.allocate(calls, by, call.address, call.size);
    } else {
        apply_move(book, calls, by, call);
    }
}

#[inline(never)]
fn apply_move(book: &mut Book, calls: &mut Calls, by: Option<AccountId>, call: &MemoryCall) {
    match call.step {
        Step::MoveFrom => book.begin_move(calls, call.address, call.size),
        Step::MoveTo => book.end_move(calls, by, call.address, call.size),
        Step::Allocate | Step::Release => {}
    }
}

/// The account of stack `id`, if the stream has such a stack.
#[cold]
fn open_heap_account(book: &mut Book, stream: &mut Stream, id: u32) -> Option<AccountId> {
    let (stack, (thread, _)) = (stream.stacks.get(id)?, stream.thread?);
    let account = book.account(thread, stack);
    stream.stacks.heap_accounts.insert(id, account);
    Some(account)
}

/// Applies the first `calls` while they are ordinary ones to the heap `pool`. Gives their count.
#[inline(never)]
fn heap_run(book: &mut Book, pool: PoolId, streams: &mut [Stream], calls: &[Call]) -> usize {
    calls.iter().take(AHEAD).for_each(|(_, _, call)| prefetch(book.ahead(call.address)));
    let is_unusual = |(index, (number, _, call)): (usize, &Call)| {
        let stream = &mut streams[*number];
        if let Some((_, _, later)) = calls.get(index + AHEAD) {
            prefetch(book.ahead(later.address));
            stream.stacks.heap_accounts.fetch(later.stack);
        }
        if stream.calls.heap_pool != Some(pool) || call.pool != PoolTag::HEAP || call.address == 0 {
            return true;
        }
        let by = match stream.stacks.heap_accounts.get(call.stack) {
            None if call.stack != 0 => open_heap_account(book, stream, call.stack),
            known => known,
        };
        apply(book, &mut stream.calls.heap, by, call);
        false
    };
    calls.iter().enumerate().position(is_unusual).unwrap_or(calls.len())
}

impl Memory {
    /// Applies a batch of calls, each with the number of its stream. They are in order of time.
    pub fn calls(
        &mut self,
        mut calls: &[Call],
        streams: &mut [Stream],
        images: &mut HashMap<ImageId, Image>,
        recording: &mut Recording,
    ) {
        while let (Some(&(number, time, call)), Some(&(_, last, _))) = (calls.first(), calls.last())
        {
            let in_slice = match last < self.slice_end {
                true => calls,
                false => &calls[..calls.partition_point(|call| call.1 < self.slice_end)],
            };
            let done = streams[number]
                .calls
                .heap_pool
                .map_or(0, |pool| heap_run(self.ledger.book(pool), pool, streams, in_slice));
            if done == 0 {
                self.rare_call(&mut streams[number], images, time, call, recording);
            }
            // Outside a window, releases still come, but with no stack.
            self.heap_calls += if call.stack == 0 { 0 } else { done as u64 };
            calls = &calls[done.max(1)..];
        }
    }

    #[inline(never)]
    fn rare_call(
        &mut self,
        stream: &mut Stream,
        images: &mut HashMap<ImageId, Image>,
        ticks: Ticks,
        call: MemoryCall,
        recording: &mut Recording,
    ) {
        let (Some(image), Some((thread, _))) = (images.get_mut(&stream.image), stream.thread)
        else {
            return;
        };
        let (writer, kind) = (&mut recording.writer, call.pool.kind());
        let pool = *image.pools.entry(call.pool).or_insert_with(|| {
            let device =
                image.gpu.device(call.pool.device()).filter(|_| kind >= PoolKind::GpuMemory);
            let addressing =
                if kind == PoolKind::Mmap { Addressing::Pages } else { Addressing::Exact };
            self.ledger.add_pool(Pool { kind, process: image.process, device }, addressing, writer)
        });
        let caller = if matches!(kind, PoolKind::Tensor | PoolKind::GpuMemory) {
            stream.calls.caller
        } else {
            StackId::ROOT
        };
        let stack = stream.stacks.get(call.stack).map(|own| match caller {
            StackId::ROOT => own,
            _ => *stream
                .calls
                .joined
                .entry((caller, own))
                .or_insert_with(|| writer.join_stacks(caller, own)),
        });
        let is_refusal = call.address == 0
            && call.size != 0
            && matches!(call.step, Step::Allocate | Step::MoveTo);
        let failed_stack = stack.filter(|_| is_refusal && self.failures < MOST_FAILURES);
        if ticks >= self.slice_end || failed_stack.is_some() {
            let time = self.ledger.begin_slice(recording.clock.time(ticks), writer);
            self.slice_end = recording.clock.later(ticks, SLICE);
            if let Some(stack) = failed_stack {
                self.failures += 1;
                writer.allocation_failure(AllocationFailure {
                    time,
                    pool,
                    thread,
                    stack,
                    bytes: call.size,
                });
            }
        }
        let calls = match call.pool {
            PoolTag::HEAP => {
                stream.calls.heap_pool = Some(pool);
                &mut stream.calls.heap
            }
            other => stream.calls.others.entry(other).or_default(),
        };
        let book = self.ledger.book(pool);
        let by = stack.map(|stack| book.account(thread, stack));
        apply(book, calls, by, &call);
    }

    /// Says that the process with these pools has ended.
    pub fn end(&mut self, pools: &Pools) {
        pools.values().for_each(|&pool| self.ledger.end_pool(pool));
    }

    pub fn end_slice(&mut self, now: Time, writer: &mut Writer) {
        self.ledger.begin_slice(now, writer);
        self.slice_end = Ticks::default();
    }
}
