//! The SQLite export of Nsight Systems: kernels, copies, CUDA calls, NVTX ranges and CPU samples.
//!
//! An export has only the tables that its recording filled, and the columns of its release.

use std::path::Path;

use emberline_capture::*;
use foldhash::HashMap;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use super::timeline::{Architecture, Gpu, Index, Key, Timeline, Work};
use super::{Cause, Import, MOST_FRAMES};

/// The kinds of NVTX event that are ranges.
const PUSHED_RANGES: [i64; 2] = [59, 70];
const STARTED_RANGES: [i64; 2] = [60, 71];

pub fn is_sqlite(head: &[u8]) -> bool {
    head.starts_with(b"SQLite format 3\0")
}

struct Database(Connection);

impl Database {
    /// Visits the rows of `table`, if there is one. A column that it lacks is null.
    fn each<const N: usize>(
        &self,
        table: &str,
        columns: [&str; N],
        mut visit: impl FnMut([Cell; N]),
    ) -> rusqlite::Result<()> {
        // A view or a computed column could run any query at all, so neither is read.
        let list = "SELECT c.name FROM pragma_table_list(?1) t, pragma_table_info(?1) c WHERE t.type = 'table'";
        let present: Vec<String> = self
            .0
            .prepare(list)?
            .query_map([table], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        if present.is_empty() {
            return Ok(());
        }
        let has = |column: &str| present.iter().any(|name| name == column);
        let columns =
            columns.map(|column| if has(column) { format!("[{column}]") } else { "NULL".into() });
        let mut statement =
            self.0.prepare(&format!("SELECT {} FROM {table}", columns.join(",")))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(std::array::from_fn(|index| Cell(row.get_ref_unwrap(index))));
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Cell<'a>(ValueRef<'a>);

impl Cell<'_> {
    fn int(self) -> Option<i64> {
        self.0.as_i64().ok()
    }

    fn small(self) -> Option<u32> {
        self.int()?.try_into().ok()
    }

    fn text(self) -> Option<String> {
        self.0.as_bytes().ok().map(|bytes| String::from_utf8_lossy(bytes).into())
    }

    /// The process and the thread of a global id, which has 24 bits for each.
    fn task(self) -> (Key, Key) {
        let id = self.int().unwrap_or(0) as Key;
        (id >> 24 & 0xff_ffff, id & 0xff_ffff)
    }
}

struct Export {
    timeline: Timeline,
    strings: HashMap<i64, String>,
    names: HashMap<i64, NameId>,
}

/// Reads the database at `place`, which is the file at `path` or a copy of it.
pub fn read(place: &Path, path: &Path) -> Result<Import, Cause> {
    // A relative name that begins with `file:` would be taken for a URI.
    let place = std::path::absolute(place)?;
    let database = Database(Connection::open_with_flags(place, OpenFlags::SQLITE_OPEN_READ_ONLY)?);
    let (mut strings, mut run) = (HashMap::default(), Run::default());
    database.each("StringIds", ["id", "value"], |[id, text]| {
        strings.extend(id.int().zip(text.text()))
    })?;
    if strings.is_empty() {
        return Err(Cause::invalid(
            "it is an SQLite database, but not from `nsys export -t sqlite`; from rocprofv3, ask for \
             `--output-format csv`",
        ));
    }
    database.each("TARGET_INFO_SYSTEM_ENV", ["name", "value"], |[name, value]| {
        if name.text().is_some_and(|name| name == "Hostname") {
            run.host = value.text().unwrap_or_default();
        }
    })?;
    let timeline = Timeline::new(Import::new(path, run));
    let mut export = Export { timeline, strings, names: HashMap::default() };
    for part in [
        Export::machine,
        Export::kernels,
        Export::copies,
        Export::calls,
        Export::ranges,
        Export::samples,
    ] {
        if let Err(error) = part(&mut export, &database) {
            export.timeline.import.damaged(Cause::Database(error));
        }
    }
    export.timeline.finish()
}

impl Export {
    fn string(&self, id: Cell) -> &str {
        id.int().and_then(|id| self.strings.get(&id)).map_or("[unknown]", String::as_str)
    }

    fn name(&mut self, id: Cell) -> NameId {
        let key = id.int().unwrap_or(-1);
        self.names.get(&key).copied().unwrap_or_else(|| {
            let text = self.string(id).to_owned();
            *self.names.entry(key).or_insert(self.timeline.writer().name(&text))
        })
    }

    fn thread(&mut self, id: Cell) -> Index {
        let (process, thread) = id.task();
        self.timeline.thread(process, thread)
    }

    fn machine(&mut self, database: &Database) -> rusqlite::Result<()> {
        database.each("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"], |[start]| {
            self.timeline.origin = start.int().unwrap_or(0);
        })?;
        database.each("PROCESSES", ["globalPid", "name"], |[id, name]| {
            let name = name.text().map(|path| super::file_name(path.as_ref()));
            self.timeline.process_names.extend(name.map(|name| (id.task().0, name)));
        })?;
        database.each("ThreadNames", ["globalTid", "nameId"], |[id, name]| {
            let name = self.string(name).chars().take(200).collect();
            self.timeline.thread_names.insert(id.task(), name);
        })?;
        let mut gpus = HashMap::default();
        let columns = ["id", "name", "computeMajor", "computeMinor"];
        database.each("TARGET_INFO_GPU", columns, |[id, name, major, minor]| {
            let architecture = Architecture::nvidia(major.small(), minor.small());
            let name = name.text().unwrap_or_default().chars().take(200).collect();
            gpus.extend(id.small().map(|id| (id, Gpu { name, architecture })));
        })?;
        self.timeline.gpus = gpus.clone();
        // CUDA numbers only the GPUs that a process may see.
        database.each("TARGET_INFO_CUDA_DEVICE", ["cudaId", "gpuId"], |[number, id]| {
            let gpu = id.small().and_then(|id| gpus.get(&id).cloned());
            self.timeline.gpus.extend(number.small().zip(gpu));
        })
    }

    /// Adds work from the columns that all kinds have.
    fn work(&mut self, operation: Operation, cells: [Cell; 6], bytes: Option<i64>) {
        let [start, end, device, stream, correlation, process] = cells;
        let (Some(start), Some(end)) = (start.int(), end.int()) else {
            return self.timeline.writer().loss("invalid-timestamps", 1);
        };
        let process = process.task().0;
        let work = Work {
            start,
            end,
            device: device.small().unwrap_or(0),
            stream: stream.small().unwrap_or(0),
            correlation: correlation.int().map(|id| (process, id as u64)),
            thread: Some(self.timeline.thread(process, process)),
            bytes: bytes.unwrap_or(0).max(0) as u64,
        };
        self.timeline.work(operation, work);
    }

    fn kernels(&mut self, database: &Database) -> rusqlite::Result<()> {
        #[rustfmt::skip]
        let columns = [
            "start", "end", "deviceId", "streamId", "correlationId", "globalPid",
            "demangledName", "shortName", "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ",
            "registersPerThread", "staticSharedMemory", "dynamicSharedMemory", "localMemoryPerThread",
        ];
        database.each("CUPTI_ACTIVITY_KIND_KERNEL", columns, |cells| {
            let shape = |at: usize| {
                Some([cells[at].small()?, cells[at + 1].small()?, cells[at + 2].small()?])
            };
            let [.., registers, fixed, dynamic, local_bytes] = cells.map(Cell::small);
            let shared_bytes =
                fixed.zip(dynamic).map(|(fixed, dynamic)| fixed.saturating_add(dynamic));
            let (grid, block) = (shape(8), shape(11));
            let launch =
                Launch { grid, block, registers, shared_bytes, local_bytes, ..Launch::default() };
            let name = self.name(if cells[6].int().is_some() { cells[6] } else { cells[7] });
            let operation = Operation { kind: SpanKind::Kernel, name, launch: Some(launch) };
            self.work(operation, std::array::from_fn(|index| cells[index]), None);
        })
    }

    /// Also graphs that were traced whole, which have no kernels of their own.
    fn copies(&mut self, database: &Database) -> rusqlite::Result<()> {
        let columns = [
            "start",
            "end",
            "deviceId",
            "streamId",
            "correlationId",
            "globalPid",
            "bytes",
            "copyKind",
        ];
        for (table, kind, name) in [
            ("CUPTI_ACTIVITY_KIND_MEMCPY", SpanKind::Copy, "Memcpy"),
            ("CUPTI_ACTIVITY_KIND_MEMSET", SpanKind::Copy, "Memset"),
            ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", SpanKind::Command, "CUDA graph"),
        ] {
            database.each(table, columns, |[common @ .., bytes, direction]| {
                let name = self.timeline.writer().name(match direction.int() {
                    Some(1) => "Memcpy HtoD",
                    Some(2) => "Memcpy DtoH",
                    Some(8) => "Memcpy DtoD",
                    Some(10) => "Memcpy PtoP",
                    _ => name,
                });
                self.work(Operation { kind, name, launch: None }, common, bytes.int());
            })?;
        }
        Ok(())
    }

    fn calls(&mut self, database: &Database) -> rusqlite::Result<()> {
        let (stacks, mut labels) = (self.stacks(database, "CUDA_CALLCHAINS")?, HashMap::default());
        let columns = ["start", "end", "globalTid", "correlationId", "nameId", "callchainId"];
        database.each(
            "CUPTI_ACTIVITY_KIND_RUNTIME",
            columns,
            |[start, end, task, id, name, chain]| {
                let Some(times) = start.int().zip(end.int()) else {
                    return self.timeline.writer().loss("invalid-timestamps", 1);
                };
                let label = *labels.entry(name.int()).or_insert_with(|| {
                    // As in `cudaLaunchKernel_v7000`.
                    let name = self.string(name);
                    let bare = name
                        .rsplit_once("_v")
                        .filter(|(_, version)| version.parse::<u32>().is_ok());
                    let bare = bare.map_or(name, |(bare, _)| bare).to_owned();
                    self.timeline.call_label(&bare)
                });
                let callers =
                    chain.int().and_then(|id| stacks.get(&id).copied()).unwrap_or_default();
                let (thread, correlation) =
                    (self.thread(task), (task.task().0, id.int().unwrap_or(-1) as u64));
                self.timeline.call(thread, label, times, correlation, callers);
            },
        )
    }

    fn ranges(&mut self, database: &Database) -> rusqlite::Result<()> {
        let columns = ["start", "end", "eventType", "globalTid", "text", "textId"];
        database.each("NVTX_EVENTS", columns, |[start, end, kind, task, text, text_id]| {
            let kind = kind.int().unwrap_or(PUSHED_RANGES[0]);
            let add = match kind {
                _ if PUSHED_RANGES.contains(&kind) => Timeline::slice,
                _ if STARTED_RANGES.contains(&kind) => Timeline::aside,
                _ => return,
            };
            let Some((start, end)) = start.int().zip(end.int()) else {
                return self.timeline.writer().loss("unfinished-slices", 1);
            };
            let name = text.text().unwrap_or_else(|| self.string(text_id).into());
            let label = self.timeline.plain(FrameKind::Range, &name, 0);
            let (thread, label) = (self.thread(task), self.timeline.label(label));
            add(&mut self.timeline, thread, label, start, end);
        })
    }

    fn samples(&mut self, database: &Database) -> rusqlite::Result<()> {
        let stacks = self.stacks(database, "SAMPLING_CALLCHAINS")?;
        let columns = ["id", "start", "globalTid", "cpuCycles"];
        database.each("COMPOSITE_EVENTS", columns, |[id, time, task, is_sample]| {
            // The other rows are stacks taken as a thread left its CPU.
            if let Some(time) = time.int().filter(|_| is_sample.int() != Some(0)) {
                let stack = id.int().and_then(|id| stacks.get(&id).copied()).unwrap_or_default();
                let thread = self.thread(task);
                self.timeline.sample(thread, time, stack);
            }
        })
    }

    /// The stacks of a table that has a row for each frame, by their id.
    fn stacks(
        &mut self,
        database: &Database,
        table: &str,
    ) -> rusqlite::Result<HashMap<i64, StackId>> {
        let (mut levels, mut frames) = (Vec::new(), HashMap::default());
        let columns = ["id", "stackDepth", "symbol", "module", "kernelMode", "unresolved"];
        database.each(table, columns, |[id, depth, symbol, module, in_kernel, unresolved]| {
            // Its symbol is then an address, and each would be a function of its own.
            let symbol = if unresolved.int() == Some(1) { Cell(ValueRef::Null) } else { symbol };
            let frame = *frames.entry((symbol.int(), module.int())).or_insert_with(|| {
                let file = super::file_name(self.string(module).as_ref());
                let file =
                    self.timeline.writer().name(&format!("[{}]", file.trim_matches(['[', ']'])));
                let (function, path) =
                    (symbol.int().map_or(file, |_| self.name(symbol)), self.name(module));
                let writer = self.timeline.writer();
                let module = Some(writer.add_module(Module { path, build_id: Vec::new() }));
                let kind =
                    if in_kernel.int() == Some(1) { FrameKind::Kernel } else { FrameKind::Native };
                let locations = vec![Location { function, ..Location::default() }];
                writer.add_frame(Frame { kind, module, address: 0, locations })
            });
            levels.extend(id.int().map(|id| (id, depth.int(), frame)));
        })?;
        levels.sort_unstable();
        let writer = self.timeline.writer();
        let stacks = levels.chunk_by(|a, b| a.0 == b.0).map(|levels| {
            writer.loss("truncated-stacks", (levels.len() > MOST_FRAMES).into());
            let frames = levels.iter().take(MOST_FRAMES).map(|level| level.2);
            (levels[0].0, frames.rfold(StackId::ROOT, |stack, frame| writer.stack(stack, frame)))
        });
        Ok(stacks.collect())
    }
}
