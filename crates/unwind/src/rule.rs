//! How to leave one frame, in 32 bits.

/// How to find the caller of the code at one address. "CFA" is the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub(crate) u32);

/// The kinds of [`Rule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// `cfa = sp + offset`
    FromSp = 1,
    /// `cfa = fp + offset`
    FromFp,
    /// `cfa = *(fp - offset)`, and the caller's frame pointer is at `fp`. GCC realigns a stack so.
    Realigned,
    /// There is no unwind table. `cfa = fp + 16`, if that looks like a frame.
    Guess,
    /// There is no caller.
    Outermost,
    /// Only the DWARF itself says: a signal frame, a PLT entry, hand-written code.
    Complex,
}

const OFFSET_BITS: u32 = 22;
const SAVED_FP_BITS: u32 = 7;

impl Rule {
    /// For code that has no unwind table.
    pub const GUESS: Self = Self::pack(Kind::Guess, 2, 2);
    pub(crate) const OUTERMOST: Self = Self::pack(Kind::Outermost, 0, 0);
    pub(crate) const COMPLEX: Self = Self::pack(Kind::Complex, 0, 0);

    /// The rule with these byte offsets, or a complex one if they do not fit.
    pub(crate) fn new(kind: Kind, offset: i64, saved_fp: i64) -> Self {
        let words = |bytes: i64, bits: u32| {
            (bytes % 8 == 0 && (0..8 << bits).contains(&bytes)).then_some(bytes as u32 / 8)
        };
        match (words(offset, OFFSET_BITS), words(saved_fp, SAVED_FP_BITS)) {
            (Some(offset @ 1..), Some(saved_fp)) => Self::pack(kind, offset, saved_fp),
            _ => Self::COMPLEX,
        }
    }

    const fn pack(kind: Kind, offset: u32, saved_fp: u32) -> Self {
        Self(saved_fp << (OFFSET_BITS + 3) | offset << 3 | kind as u32)
    }

    #[inline(always)]
    pub(crate) fn is(self, kind: Kind) -> bool {
        self.0 & 7 == kind as u32
    }

    /// The distance from the base register to the CFA.
    #[inline(always)]
    pub(crate) fn offset(self) -> u64 {
        u64::from(self.0 & ((1 << OFFSET_BITS) - 1) << 3)
    }

    /// The caller's frame pointer is at `cfa - saved_fp`, or with 0 still in its register.
    #[inline(always)]
    pub(crate) fn saved_fp(self) -> u64 {
        u64::from(self.0 >> (OFFSET_BITS + 3)) * 8
    }
}
