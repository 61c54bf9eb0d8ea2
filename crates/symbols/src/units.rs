//! Parses only the compilation units that hold the addresses asked for.
//!
//! addr2line begins by reading the head of every unit, which for the C library costs more than all the
//! rest of a short recording. So where `.debug_aranges` names the unit, and the unit refers to no
//! other, addr2line is shown that unit alone.

use std::cell::OnceCell;
use std::ops::Range;

use addr2line::Context;
use gimli::{DebugInfoOffset, Dwarf, Section};

use crate::dwarf::Slice;

type Lazy<'a> = OnceCell<Option<Box<Context<Slice<'a>>>>>;

pub(crate) struct Units<'a> {
    dwarf: Dwarf<Slice<'a>>,
    /// Ranges of code, sorted, each with its position in `units`.
    ranges: Vec<(Range<u64>, usize)>,
    units: Vec<(DebugInfoOffset, Lazy<'a>)>,
    whole: Lazy<'a>,
}

impl<'a> Units<'a> {
    pub fn new(dwarf: Dwarf<Slice<'a>>) -> Self {
        let (mut ranges, mut units) = (Vec::new(), Vec::new());
        let mut headers = dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                // The linker leaves code that it has discarded at address 0.
                let range = entry.range();
                ranges.extend(
                    (range.begin != 0 && entry.length() != 0)
                        .then_some((range.begin..range.end, units.len())),
                );
            }
            units.push((header.debug_info_offset(), OnceCell::new()));
        }
        ranges.sort_unstable_by_key(|(range, _)| range.start);
        Self { dwarf, ranges, units, whole: OnceCell::new() }
    }

    /// A context that knows `address`, if any does.
    pub fn context(&self, address: u64) -> Option<&Context<Slice<'a>>> {
        let before =
            &self.ranges[..self.ranges.partition_point(|(range, _)| range.start <= address)];
        let unit = before
            .last()
            .filter(|(range, _)| range.contains(&address) && self.whole.get().is_none());
        let alone = unit.and_then(|&(_, index)| {
            let (offset, context) = &self.units[index];
            context.get_or_init(|| self.alone(*offset)).as_deref()
        });
        alone.or_else(|| {
            let whole = || {
                let mut dwarf = self.copy();
                dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
                Context::from_dwarf(dwarf).ok().map(Box::new)
            };
            self.whole.get_or_init(whole).as_deref()
        })
    }

    fn alone(&self, offset: DebugInfoOffset) -> Option<Box<Context<Slice<'a>>>> {
        let header = self
            .dwarf
            .debug_info
            .header_from_offset(offset)
            .ok()
            .filter(|_| self.dwarf.sup.is_none())?;
        let abbreviations = self.dwarf.abbreviations(&header).ok()?;
        let attributes = (1..)
            .map_while(|code| abbreviations.get(code))
            .flat_map(|abbreviation| abbreviation.attributes());
        if abbreviations.get(1).is_none()
            || attributes.into_iter().any(|attribute| attribute.form() == gimli::DW_FORM_ref_addr)
        {
            return None;
        }
        let bytes = self
            .dwarf
            .debug_info
            .reader()
            .slice()
            .get(offset.0..offset.0 + header.length_including_self())?;
        let [unit, nothing] = [bytes, &[]].map(|bytes| Slice::new(bytes, gimli::LittleEndian));
        Context::from_dwarf(Dwarf {
            debug_info: unit.into(),
            debug_aranges: nothing.into(),
            ..self.copy()
        })
        .ok()
        .map(Box::new)
    }

    fn copy(&self) -> Dwarf<Slice<'a>> {
        Dwarf { sup: self.dwarf.sup.clone(), abbreviations_cache: Default::default(), ..self.dwarf }
    }
}
