//! Rows as byte planes.
//!
//! Each column is cut into its first bytes, its second bytes and so on, and planes that are zero in
//! every row are left out. Planes compress far better than rows, and decode without a branch.

use crate::{Relocate, Time};

const MOST_COLUMNS: usize = 14;
/// Rows that are handled at a time, so that their columns stay in the first-level cache.
const TILE: usize = 128;

/// The integers of one row.
pub struct Columns([u64; MOST_COLUMNS]);

impl Columns {
    #[inline]
    pub(crate) fn of<const N: usize>(values: [u64; N]) -> Self {
        let mut columns = [0; MOST_COLUMNS];
        columns[..N].copy_from_slice(&values);
        Self(columns)
    }
}

/// A kind of event that is stored in blocks.
pub trait Row: Relocate + Copy + Default + Send + Sync {
    /// The kind of chunk that holds it.
    const TAG: u8;
    /// How many integers it has.
    const COLUMNS: usize;
    /// Turns it into integers that are mostly small, given the row before it.
    fn split(&self, before: &Self) -> Columns;
    /// Undoes [`split`](Self::split).
    fn join(column: impl Fn(usize) -> u64, before: &Self) -> Self;
    /// Its first and last moment.
    fn times(&self) -> (Time, Time);
}

/// `value - base` in zigzag form, so that small differences of either sign are small.
#[inline]
pub(crate) fn difference(value: u64, base: u64) -> u64 {
    let signed = value.wrapping_sub(base) as i64;
    ((signed << 1) ^ (signed >> 63)) as u64
}

#[inline]
pub(crate) fn undo_difference(difference: u64, base: u64) -> u64 {
    base.wrapping_add((difference >> 1) ^ (difference & 1).wrapping_neg())
}

/// The most bytes that `rows` rows can encode to.
pub(crate) fn largest_encoding<R: Row>(rows: usize) -> usize {
    R::COLUMNS * (9 + 8 * rows)
}

/// A block that is being filled. Its rows become planes a tile at a time, since a whole block of them
/// would push all else out of the cache.
#[derive(Default)]
pub(crate) struct OpenBlock<R> {
    first: R,
    /// The last row that is encoded, and those that wait.
    tile: Vec<R>,
    /// The rows in the planes, which are all but the first.
    encoded: usize,
    times: Option<(Time, Time)>,
    columns: [Vec<Vec<u8>>; MOST_COLUMNS],
}

impl<R: Row> OpenBlock<R> {
    pub fn of(rows: &[R]) -> Self {
        let mut block = Self::default();
        rows.iter().for_each(|&row| block.push(row));
        block
    }

    pub fn len(&self) -> usize {
        self.encoded + self.tile.len()
    }

    #[inline]
    pub fn push(&mut self, row: R) {
        self.tile.push(row);
        if self.tile.len() > TILE {
            self.encode_tile();
        }
    }

    /// Encodes the rows that wait. Gives the first and last moment of all, unless there are none.
    pub fn close(&mut self) -> Option<(Time, Time)> {
        self.encode_tile();
        self.times
    }

    /// Writes the first row whole, since its differences are large, and the others as planes.
    /// Each plane is handed to `write` on its own, so that it can get its own entropy code.
    pub fn write(&self, mut write: impl FnMut(&[u8])) {
        let columns = &self.columns[..R::COLUMNS];
        let mut head: Vec<u8> = columns.iter().map(|planes| planes.len() as u8).collect();
        let first = self.first.split(&R::default());
        head.extend(first.0[..R::COLUMNS].iter().flat_map(|value| value.to_le_bytes()));
        write(&head);
        columns.iter().flatten().for_each(|plane| write(plane));
    }

    #[inline(never)]
    fn encode_tile(&mut self) {
        let Some((&oldest, part)) = self.tile.split_first() else { return };
        if self.encoded == 0 {
            self.first = oldest;
        }
        let times = self.tile.iter().map(Row::times).chain(self.times);
        self.times = times.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (mut tile, mut used_bits) = ([[0u64; TILE]; MOST_COLUMNS], [0; MOST_COLUMNS]);
        for (index, (row, before)) in part.iter().zip(&self.tile).enumerate() {
            for (column, &value) in row.split(before).0[..R::COLUMNS].iter().enumerate() {
                tile[column][index % TILE] = value;
                used_bits[column] |= value;
            }
        }
        for ((planes, values), bits) in self.columns.iter_mut().zip(&tile).zip(used_bits) {
            let width = bits.bit_width().div_ceil(8) as usize;
            planes.resize_with(planes.len().max(width), || vec![0; self.encoded]);
            for (number, plane) in planes.iter_mut().enumerate() {
                match bits >> (8 * number) {
                    0 => plane.resize(plane.len() + part.len(), 0),
                    _ => plane.extend_from_slice(&bytes(values, number)[..part.len()]),
                }
            }
        }
        self.encoded += part.len();
        self.tile.drain(..self.tile.len() - 1);
    }
}

/// The byte with this `number` of each value. It narrows in two steps, for which there are vector
/// instructions.
#[inline(never)]
fn bytes(values: &[u64; TILE], number: usize) -> [u8; TILE] {
    let halves: [u32; TILE] = std::array::from_fn(|index| (values[index] >> (8 * number)) as u32);
    std::array::from_fn(|index| halves[index] as u8)
}

/// Appends the `count` rows in `bytes` to `rows`, or gives `None` if the sizes disagree.
pub(crate) fn decode<R: Row>(bytes: &[u8], count: usize, rows: &mut Vec<R>) -> Option<()> {
    let rest = count.checked_sub(1)?;
    let (widths, bytes) = bytes.split_at_checked(R::COLUMNS)?;
    let (first, planes) = bytes.split_at_checked(8 * R::COLUMNS)?;
    let plane_count: usize = widths.iter().map(|&width| usize::from(width)).sum();
    if widths.iter().any(|&width| width > 8) || planes.len() != plane_count * rest {
        return None;
    }
    let first = first.as_chunks().0;
    rows.reserve(count);
    rows.push(R::join(|column| u64::from_le_bytes(first[column]), &R::default()));
    let mut tile = [[0u64; TILE]; MOST_COLUMNS];
    for start in (0..rest).step_by(TILE) {
        let length = TILE.min(rest - start);
        let mut plane_start = start;
        for (values, &width) in tile.iter_mut().zip(widths) {
            let plane = |number: usize| &planes[plane_start + number * rest..][..length];
            match width {
                0 => {}
                1 => weave::<1>(std::array::from_fn(plane), values),
                2 => weave::<2>(std::array::from_fn(plane), values),
                3 => weave::<3>(std::array::from_fn(plane), values),
                _ => weave::<4>(std::array::from_fn(plane), values),
            }
            for number in 4..usize::from(width) {
                let pairs = values.iter_mut().zip(plane(number));
                pairs.for_each(|(value, &byte)| *value |= u64::from(byte) << (8 * number));
            }
            plane_start += usize::from(width) * rest;
        }
        // The closure owns the row before, which can then stay in registers.
        let (tile, mut before) = (&tile, rows[rows.len() - 1]);
        rows.extend((0..length).map(move |index| {
            before = R::join(|column| tile[column][index % TILE], &before);
            before
        }));
    }
    Some(())
}

/// Joins up to four planes in one pass, in lanes half as wide as the values.
#[inline]
fn weave<const N: usize>(planes: [&[u8]; N], values: &mut [u64]) {
    let length = planes[0].len();
    let planes = planes.map(|plane| &plane[..length]);
    for (index, value) in values[..length].iter_mut().enumerate() {
        let bytes = (0..N).map(|number| u32::from(planes[number][index]) << (8 * number));
        *value = bytes.fold(0, |all, byte| all | byte).into();
    }
}
