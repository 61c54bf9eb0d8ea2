//! One column of one file, as it gathers.

use bytes::Bytes;
use emberline_capture::NameId;
use foldhash::HashMap;
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::data_type::ByteArray;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use crate::export::tables::Value;

/// Texts go to the encoder for so many rows at a time, which stay in the CPU's cache.
const BATCH: usize = 1024;

#[derive(Clone, Default)]
pub struct Column {
    /// For each row, 1 if it has a value.
    present: Vec<i16>,
    integers: Vec<i64>,
    reals: Vec<f64>,
    /// Positions in `distinct`.
    texts: Vec<u32>,
    distinct: Distinct,
    by_name: HashMap<NameId, u32>,
}

#[derive(Clone, Default)]
struct Distinct {
    texts: Vec<ByteArray>,
    positions: HashMap<Bytes, u32>,
}

impl Distinct {
    fn position(&mut self, text: &str, bytes: &mut usize) -> u32 {
        self.positions.get(text.as_bytes()).copied().unwrap_or_else(|| {
            let (new, position) =
                (Bytes::copy_from_slice(text.as_bytes()), self.texts.len() as u32);
            *bytes += new.len();
            self.texts.push(new.clone().into());
            self.positions.insert(new, position);
            position
        })
    }
}

impl Column {
    pub fn is_empty(&self) -> bool {
        self.present.is_empty()
    }

    /// Adds the length of a new text to `bytes`.
    #[inline]
    pub fn push(&mut self, value: Value, bytes: &mut usize) {
        self.present.push((!matches!(value, Value::Null)).into());
        match value {
            Value::Null => {}
            Value::Integer(number) => self.integers.push(number),
            Value::Real(number) => self.reals.push(number),
            Value::Text(text) => self.texts.push(self.distinct.position(text, bytes)),
            Value::Name(id, text) => {
                let position = || self.distinct.position(text, bytes);
                self.texts.push(*self.by_name.entry(id).or_insert_with(position));
            }
        }
    }

    pub fn encode(
        self,
        about: &ColumnDescPtr,
        properties: &WriterPropertiesPtr,
    ) -> parquet::errors::Result<(Bytes, ColumnCloseResult)> {
        let (mut bytes, present) = (TrackedWrite::new(Vec::new()), Some(&*self.present));
        let pages = Box::new(SerializedPageWriter::new(&mut bytes));
        let mut writer = get_column_writer(about.clone(), properties.clone(), pages);
        match &mut writer {
            ColumnWriter::Int64ColumnWriter(to) => {
                _ = to.write_batch(&self.integers, present, None)?
            }
            ColumnWriter::DoubleColumnWriter(to) => {
                _ = to.write_batch(&self.reals, present, None)?
            }
            ColumnWriter::ByteArrayColumnWriter(to) => {
                let mut texts =
                    self.texts.iter().map(|&at| self.distinct.texts[at as usize].clone());
                for rows in self.present.chunks(BATCH) {
                    let count = rows.iter().filter(|&&is_present| is_present == 1).count();
                    to.write_batch(&Vec::from_iter(texts.by_ref().take(count)), Some(rows), None)?;
                }
            }
            _ => unreachable!("the schema has no other type"),
        }
        let closed = writer.close()?;
        Ok((bytes.into_inner()?.into(), closed))
    }
}
