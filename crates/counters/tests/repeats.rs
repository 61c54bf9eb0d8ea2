//! The choice of passes, against hardware that knows kernels only by their position in a pass.

use std::collections::BTreeMap;

use emberline_counters::repeats::{Launch, Passes, Repeats};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PASSES: usize = 8;

/// Counter `n` is counted in pass `n`, and its value is the kernel that ran.
#[derive(Default)]
struct Hardware {
    room: usize,
    passes: Vec<Vec<u64>>,
    is_started: bool,
    starts: usize,
    measured: usize,
    launched: Vec<u64>,
    sets: BTreeMap<u64, u32>,
}

impl Passes for Hardware {
    type Error = ();

    fn is_quiet(&mut self) -> bool {
        true
    }

    fn configure(&mut self, launches: usize) -> Result<(), ()> {
        assert!(self.passes.is_empty(), "the last sample lacks passes");
        self.room = launches;
        Ok(())
    }

    fn start(&mut self) -> Result<(), ()> {
        assert!(!std::mem::replace(&mut self.is_started, true));
        self.passes.push(Vec::new());
        self.starts += 1;
        Ok(())
    }

    fn stop(&mut self) -> Result<(), ()> {
        assert!(std::mem::take(&mut self.is_started));
        Ok(())
    }

    fn read(&mut self) -> Result<Vec<Vec<f64>>, ()> {
        let passes = std::mem::take(&mut self.passes);
        let length = passes.iter().map(Vec::len).max().unwrap();
        assert!(passes.len() == PASSES && length <= self.room);
        Ok((0..length)
            .map(|at| {
                passes
                    .iter()
                    .map(|pass| pass.get(at).map_or(0.0, |&kernel| kernel as f64))
                    .collect()
            })
            .collect())
    }

    fn report(&mut self, id: u32, values: Vec<Option<f64>>) {
        let kernel = self.launched[id as usize];
        assert_eq!(
            values,
            [Some(kernel as f64); PASSES],
            "passes of different kernels were merged"
        );
        *self.sets.entry(kernel).or_default() += 1;
    }
}

/// Kernel 99 may not run alone. With `step`, every so many launches are one.
fn run(kernels: impl IntoIterator<Item = u64>, sets: u32, step: Option<u64>) -> Hardware {
    let (mut repeats, mut hardware) =
        (Repeats::new(PASSES, PASSES as u32, sets), Hardware::default());
    for (kernel, id) in kernels.into_iter().zip(0..) {
        let launch = Launch {
            kernel,
            site: kernel,
            may_measure: kernel != 99,
            step_position: step.map(|step| u64::from(id) % step),
            id,
        };
        hardware.launched.push(kernel);
        let is_in_pass = repeats.before(launch, &mut hardware).unwrap();
        assert!(is_in_pass == hardware.is_started && !(is_in_pass && kernel == 99));
        if is_in_pass {
            hardware.measured += 1;
            hardware.passes.last_mut().unwrap().push(kernel);
            repeats.after(&mut hardware).unwrap();
        }
    }
    hardware
}

fn looped(body: &[u64], times: usize) -> impl Iterator<Item = u64> {
    body.repeat(times).into_iter()
}

#[test]
fn nine_launches_of_a_kernel_are_enough() {
    assert_eq!((run([1; 8], 5, None).sets.len(), run([1; 9], 5, None).sets[&1]), (0, 1));
}

#[test]
fn a_long_loop_gets_its_sets_in_few_passes_and_then_runs_freely() {
    let hardware = run(looped(&[1, 2, 3, 1, 2, 3, 1, 2, 3, 3], 2000), 50, None);
    let sets: u32 = hardware.sets.values().sum();
    assert!(hardware.sets.values().all(|&sets| sets >= 50), "{:?}", hardware.sets);
    assert!(
        hardware.starts < sets as usize && hardware.measured < 10 * sets as usize,
        "{} {}",
        hardware.starts,
        hardware.measured
    );
}

#[test]
fn every_kernel_of_a_training_step_is_reached_around_its_collectives() {
    let layers = |first: u64| looped(&Vec::from_iter(first..first + 30), 6).collect::<Vec<_>>();
    let step =
        [layers(100), vec![5, 6, 7], layers(200), vec![99], Vec::from_iter(300..320)].concat();
    let setup = looped(&[400, 401], 3);
    let hardware = run(setup.chain(looped(&step, 60)), 1, None);
    assert_eq!(hardware.sets.len(), 30 + 3 + 30 + 20, "{:?}", hardware.sets.keys());
}

#[test]
fn a_named_step_is_one_pass() {
    let step = [vec![1], vec![2; 100], vec![3]].concat();
    let hardware = run(looped(&step, 9), 1, Some(102));
    assert_eq!((hardware.sets.len(), hardware.starts), (3, PASSES));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn whatever_the_program_does_no_set_mixes_kernels(
        loops in prop::collection::vec((prop::collection::vec(prop_oneof![9 => 1..6u64, 1 => Just(99)], 1..8), 1..30usize), 1..20),
        sets in 1..20u32, step in prop::option::of(1..9u64),
    ) {
        let hardware = run(loops.iter().flat_map(|(body, times)| looped(body, *times)), sets, step);
        prop_assert!(hardware.sets.values().sum::<u32>() as usize * PASSES <= hardware.measured);
    }
}
