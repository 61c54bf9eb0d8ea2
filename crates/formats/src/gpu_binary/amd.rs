//! An AMD code object.

use emberline_capture::Launch;
use emberline_counters::code_object;
use emberline_counters::occupancy::amd::Target;

use super::{Bounds, CodeObject, Elf, Kernel};

const DISASSEMBLERS: [&str; 6] = [
    "/opt/rocm/llvm/bin/llvm-objdump",
    "llvm-objdump-21",
    "llvm-objdump-20",
    "llvm-objdump-19",
    "llvm-objdump-18",
    "llvm-objdump",
];

pub fn read<'a>(elf: &Elf<'a>, block: Option<u32>) -> Option<CodeObject<'a>> {
    let code = code_object::CodeObject::read(elf.data())?;
    let kernel = |kernel: &code_object::Kernel| {
        let block = Some(
            Bounds { required: kernel.required_threads, most: kernel.most_threads }.block(block),
        );
        Kernel {
            symbol: kernel.name.clone(),
            launch: kernel
                .complete(Launch { block, ..Launch::default() }, Target::named(code.target())),
        }
    };
    let kernels = code.kernels.iter().map(kernel).collect();
    Some(CodeObject {
        bytes: elf.data(),
        target: code.target().into(),
        kernels,
        disassemblers: (&DISASSEMBLERS, &["--disassemble"]),
    })
}
