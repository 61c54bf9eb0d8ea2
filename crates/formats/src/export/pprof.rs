//! pprof's gzipped protocol buffers, with a sample type for each metric.

use std::io::{self, Write};

use emberline_capture::{FrameKind, Unit};
use emberline_profile::{CallTree, Metric, NodeId, Selection};
use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;

use crate::pprof::*;

/// So many samples are encoded at a time. Messages that follow each other read as one.
const BATCH: usize = 4096;

#[derive(Default)]
struct Definitions {
    profile: Profile,
    strings: HashMap<String, u64>,
    functions: HashMap<(u64, u64), u64>,
    mappings: HashMap<u64, u64>,
}

impl Definitions {
    fn text(&mut self, text: &str) -> u64 {
        *self.strings.entry(text.into()).or_insert_with_key(|text| {
            self.profile.strings.push(text.clone().into());
            self.profile.strings.len() as u64 - 1
        })
    }

    fn add_location(&mut self, id: u64, label: &emberline_profile::Label) {
        let is_bare = label.kind != Some(FrameKind::Gpu) && !label.function.is_empty();
        let name = self.text(if is_bare { label.function } else { &label.text });
        let (file, module) = (self.text(label.file), self.text(label.module));
        let Profile { functions, mappings, locations, .. } = &mut self.profile;
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = functions.len() as u64 + 1;
            // A name with no system name beside it is one that pprof will not shorten.
            functions.push(Function { id, name, system_name: 0, file });
            id
        });
        let mapping = *self.mappings.entry(module).or_insert_with(|| {
            let id = mappings.len() as u64 + 1;
            mappings.push(Mapping { id, file: module, has_functions: true, ..Mapping::default() });
            id
        });
        let lines = vec![Line { function, line: label.line.into() }];
        locations.push(Location { id, mapping, address: 0, lines });
    }
}

/// Writes `tree`, which was built from these `metrics`. The first is pprof's default.
pub fn write(
    selection: &Selection,
    tree: &CallTree,
    metrics: &[Metric],
    output: impl Write,
) -> io::Result<()> {
    let mut output = GzEncoder::new(output, Compression::fast());
    let mut all = Definitions::default();
    all.text("");
    for metric in metrics {
        let unit = match metric.unit() {
            Unit::Nanoseconds => "nanoseconds",
            Unit::Bytes => "bytes",
            _ => "count",
        };
        let sample_type = ValueType { name: all.text(&metric.to_string()), unit: all.text(unit) };
        all.profile.sample_types.push(sample_type);
    }
    let id = |node| u64::from(tree.label_id(node).0) + 1;
    for (label, id) in tree.labels.all().iter().zip(1..).filter(|(label, _)| label.kind.is_some()) {
        all.add_location(id, label);
    }
    let (mut batch, key) = (Profile::default(), all.text(PROCESS_LABEL));
    for node in tree.nodes() {
        let values =
            (0..metrics.len()).map(|metric| tree.own(node, metric).min(i64::MAX as u64) as i64);
        let mut sample = Sample { values: values.collect(), ..Sample::default() };
        if sample.values.iter().all(|&value| value == 0) {
            continue;
        }
        let path = std::iter::successors(Some(node), |&node| tree.parent(node));
        for node in path.take_while(|&node| node != NodeId::ROOT) {
            match tree.label(node) {
                process if process.kind.is_none() => {
                    sample.labels.push(Label { key, text: all.text(&process.text) })
                }
                _ => sample.locations.push(id(node)),
            }
        }
        batch.samples.push(sample.encode_to_vec().into());
        if batch.samples.len() == BATCH {
            output.write_all(&std::mem::take(&mut batch).encode_to_vec())?;
        }
    }
    if !selection.profile.capture.is_complete() {
        let comment = all.text("The profile is incomplete.");
        all.profile.comments.push(comment);
    }
    let (mut profile, extent) = (all.profile, selection.extent());
    profile.samples = batch.samples;
    profile.default_sample_type = profile.sample_types.first().map_or(0, |first| first.name);
    let run = selection.tables.runs.rows().first().filter(|run| run.wall_clock != 0);
    profile.time =
        run.map_or(0, |run| run.wall_clock.wrapping_add(extent.start.wrapping_sub(run.start)));
    profile.duration = extent.end - extent.start;
    output.write_all(&profile.encode_to_vec())?;
    output.finish().map(drop)
}
