//! The CSV files of rocprofv3: kernel traces, counter collections, and traces of copies and calls.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use csv::StringRecord;
use emberline_capture::{Launch, Operation, Run, SpanKind, StackId};
use foldhash::HashMap;

use super::timeline::{Architecture, Gpu, Key, Moment, Timeline, Work};
use super::{Cause, Import, file_name};

const MOST_ROW_BYTES: u64 = 16 << 20;

/// Where the headings are, and what separates them. A spreadsheet may have changed both.
#[derive(Clone, Copy)]
pub struct Layout {
    lines_before: usize,
    delimiter: u8,
}

/// The layout of text that begins so, if it is from rocprofv3.
pub fn layout(start: &str) -> Option<Layout> {
    start.split('\n').enumerate().find_map(|(lines_before, line)| {
        let has = |delimiter: &u8, names: &[&str]| {
            let mut headings = line.split([char::from(*delimiter), '\r']).map(heading);
            headings.any(|heading| names.contains(&&*heading))
        };
        let delimiter = b",;\t|".iter().copied().find(|delimiter| {
            has(delimiter, &["kernel_name", "direction", "function"])
                && has(delimiter, &["start_timestamp", "counter_name"])
        })?;
        Some(Layout { lines_before, delimiter })
    })
}

fn heading(text: &str) -> String {
    text.trim().trim_matches('"').trim().to_ascii_lowercase().replace([' ', '-'], "_")
}

/// A row, whose cells are known by their headings.
struct Row {
    columns: HashMap<String, usize>,
    cells: StringRecord,
}

impl Row {
    fn new(headings: &StringRecord) -> Self {
        Self {
            columns: headings.iter().map(heading).zip(0..).collect(),
            cells: StringRecord::new(),
        }
    }

    fn text(&self, column: &str) -> Option<&str> {
        let text = self.cells.get(*self.columns.get(column)?)?.trim();
        let text = text.strip_circumfix('"', '"').unwrap_or(text);
        Some(text).filter(|text| !text.is_empty())
    }

    fn wrong(&self, column: &str) -> String {
        let text: String = self.text(column).unwrap_or_default().chars().take(40).collect();
        format!("{column} is {text:?}, not a number as rocprofv3 writes it")
    }

    fn number<T: std::str::FromStr>(&self, column: &str) -> Result<Option<T>, String> {
        let number = self
            .text(column)
            .map(|text| super::number(text.trim_start_matches("Agent").trim_start()));
        number.map(|number| number.ok_or_else(|| self.wrong(column))).transpose()
    }

    fn needed<T: std::str::FromStr>(&self, column: &str) -> Result<T, String> {
        self.number(column)?.ok_or_else(|| self.wrong(column))
    }

    /// A size in three dimensions, or in a counter file their product.
    fn shape(&self, name: &str) -> Result<Option<[u64; 3]>, String> {
        let [x, y, z] = ["x", "y", "z"].map(|axis| self.number(&format!("{name}_{axis}")));
        let whole = self.number(name)?.map(|size| [size, 1, 1]);
        Ok(x?.zip(y?).zip(z?).map(|((x, y), z)| [x, y, z]).or(whole))
    }

    fn launch(&self) -> Result<Launch, String> {
        let (items, block) = (self.shape("grid_size")?, self.shape("workgroup_size")?);
        // A grid is given in work-items.
        let groups = |(items, block): ([u64; 3], [u64; 3])| {
            std::array::from_fn(|axis| items[axis].div_ceil(block[axis].max(1)) as u32)
        };
        Ok(Launch {
            grid: items.zip(block).map(groups),
            block: block.map(|block| block.map(|size| size as u32)),
            registers: self.number("vgpr_count")?,
            scalar_registers: self.number("sgpr_count")?,
            accumulation_registers: self.number("accum_vgpr_count")?,
            shared_bytes: self.number("lds_block_size")?.or(self.number("group_segment_size")?),
            local_bytes: self.number("scratch_size")?.or(self.number("private_segment_size")?),
            occupancy: None,
        })
    }
}

struct Rows {
    timeline: Timeline,
    /// The position of each dispatch, which has a row for each of its counters.
    dispatches: HashMap<(Key, u32, u64), usize>,
}

pub fn read(input: impl Read, layout: Layout, path: &Path) -> Result<Import, Cause> {
    let mut input = BufReader::new(input);
    (0..layout.lines_before).try_for_each(|_| input.skip_until(b'\n').map(drop))?;
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(layout.delimiter).flexible(true);
    let mut reader = builder.from_reader(input.take(MOST_ROW_BYTES));
    let headings = reader.headers().map_err(|error| Cause::invalid(error.to_string()))?.clone();
    let last_needed = (0..headings.len()).rfind(|&index| !headings[index].trim().is_empty());
    let mut timeline = Timeline::new(Import::new(path, Run::default()));
    timeline.gpus.extend(agents(path).into_iter().flatten());
    let (mut row, mut rows) =
        (Row::new(&headings), Rows { timeline, dispatches: HashMap::default() });
    loop {
        reader.get_mut().set_limit(MOST_ROW_BYTES);
        let read = reader.read_record(&mut row.cells);
        let line = row.cells.position().map_or(0, |at| at.line()) + layout.lines_before as u64;
        let result = match read {
            _ if reader.get_ref().limit() == 0 => {
                return Err(Cause::invalid(format!(
                    "line {line} is longer than the limit of 16 MiB"
                )));
            }
            Ok(false) => break,
            Err(error) => {
                rows.timeline.import.damaged(error);
                break;
            }
            // Joined files repeat their headings.
            Ok(true)
                if row.cells.iter().all(|cell| cell.trim().is_empty()) || row.cells == headings =>
            {
                Ok(())
            }
            Ok(true) if Some(row.cells.len()) <= last_needed => Err("the row is cut short".into()),
            Ok(true)
                if row.cells.iter().skip(headings.len()).any(|cell| !cell.trim().is_empty()) =>
            {
                Err("the row has more cells than there are headings".into())
            }
            Ok(true) => rows.add(&row),
        };
        if let Err(cause) = result {
            rows.timeline.writer().loss("unreadable-lines", 1);
            rows.timeline.import.damaged(format_args!("on line {line}, {cause}"));
        }
    }
    rows.timeline.finish()
}

impl Rows {
    fn add(&mut self, row: &Row) -> Result<(), String> {
        let timeline = &mut self.timeline;
        let dispatch: Option<u64> = row.number("dispatch_id")?;
        let (start, end): (Moment, Moment) = if row.columns.contains_key("start_timestamp") {
            (row.needed("start_timestamp")?, row.needed("end_timestamp")?)
        } else {
            timeline
                .writer()
                .note("The file has no times, so each dispatch has only its place in order.");
            [dispatch.unwrap_or(0) as Moment; 2].into()
        };
        if end < start {
            return Err("the end is before the start".into());
        }
        let tid: Key = row.number::<u32>("thread_id")?.unwrap_or(0).into();
        let process = row.number::<u32>("process_id")?.map_or(0, Key::from);
        timeline.process_names.entry(process).or_insert_with(|| "rocprofv3".into());
        let thread = timeline.thread(process, tid);
        if let Some(function) = row.text("function") {
            let label = timeline.call_label(function);
            let correlation = (process, row.number("correlation_id")?.unwrap_or(0));
            timeline.call(thread, label, (start, end), correlation, StackId::ROOT);
            return Ok(());
        }
        let (kind, name, launch, agent) = match (row.text("kernel_name"), row.text("direction")) {
            (Some(name), _) => (SpanKind::Kernel, name, Some(row.launch()?), "agent_id"),
            (_, Some(name)) if name.ends_with("TO_HOST") => {
                (SpanKind::Copy, name, None, "source_agent_id")
            }
            (_, Some(name)) => (SpanKind::Copy, name, None, "destination_agent_id"),
            (None, None) => return Err("the kernel has no name".into()),
        };
        let device = row.number(agent)?.unwrap_or(0);
        let stream = row.number("queue_id")?.or(row.number("stream_id")?).unwrap_or(0);
        let counter = row
            .text("counter_name")
            .map(|name| row.needed("counter_value").map(|value| (name, value)));
        let counter: Option<(&str, f64)> = counter.transpose()?;
        // A derived counter divides by zero for some kernels, and then has no value.
        let counter = counter.map(|(name, value)| value.is_finite().then_some((name, value)));
        let mut add = || {
            let name =
                timeline.writer().name(&emberline_symbols::demangle(name.trim_end_matches(".kd")));
            let work = Work {
                start,
                end,
                device,
                stream,
                correlation: None,
                thread: Some(thread),
                bytes: 0,
            };
            timeline.work(Operation { kind, name, launch: launch.clone() }, work)
        };
        match (dispatch, counter) {
            (Some(dispatch), Some(reading)) => {
                let position =
                    *self.dispatches.entry((process, device, dispatch)).or_insert_with(add);
                match reading {
                    Some((name, value)) => timeline.count(position, name, is_additive(name), value),
                    None => timeline.writer().loss("invalid-counter-values", 1),
                }
            }
            _ => drop(add()),
        }
        Ok(())
    }
}

/// Hardware counters are in capitals after their block, and add up. Derived ones are mostly ratios.
fn is_additive(counter: &str) -> bool {
    let plain = counter.strip_suffix("_sum").unwrap_or(counter);
    let is_ratio = ["UTIL", "RATE", "PERCENT", "RATIO"].iter().any(|word| plain.contains(word));
    plain.contains('_') && !plain.contains(char::is_lowercase) && !is_ratio
}

/// The GPUs in the `agent_info.csv` that rocprofv3 writes beside its other files.
fn agents(path: &Path) -> Option<Vec<(u32, Gpu)>> {
    let name = file_name(path);
    let kinds = ["kernel_trace.csv", "counter_collection.csv", "memory_copy_trace.csv"];
    let prefix = kinds.iter().find_map(|kind| name.trim_end_matches(".gz").strip_suffix(kind))?;
    let path = Some(path.with_file_name(format!("{prefix}agent_info.csv")))
        .filter(|path| path.is_file())?;
    let mut reader = csv::Reader::from_reader(std::fs::File::open(path).ok()?.take(MOST_ROW_BYTES));
    let (mut row, mut gpus) = (Row::new(reader.headers().ok()?), Vec::new());
    while reader.read_record(&mut row.cells).ok()? {
        let target = row.text("name").unwrap_or_default();
        let (name, architecture) =
            (row.text("product_name").unwrap_or(target).into(), Architecture::amd(target));
        gpus.push((row.needed("logical_node_id").ok()?, Gpu { name, architecture }));
    }
    Some(gpus)
}
