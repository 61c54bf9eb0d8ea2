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
        let Some([_, resident, shared]) = numbers(&self.file).filter(|pages| pages[1] > 0) else {
            return;
        };
        let series = self.series.get_or_insert_with(|| {
            NAMES.map(|name| {
                let series = Series {
                    name: writer.name(name),
                    unit: Unit::Bytes,
                    subject: Subject::Process(self.process),
                    additive: false,
                };
                (writer.add_series(series), 0)
            })
        });
        for ((series, last), pages) in
            series.iter_mut().zip([resident, resident.saturating_sub(shared)])
        {
            if std::mem::replace(last, pages) != pages {
                writer.point(Point { time, series: *series, value: (pages * 4096) as f64 });
            }
        }
    }
}
