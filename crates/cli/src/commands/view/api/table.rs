//! The commands' tables as the page takes them.

use serde_json::{Value, json};

use super::whole_name;
use crate::sheet::{Cell, Column};

/// A value to sort by, and the text to show.
fn cell(cell: &Cell) -> Value {
    let value = match cell {
        Cell::Empty => return Value::Null,
        Cell::Name(name) => json!(whole_name(name)),
        Cell::Id(value) | Cell::Count(value) | Cell::Time(value) | Cell::Bytes(value) => {
            json!(value)
        }
        Cell::Share(value) | Cell::Quantity(value, ..) => json!(value),
        _ => json!(whole_name(&cell.for_person())),
    };
    json!([value, whole_name(&cell.for_person())])
}

/// Columns that are empty throughout are left out.
pub fn table<'a>(columns: &[Column], rows: impl IntoIterator<Item = Vec<Cell<'a>>>) -> Value {
    let rows: Vec<_> = rows.into_iter().collect();
    let has_value = |&index: &usize| rows.iter().any(|row| !matches!(row[index], Cell::Empty));
    let shown: Vec<usize> = (0..columns.len()).filter(has_value).collect();
    let column = |&index: &usize| json!({ "name": columns[index].0, "heading": columns[index].1 });
    let row = |row: &Vec<Cell>| Value::from_iter(shown.iter().map(|&index| cell(&row[index])));
    json!({
        "columns": Value::from_iter(shown.iter().map(column)),
        "rows": Value::from_iter(rows.iter().map(row)),
    })
}
