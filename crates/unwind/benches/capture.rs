//! Capturing and interning a 30-frame stack, beside libunwind's `unw_backtrace` of the same.
//! Target: at least twice as fast.

#[path = "../tests/support/mod.rs"]
mod support;

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::time::Instant;

use emberline_unwind::arch::with_caller;
use support::{Leaf, Stacks, descend};

type Backtrace = extern "C" fn(*mut u64, c_int) -> c_int;

const CALLS: usize = 2_000_000;

fn libunwind() -> Option<Backtrace> {
    // SAFETY: that is the function's type, and a null pointer is `None`.
    unsafe {
        let library = libc::dlopen(c"libunwind.so.8".as_ptr(), libc::RTLD_NOW);
        let function =
            (!library.is_null()).then(|| libc::dlsym(library, c"unw_backtrace".as_ptr()))?;
        std::mem::transmute::<*mut c_void, Option<Backtrace>>(function)
    }
}

#[inline(never)]
fn nanoseconds(paths: &[Vec<u8>], leaf: Leaf) -> f64 {
    let mut random = 1u64;
    let start = Instant::now();
    for _ in 0..CALLS {
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
        descend(&paths[(random >> 33) as usize % paths.len()], leaf);
    }
    start.elapsed().as_nanos() as f64 / CALLS as f64
}

fn main() {
    let Some(backtrace) = libunwind() else {
        return println!("skipped: libunwind is not installed");
    };
    let mut buffer = [0; 256];
    let mut depth = 0;
    nanoseconds(&[vec![]], &mut || depth = backtrace(buffer.as_mut_ptr(), 256) as usize);
    let path = |site: usize| {
        (0..30 - depth).map(|level| (site >> (2 * level).min(60)) as u8 & 3).collect::<Vec<_>>()
    };
    let cases: [(&str, Vec<Vec<u8>>); 3] = [
        ("one stack", vec![path(0)]),
        (
            "64 stacks that differ near the leaf",
            (0..64).map(|site| path(site).into_iter().rev().collect()).collect(),
        ),
        ("64 stacks that differ near the root", (0..64).map(path).collect()),
    ];
    for (name, paths) in cases {
        let (mut unwinder, mut stacks) = (support::unwinder(), Stacks::default());
        let mut best = [f64::MAX; 3];
        for _ in 0..5 {
            let times = [
                nanoseconds(&paths, &mut || _ = black_box(0)),
                nanoseconds(&paths, &mut || {
                    with_caller(|caller| _ = black_box(unwinder.capture(caller, &mut stacks)))
                }),
                nanoseconds(&paths, &mut || _ = black_box(backtrace(buffer.as_mut_ptr(), 256))),
            ];
            best = std::array::from_fn(|index| best[index].min(times[index]));
        }
        let (ours, theirs) = (best[1] - best[0], best[2] - best[0]);
        println!(
            "{name}: Emberline {ours:.0} ns, libunwind {theirs:.0} ns, {:.1} times as fast",
            theirs / ours
        );
    }
}
