//! The file's framing: a header, then checksummed chunks.

use crate::Time;

const MAGIC: &[u8; 8] = b"\x89EMBER\r\n";

/// The version of the format that this build writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

/// The tag of a chunk of definitions. Rows have their own: see [`Row::TAG`](crate::Row::TAG).
pub(crate) const DEFINITIONS: u8 = 1;

/// The most rows in a block.
pub(crate) const BLOCK_ROWS: usize = 1 << 15;

/// The most bytes that a chunk of definitions unpacks to.
pub(crate) const MOST_DEFINITION_BYTES: usize = 64 << 20;

pub(crate) const FILE_HEADER_BYTES: usize = 12;
pub(crate) const CHUNK_HEADER_BYTES: usize = 33;

/// Whether a file that begins with `bytes` is a capture.
pub fn is_capture(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

pub(crate) fn file_header() -> Vec<u8> {
    [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes()].concat()
}

pub(crate) fn version(file: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*file.get(MAGIC.len()..)?.first_chunk()?))
}

/// What a reader can tell of a chunk without unpacking it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Header {
    pub tag: u8,
    /// Rows in a block, or unpacked bytes of definitions.
    pub count: u32,
    /// The track of a block of spans.
    pub track: u32,
    pub first: Time,
    pub last: Time,
}

impl Header {
    /// Appends a chunk with this header and the compressed `payload` to `file`.
    pub fn write(&self, payload: &[u8], file: &mut Vec<u8>) {
        let start = file.len();
        file.extend([0; 4]);
        file.extend((payload.len() as u32).to_le_bytes());
        file.push(self.tag);
        file.extend(self.count.to_le_bytes());
        file.extend(self.track.to_le_bytes());
        file.extend(self.first.to_le_bytes());
        file.extend(self.last.to_le_bytes());
        file.extend(payload);
        let checksum = crc32fast::hash(&file[start + 4..]);
        file[start..start + 4].copy_from_slice(&checksum.to_le_bytes());
    }

    /// The chunk that `bytes` begin with and its payload, or `None` if it is cut or damaged.
    pub fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let fixed: &[u8; CHUNK_HEADER_BYTES] = bytes.first_chunk()?;
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| fixed[at + i]));
        let time = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| fixed[at + i]));
        let chunk = bytes.get(..CHUNK_HEADER_BYTES + word(4) as usize)?;
        let header = Self {
            tag: fixed[8],
            count: word(9),
            track: word(13),
            first: time(17),
            last: time(25),
        };
        (crc32fast::hash(&chunk[4..]) == word(0)).then(|| (header, &chunk[CHUNK_HEADER_BYTES..]))
    }
}
