//! CPython's line tables. An instruction that has no line gets that of the one before it.

/// 3.10: pairs of a length in bytes and a change of line, where -128 is no line.
pub(super) fn line_3_10(
    mut table: impl Iterator<Item = u8>,
    first_line: i64,
    instruction: u64,
) -> i64 {
    let (mut line, mut end) = (first_line, 0);
    while let (Some(length), Some(change)) = (table.next(), table.next()) {
        line += if change == 0x80 { 0 } else { i64::from(change as i8) };
        end += u64::from(length);
        if 2 * instruction < end {
            break;
        }
    }
    line
}

/// From 3.11: entries whose first byte, alone with its high bit set, has a form and a length.
pub(super) fn line_3_11(
    mut table: impl Iterator<Item = u8>,
    first_line: i64,
    instruction: u64,
) -> i64 {
    let (mut line, mut end) = (first_line, 0);
    while let Some(first) = table.find(|byte| byte & 0x80 != 0) {
        line += match first >> 3 & 15 {
            form @ 10..=12 => i64::from(form) - 10,
            13 | 14 => signed_varint(&mut table),
            _ => 0,
        };
        end += u64::from(first & 7) + 1;
        if instruction < end {
            break;
        }
    }
    line
}

/// Groups of six bits, lowest first, with the sign in the very lowest bit.
fn signed_varint(bytes: &mut impl Iterator<Item = u8>) -> i64 {
    let mut value = 0;
    for (shift, byte) in (0..36).step_by(6).zip(bytes) {
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 1 { -(value >> 1) } else { value >> 1 }
}
