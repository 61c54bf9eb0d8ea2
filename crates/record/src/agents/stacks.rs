//! What the stack ids of one stream stand for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use emberline_capture::{FrameKind, Location, StackId, Writer};
use emberline_channel::Message;
use emberline_perf::Converter;
use emberline_profile::ledger::AccountId;
use emberline_symbols::{
    AddressSpace, Catalog, Mapping, ModuleFile, Placement, Resolved, StackPath,
};
use emberline_unwind::arch::prefetch;
use emberline_unwind::local::FrameWord;

use super::Image;
use crate::Recording;

/// An agent skips an id now and then. One further ahead than this has been overwritten.
const MOST_SKIPPED: usize = 64;
const MOST_FRAMES: usize = 1 << 21;

/// The account of each stack id, once the stream's present thread has opened it.
#[derive(Default)]
pub(super) struct OpenAccounts {
    by_id: Vec<Option<AccountId>>,
    /// The ids that have had one, so that a short thread costs little however many there are.
    opened: Vec<u32>,
}

impl OpenAccounts {
    #[inline(always)]
    pub fn get(&self, id: u32) -> Option<AccountId> {
        *self.by_id.get(id as usize)?
    }

    /// Has the cache fetch what [`get`](Self::get) will read.
    #[inline(always)]
    pub fn fetch(&self, id: u32) {
        prefetch(self.by_id.as_ptr().wrapping_add(id as usize));
    }

    pub fn insert(&mut self, id: u32, account: AccountId) {
        self.by_id.resize(self.by_id.len().max(id as usize + 1), None);
        // Ids that are defined again and again would lengthen the list without end.
        if self.opened.len() >= self.by_id.len() {
            self.clear();
        }
        self.by_id[id as usize] = Some(account);
        self.opened.push(id);
    }

    fn remove(&mut self, id: u32) {
        self.by_id.get_mut(id as usize).map(Option::take);
    }

    pub fn clear(&mut self) {
        self.opened.drain(..).for_each(|id| self.by_id[id as usize] = None);
    }
}

#[derive(Default)]
pub(super) struct Stacks {
    entries: Vec<StackId>,
    pub heap_accounts: OpenAccounts,
    path: StackPath,
    is_truncated: bool,
    codes: Vec<Location>,
    resolved: Vec<Resolved>,
}

fn set<T: Copy>(list: &mut Vec<T>, id: u32, value: T) {
    if (id as usize) < list.len() + MOST_SKIPPED {
        list.resize(list.len().max(id as usize + 1), value);
        list[id as usize] = value;
    }
}

impl Stacks {
    pub fn get(&self, id: u32) -> Option<StackId> {
        self.entries.get(id as usize).filter(|_| id != 0).copied()
    }

    /// The stack that was defined last, as the place of a sample.
    pub fn latest_sample(&self, writer: &mut Writer) -> StackId {
        writer.loss("truncated-stacks", self.is_truncated.into());
        self.path.sampled_stack(writer)
    }

    pub fn name_code(&mut self, id: u32, function: &str, file: &str, writer: &mut Writer) {
        set(
            &mut self.codes,
            id,
            Location { function: writer.name(function), file: writer.name(file), line: 0 },
        );
    }

    pub fn define(
        &mut self,
        id: Option<u32>,
        keep: usize,
        frames: &[u64],
        space: &mut AddressSpace,
        recording: &mut Recording,
    ) {
        let Recording { writer, converter, .. } = recording;
        self.path.truncate(keep.min(MOST_FRAMES));
        if keep == 0 {
            self.is_truncated = frames.first() == Some(&FrameWord::Truncated.pack());
        }
        // Unlike the steps of the path, these need not wait for one another.
        self.resolved.extend(frames.iter().map(|&word| match FrameWord::unpack(word) {
            FrameWord::Python { code, line } => {
                let code = self.codes.get(code as usize).copied().unwrap_or_default();
                Resolved::Frame(writer.frame_at(FrameKind::Python, Location { line, ..code }))
            }
            _ => Converter::resolve(&mut converter.catalog, space, word, writer),
        }));
        for (&word, frame) in frames.iter().zip(self.resolved.drain(..)) {
            self.path.push(word, frame, writer);
        }
        if let Some(id) = id {
            set(&mut self.entries, id, self.path.stack());
            self.heap_accounts.remove(id);
            // A sample's stack is counted with each sample. Those of calls are counted once each.
            writer.loss(
                "truncated-stacks",
                (self.is_truncated && id != emberline_unwind::local::PASSING_ID).into(),
            );
        }
    }
}

pub(super) fn add_module(message: &Message, image: &mut Image, catalog: &mut Catalog) {
    let &Message::Module { start, end, bias, path, build_id } = message else { return };
    let file =
        ModuleFile { path: Path::new(OsStr::from_bytes(path)), build_id, inode: 0, pid: image.pid };
    image.space.insert(Mapping {
        start,
        end,
        module: Some(catalog.module(file)),
        placement: Placement::Bias(bias),
    });
}
