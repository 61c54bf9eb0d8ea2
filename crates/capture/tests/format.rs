//! What is written is what is read, also from files that are cut, damaged or merged.

use emberline_capture::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

struct Fixture {
    file: MemoryFile,
    writer: Writer,
    track: TrackId,
}

/// A capture in which id 0 of each table, and stack 1, are defined.
fn fixture(host: &str, start: Time, wall_clock: u64) -> Fixture {
    let file = MemoryFile::default();
    let run = Run { host: host.into(), start, wall_clock, ..Run::default() };
    let mut writer = Writer::new(file.clone(), run);
    let name = writer.name(host);
    let process = writer.add_process(Process { run: RunId(0), pid: 7, name, rank: None });
    let thread = writer.add_thread(Thread { process, tid: 7, name });
    writer.add_event(Event { name, unit: Unit::Nanoseconds, role: EventRole::Cpu });
    writer.add_pool(Pool { kind: PoolKind::Heap, process, device: None });
    let frame = writer.named_frame(FrameKind::Native, &format!("main of {host}"));
    let stack = writer.stack(StackId::ROOT, frame);
    let operation = writer.operation(&Operation { kind: SpanKind::Range, name, launch: None });
    writer.site(Site { operation, thread, stack, depth: 0 });
    let kind = TrackKind::Thread(thread);
    let track = writer.add_track(Track { process, kind, name, clock_error: 0 });
    Fixture { file, writer, track }
}

impl Fixture {
    fn bytes(self) -> Vec<u8> {
        self.writer.finish(Some(1)).unwrap();
        self.file.take()
    }
}

fn rows<R: Row>(blocks: &[Block<R>]) -> Vec<R> {
    blocks.iter().flat_map(Block::decode).collect()
}

fn sample(time: Time) -> Sample {
    Sample { time, stack: StackId(1), count: 1, weight: 1000, ..Sample::default() }
}

fn ten_flushes() -> Vec<u8> {
    let mut fixture = fixture("a", 0, 0);
    for time in 0..100 {
        fixture.writer.sample(sample(time));
        if time % 10 == 9 {
            fixture.writer.flush();
        }
    }
    fixture.bytes()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn any_rows_survive(values in prop::collection::vec((any::<[u64; 10]>(), 0..64u32), 0..400)) {
        let mut fixture = fixture("a", 0, 0);
        let (mut samples, mut spans, mut changes) = (vec![], vec![], vec![]);
        for (v, shift) in values {
            let v = v.map(|value| value >> shift);
            samples.push(Sample { count: v[1], weight: v[2], ..sample(v[0]) });
            let (start, end) = (v[0].min(v[1]), v[0].max(v[1]));
            let (nested, issued, amount) = (v[2], v[3], v[4]);
            spans.push(Span { start, end, site: SiteId(0), nested, issued, amount });
            changes.push(MemoryChange {
                time: v[0], allocations: v[1], bytes: v[2], growth: v[3] as i64,
                abandoned_bytes: v[4], temporary: v[5], releases: v[6], guessed_releases: v[7],
                at_kind_peak: v[8] as i64, at_pool_peak: v[9] as i64, ..Default::default()
            });
        }
        samples.iter().for_each(|&row| fixture.writer.sample(row));
        spans.iter().for_each(|&row| fixture.writer.span(fixture.track, row));
        changes.iter().for_each(|&row| fixture.writer.memory_change(row));
        let capture = Capture::read(fixture.bytes()).unwrap();
        spans.sort_by_key(|span| (span.start, u64::MAX - span.end));
        prop_assert_eq!(rows(&capture.samples), samples);
        prop_assert_eq!(rows(&capture.spans), spans);
        prop_assert_eq!(rows(&capture.memory), changes);
        prop_assert!(capture.is_complete());
    }
}

#[test]
fn rows_past_one_block_survive() {
    let mut fixture = fixture("a", 0, 0);
    let samples: Vec<_> = (0..100_000u64).map(|i| sample(i.wrapping_mul(i) * 7919)).collect();
    samples.iter().for_each(|&row| fixture.writer.sample(row));
    assert_eq!(rows(&Capture::read(fixture.bytes()).unwrap().samples), samples);
}

#[test]
fn a_file_cut_anywhere_gives_a_prefix_and_says_so() {
    let bytes = ten_flushes();
    let mut most = 0;
    for length in 8..bytes.len() {
        match Capture::read(bytes[..length].to_vec()) {
            Ok(capture) => {
                let samples = rows(&capture.samples);
                assert!(!capture.is_complete());
                assert_eq!(samples, (0..samples.len() as u64).map(sample).collect::<Vec<_>>());
                most = samples.len();
            }
            Err(error) => assert_eq!((error, most), (ReadError::Empty, 0)),
        }
    }
    assert_eq!(most, 100);
}

#[test]
fn a_changed_byte_never_reads_as_complete() {
    let bytes = ten_flushes();
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        assert!(!Capture::read(damaged).is_ok_and(|capture| capture.is_complete()), "byte {at}");
    }
}

#[test]
fn a_row_with_an_undefined_id_makes_the_capture_incomplete() {
    let mut fixture = fixture("a", 0, 0);
    fixture.writer.sample(Sample { stack: StackId(99), ..sample(0) });
    let capture = Capture::read(fixture.bytes()).unwrap();
    assert_eq!(rows(&capture.samples), []);
    assert!(!capture.is_complete());
}

#[test]
fn other_files_and_newer_formats_are_told_apart() {
    assert_eq!(Capture::read(b"hello").err(), Some(ReadError::NotACapture));
    let mut bytes = ten_flushes();
    bytes[8] = 200;
    assert_eq!(Capture::read(bytes).err(), Some(ReadError::NewerFormat(200)));
}

#[test]
fn merging_keeps_names_apart_and_aligns_hosts_by_wall_clock() {
    let captures = [("a", 1000, 50_000), ("b", 9_000_000, 50_300)].map(|(host, start, wall)| {
        let mut fixture = fixture(host, start, wall);
        fixture.writer.sample(sample(start + 5));
        fixture.writer.loss("lost-samples", 2);
        Capture::read(fixture.bytes()).unwrap()
    });
    let merged = Capture::merge(captures.into());
    let tables = &merged.tables;
    let seen: Vec<_> = rows(&merged.samples)
        .iter()
        .map(|sample| {
            let frame = &tables.frames[tables.stacks[sample.stack].frame];
            let thread = &tables.names[tables.threads[sample.thread].name];
            (sample.time, thread.as_str(), tables.names[frame.locations[0].function].as_str())
        })
        .collect();
    assert_eq!(seen, [(1005, "a", "main of a"), (1305, "b", "main of b")]);
    assert_eq!(tables.losses["lost-samples"], 4);
}
