//! The function that an ELF symbol table has at an address.

use std::cmp::Reverse;

use object::read::elf::{Sym, SymbolTable as ElfSymbols};
use object::{Endianness, elf};

use crate::binary::Elf;

type Symbols<'a> = ElfSymbols<'a, elf::FileHeader64<Endianness>>;

pub(crate) struct SymbolTable<'a> {
    symbols: Symbols<'a>,
    endian: Endianness,
    /// The address and index of each function, sorted.
    functions: Vec<(u64, u32)>,
}

impl<'a> SymbolTable<'a> {
    /// The full table of the first file that has one, or else the exported symbols of the last.
    pub fn new<'e>(files: impl Iterator<Item = &'e Elf<'a>> + Clone) -> Option<Self>
    where
        'a: 'e,
    {
        let full = files
            .clone()
            .map(|elf| (elf, elf.elf_symbol_table()))
            .find(|(_, table)| !table.is_empty());
        let (elf, &symbols) =
            full.or_else(|| files.last().map(|elf| (elf, elf.elf_dynamic_symbol_table())))?;
        let endian = elf.endian();
        let is_code = |symbol: &elf::Sym64<Endianness>| {
            let is_label =
                symbol.st_type() == elf::STT_NOTYPE && symbol.st_bind() == elf::STB_GLOBAL;
            let is_function = matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
            (is_function || is_label) && !symbol.is_undefined(endian)
        };
        let code = symbols.iter().zip(0..).filter(|(symbol, _)| is_code(symbol));
        let mut functions: Vec<_> =
            code.map(|(symbol, index)| (symbol.st_value(endian), index)).collect();
        functions.sort_unstable();
        Some(Self { symbols, endian, functions })
    }

    /// The most public of the names whose extent holds `address`. A symbol with no size holds it
    /// only if `function_start`, from the unwind table, does not say otherwise.
    pub fn name(&self, address: u64, function_start: Option<u64>) -> Option<&'a [u8]> {
        const MOST_WITHOUT_SIZE: u64 = 4096;
        let before =
            &self.functions[..self.functions.partition_point(|&(start, _)| start <= address)];
        let start = before.last()?.0;
        let aliases = before.iter().rev().take_while(|&&(other, _)| other == start);
        let holds = |symbol: &&elf::Sym64<Endianness>| match symbol.st_size(self.endian) {
            0 => function_start.map_or(address - start < MOST_WITHOUT_SIZE, |known| known == start),
            size => address - start < size,
        };
        aliases
            .map(|&(_, index)| &self.symbols.symbols()[index as usize])
            .filter(holds)
            .filter_map(|symbol| {
                Some((symbol, symbol.name(self.endian, self.symbols.strings()).ok()?))
            })
            .max_by_key(|&(symbol, name)| {
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                let length = name.iter().position(|&byte| byte == b'@').unwrap_or(name.len());
                (
                    Reverse(underscores),
                    symbol.st_bind() != elf::STB_LOCAL,
                    Reverse(length),
                    Reverse(name),
                )
            })
            .map(|(_, name)| name)
    }
}
