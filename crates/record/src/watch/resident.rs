//! A process's resident memory over time.

use std::fs::File;

use emberline_capture::{Point, ProcessId, Series, SeriesId, Subject, Time, Unit, Writer};

use super::numbers;

const NAMES: [&str; 2] = ["resident-memory", "resident-anonymous"];

pub(super) struct Resident {
    file: File,
    process: ProcessId,
    /// Each series with its last value.
    series: Option<[(SeriesId, u64); 2]>,
}

impl Resident {
    pub fn open(process: ProcessId, pid: u32) -> Option<Self> {
        Some(Self { file: File::open(format!("/proc/{pid}/statm")).ok()?, process, series: None })
    }

    /// Writes the values that have changed.
    pub fn look(&mut self, time: Time, writer: &mut Writer) {
        let Some(values) = self.bytes() else { return };
        let define = || NAMES.map(|name| (add_series(name, self.process, writer), 0));
        for ((series, last), value) in self.series.get_or_insert_with(define).iter_mut().zip(values)
        {
            if std::mem::replace(last, value) != value {
                writer.point(Point { time, series: *series, value: value as f64 });
            }
        }
    }

    /// All that is resident, and the part of it that no file backs.
    fn bytes(&self) -> Option<[u64; 2]> {
        let [_, resident, shared] = numbers(&self.file).filter(|pages| pages[1] > 0)?;
        Some([resident, resident.saturating_sub(shared)].map(|pages| pages * 4096))
    }
}

/// Writes what a child of `fork` begins with, which is in its parent's heap and not in its own.
pub fn note_inherited(process: ProcessId, pid: u32, time: Time, writer: &mut Writer) {
    const WORTH_NOTING: u64 = 8 << 20;
    let bytes = Resident::open(process, pid).and_then(|child| child.bytes());
    if let Some([_, anonymous]) = bytes.filter(|bytes| bytes[1] >= WORTH_NOTING) {
        let series = add_series("resident-inherited", process, writer);
        writer.point(Point { time, series, value: anonymous as f64 });
    }
}

fn add_series(name: &str, process: ProcessId, writer: &mut Writer) -> SeriesId {
    let (name, subject) = (writer.name(name), Subject::Process(process));
    writer.add_series(Series { name, unit: Unit::Bytes, subject, additive: false })
}
