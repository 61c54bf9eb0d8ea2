//! The tables as Parquet files, in `TABLE/run=NAME/rank=N/`, as Spark and DuckDB expect partitions.
//!
//! A file is named after the recording that it came from. So the nodes of a job can export into one
//! folder at once, and exporting a recording again replaces its files.

mod column;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use column::Column;
use emberline_capture::{Id, ProcessId, RunId};
use emberline_profile::Selection;
use foldhash::HashMap;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rayon::prelude::*;

use super::tables::{Source, TABLES, Table, Type, hash};

/// With so many rows of a table in memory, or so many bytes of text, all are written.
const MOST_ROWS: usize = 1 << 19;
const MOST_TEXT: usize = 32 << 20;

/// The rows of one recording and one rank. Those with no rank have -1.
struct Partition {
    rank: i64,
    /// What its files' names begin with.
    prefix: String,
    files: usize,
    columns: Vec<Column>,
}

/// `name` as part of a path, with the escapes that Hive's partitions have.
fn escaped(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    name.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect()
}

/// The partitions, and the position of each process's.
fn partitions(selection: &Selection) -> (Vec<Partition>, Vec<usize>) {
    let (tables, mut partitions) = (selection.tables, Vec::new());
    let (mut known, mut repeats) = (HashMap::<(RunId, i64), usize>::default(), HashMap::default());
    let of_process = tables.processes.iter().map(|(id, process)| {
        let rank = selection.rank(id).map_or(-1, i64::from);
        *known.entry((process.run, rank)).or_insert_with(|| {
            let run = &tables.runs[process.run];
            let name = hash(
                None,
                format!(
                    "{} {} {} {}",
                    run.host,
                    run.wall_clock,
                    process.pid,
                    run.command.join(" ")
                )
                .as_bytes(),
            );
            // Imported files may have nothing to tell them apart.
            let repeat = repeats.entry((name, rank)).and_modify(|count| *count += 1).or_insert(0);
            let prefix = format!("part-{name:016x}-{repeat}-");
            partitions.push(Partition { rank, prefix, files: 0, columns: Vec::new() });
            partitions.len() - 1
        })
    });
    let of_process = of_process.collect();
    (partitions, of_process)
}

/// Writes every table that has rows into `folder`, as the run called `run`.
pub fn write(selection: &Selection, folder: &Path, run: &str) -> io::Result<()> {
    let source = Source::new(selection, true);
    std::fs::create_dir_all(folder)?;
    TABLES.par_iter().with_max_len(1).try_for_each(|table| {
        write_table(&source, table, &folder.join(table.name).join(format!("run={}", escaped(run))))
    })
}

fn write_table(source: &Source, table: &Table, folder: &Path) -> io::Result<()> {
    let (mut partitions, of_process) = partitions(source.selection);
    partitions.iter_mut().try_for_each(|partition| partition.begin(table, folder))?;
    let write_all = |partitions: &mut [Partition]| {
        partitions.par_iter_mut().try_for_each(|partition| partition.write(table, folder))
    };
    let (mut rows, mut text, mut result) = (0, 0, Ok(()));
    (table.rows)(source, &mut |process: ProcessId, row| {
        if result.is_err() {
            return;
        }
        for (column, value) in partitions[of_process[process.index()]].columns.iter_mut().zip(row) {
            column.push(*value, &mut text);
        }
        rows += 1;
        if rows == MOST_ROWS || text >= MOST_TEXT {
            (rows, text, result) = (0, 0, write_all(&mut partitions));
        }
    });
    result.and_then(|()| write_all(&mut partitions))
}

impl Partition {
    fn folder(&self, run: &Path) -> PathBuf {
        run.join(format!("rank={}", self.rank))
    }

    /// Removes what an earlier export of the same recording left of `table`.
    fn begin(&mut self, table: &Table, run: &Path) -> io::Result<()> {
        (self.files, self.columns) = (0, vec![Column::default(); table.columns().count()]);
        let old = self.folder(run).read_dir().into_iter().flatten().flatten();
        old.filter(|file| file.file_name().to_string_lossy().starts_with(&self.prefix))
            .try_for_each(|file| std::fs::remove_file(file.path()))
    }

    fn write(&mut self, table: &Table, run: &Path) -> io::Result<()> {
        if self.columns[0].is_empty() {
            return Ok(());
        }
        let fields = table.columns().map(|(name, kind)| match kind {
            Type::Integer => format!("OPTIONAL INT64 {name};"),
            Type::Real => format!("OPTIONAL DOUBLE {name};"),
            Type::Text => format!("OPTIONAL BYTE_ARRAY {name} (STRING);"),
        });
        let schema = parse_message_type(&format!(
            "message {} {{ {} }}",
            table.name,
            fields.collect::<String>()
        ))?;
        // Texts are in no order, so their least and greatest would let a reader skip nothing.
        let texts = table.columns().filter(|&(_, kind)| kind == Type::Text);
        let properties = texts
            .fold(WriterProperties::builder(), |properties, (name, _)| {
                properties.set_column_statistics_enabled(name.into(), EnabledStatistics::None)
            })
            .set_compression(Compression::SNAPPY)
            .build();
        let folder = self.folder(run);
        std::fs::create_dir_all(&folder)?;
        // Readers pass over a name that begins with a dot, and so never meet half of a file.
        let name = format!("{}{}.parquet", self.prefix, self.files);
        let partial = folder.join(format!(".{name}.partial"));
        let mut file = SerializedFileWriter::new(
            std::fs::File::create(&partial)?,
            Arc::new(schema),
            Arc::new(properties),
        )?;
        let (schema, properties) = (file.schema_descr(), file.properties());
        let encoded = (self.columns.par_iter_mut().zip(schema.columns()).with_max_len(1))
            .map(|(column, about)| std::mem::take(column).encode(about, properties))
            .collect::<Result<Vec<_>, _>>()?;
        let mut group = file.next_row_group()?;
        encoded.into_iter().try_for_each(|(bytes, about)| group.append_column(&bytes, about))?;
        group.close()?;
        file.close()?;
        self.files += 1;
        std::fs::rename(partial, folder.join(name))
    }
}
