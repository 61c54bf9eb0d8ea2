//! Alone in its process, since modules are announced by whichever thread meets them first.

mod support;

use emberline_unwind::arch::with_caller;
use emberline_unwind::local::{Unwinder, forget_code};

#[test]
fn after_code_is_forgotten_its_modules_are_announced_again() {
    let mut unwinder = Unwinder::default();
    for _ in 0..3 {
        let (mut stacks, mut id) = (support::Stacks::default(), 0);
        with_caller(|caller| id = unwinder.capture(caller, &mut stacks));
        let is_announced =
            |address| stacks.modules.iter().any(|(range, _)| range.contains(address));
        assert!(stacks.by_id[&id].iter().all(is_announced));
        assert!(stacks.modules.iter().any(|(_, path)| path.ends_with(b"libc.so.6")));
        forget_code();
    }
}
