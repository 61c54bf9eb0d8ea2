//! Opens bytes as a user's file, and asks of the profile what the commands would.
//!
//! ```sh
//! cargo fuzz run --sanitizer none chrome -- -max_total_time=600 -len_control=0
//! ```
//!
//! Each target puts the start of its format before the bytes, so that they reach its parser. Real
//! files in `fuzz/corpus/TARGET` lead further, and are taken as they are.

use std::io::{Write, sink};

use emberline_formats::export::{folded, perfetto, pprof};
use emberline_profile::diff::Diff;
use emberline_profile::{CallTree, Summary, TreeOptions};

/// Reads `bytes` after `start`, or alone if they begin with one of `magics`.
pub fn read(start: &[u8], magics: &[&[u8]], bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    if !magics.iter().any(|magic| bytes.starts_with(magic)) {
        file.write_all(start).unwrap();
    }
    file.write_all(bytes).unwrap();
    let Ok(profile) = emberline_formats::open(&[file.path().into()]) else { return };
    let selection = profile.all();
    Summary::new(&selection);
    let metrics = [selection.default_metric()];
    let tree = CallTree::new(&selection, &metrics, TreeOptions::default());
    folded::write(&tree, sink()).unwrap();
    pprof::write(&selection, &tree, &metrics, sink()).unwrap();
    perfetto::write(&selection, &mut sink()).unwrap();
    let diff = Diff::new([(&selection, &metrics[0]); 2]);
    assert!(!diff.exceeds(0.0), "a profile is no slower than itself");
}
