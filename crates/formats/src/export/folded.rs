//! Folded stacks: a line for each path, of its frames joined by `;`, a space and its value.

use std::io::{self, Write};

use emberline_profile::{CallTree, NodeId};

use crate::text::printable;

/// `name` as a frame.
pub(crate) fn frame_text(name: &str) -> String {
    if name.is_empty() { "[unnamed]".into() } else { printable(name).replace(';', ":") }
}

/// The text of each of the tree's labels as a frame.
pub(crate) fn frame_texts(tree: &CallTree) -> Vec<String> {
    tree.labels.all().iter().map(|label| frame_text(&label.text)).collect()
}

/// Visits each node that is `wanted`, with its path of `texts`.
pub(crate) fn each_path<E>(
    tree: &CallTree,
    texts: &[String],
    wanted: impl FnMut(NodeId) -> bool,
    mut visit: impl FnMut(NodeId, &str) -> Result<(), E>,
) -> Result<(), E> {
    let (mut path, mut ends) = (String::new(), Vec::new());
    for (node, depth) in tree.depth_first(wanted) {
        ends.truncate(depth);
        path.truncate(ends.last().copied().unwrap_or(0));
        path.extend([if depth > 0 { ";" } else { "" }, &texts[tree.label_id(node).0 as usize]]);
        ends.push(path.len());
        visit(node, &path)?;
    }
    Ok(())
}

/// Writes the tree's first metric.
pub fn write(tree: &CallTree, mut output: impl Write) -> io::Result<()> {
    each_path(
        tree,
        &frame_texts(tree),
        |_| true,
        |node, path| match tree.own(node, 0) {
            0 => Ok(()),
            value => writeln!(output, "{path} {value}"),
        },
    )
}
