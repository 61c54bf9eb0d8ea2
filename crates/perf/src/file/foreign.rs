//! Stacks that were copied on another architecture, to which our unwind rules do not apply.

use perf_event_open_sys::bindings as sys;

use crate::{Format, SampleRecord, Words};

/// The registers that perf asks for on x86-64. Only a cut file has to be known by them.
const X86_64_REGISTERS: u64 = 0xff_0fff;

/// perf's numbers for the registers of arm64.
const ARM64_FP: u32 = 29;
const ARM64_SP: u32 = 31;
const ARM64_PC: u32 = 32;
/// The bits above these may hold a signature of the return address.
const ARM64_ADDRESS: u64 = (1 << 48) - 1;

/// Whether the stack copied into `sample` can be unwound by the rules of x86-64.
pub(super) fn is_native(architecture: &str, format: &Format, sample: &SampleRecord) -> bool {
    let is_x86_64 = match architecture {
        "" => {
            format.sample_regs_user & X86_64_REGISTERS == format.sample_regs_user
                && format.sample_regs_user >> 16 != 0
        }
        name => name == "x86_64",
    };
    is_x86_64 && !sample.registers.0.is_empty()
}

/// Makes `chain` the sample's call chain, continued through the copied stack by frame pointers if
/// that is of arm64. Tells whether it reached the outermost frame.
pub(super) fn follow(
    architecture: &str,
    format: &Format,
    sample: &SampleRecord,
    chain: &mut Vec<[u8; 8]>,
) -> bool {
    chain.clear();
    chain.extend(sample.callchain.0);
    let is_arm64 = matches!(architecture, "aarch64" | "arm64");
    is_arm64
        && follow_arm64(format.sample_regs_user, sample.registers, sample.stack, chain).is_some()
}

fn follow_arm64(mask: u64, values: Words, stack: Words, chain: &mut Vec<[u8; 8]>) -> Option<()> {
    let register = |number: u32| {
        let position = (mask & ((1 << number) - 1)).count_ones();
        values.get(position as usize).filter(|_| mask >> number & 1 == 1)
    };
    let (mut frame, top) = (register(ARM64_FP)?, register(ARM64_SP)?);
    chain.extend([sys::PERF_CONTEXT_USER, register(ARM64_PC)?].map(u64::to_le_bytes));
    while frame != 0 {
        let slot = (frame.checked_sub(top)? / 8) as usize;
        let (outer, address) = (stack.get(slot)?, stack.get(slot + 1)?);
        chain.push((address & ARM64_ADDRESS).to_le_bytes());
        frame = Some(outer).filter(|&outer| outer == 0 || outer > frame)?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arm64_stack_is_followed_by_its_frame_pointers_only() {
        let format = Format { sample_regs_user: 0b1111 << ARM64_FP, ..Format::default() };
        let registers = [0x1010, 0, 0x1000, 0x40].map(u64::to_le_bytes);
        let stack = [9, 9, 0x1020, 0x7f << 48 | 0x50, 0, 0x60].map(u64::to_le_bytes);
        let mut sample = SampleRecord {
            registers: Words(&registers),
            stack: Words(&stack),
            ..Default::default()
        };
        let mut chain = Vec::new();
        assert!(!is_native("aarch64", &format, &sample) && !is_native("", &format, &sample));
        assert!(follow("aarch64", &format, &sample, &mut chain));
        assert_eq!(Words(&chain).iter().skip(1).collect::<Vec<_>>(), [0x40, 0x50, 0x60]);
        assert!(!follow("riscv64", &format, &sample, &mut chain) && chain.is_empty());
        sample.stack = Words(&stack[..4]);
        assert!(!follow("aarch64", &format, &sample, &mut chain));
    }
}
