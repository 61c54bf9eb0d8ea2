//! The records of `linux/perf_event.h` that a profile needs, in little-endian form.

use emberline_capture::Time;
use perf_event_open_sys::bindings as sys;

/// The parts of an event's attributes that decide the layout of its records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the fields are those of `perf_event_attr`")]
pub struct Format {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_id_all: bool,
}

/// A thread and its process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Task {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
}

/// Unaligned 64-bit numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Words<'a>(pub &'a [[u8; 8]]);

impl Words<'_> {
    /// The numbers.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator {
        self.0.iter().copied().map(u64::from_le_bytes)
    }

    /// The number at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        self.0.get(index).copied().map(u64::from_le_bytes)
    }
}

/// A sample. What its event does not record is zero or empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleRecord<'a> {
    /// The id of the event.
    pub id: u64,
    /// Whose it is.
    pub task: Task,
    /// The instruction.
    pub ip: u64,
    /// Whether that is in the kernel.
    pub in_kernel: bool,
    /// How much of the event it stands for.
    pub period: u64,
    /// The totals of the event's group, as [`Format::counts`] reads them.
    pub counts: Words<'a>,
    /// Addresses from the innermost outwards, among `PERF_CONTEXT_*` markers.
    pub callchain: Words<'a>,
    /// A tracepoint's fields.
    pub raw: &'a [u8],
    /// Triples of from, to and flags, the latest first, if they form a call stack.
    pub calls: Words<'a>,
    /// The registers in [`Format::sample_regs_user`], if the thread runs 64-bit code.
    pub registers: Words<'a>,
    /// The top of the user stack.
    pub stack: Words<'a>,
    /// Whether the stack may go on beyond that copy.
    pub stack_is_cut: bool,
}

/// A new mapping.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mmap<'a> {
    /// The process.
    pub pid: u32,
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// The offset of `start` in the file.
    pub offset: u64,
    /// The file, or a name such as `//anon`.
    pub path: &'a [u8],
    /// The file's build id, or nothing.
    pub build_id: &'a [u8],
    /// The file's inode, or 0.
    pub inode: u64,
}

/// One record.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are described with their variant")]
pub enum Record<'a> {
    /// A sample.
    Sample(SampleRecord<'a>),
    /// Code was mapped into a process.
    Mmap(Mmap<'a>),
    /// A thread took a name, perhaps because it ran a new program.
    Name { task: Task, name: &'a [u8], is_exec: bool },
    /// A thread or a process began.
    Fork { task: Task, parent: Task },
    /// A thread ended.
    Exit(Task),
    /// So many records were dropped.
    Lost(u64),
    /// The kernel stopped an event for firing too often.
    Throttle,
    /// Anything else.
    Other,
}

/// Bytes that are read from the front.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(4)?.try_into().ok()?))
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.bytes(8)?.try_into().ok()?))
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Option<Words<'a>> {
        Some(Words(self.bytes(count.checked_mul(8)?)?.as_chunks().0))
    }

    fn task(&mut self) -> Option<Task> {
        Some(Task { pid: self.u32()?, tid: self.u32()? })
    }

    pub fn text(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl Format {
    /// The time of the record that is `bytes`, header included; 0 if it has none.
    #[inline]
    pub fn time(&self, bytes: &[u8]) -> Time {
        use sys::*;
        let words = Words(bytes.as_chunks().0);
        let index = if !self.has(PERF_SAMPLE_TIME) {
            None
        } else if bytes.starts_with(&PERF_RECORD_SAMPLE.to_le_bytes()) {
            Some(1 + self.count(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID))
        } else {
            let after =
                PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
            (words.0.len() as u64).checked_sub(1 + self.count(after)).filter(|_| self.sample_id_all)
        };
        index.and_then(|index| words.get(index as usize)).unwrap_or(0)
    }

    /// The id of the event that wrote the record `bytes`, if records carry one.
    #[inline]
    pub fn id(&self, bytes: &[u8]) -> Option<u64> {
        use sys::*;
        let words = Words(bytes.as_chunks().0);
        let (before, after) = if self.has(PERF_SAMPLE_IDENTIFIER) {
            (0, 0)
        } else if self.has(PERF_SAMPLE_ID) {
            let before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
            (self.count(before), self.count(PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU))
        } else {
            return None;
        };
        if bytes.starts_with(&PERF_RECORD_SAMPLE.to_le_bytes()) {
            return words.get(1 + before as usize);
        }
        words.get(words.0.len().checked_sub(1 + after as usize).filter(|_| self.sample_id_all)?)
    }

    /// The id and the total of each event in a sample's [`counts`](SampleRecord::counts).
    pub fn counts(&self, counts: Words) -> impl Iterator<Item = (u64, u64)> {
        let has = |part: u32| usize::from(self.read_format & u64::from(part) != 0);
        let each = 1 + has(sys::PERF_FORMAT_ID) + has(sys::PERF_FORMAT_LOST);
        let entries = counts.0[..counts.0.len() * has(sys::PERF_FORMAT_ID)].chunks_exact(each);
        entries.map(|entry| (u64::from_le_bytes(entry[1]), u64::from_le_bytes(entry[0])))
    }

    /// The record that is `bytes`, header included, or `None` if it is too short for its kind.
    #[inline]
    pub fn parse<'a>(&self, bytes: &'a [u8]) -> Option<Record<'a>> {
        let mut fields = Fields(bytes);
        let (kind, misc) = (fields.u32()?, fields.u32()? & 0xffff);
        Some(match kind {
            sys::PERF_RECORD_SAMPLE => Record::Sample(self.sample(fields, misc)?),
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2
                if misc & sys::PERF_RECORD_MISC_MMAP_DATA == 0 =>
            {
                Record::Mmap(mmap(fields, kind, misc)?)
            }
            sys::PERF_RECORD_COMM => {
                let is_exec = misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0;
                Record::Name { task: fields.task()?, name: fields.text(), is_exec }
            }
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let [pid, parent_pid, tid, parent_tid] =
                    [fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?];
                let (task, parent) = (Task { pid, tid }, Task { pid: parent_pid, tid: parent_tid });
                if kind == sys::PERF_RECORD_FORK {
                    Record::Fork { task, parent }
                } else {
                    Record::Exit(task)
                }
            }
            sys::PERF_RECORD_LOST => Record::Lost(fields.words(2)?.get(1)?),
            sys::PERF_RECORD_LOST_SAMPLES => Record::Lost(fields.u64()?),
            sys::PERF_RECORD_THROTTLE => Record::Throttle,
            _ => Record::Other,
        })
    }

    #[inline]
    fn has(&self, fields: u32) -> bool {
        self.count(fields) != 0
    }

    #[inline]
    fn count(&self, fields: u32) -> u64 {
        (self.sample_type & u64::from(fields)).count_ones().into()
    }

    #[inline]
    fn sample<'a>(&self, mut fields: Fields<'a>, misc: u32) -> Option<SampleRecord<'a>> {
        use sys::*;
        let mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
        let in_kernel = mode == PERF_RECORD_MISC_KERNEL || mode == PERF_RECORD_MISC_GUEST_KERNEL;
        let mut word = |field| if self.has(field) { fields.u64() } else { Some(0) };
        let (identifier, ip, task) =
            (word(PERF_SAMPLE_IDENTIFIER)?, word(PERF_SAMPLE_IP)?, word(PERF_SAMPLE_TID)?);
        let (_time, _address, id) =
            (word(PERF_SAMPLE_TIME)?, word(PERF_SAMPLE_ADDR)?, word(PERF_SAMPLE_ID)?);
        let (_stream, _cpu, period) =
            (word(PERF_SAMPLE_STREAM_ID)?, word(PERF_SAMPLE_CPU)?, word(PERF_SAMPLE_PERIOD)?);
        let task = Task { pid: task as u32, tid: (task >> 32) as u32 };
        let mut sample = SampleRecord {
            id: identifier.max(id),
            task,
            ip,
            in_kernel,
            period,
            ..Default::default()
        };
        if self.has(PERF_SAMPLE_READ) {
            sample.counts = self.read_counts(&mut fields)?;
        }
        if self.has(PERF_SAMPLE_CALLCHAIN) {
            let count = fields.u64()?;
            sample.callchain = fields.words(count)?;
        }
        if self.has(PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            sample.raw = fields.bytes(size.into())?;
        }
        if self.has(PERF_SAMPLE_BRANCH_STACK) {
            sample.calls = self.calls(&mut fields)?;
        }
        if self.has(PERF_SAMPLE_REGS_USER) {
            let abi = fields.u64()?;
            let registers = fields.words(if abi == 0 {
                0
            } else {
                self.sample_regs_user.count_ones().into()
            })?;
            if abi == u64::from(PERF_SAMPLE_REGS_ABI_64) {
                sample.registers = registers;
            }
        }
        if self.has(PERF_SAMPLE_STACK_USER)
            && let room @ 1.. = fields.u64()?
        {
            let (stack, used) = (fields.bytes(room)?, fields.u64()?);
            sample.stack = Words(stack[..used.min(room) as usize].as_chunks().0);
            sample.stack_is_cut = used >= room;
        }
        Some(sample)
    }

    fn read_counts<'a>(&self, fields: &mut Fields<'a>) -> Option<Words<'a>> {
        use sys::*;
        let count = |parts: u32| u64::from((self.read_format & u64::from(parts)).count_ones());
        let times = count(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
        let each = 1 + count(PERF_FORMAT_ID | PERF_FORMAT_LOST);
        if count(PERF_FORMAT_GROUP) == 0 {
            return fields.words(times + each).map(|_| Words::default());
        }
        let events = fields.u64()?;
        fields.words(times)?;
        fields.words(events.checked_mul(each)?)
    }

    fn calls<'a>(&self, fields: &mut Fields<'a>) -> Option<Words<'a>> {
        let has = |part: u32| u64::from(self.branch_sample_type & u64::from(part) != 0);
        let count = fields.u64()?;
        fields.words(has(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?;
        let branches = fields.words(count.checked_mul(3)?)?;
        fields.words(count * has(sys::PERF_SAMPLE_BRANCH_COUNTERS))?;
        Some(if has(sys::PERF_SAMPLE_BRANCH_CALL_STACK) == 1 { branches } else { Words::default() })
    }
}

fn mmap<'a>(mut fields: Fields<'a>, kind: u32, misc: u32) -> Option<Mmap<'a>> {
    let (task, start, length, offset) =
        (fields.task()?, fields.u64()?, fields.u64()?, fields.u64()?);
    let mut mapping = Mmap {
        pid: task.pid,
        start,
        end: start.saturating_add(length),
        offset,
        ..Default::default()
    };
    if kind == sys::PERF_RECORD_MMAP2 {
        let identity = fields.bytes(24)?;
        if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
            mapping.build_id = identity[4..].get(..identity[0].into())?;
        } else {
            mapping.inode = Fields(&identity[8..]).u64()?;
        }
        let _protection_and_flags = fields.u64()?;
    }
    Some(Mmap { path: fields.text(), ..mapping })
}
