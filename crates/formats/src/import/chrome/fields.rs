//! The fields of a trace event. They are borrowed from the file, and converted only when needed.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{Deserializer, Visitor};
use serde_json::value::RawValue;

use crate::import::timeline::Moment;

/// A string as bytes, which unlike a `str` may hold raw control characters and lone surrogates.
#[derive(Default)]
pub(super) struct Text<'a>(pub Cow<'a, [u8]>);

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl<'de> Visitor<'de> for Bytes {
            type Value = Cow<'de, [u8]>;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(bytes.into())
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(bytes.to_vec().into())
            }
        }
        deserializer.deserialize_bytes(Bytes).map(Text)
    }
}

/// A value of any type, as it stands in the file. Tools disagree on which are strings.
pub(super) type Raw<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
pub(super) struct Event<'a> {
    #[serde(borrow)]
    pub ph: Option<Text<'a>>,
    #[serde(borrow)]
    pub cat: Option<Text<'a>>,
    #[serde(borrow)]
    pub name: Option<Text<'a>>,
    #[serde(borrow)]
    pub pid: Raw<'a>,
    #[serde(borrow)]
    pub tid: Raw<'a>,
    #[serde(borrow)]
    pub ts: Raw<'a>,
    #[serde(borrow)]
    pub dur: Raw<'a>,
    #[serde(borrow)]
    pub id: Raw<'a>,
    #[serde(borrow)]
    pub id2: Raw<'a>,
    #[serde(borrow)]
    pub args: Raw<'a>,
}

/// The arguments that torch.profiler gives GPU work and the calls that launch it.
#[derive(Default, Deserialize)]
pub(super) struct GpuArguments<'a> {
    #[serde(borrow)]
    pub correlation: Raw<'a>,
    #[serde(borrow)]
    pub device: Raw<'a>,
    #[serde(borrow)]
    pub stream: Raw<'a>,
    #[serde(borrow)]
    pub bytes: Raw<'a>,
    #[serde(borrow)]
    pub grid: Raw<'a>,
    #[serde(borrow)]
    pub block: Raw<'a>,
    #[serde(borrow, rename = "registers per thread")]
    pub registers: Raw<'a>,
    #[serde(borrow, rename = "shared memory")]
    pub shared_bytes: Raw<'a>,
}

#[inline]
pub(super) fn bytes<'a>(text: &'a Option<Text>) -> &'a [u8] {
    text.as_ref().map_or(&[], |text| &text.0)
}

/// The value without its quotes, if it has any.
#[inline]
pub(super) fn bare<'a>(raw: Raw<'a>) -> Option<&'a str> {
    let text = raw?.get();
    Some(text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text))
}

#[inline]
pub(super) fn number<T: std::str::FromStr>(raw: Raw) -> Option<T> {
    bare(raw)?.parse().ok()
}

/// The value, if it is of this type.
#[inline]
pub(super) fn typed<'a, T: Deserialize<'a>>(raw: Raw<'a>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

/// The nanoseconds in a number of microseconds. Since 1970 there have been too many for an `f64`.
#[inline]
pub(super) fn nanoseconds(text: &str) -> Option<Moment> {
    let exactly = || {
        let (whole, part) = text.split_once('.').unwrap_or((text, ""));
        part.bytes().all(|digit| digit.is_ascii_digit()).then_some(())?;
        let digit =
            |at: usize| part.as_bytes().get(at).map_or(0, |digit| Moment::from(digit - b'0'));
        let part = 100 * digit(0) + 10 * digit(1) + digit(2) + Moment::from(digit(3) >= 5);
        let whole = whole.parse::<Moment>().ok()?.checked_mul(1000)?;
        if text.starts_with('-') { whole.checked_sub(part) } else { whole.checked_add(part) }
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
