//! Clang's offload bundles, in which HIP keeps a code object for each GPU.

use super::{BinaryError, Inner, number, part, unpack, unpack_zstd};

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED: &[u8] = b"CCOB";
const ZLIB: u64 = 0;
const DAMAGED: BinaryError = BinaryError::Damaged("offload bundle");

pub fn begins(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) || bytes.starts_with(COMPRESSED)
}

/// Reads bundles that follow each other, with zeros between them.
pub fn read(mut bytes: &[u8], code_object: &mut Inner) -> Result<(), BinaryError> {
    while let Some(start) = bytes.iter().position(|&byte| byte != 0) {
        let bundle = &bytes[start..];
        let length = if bundle.starts_with(COMPRESSED) {
            read_compressed(bundle, code_object)?
        } else {
            read_plain(bundle, code_object)?
        };
        bytes = &bundle[length..];
    }
    Ok(())
}

/// Gives its length.
fn read_plain(bundle: &[u8], code_object: &mut Inner) -> Result<usize, BinaryError> {
    let count = bundle.strip_prefix(MAGIC).and_then(|rest| number::<8>(rest, 0)).ok_or(DAMAGED)?;
    let (mut at, mut end) = (MAGIC.len() + 8, MAGIC.len() + 8);
    for _ in 0..count {
        let [Some(offset), Some(size), Some(name)] =
            [0, 8, 16].map(|field| number::<8>(bundle, at + field))
        else {
            return Err(DAMAGED);
        };
        at += 24 + part(bundle, at as u64 + 24, name).ok_or(DAMAGED)?.len();
        code_object(part(bundle, offset, size).ok_or(DAMAGED)?.into())?;
        end = end.max(at).max((offset + size) as usize);
    }
    Ok(end)
}

/// Gives its length. The first version does not say that, and so is the only bundle.
fn read_compressed(bundle: &[u8], code_object: &mut Inner) -> Result<usize, BinaryError> {
    let header = || {
        let (length, size, start) = match number::<2>(bundle, 4)? {
            1 => (bundle.len() as u64, number::<4>(bundle, 8)?, 20),
            2 => (number::<4>(bundle, 8)?, number::<4>(bundle, 12)?, 24),
            _ => (number::<8>(bundle, 8)?, number::<8>(bundle, 16)?, 32),
        };
        Some((length as usize, size, bundle.get(start..length as usize)?))
    };
    let (length, size, packed) = header().ok_or(DAMAGED)?;
    let plain = match number::<2>(bundle, 6) {
        Some(ZLIB) => unpack(flate2::bufread::ZlibDecoder::new(packed), size)?,
        _ => unpack_zstd(packed, size)?,
    };
    read_plain(&plain, code_object).map(|_| length)
}
