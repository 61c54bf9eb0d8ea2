//! Our stacks equal those of libgcc's unwinder, whatever was captured before.

mod support;

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::hint::black_box;

use emberline_unwind::arch::{Caller, Registers, with_caller};
use emberline_unwind::local::{FrameWord, Unwinder};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use support::{Stacks, descend};

#[allow(
    improper_ctypes,
    clashing_extern_declarations,
    reason = "libgcc only hands the vector back to us"
)]
unsafe extern "C" {
    fn _Unwind_Backtrace(
        each: extern "C" fn(*mut c_void, &mut Vec<u64>) -> c_int,
        to: &mut Vec<u64>,
    ) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, was_interrupted: &mut c_int) -> u64;
}

thread_local! {
    static STATE: RefCell<(Unwinder, Stacks)> = RefCell::new((support::unwinder(), Stacks::default()));
    static IN_HANDLER: RefCell<Option<(Vec<u64>, Vec<u64>)>> = const { RefCell::new(None) };
}

/// libgcc's frames from the outermost to the one at `innermost`.
fn libgcc(innermost: u64) -> Vec<u64> {
    extern "C" fn each(context: *mut c_void, frames: &mut Vec<u64>) -> c_int {
        let mut was_interrupted = 0;
        // SAFETY: libgcc gave us the context.
        let ip = unsafe { _Unwind_GetIPInfo(context, &mut was_interrupted) };
        frames.extend((ip != 0).then(|| ip - u64::from(was_interrupted == 0)));
        0
    }
    let mut frames = Vec::new();
    // SAFETY: the callback takes this argument.
    unsafe { _Unwind_Backtrace(each, &mut frames) };
    let own = frames.iter().position(|&address| address == innermost).unwrap();
    frames.into_iter().skip(own).rev().collect()
}

fn capture(caller: &Caller) -> Vec<u64> {
    STATE.with_borrow_mut(|(unwinder, stacks)| {
        let id = unwinder.capture(caller, stacks);
        stacks.by_id[&id].clone()
    })
}

fn both() -> (Vec<u64>, Vec<u64>) {
    let mut result = Default::default();
    with_caller(|caller| result = (capture(caller), libgcc(caller.return_address() - 1)));
    result
}

fn assert_same() {
    let (ours, theirs) = both();
    assert_eq!(ours, theirs);
}

fn check_random_paths(kinds: u8, depth: std::ops::Range<usize>, leaf: impl Fn()) {
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() };
    let check = |path: Vec<u8>| {
        descend(&path, &mut || leaf());
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(0..kinds, depth), check).unwrap();
}

#[test]
fn callers_with_equal_frames_are_told_apart() {
    check_random_paths(4, 4..5, assert_same);
    assert!(STATE.with_borrow(|(_, stacks)| stacks.definitions) <= 4 * 4 * 4 * 4);
}

#[test]
fn mixed_frames_of_any_depth() {
    check_random_paths(7, 0..5, assert_same);
    check_random_paths(7, 0..40, assert_same);
}

#[test]
fn thousands_of_deep_shapes() {
    check_random_paths(7, 100..300, || (0..2).for_each(|_| assert_same()));
    check_random_paths(7, 0..5, assert_same);
}

#[test]
fn a_stack_too_deep_to_remember() {
    let path = vec![0; 10_000];
    for _ in 0..3 {
        descend(&path, &mut assert_same);
    }
}

fn handle(signal: c_int, handler: extern "C" fn(c_int, *mut libc::siginfo_t, &libc::ucontext_t)) {
    assert_same();
    // SAFETY: the handler has the type that SA_SIGINFO asks for, and runs only when raised.
    unsafe {
        let stack = vec![0u8; 1 << 20].leak();
        let stack =
            libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
        libc::sigaltstack(&stack, std::ptr::null_mut());
        let (sa_sigaction, sa_flags) = (handler as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        let action = libc::sigaction { sa_sigaction, sa_flags, ..std::mem::zeroed() };
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

fn raise_and_compare(signal: c_int) {
    // SAFETY: a handler is installed.
    unsafe { libc::raise(signal) };
    let (ours, theirs) = IN_HANDLER.take().unwrap();
    assert_eq!(ours, theirs);
}

#[test]
fn through_a_signal_frame_on_another_stack() {
    extern "C" fn handler(_: c_int, _: *mut libc::siginfo_t, _: &libc::ucontext_t) {
        IN_HANDLER.set(Some(both()));
    }
    handle(libc::SIGUSR1, handler);
    check_random_paths(7, 0..6, || raise_and_compare(libc::SIGUSR1));
}

#[test]
fn from_the_registers_of_interrupted_code() {
    extern "C" fn handler(_: c_int, _: *mut libc::siginfo_t, context: &libc::ucontext_t) {
        let ours = STATE.with_borrow_mut(|(unwinder, stacks)| {
            let id = unwinder.sample(&Registers::from_signal(context), stacks);
            stacks.by_id[&id].clone()
        });
        IN_HANDLER
            .set(Some((ours, libgcc(context.uc_mcontext.gregs[libc::REG_RIP as usize] as u64))));
    }
    handle(libc::SIGUSR2, handler);
    check_random_paths(7, 0..6, || raise_and_compare(libc::SIGUSR2));
}

extern "C" fn call_leaf(leaf: &mut support::Leaf) {
    descend(&[0, 6, 4], *leaf);
    black_box(());
}

/// Keeps its frame's address in rbx, as the dynamic linker's resolver does.
#[unsafe(naked)]
extern "C" fn through_rbx(leaf: &mut support::Leaf) {
    std::arch::naked_asm!(
        ".cfi_startproc", "push rbx", ".cfi_def_cfa_offset 16", ".cfi_offset rbx, -16",
        "mov rbx, rsp", ".cfi_def_cfa_register rbx", "and rsp, -1024", "call {}",
        "mov rsp, rbx", "pop rbx", ".cfi_def_cfa rsp, 8", "ret", ".cfi_endproc", sym call_leaf,
    )
}

#[test]
fn through_a_frame_that_needs_another_register() {
    check_random_paths(7, 0..6, || through_rbx(&mut (&mut assert_same as support::Leaf)));
}

/// Has no unwind table, and leaves `garbage` in the frame pointer.
#[unsafe(naked)]
extern "C" fn without_table(leaf: &mut support::Leaf, garbage: u64) {
    std::arch::naked_asm!("push rbp", "mov rbp, rsi", "call {}", "pop rbp", "ret", sym call_leaf)
}

/// Has no unwind table but keeps a frame pointer, as compiled JavaScript does.
#[unsafe(naked)]
extern "C" fn with_frame_pointer(leaf: &mut support::Leaf) {
    std::arch::naked_asm!("push rbp", "mov rbp, rsp", "call {}", "pop rbp", "ret", sym call_leaf)
}

#[test]
fn code_with_no_table_is_crossed_by_its_frame_pointer_or_marked() {
    let (outside, _) = both();
    let mut frames = Vec::new();
    let mut leaf = || with_caller(|caller| frames = capture(caller));
    with_frame_pointer(&mut (&mut leaf as support::Leaf));
    assert_eq!(frames[..3], outside[..3]);
    for garbage in [0, 8, u64::MAX, 1 << 46] {
        let mut leaf = || with_caller(|caller| frames = capture(caller));
        without_table(&mut (&mut leaf as support::Leaf), garbage);
        assert_eq!(FrameWord::unpack(frames[0]), FrameWord::Truncated);
    }
}

#[test]
fn on_fibers_whose_stacks_come_and_go() {
    const SIZE: usize = 1 << 20;
    assert_same();
    for round in 0..50 {
        let mut stack = vec![0u128; SIZE / 16 + round * 256];
        let mut on_fiber = || descend(&[round as u8 % 7, 6, 1], &mut assert_same);
        // SAFETY: the stack is aligned, large and ours.
        unsafe {
            emberline_unwind::arch::on_stack(stack.as_mut_ptr_range().end.cast(), &mut on_fiber)
        };
        assert_same();
    }
}
