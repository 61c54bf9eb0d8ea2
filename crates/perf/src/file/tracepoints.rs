//! The names and fields of tracepoints, from the tracing data that perf copies out of tracefs.

use std::ops::Range;

use crate::record::Fields;

pub(super) struct Tracepoint {
    /// As `system:name`.
    pub name: String,
    fields: Vec<(String, Range<usize>)>,
}

impl Tracepoint {
    /// Where a field of up to 8 bytes lies in a sample's raw data.
    pub fn field(&self, name: &str) -> Option<Range<usize>> {
        let (_, place) = self.fields.iter().find(|(known, _)| known == name)?;
        (place.len() <= 8).then(|| place.clone())
    }
}

fn terminated<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let text = fields.text();
    fields.bytes(text.len() as u64 + 1).map(|_| text)
}

fn sized<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let size = fields.u64()?;
    fields.bytes(size)
}

/// The tracepoints with their ids.
pub(super) fn read(mut fields: Fields) -> Option<Vec<(u64, Tracepoint)>> {
    /// A name in tracefs is a file's name.
    const LONGEST_NAME: usize = 255;
    fields.0 = fields.0.strip_prefix(b"\x17\x08Dtracing")?;
    let _version = terminated(&mut fields)?;
    let _byte_order_and_sizes = fields.bytes(6)?;
    for _page_or_event_header in 0..2 {
        terminated(&mut fields)?;
        sized(&mut fields)?;
    }
    for _ftrace_format in 0..fields.u32()? {
        sized(&mut fields)?;
    }
    let mut tracepoints = Vec::new();
    for _ in 0..fields.u32()? {
        let system = terminated(&mut fields).filter(|name| name.len() <= LONGEST_NAME)?;
        for _ in 0..fields.u32()? {
            let format = String::from_utf8_lossy(sized(&mut fields)?);
            tracepoints.extend(parse(&String::from_utf8_lossy(system), &format));
        }
    }
    Some(tracepoints)
}

fn parse(system: &str, format: &str) -> Option<(u64, Tracepoint)> {
    let value = |key| format.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
    // Such as `field:u64 obtained_id; offset:24; size:8; signed:0;`.
    let field = |line: &str| {
        let mut parts = line.split(';').map(str::trim);
        let name = parts.next()?.strip_prefix("field:")?.rsplit(' ').next()?.to_owned();
        let mut number =
            |key| parts.next()?.strip_prefix(key)?.parse::<u16>().ok().map(usize::from);
        let (offset, size) = (number("offset:")?, number("size:")?);
        Some((name, offset..offset + size))
    };
    let name = format!("{system}:{}", value("name:")?);
    let fields = format.lines().filter_map(field).collect();
    Some((value("ID:")?.parse().ok()?, Tracepoint { name, fields }))
}
