//! Changes the unpacked chunks of a real capture, and gives them right checksums again.
//!
//! Each five bytes of input are a chunk, a position in its header or contents, and a new value.
#![no_main]

use std::sync::LazyLock;

const FILE: &[u8] = include_bytes!("../../tests/fixtures/pytorch.ember");
const FILE_HEADER: usize = 12;
/// What follows a chunk's checksum and length.
const FIELDS: usize = 25;

static CHUNKS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let (mut rest, mut chunks) = (&FILE[FILE_HEADER..], Vec::new());
    while let Some(&[_, _, _, _, a, b, c, d]) = rest.first_chunk() {
        let (fields, after) = rest[8..].split_at(FIELDS);
        let (payload, next) = after.split_at(u32::from_le_bytes([a, b, c, d]) as usize);
        chunks.push([fields, &zstd::decode_all(payload).unwrap()].concat());
        rest = next;
    }
    chunks
});

libfuzzer_sys::fuzz_target!(|changes: &[u8]| {
    let (mut chunks, mut file) = (CHUNKS.clone(), FILE[..FILE_HEADER].to_vec());
    for &[chunk, a, b, c, value] in changes.as_chunks().0 {
        let chunk = &mut chunks[usize::from(chunk) % CHUNKS.len()];
        let at = u32::from_le_bytes([a, b, c, 0]) as usize % chunk.len();
        chunk[at] = value;
    }
    for chunk in chunks {
        let payload = zstd::bulk::compress(&chunk[FIELDS..], -20).unwrap();
        let summed = [&(payload.len() as u32).to_le_bytes(), &chunk[..FIELDS], &payload].concat();
        file.extend(crc32fast::hash(&summed).to_le_bytes().into_iter().chain(summed));
    }
    emberline_fuzz::read(b"", &[], &file);
});
