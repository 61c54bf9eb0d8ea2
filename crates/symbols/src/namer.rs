//! Names the addresses of one binary, from its symbols and its debug information.

use std::path::Path;
use std::sync::Arc;

use object::Object;

use crate::binary::Elf;
use crate::dwarf::{DebugInfo, Storage};
use crate::symbol_table::SymbolTable;
use crate::{Binary, Symbol, debug_files, demangle};

#[derive(Default)]
struct Sources<'a> {
    symbols: Option<SymbolTable<'a>>,
    debug: Option<DebugInfo<'a>>,
}

self_cell::self_cell!(
    struct Loaded {
        owner: (Arc<Binary>, Storage),
        #[not_covariant]
        dependent: Sources,
    }
);

pub(crate) struct Namer {
    loaded: Loaded,
    file_name: String,
}

impl Namer {
    pub fn new(binary: Arc<Binary>, path: &Path) -> Self {
        let loaded = Loaded::new((binary, Storage::default()), |(binary, storage)| {
            let Ok(elf) = Elf::parse(binary.bytes()) else { return Sources::default() };
            let separate =
                (!elf.has_debug_symbols()).then(|| debug_files::separate(&elf, path)).flatten();
            let separate = separate.and_then(|(path, bytes)| Some((storage.elf(bytes)?, path)));
            let (debug, debug_path) =
                separate.as_ref().map_or((&elf, path), |(elf, path)| (elf, path));
            Sources {
                symbols: SymbolTable::new([debug, &elf].into_iter()),
                debug: DebugInfo::new(storage, debug, debug_path, path),
            }
        });
        Self { loaded, file_name: path.file_name().unwrap_or_default().to_string_lossy().into() }
    }

    /// The function at `address`, then those inlined into it. A function with no symbol is named by
    /// its binary and its start, so that all its addresses still add up.
    pub fn symbols(&self, address: u64) -> Vec<Symbol> {
        self.loaded.with_dependent(|(binary, _), sources| {
            if binary.with_cfi(|cfi| cfi.is_signal_return(address).then_some(())).is_some() {
                return vec![Symbol::named("[signal]".into())];
            }
            let mut symbols =
                sources.debug.as_ref().map(|debug| debug.symbols(address)).unwrap_or_default();
            if symbols.is_empty() {
                symbols.push(Symbol::default());
            }
            let start = binary.with_cfi(|cfi| cfi.function(address)).map(|function| function.start);
            // DWARF often lacks a function's scope, or knows it by an internal alias.
            if let Some(name) =
                sources.symbols.as_ref().and_then(|table| table.name(address, start))
            {
                symbols[0].function = demangle(&String::from_utf8_lossy(name)).into_owned();
            }
            for symbol in symbols.iter_mut().filter(|symbol| symbol.function.is_empty()) {
                symbol.function = format!("{}+{:#x}", self.file_name, start.unwrap_or(address));
            }
            symbols
        })
    }
}
