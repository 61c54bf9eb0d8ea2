//! Builds a child's environment without the heap, since we may be in a child of `vfork`.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;

use emberline_channel::{ADDRESS_VARIABLE, Join, Variable};
use rustix::mm::{MapFlags, ProtFlags};

use super::{List, Text};
use crate::process;

/// Tells a child's agent that our variables were not meant to be there.
pub(super) const HIDE: &CStr = c"EMBERLINE_HIDE=1";
pub(super) const PRELOAD: &str = "LD_PRELOAD";

/// The entries of a list that a null pointer ends, or that is itself null.
pub(super) unsafe fn entries<'a>(list: List) -> &'a [Text] {
    // SAFETY: as the caller promises.
    unsafe {
        let length =
            (0..).take_while(|&index| !list.is_null() && !list.add(index).read().is_null()).count();
        if length == 0 { &[] } else { std::slice::from_raw_parts(list, length) }
    }
}

/// The value in `entry`, which is a C string, if it sets `name`.
pub(super) unsafe fn value_of<'a>(entry: Text, name: &[u8]) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(entry) }.to_bytes().strip_prefix(name)?.strip_prefix(b"=")
}

/// What is left of `value` without our part, if it has that.
pub(super) fn without_ours<'a>(ours: &Variable, value: &'a [u8]) -> Option<&'a [u8]> {
    match (value.strip_prefix(ours.value.as_slice())?, ours.join) {
        (rest, _) if rest == ours.otherwise => Some(&[]),
        ([first, rest @ ..], Join::Before(separator)) if *first == separator => Some(rest),
        _ => None,
    }
}

/// Calls `run` with `environment`, changed so that the child has the agent if it can load it, and is
/// not told to if it cannot.
pub(super) unsafe fn with_our_variables(environment: List, run: &dyn Fn(List) -> c_int) -> c_int {
    let Some(link) = process::link() else { return run(environment) };
    // SAFETY: the environment is a list of C strings.
    let (old, ours) = (unsafe { entries(environment) }, &link.settings.environment);
    // SAFETY: likewise.
    let current = |name: &[u8]| old.iter().find_map(|&entry| unsafe { value_of(entry, name) });
    let channel = current(ADDRESS_VARIABLE.to_bytes());
    // Another recording may have taken the child over.
    let is_wanted = !link.region.is_closed()
        && channel.is_none_or(|address| ours.iter().any(|one| one.value == address));
    let library = ours
        .iter()
        .find(|variable| variable.name == PRELOAD)
        .map_or(&[][..], |variable| &variable.value);
    // After a change of user or of root, the dynamic linker would complain on the child's stderr.
    let can_load = is_readable(library);
    let change = |variable: &'static Variable| {
        let value = current(variable.name.as_bytes());
        match can_load {
            true => variable.joined(value).filter(|_| is_wanted),
            false => Some([without_ours(variable, value?)?, &[], &[]]),
        }
    };
    let text_bytes: usize = ours
        .iter()
        .filter_map(|one| {
            Some(one.name.len() + 2 + change(one)?.map(<[u8]>::len).iter().sum::<usize>())
        })
        .sum();
    if text_bytes == 0 {
        return run(environment);
    }
    let pointers = old.len() + ours.len() + 2;
    let built = with_words(pointers + text_bytes.div_ceil(8), &|words| {
        let (list, text) = words.split_at_mut(pointers);
        let (mut list, mut text) = (list.iter_mut(), text.as_mut_ptr().cast::<u8>());
        let mut push = |entry: Text| list.next().map(|slot| slot.write(entry));
        let is_changed = |entry| {
            ours.iter().any(|one| {
                // SAFETY: the entries are C strings.
                unsafe { value_of(entry, one.name.as_bytes()) }.is_some() && change(one).is_some()
            })
        };
        old.iter().filter(|&&entry| !is_changed(entry)).for_each(|&entry| _ = push(entry));
        for (variable, [first, second, third]) in ours
            .iter()
            .filter_map(|one| Some((one, change(one).filter(|parts| !parts[0].is_empty())?)))
        {
            push(text.cast());
            for part in [variable.name.as_bytes(), b"=", first, second, third, b"\0"] {
                // SAFETY: `text_bytes` counted these.
                unsafe {
                    text.copy_from_nonoverlapping(part.as_ptr(), part.len());
                    text = text.add(part.len());
                }
            }
        }
        if can_load && channel.is_none() {
            push(HIDE.as_ptr());
        }
        push(std::ptr::null());
        run(words.as_ptr().cast())
    });
    built.unwrap_or_else(|| run(environment))
}

fn is_readable(path: &[u8]) -> bool {
    let mut text = [0; 512];
    let Some(room) = text.get_mut(..=path.len()) else { return true };
    room[..path.len()].copy_from_slice(path);
    CStr::from_bytes_with_nul(room)
        .is_ok_and(|path| rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok())
}

/// Lends `count` words. A mapping would stay behind in the parent of a `vfork`, so it is the last resort.
#[inline(never)]
fn with_words(count: usize, work: &dyn Fn(&mut [MaybeUninit<Text>]) -> c_int) -> Option<c_int> {
    if let Some(words) = [MaybeUninit::uninit(); 1024].get_mut(..count) {
        return Some(work(words));
    }
    // SAFETY: a fresh mapping, which is ours until we undo it.
    unsafe {
        let pages = rustix::mm::mmap_anonymous(
            std::ptr::null_mut(),
            8 * count,
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::PRIVATE,
        )
        .ok()?;
        let result = work(std::slice::from_raw_parts_mut(pages.cast(), count));
        let _ = rustix::mm::munmap(pages, 8 * count);
        Some(result)
    }
}
