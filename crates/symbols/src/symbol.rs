//! What every source of names gives.

/// One function at an address: the one that the machine code belongs to, or one inlined into it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Symbol {
    pub function: String,
    pub file: String,
    pub line: u32,
}

impl Symbol {
    pub fn named(function: String) -> Self {
        Self { function, ..Self::default() }
    }
}
