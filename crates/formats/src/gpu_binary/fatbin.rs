//! NVIDIA's container for the cubins and the PTX of one source file.

use std::borrow::Cow;

use super::{BinaryError, Inner, number, part, unpack_zstd};

const MAGIC: u64 = 0xba55_ed50;
const CUBIN: u64 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// LZ4 cannot compress better than this.
const MOST_LZ4_RATIO: u64 = 255;
const DAMAGED: BinaryError = BinaryError::Damaged("fatbin");

pub fn begins(bytes: &[u8]) -> bool {
    number::<4>(bytes, 0) == Some(MAGIC)
}

/// The body that follows a header of `header` bytes, whose third word is its size; and what is left.
fn split(bytes: &[u8], header: Option<u64>) -> Option<(&[u8], &[u8])> {
    bytes
        .get(header.filter(|&size| size >= 16)? as usize..)?
        .split_at_checked(number::<8>(bytes, 8)? as usize)
}

/// Reads fatbins that follow each other, with zeros between them.
pub fn read(mut bytes: &[u8], cubin: &mut Inner) -> Result<(), BinaryError> {
    while let Some(start) = bytes.iter().position(|&byte| byte != 0) {
        let fatbin = Some(&bytes[start..]).filter(|bytes| begins(bytes)).ok_or(DAMAGED)?;
        let mut entries;
        (entries, bytes) = split(fatbin, number::<2>(fatbin, 6)).ok_or(DAMAGED)?;
        while !entries.is_empty() {
            let (body, rest) = split(entries, number::<4>(entries, 4)).ok_or(DAMAGED)?;
            if number::<2>(entries, 0) == Some(CUBIN) {
                cubin(contents(entries, body)?)?;
            }
            entries = rest;
        }
    }
    Ok(())
}

fn contents<'a>(header: &[u8], body: &'a [u8]) -> Result<Cow<'a, [u8]>, BinaryError> {
    let fields = || {
        Some((
            part(body, 0, number::<4>(header, 16)?)?,
            number::<8>(header, 40)?,
            number::<8>(header, 56)?,
        ))
    };
    let (packed, flags, size) = fields().ok_or(DAMAGED)?;
    Ok(match flags & (LZ4 | ZSTD) {
        0 => body.into(),
        ZSTD => unpack_zstd(packed, size)?.into(),
        _ => lz4_flex::block::decompress(
            packed,
            size.min(MOST_LZ4_RATIO * packed.len() as u64) as usize,
        )
        .map_err(|_| DAMAGED)?
        .into(),
    })
}
