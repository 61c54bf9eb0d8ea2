//! `emberline query`.

use std::io::IsTerminal;

use anyhow::Result;
use clap::Args;
use emberline_formats::export::sql::{self, Cell as Value};

use crate::inputs::Inputs;
use crate::output::write_to;
use crate::sheet::{self, Cell};

#[derive(Args)]
#[command(mut_arg("paths", |paths| paths.required(false).required_unless_present("schema")))]
pub struct Query {
    /// One SELECT statement, in SQLite's dialect
    #[arg(long, required_unless_present = "schema", allow_hyphen_values = true)]
    sql: Option<String>,
    /// List the tables and their columns
    #[arg(long, conflicts_with = "sql")]
    schema: bool,
    /// Print CSV even to a terminal
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    inputs: Inputs,
}

impl Query {
    pub fn run(self) -> Result<()> {
        let Some(text) = &self.sql else {
            return write_to(None, |output| Ok(output.write_all(sql::schema().as_bytes())?));
        };
        let (query, as_csv) =
            (sql::Query::new(text)?, self.csv || !std::io::stdout().is_terminal());
        let cell = |value| match value {
            Value::Integer(number) => Cell::Signed(number.to_string()),
            Value::Real(number) => Cell::Signed(format!("{number:?}")),
            Value::Text(text) => Cell::text(text),
            _ => Cell::Empty,
        };
        self.inputs.read(|selection| {
            query.run(selection, |names, rows| {
                let columns: Vec<_> =
                    names.iter().map(|name| (name.as_str(), name.as_str())).collect();
                let rows = rows.map(|row| row.into_iter().map(cell).collect());
                write_to(None, |output| sheet::write(output, as_csv, &columns, rows))
            })?
        })
    }
}
