//! Counters that are sampled for whole GPUs: their tracks, and their shares for each kernel and range.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emberline_capture::*;
use emberline_channel::monotonic;
use emberline_counters::sampling::{self, Samples, Source};
use emberline_counters::sharing::{Share, Sharing, Work};
use foldhash::HashMap;

use crate::window::Window;

const READ_INTERVAL: Duration = Duration::from_millis(100);
/// Samples are shared out once work that ran this much later has come, or else once they are this old.
const SETTLING: u64 = 1_000_000_000;
const LONGEST_WAIT: u64 = 20_000_000_000;
/// How long the samples of a GPU wait for a process to say that it has used it.
const UNCLAIMED: u64 = 2_000_000_000;
/// Work that is shorter than a sample only ever gets its site's usual rate. So of each site, only this
/// many of those get values at each sharing.
const MOST_SHORT: u32 = 16;
/// Marks the site of work that a filter has left out. It still takes its share.
pub const UNRECORDED: u32 = 1 << 31;

/// The thread that reads one GPU, until `stop` is dropped.
struct Reader {
    samples: mpsc::Receiver<Result<Samples, String>>,
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

/// The series of one counter, and the value that its track has.
struct Column {
    measured: SeriesId,
    track: SeriesId,
    latest: f64,
}

struct Gpu {
    about: sampling::Gpu,
    reader: Option<Reader>,
    sharing: Sharing,
    /// What has been read and not yet taken.
    arrived: Vec<Samples>,
    /// Known once a process of ours has used it.
    device: Option<DeviceId>,
    columns: Vec<Column>,
    /// When that was. Its tracks begin there.
    since: Time,
    sampled_until: Option<Time>,
    worked_until: Time,
}

/// All GPUs that are being sampled.
#[derive(Default)]
pub struct Sampled(Vec<Gpu>);

/// `value` with only so many bits, which is what makes it compress.
fn rounded(value: f64, bits: u32) -> f64 {
    let unit = 1u64 << (52 - bits);
    f64::from_bits(value.to_bits().wrapping_add(unit / 2) & !(unit - 1))
}

impl Reader {
    fn start(mut source: Box<dyn Source>) -> std::io::Result<Self> {
        let ((sender, samples), (stop, stopped)) = (mpsc::channel(), mpsc::channel());
        let read = move || {
            let mut due = Instant::now() + READ_INTERVAL;
            loop {
                let is_last = stopped.recv_timeout(due.saturating_duration_since(Instant::now()))
                    != Err(RecvTimeoutError::Timeout);
                due = Instant::now() + READ_INTERVAL;
                let mut samples = Samples::default();
                let result = source.read(&mut samples).map(|()| samples);
                if result.is_err() | sender.send(result).is_err() | is_last {
                    break;
                }
            }
        };
        Ok(Self {
            samples,
            stop,
            thread: std::thread::Builder::new().name("counters".into()).spawn(read)?,
        })
    }
}

impl Sampled {
    /// Starts to sample `names` where that can be done, and gives a note for where it cannot.
    pub fn start(names: &[String], program: &Path) -> (Self, Vec<String>) {
        extern "C" fn now() -> Time {
            monotonic()
        }
        let started = sampling::start(names, Some(program), now).into_iter().map(|about| {
            let mut about = about?;
            let reader = about
                .source
                .take()
                .map(Reader::start)
                .transpose()
                .map_err(|error| error.to_string())?;
            let sharing = Sharing::new(about.scalings.clone(), about.interval);
            Ok(Gpu {
                about,
                reader,
                sharing,
                arrived: Vec::new(),
                device: None,
                columns: Vec::new(),
                since: Time::MAX,
                sampled_until: None,
                worked_until: 0,
            })
        });
        let gpus: Vec<Result<_, String>> = started.collect();
        let causes = gpus.iter().filter_map(|gpu| gpu.as_ref().err());
        let notes =
            causes.map(|cause| format!("GPU counters were not sampled: {cause}.")).collect();
        (Self(gpus.into_iter().flatten().collect()), notes)
    }

    /// Says that a process has used a GPU, no earlier than `since`.
    pub fn use_device(
        &mut self,
        uuid: [u8; 16],
        device: DeviceId,
        since: Time,
        writer: &mut Writer,
    ) {
        let Some(gpu) = self.0.iter_mut().find(|gpu| gpu.about.uuid == uuid) else { return };
        if !gpu.about.left_out.is_empty() {
            let names = gpu.about.left_out.join(", ");
            writer.note(format!(
                "{names} could not be sampled: this CUPTI lacks them, or one pass has no room. Add --exact."
            ));
        }
        let columns = gpu.about.counters.iter().map(|counter| {
            let mut add = |name: &str, unit, additive| {
                let series = Series {
                    name: writer.name(name),
                    unit,
                    subject: Subject::Device(device),
                    additive,
                };
                writer.add_series(series)
            };
            let measured = add(&counter.name, counter.unit, counter.additive);
            let rate = if counter.unit == Unit::Bytes { Unit::BytesPerSecond } else { Unit::Count };
            let track = if counter.additive {
                add(&format!("{}{RATE_ENDING}", counter.name), rate, false)
            } else {
                measured
            };
            Column { measured, track, latest: f64::NAN }
        });
        (gpu.device, gpu.columns, gpu.since) = (Some(device), columns.collect(), since);
    }

    /// Takes work that ran on a queue of `device`.
    #[inline]
    pub fn add_work(&mut self, device: DeviceId, queue: TrackId, work: Work) {
        if let Some(gpu) = self.0.iter_mut().find(|gpu| gpu.device == Some(device)) {
            gpu.worked_until = gpu.worked_until.max(work.times.end);
            gpu.sharing.add_work(queue.index(), work);
        }
    }

    /// Writes what is ready. Outside a window, the tracks stand still.
    pub fn flush(&mut self, now: Time, window: &Window, writer: &mut Writer) {
        for gpu in &mut self.0 {
            let arrived: Vec<_> =
                gpu.reader.iter().flat_map(|reader| reader.samples.try_iter()).collect();
            arrived.into_iter().for_each(|samples| gpu.receive(samples, window, writer));
            let settled =
                gpu.worked_until.saturating_sub(SETTLING).max(now.saturating_sub(LONGEST_WAIT));
            gpu.share(settled.min(gpu.sampled_until.unwrap_or(0)), writer);
        }
    }

    /// Stops the sampling, and writes the rest.
    pub fn finish(&mut self, window: &Window, writer: &mut Writer) {
        let stop = |gpu: &mut Gpu| {
            gpu.reader
                .take()
                .map(|Reader { samples, stop, thread }| (drop(stop), (samples, thread)).1)
        };
        let readers: Vec<_> = self.0.iter_mut().map(stop).collect();
        for (gpu, reader) in self.0.iter_mut().zip(readers) {
            if let Some((samples, thread)) = reader {
                samples.into_iter().for_each(|samples| gpu.receive(samples, window, writer));
                _ = thread.join();
            }
            gpu.share(Time::MAX, writer);
        }
    }

    /// Whether a process has used a GPU that is being sampled.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.0.iter().any(|gpu| gpu.device.is_some())
    }
}

impl Gpu {
    fn receive(&mut self, samples: Result<Samples, String>, window: &Window, writer: &mut Writer) {
        match samples {
            Ok(samples) => self.arrived.push(samples),
            Err(cause) => {
                writer.note(format!("The sampling of GPU counters stopped early: {cause}."))
            }
        }
        let oldest =
            if self.device.is_some() { self.since } else { monotonic().saturating_sub(UNCLAIMED) };
        self.arrived.retain(|samples| samples.times.last().is_some_and(|last| last.end > oldest));
        if self.device.is_some() {
            for samples in std::mem::take(&mut self.arrived) {
                self.take(&samples, window, writer);
            }
        }
    }

    fn take(&mut self, samples: &Samples, window: &Window, writer: &mut Writer) {
        self.sharing.add_samples(samples);
        for (times, metrics) in samples.iter() {
            let gap = self
                .sampled_until
                .replace(times.end)
                .map_or(0, |until| times.start.saturating_sub(until));
            writer.loss("lost-counter-samples", gap / self.about.interval);
            let per_second = 1e9 / (times.end - times.start) as f64;
            for (column, value) in self
                .columns
                .iter_mut()
                .zip((self.about.formula)(metrics))
                .filter(|_| times.end > self.since && window.was_open_at(times.start))
            {
                let value = rounded(
                    if column.track == column.measured { value } else { value * per_second },
                    7,
                );
                if std::mem::replace(&mut column.latest, value) != value && value.is_finite() {
                    writer.point(Point { time: times.start, series: column.track, value });
                }
            }
        }
    }

    fn share(&mut self, until: Time, writer: &mut Writer) {
        let (about, mut short) = (&self.about, HashMap::<u32, u32>::default());
        self.sharing.share(until, |Share { work, values, nested, estimated }| {
            // The values of a range have to include those of the ranges inside it.
            if work.depth == 0
                && work.times.end - work.times.start < about.interval / 2
                && nested.iter().all(|&part| part == 0.0)
            {
                let count = short.entry(work.site).or_default();
                *count += 1;
                if *count > MOST_SHORT {
                    return;
                }
            }
            // A counter is an estimate if it changes with the metrics that are.
            let shaken: Vec<_> = values
                .iter()
                .zip(estimated)
                .map(|(&value, is)| if is { value * 0.01 + 1e-6 } else { value })
                .collect();
            let [values, nested, shaken] =
                [values, nested, shaken].map(|metrics| (about.formula)(&metrics));
            for (at, (column, counter)) in self
                .columns
                .iter()
                .zip(&about.counters)
                .enumerate()
                .filter(|_| work.site & UNRECORDED == 0)
            {
                writer.measurement(Measurement {
                    start: work.times.start,
                    site: SiteId(work.site),
                    series: column.measured,
                    value: rounded(values[at], 14),
                    nested: if counter.additive { rounded(nested[at], 14) } else { 0.0 },
                    estimated: values[at] != shaken[at],
                });
            }
        });
    }
}
