//! Finds where JSON values begin and end, without converting them.
//!
//! Most of a trace is passed over, and this does so several times as fast as a deserialiser. It also
//! accepts what tools really write: `NaN`, and raw control characters in strings. It keeps no
//! stack, so values may nest to any depth.

/// Why a value has no end.
pub(super) enum Stop {
    /// The text ends first.
    End,
    /// The byte at this position cannot be there.
    Invalid(usize),
}

pub(super) struct Scanner<'a> {
    text: &'a str,
    pub at: usize,
}

/// The high bit of the lowest byte of `word` that is `byte`, and perhaps of some above it.
#[inline]
fn matches(word: u64, byte: u8) -> u64 {
    const ONES: u64 = u64::MAX / 255;
    let difference = word ^ (ONES * u64::from(byte));
    difference.wrapping_sub(ONES) & !difference & (ONES << 7)
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    #[inline(always)]
    fn byte(&self) -> Result<u8, Stop> {
        self.text.as_bytes().get(self.at).copied().ok_or(Stop::End)
    }

    /// Moves to the next byte that is no space, and gives it.
    #[inline(always)]
    fn peek(&mut self) -> Result<u8, Stop> {
        loop {
            match self.byte()? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        let is_there = self.peek()? == byte;
        self.at += usize::from(is_there);
        if is_there { Ok(()) } else { Err(Stop::Invalid(self.at)) }
    }

    /// Moves from inside a string to just after it.
    #[inline(always)]
    fn leave_string(&mut self) -> Result<(), Stop> {
        loop {
            let rest = self.text.as_bytes().get(self.at..).unwrap_or_default();
            if let Some(word) = rest.first_chunk().copied().map(u64::from_le_bytes) {
                let found = matches(word, b'"') | matches(word, b'\\');
                if found == 0 {
                    self.at += 8;
                    continue;
                }
                self.at += found.trailing_zeros() as usize / 8;
            }
            let byte = self.byte()?;
            self.at += 1 + usize::from(byte == b'\\');
            if byte == b'"' {
                return Ok(());
            }
        }
    }

    /// Moves from an opening bracket to just after the one that closes it.
    fn leave_brackets(&mut self) -> Result<(), Stop> {
        let mut depth = 0usize;
        loop {
            let byte = self.byte()?;
            self.at += 1;
            match byte {
                b'"' => {
                    self.leave_string()?;
                    // After a stray quote, all that follows would be read inside out.
                    if !matches!(self.peek()?, b':' | b',' | b'}' | b']') {
                        return Err(Stop::Invalid(self.at));
                    }
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 1 => return Ok(()),
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
    }

    /// The text of the next value.
    #[inline(always)]
    pub fn value(&mut self) -> Result<&'a str, Stop> {
        let (first, start) = (self.peek()?, self.at);
        match first {
            b'"' => self.expect(b'"').and_then(|()| self.leave_string())?,
            b'{' | b'[' => self.leave_brackets()?,
            _ => {
                while matches!(self.byte()?, b'0'..=b'9' | b'.' | b'-' | b'+' | b'a'..=b'z' | b'A'..=b'Z')
                {
                    self.at += 1;
                }
            }
        }
        self.text.get(start..self.at).filter(|text| !text.is_empty()).ok_or(Stop::Invalid(start))
    }

    /// Visits the keys of the next object, with their escapes, and the text of each one's value.
    #[inline(always)]
    pub fn members(&mut self, mut visit: impl FnMut(&'a [u8], &'a str)) -> Result<(), Stop> {
        self.expect(b'{')?;
        while self.peek()? != b'}' {
            self.expect(b'"')?;
            let start = self.at;
            self.leave_string()?;
            let key = &self.text.as_bytes()[start..self.at - 1];
            self.expect(b':')?;
            visit(key, self.value()?);
            if self.peek()? != b'}' {
                self.expect(b',')?;
            }
        }
        self.expect(b'}')
    }
}
