//! pprof's protocol buffers. Each sample type becomes a metric of its own name.

use std::io::Read;
use std::path::Path;

use emberline_capture::*;
use foldhash::HashMap;
use prost::Message;

use super::{Cause, Import, MOST_FRAMES, file_name, frame_kind};
use crate::pprof::{self as proto, PROCESS_LABEL};

const MOST_BYTES: u64 = 512 << 20;
const MOST_SAMPLE_TYPES: usize = 1000;

/// pprof has no magic number. But text is not a run of its fields, and has no bytes as low as theirs.
pub fn is_pprof(head: &[u8]) -> bool {
    let mut rest = head;
    while let Some((&key, mut after)) = rest.split_first() {
        let Ok(value) = prost::decode_length_delimiter(&mut after) else { break };
        rest = match (key >> 3, key & 7) {
            (1..=6 | 11 | 13, 2) => after.get(value..).unwrap_or_default(),
            (7..=10 | 12..=15, 0) => after,
            _ => return false,
        };
    }
    head.iter().any(|&byte| byte < b'\t')
}

fn damaged(cause: impl std::fmt::Display) -> Cause {
    Cause::invalid(format!("the pprof profile is cut or damaged ({cause}); fetch it again"))
}

pub fn read(input: impl Read, path: &Path) -> Result<Import, Cause> {
    let mut bytes = Vec::new();
    if input.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES {
        return Err(Cause::invalid("the pprof profile is larger than the limit of 512 MiB"));
    }
    let profile = proto::Profile::decode(prost::bytes::Bytes::from(bytes)).map_err(damaged)?;
    if !(1..=MOST_SAMPLE_TYPES).contains(&profile.sample_types.len()) {
        return Err(damaged(format_args!("it must have 1 to {MOST_SAMPLE_TYPES} sample types")));
    }
    let mut import = Import::new(path, Run::default());
    let mut texts = Texts { profile: &profile, names: HashMap::default() };
    let frames = frames(&mut texts, &mut import.writer)?;
    let (events, counter) = events(&mut texts, &mut import.writer)?;
    let program = profile.mappings.first().map(|mapping| texts.text(mapping.file)).transpose()?;
    let program = program.filter(|name| !name.is_empty());
    let program = program.map_or("pprof".into(), |name| file_name(Path::new(&*name)));
    let process_key = profile.strings.iter().position(|text| text == PROCESS_LABEL);
    let (mut threads, mut sample) = (HashMap::default(), proto::Sample::default());
    for encoded in &profile.samples {
        sample.clear();
        sample.merge(&**encoded).map_err(damaged)?;
        if sample.values.len() != events.len() {
            return Err(damaged("a sample lacks a value for each type"));
        }
        let label = sample.labels.iter().find(|label| Some(label.key as usize) == process_key);
        let name = label.map_or(0, |label| label.text);
        let thread = match threads.get(&name) {
            Some(&thread) => thread,
            None if name == 0 => *threads.entry(name).or_insert(import.add_program(&program)),
            None => *threads.entry(name).or_insert(import.add_program(&texts.text(name)?)),
        };
        let (mut stack, mut depth) = (StackId::ROOT, 0);
        for location in sample.locations.iter().rev() {
            let &(frame, levels) =
                frames.get(location).ok_or_else(|| damaged("a location is missing"))?;
            (stack, depth) = (import.writer.stack(stack, frame), depth + levels);
        }
        if depth > MOST_FRAMES {
            return Err(Cause::invalid(format!(
                "a stack has more than the limit of {MOST_FRAMES} frames"
            )));
        }
        for (index, (&value, &(event, scale))) in sample.values.iter().zip(&events).enumerate() {
            import.writer.loss("negative-values", (value < 0).into());
            let weight = (value.max(0) as u64).saturating_mul(scale);
            let count = match counter {
                Some(counter) if counter == index => weight,
                None if index == 0 => 1,
                _ => 0,
            };
            if count > 0 || weight > 0 {
                import.writer.sample(Sample { time: 0, thread, event, stack, count, weight });
            }
        }
    }
    Ok(import)
}

struct Texts<'a> {
    profile: &'a proto::Profile,
    names: HashMap<u64, NameId>,
}

impl<'a> Texts<'a> {
    fn bytes(&self, index: u64) -> Result<&'a [u8], Cause> {
        let text = self.profile.strings.get(index as usize);
        text.map(|text| &**text).ok_or_else(|| damaged("a name is missing"))
    }

    fn text(&self, index: u64) -> Result<std::borrow::Cow<'a, str>, Cause> {
        self.bytes(index).map(String::from_utf8_lossy)
    }

    /// A long text that is referred to often is still read once.
    fn name(&mut self, index: u64, writer: &mut Writer) -> Result<NameId, Cause> {
        if let Some(&known) = self.names.get(&index) {
            return Ok(known);
        }
        let name = writer.name(frame_kind(&self.text(index)?, "").1);
        Ok(*self.names.entry(index).or_insert(name))
    }
}

/// The event of each sample type with the factor to its unit, and which of them counts samples.
type Events = (Vec<(EventId, u64)>, Option<usize>);

fn events(texts: &mut Texts, writer: &mut Writer) -> Result<Events, Cause> {
    let (mut events, mut counter, mut has_clock) = (Vec::new(), None, false);
    for sample_type in &texts.profile.sample_types {
        let (unit, scale) = match texts.bytes(sample_type.unit)? {
            b"nanoseconds" | b"ns" => (Unit::Nanoseconds, 1),
            b"microseconds" | b"us" => (Unit::Nanoseconds, 1_000),
            b"milliseconds" | b"ms" => (Unit::Nanoseconds, 1_000_000),
            b"seconds" | b"s" => (Unit::Nanoseconds, 1_000_000_000),
            b"bytes" => (Unit::Bytes, 1),
            _ => (Unit::Count, 1),
        };
        let name = texts.bytes(sample_type.name)?;
        counter = counter.or((name == b"samples").then_some(events.len()));
        let is_clock = matches!(name, b"cpu" | b"cpu-time") && unit == Unit::Nanoseconds;
        let is_first_clock = is_clock && !std::mem::replace(&mut has_clock, true);
        let role = if is_first_clock { EventRole::Cpu } else { EventRole::Other };
        let name = texts.name(sample_type.name, writer)?;
        events.push((writer.add_event(Event { name, unit, role }), scale));
    }
    Ok((events, counter))
}

/// The frame of each location, and how many functions it has.
fn frames(texts: &mut Texts, writer: &mut Writer) -> Result<HashMap<u64, (FrameId, usize)>, Cause> {
    let profile = texts.profile;
    let mut modules = HashMap::default();
    for mapping in profile.mappings.iter().filter(|mapping| mapping.file != 0) {
        let module = Module { path: texts.name(mapping.file, writer)?, build_id: Vec::new() };
        let bias = mapping.start.wrapping_sub(mapping.offset);
        modules.insert(mapping.id, (writer.add_module(module), bias));
    }
    let mut functions = HashMap::default();
    for function in &profile.functions {
        let name = if function.name == 0 { function.system_name } else { function.name };
        // The marks of a kind are at the ends of the texts, so the middles need not be decoded.
        let (text, file) = (texts.bytes(name)?, texts.bytes(function.file)?);
        let ends = [&text[..text.len().min(8)], &file[file.len().saturating_sub(8)..]];
        let [start, end] = ends.map(String::from_utf8_lossy);
        let names = (texts.name(name, writer)?, texts.name(function.file, writer)?);
        functions.insert(function.id, (frame_kind(&start, &end).0, names));
    }
    let mut frames = HashMap::default();
    for location in &profile.locations {
        let (module, bias) = modules.get(&location.mapping).copied().unzip();
        let address = location.address.saturating_sub(bias.unwrap_or(0));
        let mut frame = Frame { kind: FrameKind::Native, module, address, locations: Vec::new() };
        for line in
            location.lines.iter().rev().filter(|line| line.function != 0).take(MOST_FRAMES + 1)
        {
            let &(kind, (function, file)) =
                functions.get(&line.function).ok_or_else(|| damaged("a function is missing"))?;
            frame.kind = kind;
            frame.locations.push(Location {
                function,
                file,
                line: line.line.try_into().unwrap_or(0),
            });
        }
        let levels = frame.locations.len().max(1);
        frames.insert(location.id, (writer.add_frame(frame), levels));
    }
    Ok(frames)
}
