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

/// The bytes of numbers, and of words like `null` and `NaN`.
const IS_IN_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+');
        byte += 1;
    }
    table
};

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

    /// Moves to the next byte that is not `unwanted`, and gives it.
    #[inline(always)]
    fn skip(&mut self, unwanted: impl Fn(u8) -> bool) -> Result<u8, Stop> {
        let (bytes, mut at) = (self.text.as_bytes(), self.at);
        while let Some(&byte) = bytes.get(at) {
            if !unwanted(byte) {
                self.at = at;
                return Ok(byte);
            }
            at += 1;
        }
        Err(Stop::End)
    }

    /// Moves to the next byte that is no space, and gives it.
    #[inline(always)]
    fn peek(&mut self) -> Result<u8, Stop> {
        self.skip(|byte| byte <= b' ')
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
        let (bytes, mut at) = (self.text.as_bytes(), self.at);
        loop {
            while let Some(word) = bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
                let word = u64::from_le_bytes(*word);
                let found = matches(word, b'"') | matches(word, b'\\');
                if found != 0 {
                    at += found.trailing_zeros() as usize / 8;
                    break;
                }
                at += 8;
            }
            match bytes.get(at).ok_or(Stop::End)? {
                b'"' => break,
                b'\\' => at += 2,
                _ => at += 1,
            }
        }
        self.at = at + 1;
        Ok(())
    }

    /// Moves from an opening bracket to just after the one that closes it.
    fn leave_brackets(&mut self) -> Result<(), Stop> {
        let mut depth = 0usize;
        loop {
            // With the bit that tells them apart set, both kinds of bracket are braces.
            let byte = self.skip(|byte| byte != b'"' && !matches!(byte | 0x20, b'{' | b'}'))?;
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
                _ if depth == 1 => return Ok(()),
                _ => depth -= 1,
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
            _ => drop(self.skip(|byte| IS_IN_WORD[usize::from(byte)])?),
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
