//! A cubin, whose `.nv.info` sections hold attributes of its functions.

use emberline_capture::Launch;
use emberline_counters::occupancy::nvidia::Multiprocessor;
use foldhash::HashMap;
use object::read::elf::FileHeader;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use super::{Bounds, CodeObject, Elf, Kernel, number};

/// In a symbol's `st_other`.
const IS_KERNEL: u8 = 0x10;
/// The format of an attribute that has a length and a body.
const WITH_BODY: u8 = 4;
const MOST_THREADS: u8 = 0x05;
const REQUIRED_THREADS: u8 = 0x10;
const STACK_BYTES: u8 = 0x12;
const REGISTERS: u8 = 0x2f;

/// Each attribute that has a body, with the first three words of that.
fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u8, [u32; 3])> {
    std::iter::from_fn(move || {
        let (&[format, kind, low, high], rest) = bytes.split_first_chunk()?;
        let body;
        (body, bytes) = rest.split_at_checked(if format == WITH_BODY {
            u16::from_le_bytes([low, high]).into()
        } else {
            0
        })?;
        Some((kind, [0, 4, 8].map(|at| number::<4>(body, at).unwrap_or(0) as u32)))
    })
}

pub fn read<'a>(elf: &Elf<'a>, block: Option<u32>) -> Option<CodeObject<'a>> {
    let (header, flags) = (elf.elf_header(), elf.elf_header().e_flags(LittleEndian).0);
    let architecture = if header.e_ident().abi_version >= 8 { flags >> 8 } else { flags } & 0xff;
    let multiprocessor = Multiprocessor::of(architecture / 10, architecture % 10);
    let sections: HashMap<_, _> =
        elf.sections().filter_map(|section| Some((section.name().ok()?, section))).collect();
    let info = |name: &str| {
        attributes(sections.get(name).and_then(|section| section.data().ok()).unwrap_or_default())
    };
    let of_symbols: HashMap<_, _> = info(".nv.info")
        .map(|(kind, [symbol, value, _])| ((kind, symbol as usize), value))
        .collect();
    let kernel = |symbol: object::read::elf::ElfSymbol64<LittleEndian>| {
        let (name, mut bounds) = (symbol.name().ok()?, Bounds::default());
        for (kind, shape) in info(&format!(".nv.info.{name}")) {
            match kind {
                MOST_THREADS => bounds.most = shape.into_iter().try_fold(1, u32::checked_mul),
                REQUIRED_THREADS => bounds.required = Some(shape),
                _ => {}
            }
        }
        // From Hopper on, the section begins with the part that the driver reserves.
        let reserved = if architecture >= 90 { 1024 } else { 0 };
        let shared = sections
            .get(&*format!(".nv.shared.{name}"))
            .map_or(0, |section| section.size().saturating_sub(reserved));
        let launch = Launch {
            block: Some(bounds.block(block)),
            registers: of_symbols.get(&(REGISTERS, symbol.index().0)).copied(),
            shared_bytes: shared.try_into().ok(),
            local_bytes: of_symbols
                .get(&(STACK_BYTES, symbol.index().0))
                .copied()
                .filter(|&bytes| bytes != u32::MAX),
            ..Launch::default()
        };
        let occupancy = multiprocessor.and_then(|multiprocessor| multiprocessor.occupancy(&launch));
        Some(Kernel { symbol: name.into(), launch: Launch { occupancy, ..launch } })
    };
    let kernels = elf.symbols().filter(|symbol| {
        symbol.kind() == object::SymbolKind::Text && symbol.elf_symbol().st_other.0 & IS_KERNEL != 0
    });
    let kernels = kernels.map(kernel).collect::<Option<_>>()?;
    Some(CodeObject {
        bytes: elf.data(),
        target: format!("sm_{architecture}"),
        kernels,
        disassemblers: (&["nvdisasm", "/usr/local/cuda/bin/nvdisasm"], &["--print-code"]),
    })
}
