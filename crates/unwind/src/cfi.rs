//! DWARF call frame information: compiled to a [`Rule`] where it is simple, and run where it is not.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, Evaluation,
    EvaluationResult, LittleEndian, Location, Operation, Piece, Register, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, Value,
};

use crate::arch::{self, FP, IP, Registers, SP};
use crate::rule::Kind;
use crate::{Memory, Rule, Step};

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = gimli::FrameDescriptionEntry<Slice<'a>>;
type Row = UnwindTableRow<usize, Inline>;

/// Storage for gimli that needs no allocator.
struct Inline;

impl gimli::UnwindContextStorage<usize> for Inline {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [Row; 3];
}

impl<'a> gimli::EvaluationStorage<Slice<'a>> for Inline {
    type Stack = [Value; 8];
    type ExpressionStack = [(Slice<'a>, Slice<'a>); 1];
    type Result = [Piece<Slice<'a>>; 1];
}

/// Working memory for [`Cfi`], too large for a small stack.
#[derive(Default)]
pub struct Scratch(UnwindContext<usize, Inline>);

/// The unwind table of one module.
pub struct Cfi<'a> {
    bases: BaseAddresses,
    section: Section<'a>,
    index: Index<'a>,
    entry: Option<u64>,
}

enum Section<'a> {
    Eh(EhFrame<Slice<'a>>),
    Debug(DebugFrame<Slice<'a>>),
}

enum Index<'a> {
    Header(gimli::ParsedEhFrameHdr<Slice<'a>>),
    /// The first address and the offset of each entry.
    Sorted(Vec<(u64, usize)>),
}

macro_rules! with_section {
    ($cfi:expr, $section:ident => $body:expr) => {
        match &$cfi.section {
            Section::Eh($section) => $body,
            Section::Debug($section) => $body,
        }
    };
}

impl<'a> Cfi<'a> {
    /// From the `.eh_frame_hdr` at `address`, without allocating. `bytes_at` gives the module's
    /// contents from an address to the end of its segment.
    pub fn from_header(address: u64, bytes_at: impl Fn(u64) -> Option<&'a [u8]>) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(address);
        let header = EhFrameHdr::new(bytes_at(address)?, LittleEndian).parse(&bases, 8).ok()?;
        header.table()?;
        let frames = header.eh_frame_ptr().direct().ok()?;
        let section = Section::Eh(EhFrame::new(bytes_at(frames)?, LittleEndian));
        Some(Self {
            bases: bases.set_eh_frame(frames),
            section,
            index: Index::Header(header),
            entry: None,
        })
    }

    /// From an `.eh_frame` at `address` that has no header.
    pub fn from_eh_frame(address: u64, bytes: &'a [u8]) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        Self::indexed(bases, Section::Eh(EhFrame::new(bytes, LittleEndian)))
    }

    /// From a `.debug_frame`.
    pub fn from_debug_frame(bytes: &'a [u8]) -> Self {
        Self::indexed(
            BaseAddresses::default(),
            Section::Debug(DebugFrame::new(bytes, LittleEndian)),
        )
    }

    fn indexed(bases: BaseAddresses, section: Section<'a>) -> Self {
        let mut cfi = Self { bases, section, index: Index::Sorted(Vec::new()), entry: None };
        let mut sorted = Vec::new();
        with_section!(cfi, section => {
            let mut entries = section.entries(&cfi.bases);
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(fde) = partial.parse(UnwindSection::cie_from_offset)
                {
                    sorted.push((fde.initial_address(), fde.offset()));
                }
            }
        });
        sorted.sort_unstable();
        cfi.index = Index::Sorted(sorted);
        cfi
    }

    /// Gives the module's entry point, or 0. The dynamic linker's has no entry in the table.
    pub fn entered_at(self, entry: u64) -> Self {
        Self { entry: Some(entry).filter(|&entry| entry != 0), ..self }
    }

    /// The extent of the function that holds `address`.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.fde(address).map(|fde| fde.initial_address()..fde.end_address())
    }

    /// Whether `address` is in the code to which a signal handler returns.
    pub fn is_signal_return(&self, address: u64) -> bool {
        self.fde(address).is_some_and(|fde| fde.is_signal_trampoline())
    }

    /// The rule for `address`, if the table covers it.
    pub fn rule(&self, address: u64, scratch: &mut Scratch) -> Option<Rule> {
        const ENTRY_BYTES: u64 = 80;
        let Some(fde) = self.fde(address) else {
            return (address.wrapping_sub(self.entry?) < ENTRY_BYTES).then_some(Rule::OUTERMOST);
        };
        let row = self.row(&fde, address, scratch)?;
        let return_rule = row.register(Register(IP));
        if matches!(return_rule, None | Some(RegisterRule::Undefined)) {
            return Some(Rule::OUTERMOST);
        }
        let saved_fp = match row.register(Register(FP)) {
            None | Some(RegisterRule::SameValue) => Some(0),
            Some(RegisterRule::Offset(offset @ ..0)) => offset.checked_neg(),
            Some(_) => None,
        };
        let is_plain = return_rule == Some(RegisterRule::Offset(-(arch::RETURN_SLOT as i64)))
            && row.register(Register(SP)).is_none()
            && !fde.is_signal_trampoline();
        if let (&CfaRule::Expression(cfa), Some(RegisterRule::Expression(fp))) =
            (row.cfa(), row.register(Register(FP)))
            && let (Some((offset, true)), Some((0, false))) =
                (self.fp_relative(&fde, cfa), self.fp_relative(&fde, fp))
            && is_plain
        {
            return Some(Rule::new(Kind::Realigned, offset.saturating_neg(), 0));
        }
        Some(match (row.cfa(), saved_fp.filter(|_| is_plain)) {
            (&CfaRule::RegisterAndOffset { register: Register(SP), offset }, Some(saved_fp)) => {
                Rule::new(Kind::FromSp, offset, saved_fp)
            }
            (&CfaRule::RegisterAndOffset { register: Register(FP), offset }, Some(saved_fp)) => {
                Rule::new(Kind::FromFp, offset, saved_fp)
            }
            _ => Rule::COMPLEX,
        })
    }

    /// If `code` is the frame pointer plus an offset: that, and whether the word there is then loaded.
    fn fp_relative(&self, fde: &Fde<'a>, code: UnwindExpression<usize>) -> Option<(i64, bool)> {
        let mut operations = with_section!(self, section => code.get(section))
            .ok()?
            .operations(fde.cie().encoding());
        let mut next = || operations.next().ok();
        let Some(Operation::RegisterOffset { register: Register(FP), offset, .. }) = next()? else {
            return None;
        };
        match (next()?, next()?) {
            (None, _) => Some((offset, false)),
            (Some(Operation::Deref { size: 8, space: false, .. }), None) => Some((offset, true)),
            _ => None,
        }
    }

    /// Turns the `registers` of the code at `address` into those of its caller.
    pub fn step(
        &self,
        address: u64,
        scratch: &mut Scratch,
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> Option<Step> {
        let fde = self.fde(address)?;
        let row = self.row(&fde, address, scratch)?;
        let callee = *registers;
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                callee.get(register.0)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => {
                self.evaluate(&fde, expression, None, &callee, memory)?
            }
        };
        registers.keep_only(arch::PRESERVED);
        registers.set(SP, Some(cfa));
        for (register, rule) in row.registers() {
            let mut evaluate = |code| self.evaluate(&fde, code, Some(cfa), &callee, memory);
            let value = match *rule {
                // An epilogue has popped it already, though its rule still stands.
                RegisterRule::Offset(offset)
                    if Some(cfa.wrapping_add_signed(offset)) < callee.get(SP) =>
                {
                    callee.get(register.0)
                }
                RegisterRule::Offset(offset) => memory.word(cfa.wrapping_add_signed(offset)),
                RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(offset)),
                RegisterRule::SameValue => callee.get(register.0),
                RegisterRule::Register(other) => callee.get(other.0),
                RegisterRule::Expression(code) => evaluate(code).and_then(|at| memory.word(at)),
                RegisterRule::ValExpression(code) => evaluate(code),
                _ => None,
            };
            registers.set(register.0, value);
        }
        Some(if fde.is_signal_trampoline() { Step::Interrupted } else { Step::Called })
    }

    fn fde(&self, address: u64) -> Option<Fde<'a>> {
        let offset = match &self.index {
            Index::Header(header) => {
                let entry = header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
                entry.checked_sub(header.eh_frame_ptr().pointer())? as usize
            }
            Index::Sorted(sorted) => sorted[..sorted.partition_point(|e| e.0 <= address)].last()?.1,
        };
        let fde = with_section!(self, section => {
            section.fde_from_offset(&self.bases, offset.into(), UnwindSection::cie_from_offset)
        });
        fde.ok().filter(|fde| fde.contains(address))
    }

    fn row<'s>(&self, fde: &Fde<'a>, address: u64, scratch: &'s mut Scratch) -> Option<&'s Row> {
        with_section!(self, section => {
            fde.unwind_info_for_address(section, &self.bases, &mut scratch.0, address).ok()
        })
    }

    fn evaluate(
        &self,
        fde: &Fde<'a>,
        code: UnwindExpression<usize>,
        initial: Option<u64>,
        registers: &Registers,
        memory: &mut impl Memory,
    ) -> Option<u64> {
        let code = with_section!(self, section => code.get(section)).ok()?;
        let mut evaluation = Evaluation::<_, Inline>::new_in(code.0, fde.cie().encoding());
        evaluation.set_max_iterations(256);
        if let Some(initial) = initial {
            evaluation.set_initial_value(initial);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
