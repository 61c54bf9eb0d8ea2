//! The fields of a trace event. They are borrowed from the file, and converted only when needed.

use std::borrow::Cow;

use serde::de::{Deserializer, Visitor};

use super::scan::{Scanner, Stop};
use crate::import::timeline::Moment;

/// Each field is the text of its value, or nothing. Tools disagree on which are strings.
#[derive(Default)]
pub(super) struct Event<'a> {
    pub ph: &'a str,
    pub cat: &'a str,
    pub name: &'a str,
    pub pid: &'a str,
    pub tid: &'a str,
    pub ts: &'a str,
    pub dur: &'a str,
    pub id: &'a str,
    pub args: &'a str,
}

impl<'a> Event<'a> {
    #[inline]
    pub fn scan(scanner: &mut Scanner<'a>) -> Result<Self, Stop> {
        let mut event = Self::default();
        scanner.members(|key, value| match key {
            b"ph" => event.ph = bare(value),
            b"cat" => event.cat = bare(value),
            b"name" => event.name = value,
            b"pid" => event.pid = bare(value),
            b"tid" => event.tid = bare(value),
            b"ts" => event.ts = bare(value),
            b"dur" => event.dur = bare(value),
            b"id" | b"id2" => event.id = bare(value),
            b"args" => event.args = value,
            _ => {}
        })?;
        Ok(event)
    }

    /// Visits the arguments. Where they are no object, there are none.
    #[inline]
    pub fn each_argument(&self, visit: impl FnMut(&'a [u8], &'a str)) {
        let _ = Scanner::new(self.args).members(visit);
    }
}

/// A value without its quotes, or any space just inside them.
#[inline]
pub(super) fn bare(value: &str) -> &str {
    value.strip_circumfix('"', '"').map_or(value, str::trim_ascii)
}

/// What a string says. One with an escape that JSON lacks, as in a Windows path, stays as it is.
#[inline]
pub(super) fn text(value: &str) -> Cow<'_, str> {
    /// Read as bytes, a string may hold raw control characters and lone surrogates.
    struct Lossy;
    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into())
        }
    }
    let unescaped = || serde_json::Deserializer::from_str(value).deserialize_bytes(Lossy).ok();
    value.contains('\\').then(unescaped).flatten().map_or(bare(value).into(), Into::into)
}

/// The nanoseconds in a number of microseconds. Since 1970 there have been too many for an `f64`.
#[inline]
pub(super) fn nanoseconds(text: &str) -> Option<Moment> {
    let exactly = || {
        let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
        let (whole, part) =
            digits.split_at(digits.iter().take_while(|digit| digit.is_ascii_digit()).count());
        let part = if part.is_empty() { part } else { part.strip_prefix(b".")? };
        // With 16 digits and three more, the sum still fits 64 bits.
        ((1..=16).contains(&whole.len()) && part.iter().all(u8::is_ascii_digit)).then_some(())?;
        let whole = whole.iter().fold(0, |sum, digit| 10 * sum + u64::from(digit - b'0'));
        let digit = |at: usize| part.get(at).map_or(0, |digit| u64::from(digit - b'0'));
        let part = 100 * digit(0) + 10 * digit(1) + digit(2) + u64::from(digit(3) >= 5);
        let time = Moment::try_from(1000 * whole + part).ok()?;
        Some(if text.starts_with('-') { -time } else { time })
    };
    let roughly =
        || Some((text.parse::<f64>().ok()? * 1e3).round()).filter(|time| time.abs() < 9e18);
    exactly().or_else(|| roughly().map(|time| time as Moment))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn microseconds_keep_every_nanosecond() {
        let times = ["1712867402348256.001", "7", "0.5", "-1.25", "1.0004999", "2.9996", "1.5e3"];
        let expected = [1712867402348256001, 7000, 500, -1250, 1000, 3000, 1500000];
        assert_eq!(times.map(nanoseconds), expected.map(Some));
        assert_eq!(["", "x", "1e300", "nan"].map(nanoseconds), [None; 4]);
    }
}
