//! Changes a chunk of a capture while it is unpacked, and gives it a right checksum again.
#![no_main]

const FILE_HEADER: usize = 12;
/// What follows a chunk's checksum and length.
const FIELDS: usize = 25;
const DEFINITIONS: u8 = 1;

fn chunks(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u32::from_le_bytes(*rest.get(4..)?.first_chunk()?) as usize;
        rest.split_off(..8 + FIELDS + length)
    })
}

fn changed(chunk: &[u8], may_grow: bool) -> Option<Vec<u8>> {
    let (fields, payload) = chunk[8..].split_at(FIELDS);
    let mut bytes = [fields, &zstd::decode_all(payload).ok()?].concat();
    let (length, most) = (bytes.len(), bytes.len() + if may_grow { 64 } else { 0 });
    bytes.resize(most, 0);
    let length = libfuzzer_sys::fuzzer_mutate(&mut bytes, length, most);
    let (fields, payload) = bytes[..length].split_at_mut_checked(FIELDS)?;
    if fields[0] == DEFINITIONS && may_grow {
        fields[1..5].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    }
    let payload = zstd::bulk::compress(payload, 1).ok()?;
    let summed = [&(payload.len() as u32).to_le_bytes(), &*fields, &payload].concat();
    Some([&crc32fast::hash(&summed).to_le_bytes(), &*summed].concat())
}

libfuzzer_sys::fuzz_mutator!(|file: &mut [u8], length: usize, most: usize, seed: u32| {
    let mutated = || {
        let (header, rest) = file[..length].split_at_checked(FILE_HEADER)?;
        let mut parts: Vec<_> = [header].into_iter().chain(chunks(rest)).collect();
        let chosen = 1 + (seed as usize / 2).checked_rem(parts.len() - 1)?;
        let chunk = changed(parts[chosen], seed.is_multiple_of(2))?;
        parts[chosen] = &chunk;
        Some(parts.concat()).filter(|whole| whole.len() <= most)
    };
    let Some(whole) = mutated() else { return libfuzzer_sys::fuzzer_mutate(file, length, most) };
    file[..whole.len()].copy_from_slice(&whole);
    whole.len()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| emberline_fuzz::read(b"", &[], bytes));
