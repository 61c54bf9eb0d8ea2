//! A table that is written for a person or as CSV.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use emberline_capture::Unit;
use emberline_formats::text::{printable, spreadsheet_cell};
use emberline_profile::units;

/// The most characters of a name in a table for a person.
const NAME_WIDTH: usize = 64;
/// A long table for a person is laid out this many rows at a time.
const PAGE_ROWS: usize = 2000;

pub enum Cell<'a> {
    /// An unknown value.
    Empty,
    Text(Cow<'a, str>),
    /// Text that may be shortened.
    Name(Cow<'a, str>),
    /// A number that names something, and so has no separators.
    Id(u64),
    /// A number that is written out already. Its sign is no formula.
    Signed(String),
    Count(u64),
    Time(u64),
    Bytes(u64),
    /// A fraction, shown as a percentage.
    Share(f64),
    /// A value, and whether it is an estimate.
    Quantity(f64, Unit, bool),
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn name(name: impl Into<Cow<'a, str>>) -> Self {
        Self::Name(name.into())
    }

    pub fn share(part: u64, whole: u64) -> Self {
        Self::Share(part as f64 / whole.max(1) as f64)
    }

    pub fn or_empty<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Empty, cell)
    }

    pub fn for_person(&self) -> String {
        match *self {
            Self::Empty => String::new(),
            Self::Text(ref text) => printable(text).into(),
            Self::Name(ref name) => printable(&units::short_name(name, NAME_WIDTH)).into(),
            Self::Id(id) => id.to_string(),
            Self::Signed(ref number) => number.clone(),
            Self::Count(count) => units::count(count),
            Self::Time(time) => units::duration(time),
            Self::Bytes(bytes) => units::bytes(bytes),
            Self::Share(share) => format!("{:.1}%", 100.0 * share),
            Self::Quantity(value, unit, is_estimate) => {
                format!("{}{}", if is_estimate { "~" } else { "" }, units::quantity(value, unit))
            }
        }
    }

    fn write_csv(&self, field: &mut Vec<u8>) -> std::io::Result<()> {
        match self {
            Self::Empty => Ok(()),
            Self::Text(text) | Self::Name(text) => {
                field.write_all(spreadsheet_cell(text).as_bytes())
            }
            Self::Id(value) | Self::Count(value) | Self::Time(value) | Self::Bytes(value) => {
                write!(field, "{value}")
            }
            Self::Signed(number) => field.write_all(number.as_bytes()),
            Self::Share(value) | Self::Quantity(value, ..) => write!(field, "{value}"),
        }
    }
}

/// A column's name in CSV, and its heading for a person. With no heading it is only in CSV.
pub type Column<'a> = (&'a str, &'a str);

/// Writes `rows` as CSV, or as a table without the columns that are empty throughout.
pub fn write<'a>(
    output: &mut dyn Write,
    as_csv: bool,
    columns: &[Column],
    rows: impl IntoIterator<Item = Vec<Cell<'a>>>,
) -> Result<()> {
    let mut rows = rows.into_iter().peekable();
    if as_csv {
        let (mut writer, mut field) = (csv::Writer::from_writer(output), Vec::new());
        writer
            .write_record(columns.iter().map(|column| spreadsheet_cell(column.0).into_owned()))?;
        for row in rows {
            for cell in &row {
                field.clear();
                cell.write_csv(&mut field)?;
                writer.write_field(&field)?;
            }
            writer.write_record(None::<&[u8]>)?;
        }
        return Ok(writer.flush()?);
    }
    while rows.peek().is_some() {
        let page: Vec<_> = rows.by_ref().take(PAGE_ROWS).collect();
        let has_value = |&index: &usize| page.iter().any(|row| !matches!(row[index], Cell::Empty));
        let shown: Vec<usize> = (0..columns.len())
            .filter(|&index| !columns[index].1.is_empty())
            .filter(has_value)
            .collect();
        let mut table = Table::new();
        table
            .load_style(presets::NOTHING)
            .set_header(shown.iter().map(|&index| printable(columns[index].1)));
        table.add_rows(page.iter().map(|row| shown.iter().map(|&index| row[index].for_person())));
        for (column, &index) in table.column_iter_mut().zip(&shown) {
            column.set_padding((2, 0));
            if !page.iter().any(|row| matches!(row[index], Cell::Text(_) | Cell::Name(_))) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        writeln!(output, "{}", table.trim_fmt())?;
    }
    Ok(())
}

/// Likewise, where the first column is a name. For a person it goes last, where its length does no harm.
pub fn write_named<'a>(
    output: &mut dyn Write,
    as_csv: bool,
    mut columns: Vec<Column>,
    rows: impl Iterator<Item = Vec<Cell<'a>>>,
) -> Result<()> {
    let turn = usize::from(!as_csv);
    columns.rotate_left(turn);
    let turned = rows.map(|mut row| {
        row.rotate_left(turn);
        row
    });
    write(output, as_csv, &columns, turned)
}

/// Writes a table for a person under a `title`, unless it has no rows.
pub fn section<'a>(
    output: &mut dyn Write,
    title: &str,
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<Cell<'a>>>,
) -> Result<()> {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_some() {
        writeln!(output, "\n{}", printable(title))?;
    }
    write(
        output,
        false,
        &headings.iter().map(|&heading| (heading, heading)).collect::<Vec<_>>(),
        rows,
    )
}
