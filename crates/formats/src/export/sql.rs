//! Answers SQL over the tables of a profile. Only those that a statement reads are filled.

use std::sync::{Arc, Mutex};

use emberline_profile::Selection;
use foldhash::HashSet;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
pub use rusqlite::types::Value as Cell;
use rusqlite::types::ValueRef;
use rusqlite::{Batch, Connection, params_from_iter};

use super::tables::{Source, TABLES, Table, Type, Value};

/// Why a query gives no answer.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// SQLite refused it.
    #[error("{0}; `emberline query --schema` lists the tables and their columns")]
    Refused(String),
    /// It is not exactly one question.
    #[error("give one SELECT statement; WITH names the parts of a long one")]
    NotOneQuestion,
}

impl From<rusqlite::Error> for QueryError {
    fn from(error: rusqlite::Error) -> Self {
        match error {
            rusqlite::Error::SqlInputError { msg, .. } => Self::Refused(msg),
            error => Self::Refused(error.to_string()),
        }
    }
}

/// The statements that create the tables.
pub fn schema() -> String {
    let create = |table: &Table| {
        let columns = table.columns().map(|(name, kind)| match kind {
            Type::Integer => format!("{name} INTEGER"),
            Type::Real => format!("{name} REAL"),
            Type::Text => format!("{name} TEXT"),
        });
        let columns: Vec<_> =
            (!table.is_shared).then(|| "rank INTEGER".into()).into_iter().chain(columns).collect();
        format!("CREATE TABLE {} ({});\n", table.name, columns.join(", "))
    };
    TABLES.iter().map(create).collect()
}

/// A statement that SQLite has accepted.
pub struct Query<'a> {
    database: Connection,
    sql: &'a str,
    tables: HashSet<String>,
}

impl<'a> Query<'a> {
    /// Checks `sql`, which needs no profile.
    pub fn new(sql: &'a str) -> Result<Self, QueryError> {
        // With no name, the database is in memory until it outgrows its cache of 1 GiB.
        let mut database = Connection::open("")?;
        database.execute_batch("PRAGMA journal_mode = OFF; PRAGMA cache_size = -1048576;")?;
        database.execute_batch(&schema())?;
        let tables = Arc::new(Mutex::new(HashSet::default()));
        let read = tables.clone();
        database.authorizer(Some(move |context: AuthContext| match context.action {
            AuthAction::Read { table_name, .. } => {
                read.lock().iter_mut().for_each(|read| _ = read.insert(table_name.to_lowercase()));
                Authorization::Allow
            }
            AuthAction::Attach { .. } => Authorization::Deny,
            _ => Authorization::Allow,
        }))?;
        let mut statements = Batch::new(&database, sql);
        let is_question =
            statements.next()?.is_some_and(|one| one.readonly() && one.column_count() > 0);
        if !is_question || statements.next()?.is_some() {
            return Err(QueryError::NotOneQuestion);
        }
        let mut tables = tables.lock().map(|tables| tables.clone()).unwrap_or_default();
        // SQLite does not report a table whose only columns in use are those of a USING clause.
        let words = sql.split(|character: char| !character.is_alphanumeric() && character != '_');
        if words.clone().any(|word| ["using", "natural"].contains(&&*word.to_lowercase())) {
            tables.extend(words.map(str::to_lowercase));
        }
        Ok(Self { database, sql, tables })
    }

    /// Gives `take` the names of the columns, and the rows.
    pub fn run<T>(
        &self,
        selection: &Selection,
        take: impl FnOnce(&[String], &mut dyn Iterator<Item = Vec<Cell>>) -> T,
    ) -> Result<T, QueryError> {
        let source = Source::new(selection, false);
        self.database.execute_batch("BEGIN")?;
        for table in TABLES.iter().filter(|table| self.tables.contains(table.name)) {
            self.fill(table, &source)?;
            // SQLite makes an index for a join by itself, but not for a subquery that runs for each row.
            if table.is_shared && table.columns().any(|(name, _)| name == "stack_id") {
                self.database.execute_batch(&format!(
                    "CREATE INDEX {0}_by_id ON {0} (stack_id)",
                    table.name
                ))?;
            }
        }
        self.database.execute_batch("COMMIT")?;
        let mut statement =
            Batch::new(&self.database, self.sql).next()?.ok_or(QueryError::NotOneQuestion)?;
        let columns: Vec<String> = statement.column_names().map(Into::into).collect();
        let cell = |value: ValueRef| match value {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(number) => Cell::Integer(number),
            ValueRef::Real(number) => Cell::Real(number),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                Cell::Text(String::from_utf8_lossy(bytes).into())
            }
        };
        let rows = statement.query_map([], |row| {
            (0..columns.len()).map(|index| row.get_ref(index).map(cell)).collect()
        })?;
        let mut failure = None;
        let result = take(
            &columns,
            &mut rows.map_while(|row| row.map_err(|error| failure = Some(error)).ok()),
        );
        failure.map_or(Ok(result), |error| Err(error.into()))
    }

    fn fill(&self, table: &Table, source: &Source) -> rusqlite::Result<()> {
        let places = vec!["?"; table.columns().count() + usize::from(!table.is_shared)].join(",");
        let mut insert =
            self.database.prepare(&format!("INSERT INTO {} VALUES ({places})", table.name))?;
        let mut result = Ok(0);
        (table.rows)(source, &mut |process, row| {
            let rank = (!table.is_shared).then(|| source.selection.rank(process).into());
            let values = rank.iter().chain(row).map(|value| match *value {
                Value::Null => ValueRef::Null,
                Value::Integer(number) => ValueRef::Integer(number),
                Value::Real(number) => ValueRef::Real(number),
                Value::Text(text) | Value::Name(_, text) => ValueRef::Text(text.as_bytes()),
            });
            if result.is_ok() {
                result = insert.execute(params_from_iter(values));
            }
        });
        result.map(drop)
    }
}
