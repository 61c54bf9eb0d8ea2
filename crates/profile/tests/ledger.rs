//! The rules of memory accounting, and the ledger against one that hides nothing.

mod support;

use std::collections::BTreeMap;

use emberline_capture::*;
use emberline_profile::ledger::*;
use emberline_profile::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::{Builder, map, paths};

fn by_stack(selection: &Selection, kind: PoolKind, measure: Measure) -> BTreeMap<String, u64> {
    paths(selection, Metric::Memory(kind, measure), TreeOptions::default())
}

fn ledger(builder: &mut Builder, kind: PoolKind, addressing: Addressing) -> (Ledger, PoolId) {
    let mut ledger = Ledger::default();
    let pool = ledger.add_pool(
        Pool { kind, process: builder.process, device: None },
        addressing,
        &mut builder.writer,
    );
    ledger.begin_slice(1, &mut builder.writer);
    (ledger, pool)
}

/// Runs events such as `A request 100 0, A obtain 1000`. Checks allocations, lost requests,
/// releases, guessed releases and live bytes, and who holds the peak.
fn check_halves<const N: usize>(events: &str, expected: [u64; 5], peak: [(&str, u64); N]) {
    let mut builder = Builder::new();
    let (mut ledger, pool) = ledger(&mut builder, PoolKind::Heap, Addressing::Lossy);
    let mut halves = Halves::default();
    for event in events.split(", ") {
        let words: Vec<_> = event.split(' ').collect();
        let number = |index: usize| words[index].parse().unwrap();
        let book = ledger.book(pool);
        let by = book.account(builder.thread, builder.stack(words[0]));
        match words[1] {
            "request" => halves.request(by, number(2), number(3)),
            "obtain" => halves.obtain(book, by, number(2)),
            "move" => halves.moved(book, by, number(2)),
            _ => halves.release(book, by, number(2)),
        }
    }
    ledger.begin_slice(2, &mut builder.writer);
    let profile = builder.finish();
    let measures = [
        Measure::Allocations,
        Measure::LostRequests,
        Measure::Releases,
        Measure::GuessedReleases,
        Measure::Leaked,
    ];
    assert_eq!(
        measures.map(|measure| profile.all().total(&Metric::Memory(PoolKind::Heap, measure))),
        expected,
        "{events}"
    );
    assert_eq!(by_stack(&profile.all(), PoolKind::Heap, Measure::Peak), map(peak), "{events}");
}

macro_rules! cases {
    ($($name:ident: $events:expr => $expected:expr, $peak:expr;)*) => {$(
        #[test]
        fn $name() {
            check_halves(&$events.replace("HOLD", "A request 100 0, A obtain 1000"), $expected, $peak);
        }
    )*};
}

cases! {
    a_block_is_obtained_and_released: "HOLD, B release 1000" => [1, 0, 1, 0, 0], [("A", 100)];
    id_zero_is_nothing: "A request 100 0, A obtain 0, A release 0" => [0, 0, 0, 0, 0], [];
    a_lost_request_has_no_size: "A obtain 1000, A release 1000" => [0, 1, 1, 0, 0], [];
    a_move_is_one_step: "HOLD, B request 200 1000, B move 2000" => [2, 0, 1, 0, 200], [("B", 200)];
    a_failed_move_changes_nothing: "HOLD, B request 200 1000, B move 0" => [1, 0, 0, 0, 100], [("A", 100)];
    a_release_inside_a_block_is_guessed: "HOLD, B release 1050" => [1, 0, 0, 1, 0], [("A", 100)];
    a_block_inside_another_ends_it: "HOLD, B request 10 0, B obtain 1050" => [2, 0, 0, 1, 10], [("A", 100)];
    a_release_below_every_block: "HOLD, B release 500" => [1, 0, 0, 1, 100], [("A", 100)];
    a_release_above_every_block: "HOLD, B release 5000" => [1, 0, 0, 1, 100], [("A", 100)];
    a_move_from_nothing_allocates: "A request 100 0, A move 1000" => [1, 0, 0, 0, 100], [("A", 100)];
    calls_inside_a_move_count_once:
        "HOLD, B request 200 1000, C request 200 0, C obtain 2000, C release 1000, B move 2000"
        => [2, 0, 1, 0, 200], [("B", 200)];
    returns_inside_a_move_count_once:
        "HOLD, B request 200 1000, C obtain 2000, C release 1000, B move 2000" => [2, 0, 1, 0, 200], [("B", 200)];
    a_move_to_no_bytes_releases: "HOLD, B request 0 1000, B move 0" => [1, 0, 1, 0, 0], [("A", 100)];
    a_release_inside_such_a_move_counts_once:
        "HOLD, B request 0 1000, C release 1000, B move 0" => [1, 0, 1, 0, 0], [("A", 100)];
    a_call_inside_a_call_counts_once:
        "A request 100 0, A request 100 0, A obtain 1000, A obtain 1000" => [1, 0, 0, 0, 100], [("A", 100)];
    a_lost_return_spoils_no_later_call:
        "B request 100 0, HOLD, A release 1000, HOLD, C request 7 0, C obtain 3000"
        => [3, 0, 1, 0, 107], [("A", 100), ("C", 7)];
}

#[test]
fn the_peak_is_found_among_any_number_of_blocks() {
    for slices in [3, 8, 9, 50] {
        let mut builder = Builder::new();
        let (mut ledger, pool) = ledger(&mut builder, PoolKind::Heap, Addressing::Exact);
        let mut calls = Calls::default();
        // Each slice replaces the only live block, and is written by itself. The third's is the largest.
        for slice in 1..=slices {
            let book = ledger.book(pool);
            let by = book.account(builder.thread, builder.stack(&format!("main;f{slice}")));
            book.release(&mut calls, Some(by), 64, 0);
            book.allocate(&mut calls, by, 64, if slice == 3 { 1000 } else { slice });
            ledger.begin_slice(1 + slice, &mut builder.writer);
            builder.writer.flush();
        }
        let profile = builder.finish();
        assert_eq!(profile.capture.memory.len() as u64, slices);
        let figures = |measure| by_stack(&profile.all(), PoolKind::Heap, measure);
        assert_eq!(figures(Measure::Peak), map([("main;f3", 1000)]));
        assert_eq!(figures(Measure::Allocations).len() as u64, slices);
    }
}

#[test]
fn pages_are_released_in_parts_and_replaced() {
    const PAGE: u64 = 4096;
    let mut builder = Builder::new();
    let (mut ledger, pool) = ledger(&mut builder, PoolKind::Mmap, Addressing::Pages);
    let (book, calls) = (ledger.book(pool), &mut Calls::default());
    let [a, b, c] = ["A", "B", "C"].map(|name| book.account(builder.thread, builder.stack(name)));
    book.allocate(calls, a, 10 * PAGE, 10 * PAGE);
    book.release(calls, Some(b), 12 * PAGE, 1);
    book.allocate(calls, b, 18 * PAGE, 4 * PAGE);
    book.release(calls, Some(b), 100 * PAGE, PAGE);
    book.begin_move(calls, 10 * PAGE, 2 * PAGE);
    book.end_move(calls, Some(c), 50 * PAGE, 3 * PAGE);
    book.begin_move(calls, 200 * PAGE, PAGE);
    book.end_move(calls, Some(c), 300 * PAGE, PAGE);
    ledger.begin_slice(2, &mut builder.writer);
    let profile = builder.finish();
    let figures = |measure| by_stack(&profile.all(), PoolKind::Mmap, measure);
    assert_eq!(figures(Measure::Leaked), map([("A", 5 * PAGE), ("B", 4 * PAGE), ("C", 3 * PAGE)]));
    assert_eq!(figures(Measure::Releases), map([("B", 1), ("C", 1)]));
    assert_eq!(figures(Measure::GuessedReleases), map([]));
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Allocate(u64),
    Release,
    Resize(u64, u64),
    EndSlice,
    EndProcess,
}

/// Keeps every block, and copies everything at each new peak.
#[derive(Default)]
struct Naive {
    blocks: BTreeMap<(usize, u64), (u64, String)>,
    latest: [u64; 2],
    figures: BTreeMap<&'static str, BTreeMap<String, u64>>,
    peak: u64,
    is_selected: bool,
}

impl Naive {
    fn count(&mut self, measure: Measure, stack: &str, amount: u64) {
        if (self.is_selected || measure == Measure::Leaked) && amount > 0 {
            *self.figures.entry(measure.name()).or_default().entry(stack.into()).or_default() +=
                amount;
        }
    }

    fn note_peak(&mut self) {
        let live = self.blocks.values().map(|block| block.0).sum();
        if self.is_selected && live > self.peak {
            self.peak = live;
            self.figures.remove("peak");
            self.blocks
                .clone()
                .into_values()
                .for_each(|(size, stack)| self.count(Measure::Peak, &stack, size));
        }
    }

    fn allocate(&mut self, process: usize, stack: &str, address: u64, size: u64) {
        self.blocks.insert((process, address), (size, stack.into()));
        self.latest[process] = address;
        self.count(Measure::Allocations, stack, 1);
        self.count(Measure::Bytes, stack, size);
        self.note_peak();
    }

    fn release(&mut self, process: usize, stack: &str, address: u64) {
        let (_, owner) = self.blocks.remove(&(process, address)).unwrap();
        let was_latest = std::mem::take(&mut self.latest[process]) == address;
        self.count(Measure::Temporary, &owner, was_latest.into());
        self.count(Measure::Releases, stack, 1);
    }

    fn end(&mut self, process: usize) {
        let (ended, others) =
            std::mem::take(&mut self.blocks).into_iter().partition(|block| block.0.0 == process);
        self.blocks = others;
        BTreeMap::into_values(ended)
            .for_each(|(size, stack)| self.count(Measure::Leaked, &stack, size));
    }
}

fn calls() -> impl Strategy<Value = Vec<(usize, u8, u64, Call)>> {
    let size = prop_oneof![9 => 0..100u64, 1 => (1u64 << 32) - 2..(1 << 32) + 2];
    let call = prop_oneof![
        30 => size.clone().prop_map(Call::Allocate),
        30 => Just(Call::Release),
        15 => (0..8u64, size).prop_map(|(to, size)| Call::Resize(to, size)),
        6 => Just(Call::EndSlice),
        1 => Just(Call::EndProcess),
    ];
    prop::collection::vec((0..2usize, 0..4u8, 1..8u64, call), 0..200)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

    #[test]
    fn every_figure_equals_a_naive_ledger(calls in calls(), first_slice in 0..4u64, only in prop::option::of(0..2usize), lossy: bool) {
        let mut builder = Builder::new();
        let addressing = if lossy { Addressing::Lossy } else { Addressing::Exact };
        let (mut ledger, first) = ledger(&mut builder, PoolKind::Heap, addressing);
        let name = builder.writer.name("app");
        let process = builder.writer.add_process(Process { run: RunId(0), pid: 2, name, rank: None });
        let threads = [builder.thread, builder.writer.add_thread(Thread { process, tid: 2, name })];
        let pools = [first, ledger.add_pool(Pool { kind: PoolKind::Heap, process, device: None }, addressing, &mut builder.writer)];
        let (mut histories, mut ended, mut slice) = ([Calls::default(), Calls::default()], [false; 2], 0);
        let mut naive = Naive { is_selected: first_slice == 0, ..Naive::default() };
        let mut unselected = Naive::default();
        for (process, stack, slot, call) in calls.into_iter().chain([(0, 0, 1, Call::EndSlice); 4]) {
            if let Call::EndSlice = call {
                slice += 1;
                ledger.begin_slice(1 + 10 * slice, &mut builder.writer);
                naive.is_selected = slice >= first_slice;
                naive.note_peak();
            }
            if ended[process] {
                continue;
            }
            let naive = if only.is_none_or(|only| only == process) { &mut naive } else { &mut unselected };
            let (stack, address, history) = (format!("f{stack}"), slot << 40, &mut histories[process]);
            let is_live = |address| naive.blocks.contains_key(&(process, address));
            let book = ledger.book(pools[process]);
            let by = book.account(threads[process], builder.stack(&stack));
            match call {
                Call::Allocate(size) if !is_live(address) => {
                    book.allocate(history, by, address, size);
                    naive.allocate(process, &stack, address, size);
                }
                Call::Release if is_live(address) => {
                    book.release(history, Some(by), address, 0);
                    naive.release(process, &stack, address);
                }
                Call::Resize(to, size) if is_live(address) && (to == slot || !is_live(to << 40)) => {
                    book.begin_move(history, address, 0);
                    book.end_move(history, Some(by), to << 40, size);
                    naive.latest[process] *= u64::from(to != 0 || size == 0);
                    if to != 0 || size == 0 {
                        naive.release(process, &stack, address);
                    }
                    if to != 0 {
                        naive.allocate(process, &stack, to << 40, size);
                    }
                }
                Call::EndProcess => {
                    ledger.end_pool(pools[process]);
                    naive.end(process);
                    ended[process] = true;
                }
                _ => {}
            }
        }
        (0..2).for_each(|process| naive.end(process));
        let profile = builder.finish();
        let filter = Filter { from: Some(10 * first_slice), process: only.map(|only| (only + 1).to_string()), ..Filter::default() };
        let selection = profile.select(&filter).unwrap();
        for measure in Measure::ALL {
            let expected = naive.figures.remove(measure.name()).unwrap_or_default();
            prop_assert_eq!(by_stack(&selection, PoolKind::Heap, measure), expected, "{:?}", measure);
        }
    }
}
