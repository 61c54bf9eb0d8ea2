//! Moves records out of the rings, on a thread of its own if they are not drained in time.
//!
//! A ring holds some 30 ms of samples. Whoever handles them also reads binaries and writes the
//! capture, and a cold or distant disk can hold that up for far longer.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use emberline_capture::Time;
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create,
    timerfd_settime,
};

use super::FORMAT;
use super::ring::Ring;

/// With this much waiting, the rings are left to overflow, and the kernel counts the loss.
const MOST_BYTES: usize = 128 << 20;
/// The memory that is kept for the next records.
const USUAL_BYTES: usize = 8 << 20;
const WORD: usize = 8;

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    records: Vec<(Time, Range<usize>)>,
}

struct Waiting {
    rings: Vec<Ring>,
    /// The room that a sample has for its stack.
    stack_bytes: usize,
    batch: Batch,
}

pub(super) struct Intake {
    waiting: Arc<Mutex<Waiting>>,
    due: Batch,
    /// Each drain puts it off, so that the thread costs nothing while all goes well.
    timer: Option<io::Result<Arc<OwnedFd>>>,
    /// The rings cannot fill in fewer nanoseconds.
    pub fill_time: u64,
}

impl Batch {
    fn push(&mut self, time: Time, parts: &[&[u8]]) {
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.records.push((time, start..self.bytes.len()));
    }

    /// A sample ends with the room for its stack, the stack, and how much of that is filled. The
    /// rest is left out, but for a word which shows that the stack was not cut.
    fn push_trimmed(&mut self, record: &[u8], stack_bytes: usize) {
        let word = |at: usize| record[at..].first_chunk().map_or(0, |&it| usize::from_le_bytes(it));
        let (time, is_sample) = (FORMAT.time(record), word(0) as u32 == PERF_RECORD_SAMPLE);
        match record.len().checked_sub(stack_bytes + 2 * WORD) {
            Some(room_at) if is_sample && word(room_at) == stack_bytes => {
                let used = word(record.len() - WORD);
                let room = (used / WORD * WORD).saturating_add(WORD).min(stack_bytes);
                let (head, stack) = (&record[..room_at], &record[room_at + WORD..][..room]);
                self.push(time, &[head, &room.to_le_bytes(), stack, &used.to_le_bytes()]);
            }
            _ => self.push(time, &[record]),
        }
    }
}

impl Waiting {
    fn empty_rings(&mut self) {
        for ring in &mut self.rings {
            ring.read(|record| self.batch.push_trimmed(record, self.stack_bytes));
        }
    }
}

fn lock(waiting: &Mutex<Waiting>) -> MutexGuard<'_, Waiting> {
    waiting.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the thread, and gives the timer that wakes it. It ends once `waiting` is gone.
fn start_thread(waiting: Weak<Mutex<Waiting>>) -> io::Result<Arc<OwnedFd>> {
    let timer = Arc::new(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?);
    let alarm = timer.clone();
    let stand_in = move || {
        while rustix::io::retry_on_intr(|| rustix::io::read(&*alarm, &mut [0; WORD])).is_ok()
            && let Some(waiting) = waiting.upgrade()
        {
            let mut waiting = lock(&waiting);
            if waiting.batch.bytes.len() < MOST_BYTES {
                waiting.empty_rings();
            }
        }
    };
    std::thread::Builder::new().name("samples".into()).spawn(stand_in)?;
    Ok(timer)
}

impl Intake {
    /// For `rings` that cannot fill in less than `fill_time` nanoseconds.
    pub fn new(rings: Vec<Ring>, stack_bytes: usize, fill_time: u64) -> Self {
        let waiting = Waiting { rings, stack_bytes, batch: Batch::default() };
        Self {
            waiting: Arc::new(Mutex::new(waiting)),
            due: Batch::default(),
            timer: None,
            fill_time,
        }
    }

    /// Hands over the records up to `until`, in order of time.
    pub fn drain(&mut self, until: Time, mut handle: impl FnMut(Time, &[u8])) {
        // Without the thread, records still come out at each call.
        let start = || start_thread(Arc::downgrade(&self.waiting));
        if let Ok(timer) = self.timer.get_or_insert_with(start) {
            let [it_value, it_interval] = [self.fill_time / 4 * 3, self.fill_time / 2]
                .map(|time| Duration::from_nanos(time).try_into().unwrap_or_default());
            let patience = Itimerspec { it_value, it_interval };
            _ = timerfd_settime(&**timer, TimerfdTimerFlags::empty(), &patience);
        }
        let mut waiting = lock(&self.waiting);
        waiting.empty_rings();
        std::mem::swap(&mut waiting.batch, &mut self.due);
        let Batch { bytes, records } = &mut self.due;
        // In a time namespace the kernel's clock is not ours, and would never seem due.
        let now = rustix::time::clock_gettime(ClockId::Monotonic);
        let later = until + 1..(now.tv_sec as u64 + 2) * 1_000_000_000;
        for (time, place) in records.extract_if(.., |(time, _)| later.contains(time)) {
            waiting.batch.push(time, &[&bytes[place]]);
        }
        drop(waiting);
        records.sort_unstable_by_key(|(time, place)| (*time, place.start));
        records.drain(..).for_each(|(time, place)| handle(time.min(until), &bytes[place]));
        bytes.clear();
        bytes.shrink_to(USUAL_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;

    #[test]
    fn a_sample_reads_the_same_without_the_unfilled_part_of_its_stack() {
        const ROOM: u64 = 64;
        let registers = u64::from(FORMAT.sample_regs_user.count_ones());
        for used in 0..=ROOM {
            let head = [PERF_RECORD_SAMPLE.into(), 0x1000, 7, 123, 1, 1000, 0, 2].into_iter();
            let words = head.chain(0..registers).chain([ROOM]).chain(1..=ROOM / 8).chain([used]);
            let record: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
            let mut batch = Batch::default();
            batch.push_trimmed(&record, ROOM as usize);
            let read = |bytes| match FORMAT.parse(bytes) {
                Some(Record::Sample(sample)) => format!("{sample:?}"),
                _ => panic!("no sample with {used} bytes of stack"),
            };
            assert_eq!(read(&batch.bytes), read(&record));
            assert_eq!(batch.records, [(123, 0..batch.bytes.len())]);
            assert!(batch.bytes.len() as u64 <= record.len() as u64 - ROOM + used + 8);
        }
    }
}
