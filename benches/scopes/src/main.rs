//! The CPU time that a timed scope adds, read-back included, beside wgpu-profiler's. Target: half.
//!
//! Each library is compared with its own bare program: frames of small fills, one scope around each.

#[path = "../../../crates/gpu-timer/examples/gpu/mod.rs"]
mod gpu;
mod ours;
mod theirs;

use rustix::time::{ClockId, clock_gettime};

const SCOPES: usize = 200;
const FRAMES: usize = 50;
const ROUNDS: usize = 30;

/// Renders one frame and waits for it. If it is to be timed, gives the number of scopes read back.
type Frame = Box<dyn FnMut(bool) -> usize>;

/// The CPU time of the calling thread and of the whole process, in which a software driver also does
/// the GPU's work.
fn clocks() -> [f64; 2] {
    [ClockId::ThreadCPUTime, ClockId::ProcessCPUTime]
        .map(clock_gettime)
        .map(|time| time.tv_sec as f64 * 1e9 + time.tv_nsec as f64)
}

fn each_scope(frame: &mut Frame, is_timed: bool) -> [f64; 2] {
    let before = clocks();
    let read: usize = (0..FRAMES).map(|_| frame(is_timed)).sum();
    assert!(!is_timed || read >= (FRAMES - 2) * SCOPES, "only {read} scopes came back");
    let after = clocks();
    [0, 1].map(|clock| (after[clock] - before[clock]) / (FRAMES * SCOPES) as f64)
}

fn main() {
    let mut libraries = [("gpu-timer", ours::frame()), ("wgpu-profiler", theirs::frame())];
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| {
            libraries
                .each_mut()
                .map(|(_, frame)| [false, true].map(|is_timed| each_scope(frame, is_timed)))
        })
        .collect();
    println!("\n| Library | ns a scope adds, calling thread | whole process |\n|---|---|---|");
    for (library, (name, _)) in libraries.iter().enumerate() {
        let [thread, process] = [0, 1].map(|clock| {
            let mut added: Vec<_> = rounds
                .iter()
                .map(|round| round[library][1][clock] - round[library][0][clock])
                .collect();
            added.sort_by(f64::total_cmp);
            added[ROUNDS / 2]
        });
        println!("| {name} | {thread:.0} | {process:.0} |");
    }
}
