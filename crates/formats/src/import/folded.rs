//! Folded stacks. The first frame of a line is taken for its process, as `export` writes it.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use emberline_capture::*;
use foldhash::HashMap;

use super::{Cause, Import, MOST_FRAMES, frame_kind};

const MOST_LINE_BYTES: u64 = 16 << 20;
/// A file in which so many more lines are bad than good is something else.
const MOST_STRAY_LINES: u64 = 1000;

const UNKNOWN: &str = "it is none of the formats that Emberline reads: a capture, perf.data, a Chrome \
                       trace (plain JSON), Nsight Systems SQLite, rocprofv3 CSV, pprof, or folded stacks \
                       (`a;b;c 12` on each line)";

pub fn read(input: impl Read, path: &Path) -> Result<Import, Cause> {
    let mut import = Import::new(path, Run::default());
    let name = import.writer.name("samples");
    let event = import.writer.add_event(Event { name, unit: Unit::Count, role: EventRole::Other });
    let mut threads = HashMap::<String, ThreadId>::default();
    let mut frames = HashMap::<String, FrameId>::default();
    let (mut input, mut line) = (BufReader::with_capacity(1 << 16, input), String::new());
    let (mut good, mut bad) = (0, 0);
    for number in 1.. {
        line.clear();
        match input.by_ref().take(MOST_LINE_BYTES).read_line(&mut line) {
            Ok(0) => break,
            Ok(bytes) if (bytes as u64) < MOST_LINE_BYTES => {}
            _ if line.len() as u64 + 4 > MOST_LINE_BYTES => {
                return Err(Cause::invalid(format!(
                    "line {number} is longer than the limit of 16 MiB"
                )));
            }
            result => {
                result.err().into_iter().for_each(|error| import.damaged(error));
                break;
            }
        }
        // Alone, a carriage return ends a line too.
        for line in line.split('\r').map(str::trim) {
            if line.is_empty() || line == "#" || line.starts_with("# ") || line.starts_with("// ") {
                continue;
            }
            let Some((stack, count)) = split(line) else {
                if !line.starts_with('#') {
                    bad += 1;
                    import.damaged(format_args!("line {number} does not end in a whole number"));
                }
                continue;
            };
            good += 1;
            let mut names = stack.split(';');
            let program = names.next().unwrap_or_default();
            let thread = threads.get(program).copied().unwrap_or_else(|| {
                *threads.entry(program.into()).or_insert(import.add_program(program))
            });
            let mut stack = StackId::ROOT;
            for name in names.by_ref().take(MOST_FRAMES) {
                let frame = frames.get(name).copied().unwrap_or_else(|| {
                    *frames.entry(name.into()).or_insert(frame(name, &mut import.writer))
                });
                stack = import.writer.stack(stack, frame);
            }
            if names.next().is_some() {
                return Err(Cause::invalid(format!(
                    "line {number} has more than the limit of {MOST_FRAMES} frames"
                )));
            }
            import.writer.sample(Sample { time: 0, thread, event, stack, count, weight: count });
        }
        if bad > good + MOST_STRAY_LINES {
            break;
        }
    }
    if bad > good || (good == 0 && import.is_whole) {
        let first = import.damage.map_or(String::new(), |cause| format!("; {cause}"));
        return Err(Cause::invalid(format!("{UNKNOWN}{first}")));
    }
    import.writer.loss("unreadable-lines", bad);
    Ok(import)
}

fn split(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.rsplit_once([' ', '\t'])?;
    Some((stack.trim_end(), super::number::<i64>(count)?.try_into().ok()?))
}

fn frame(text: &str, writer: &mut Writer) -> FrameId {
    let python = || {
        let (name, place) = text.strip_suffix(')')?.split_once(" (")?;
        let (file, line) = place.rsplit_once(':').filter(|(file, _)| file.ends_with(".py"))?;
        Some((name, file, line.parse().ok()?))
    };
    let (name, file, line) = python().filter(|_| !text.starts_with('[')).unwrap_or((text, "", 0));
    let (kind, name) = frame_kind(name, file);
    let location = Location { function: writer.name(name), file: writer.name(file), line };
    writer.frame_at(kind, location)
}
