//! What a file says of its recording: the machine, the events and the binaries.

use std::io::{BufRead, BufReader};

use foldhash::HashMap;

use super::events::Events;
use super::tracepoints::{self, Tracepoint};
use crate::record::Fields;

/// The numbers of the features that are read.
mod feature {
    pub const TRACING_DATA: u64 = 1;
    pub const BUILD_IDS: u64 = 2;
    pub const HOST: u64 = 3;
    pub const RELEASE: u64 = 4;
    pub const ARCHITECTURE: u64 = 6;
    pub const COMMAND: u64 = 11;
    pub const EVENT_NAMES: u64 = 12;
    pub const FOLDER_FORMAT: u64 = 24;
    pub const CLOCKS: u64 = 29;
}

/// The records in which a pipe gets the description.
const ATTRIBUTE: u32 = 64;
pub(super) const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const EVENT_UPDATE: u32 = 78;
const FEATURE: u32 = 80;

/// What is unknown is empty.
#[derive(Default)]
pub(super) struct Description {
    pub events: Events,
    pub host: String,
    pub architecture: String,
    pub command: Vec<String>,
    /// When the samples' clock read 0, in nanoseconds since 1970.
    pub clock_origin: u64,
    pub build_ids: HashMap<Vec<u8>, Vec<u8>>,
    pub tracepoints: HashMap<u64, Tracepoint>,
    /// Whether the records are in other files.
    pub is_split: bool,
    pub is_damaged: bool,
    release: String,
}

fn string(fields: &mut Fields) -> Option<String> {
    let length = fields.u32()?;
    Some(String::from_utf8_lossy(Fields(fields.bytes(length.into())?).text()).into())
}

impl Description {
    /// Takes a section from the end of a file.
    pub fn feature(&mut self, number: u64, bytes: &[u8]) {
        self.is_damaged |= self.read_feature(number, Fields(bytes)).is_none();
    }

    /// Takes a record that perf itself wrote, without its header.
    pub fn record(&mut self, kind: u32, misc: u16, body: &[u8]) {
        self.is_damaged |= self.read_record(kind, misc, Fields(body)).is_none();
    }

    fn read_record(&mut self, kind: u32, misc: u16, mut fields: Fields) -> Option<()> {
        const NAME_UPDATE: u64 = 2;
        match kind {
            ATTRIBUTE => {
                let size = Fields(fields.0.get(4..)?).u32()?;
                self.events.add(fields.bytes(size.into())?, fields.0)?;
            }
            TRACING_DATA => self.read_feature(feature::TRACING_DATA, fields)?,
            BUILD_ID => self.build_id(misc, fields)?,
            EVENT_UPDATE if fields.u64()? == NAME_UPDATE => {
                let event = self.events.with_id(fields.u64()?);
                if let Some(event) = event.and_then(|index| self.events.all.get_mut(index)) {
                    event.name = String::from_utf8_lossy(fields.text()).into();
                }
            }
            FEATURE => self.read_feature(fields.u64()?, fields)?,
            _ => {}
        }
        Some(())
    }

    fn read_feature(&mut self, number: u64, mut fields: Fields) -> Option<()> {
        match number {
            feature::TRACING_DATA => self.tracepoints.extend(tracepoints::read(fields)?),
            feature::BUILD_IDS => {
                while !fields.0.is_empty() {
                    let (_kind, misc_and_size) = (fields.u32()?, fields.u32()?);
                    let body = fields.bytes((misc_and_size >> 16).checked_sub(8)?.into())?;
                    self.build_id(misc_and_size as u16, Fields(body))?;
                }
            }
            feature::HOST => self.host = string(&mut fields)?,
            feature::RELEASE => self.release = string(&mut fields)?,
            feature::ARCHITECTURE => self.architecture = string(&mut fields)?,
            feature::COMMAND => {
                let words = (0..fields.u32()?).map(|_| string(&mut fields));
                self.command = words.collect::<Option<_>>()?;
            }
            feature::EVENT_NAMES => {
                let (count, attribute_bytes) = (fields.u32()?, fields.u32()?);
                for position in 0..count as usize {
                    fields.bytes(attribute_bytes.into())?;
                    let (ids, name) = (fields.u32()?, string(&mut fields)?);
                    let by_id =
                        fields.words(ids.into())?.get(0).and_then(|id| self.events.with_id(id));
                    if let Some(event) = self.events.all.get_mut(by_id.unwrap_or(position)) {
                        event.name = name;
                    }
                }
            }
            feature::FOLDER_FORMAT => self.is_split = true,
            feature::CLOCKS => {
                let _version_and_clock = fields.u64()?;
                self.clock_origin = fields.u64()?.saturating_sub(fields.u64()?);
            }
            _ => {}
        }
        Some(())
    }

    fn build_id(&mut self, misc: u16, mut fields: Fields) -> Option<()> {
        const HAS_SIZE: u16 = 1 << 15;
        const LONGEST: u8 = 20;
        let (_pid, id) = (fields.u32()?, fields.bytes(24)?);
        let size = if misc & HAS_SIZE != 0 { id[20].min(LONGEST) } else { LONGEST };
        self.build_ids.insert(fields.text().into(), id[..size.into()].into());
        Some(())
    }

    /// Whether the running kernel is the one recorded, in which `symbol` was at `address`. Each boot
    /// puts the kernel somewhere else.
    pub fn is_running_kernel(&self, symbol: &[u8], address: u64) -> bool {
        let is = |name: &str, recorded: &str| {
            let now = std::fs::read_to_string(format!("/proc/sys/kernel/{name}"));
            now.is_ok_and(|now| now.trim_end() == recorded)
        };
        let place = || {
            let lines = BufReader::new(std::fs::File::open("/proc/kallsyms").ok()?).lines();
            let line = lines
                .map_while(Result::ok)
                .find(|line| line.split(' ').nth(2).map(str::as_bytes) == Some(symbol))?;
            u64::from_str_radix(line.split(' ').next()?, 16).ok()
        };
        is("hostname", &self.host) && is("osrelease", &self.release) && place() == Some(address)
    }
}
