//! A flame graph as an SVG file that zooms and searches by itself.

use std::io::{self, Write};

use emberline_capture::{FrameKind, Unit};
use emberline_profile::{CallTree, Label, NodeId, diff};
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{Direction, Options, TextTruncateDirection};

use super::folded::{each_path, frame_text, frame_texts};
use crate::text::printable;

/// Frames narrower than one part in this many are drawn as part of their parent.
const FINEST: u64 = 20_000;

/// What goes around the graph.
pub struct Caption<'a> {
    /// The first line.
    pub title: &'a str,
    /// The second line.
    pub subtitle: &'a str,
    /// The unit of the values.
    pub unit: Unit,
    /// Whether the root is at the top.
    pub hangs: bool,
}

/// Each kind of frame has a family of colours, and a name always has the same one.
fn colour(label: &Label) -> Color {
    let hash = label
        .function
        .bytes()
        .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let (one, other): ([u8; 3], [u8; 3]) = match label.kind {
        Some(FrameKind::Gpu) => ([110, 200, 255], [140, 165, 255]),
        Some(FrameKind::Python) => ([150, 215, 120], [195, 225, 105]),
        Some(FrameKind::Range) => ([205, 165, 240], [230, 170, 225]),
        Some(FrameKind::Kernel) => ([215, 160, 130], [230, 185, 150]),
        Some(FrameKind::Native | FrameKind::Interpreter) => ([245, 120, 70], [252, 205, 80]),
        Some(FrameKind::Marker) | None => ([190, 190, 190], [210, 210, 210]),
    };
    let share = hash >> 12 & 255;
    let [r, g, b] = std::array::from_fn(|part| {
        ((u32::from(one[part]) * share + u32::from(other[part]) * (255 - share)) / 255) as u8
    });
    Color { r, g, b }
}

/// inferno takes a number after a last space for a second value, and `# ` for a comment.
fn unambiguous(mut text: String) -> String {
    let ends_in_number =
        |space: &usize| text[space + 1..].bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    for space in [text.rfind(' ').filter(ends_in_number), text.starts_with("# ").then_some(1)]
        .into_iter()
        .flatten()
    {
        if text.as_bytes()[space] == b' ' {
            text.replace_range(space..=space, "\u{a0}");
        }
    }
    text
}

/// Draws the sum of the tree's first `metrics` metrics, which must not be zero.
pub fn write(
    tree: &CallTree,
    metrics: usize,
    caption: &Caption,
    output: impl Write,
) -> io::Result<()> {
    let total =
        |node| (0..metrics).fold(0u64, |sum, metric| sum.saturating_add(tree.total(node, metric)));
    let is_drawn = |node| {
        total(node) >= total(NodeId::ROOT).div_ceil(FINEST)
            || tree.parent(node) == Some(NodeId::ROOT)
    };
    let texts: Vec<String> = frame_texts(tree).into_iter().map(unambiguous).collect();
    let (mut lines, mut palette) = (Vec::new(), PaletteMap::default());
    palette.insert("", colour(tree.label(NodeId::ROOT)));
    each_path(tree, &texts, is_drawn, |node, path| {
        let text = &texts[tree.label_id(node).0 as usize];
        if palette.get(text).is_none() {
            palette.insert(text, colour(tree.label(node)));
        }
        let children = tree.children(node).iter().filter(|&&child| is_drawn(child));
        let own = children.fold(total(node), |rest, &child| rest.saturating_sub(total(child)));
        lines.extend((own > 0).then(|| format!("{path} {own}")));
        io::Result::Ok(())
    })?;
    draw(&lines, Some(&mut palette), caption, output)
}

/// Draws the new profile of a comparison, with each frame coloured by the change in its own value.
pub fn write_difference(
    tree: &diff::Tree,
    caption: &Caption,
    output: impl Write,
) -> io::Result<()> {
    let finest = tree.nodes[0].total.map(|total| total.div_ceil(FINEST).max(1));
    let is_drawn =
        |node: &diff::Node| node.parent == 0 || (0..2).any(|side| node.total[side] >= finest[side]);
    let mut own: Vec<[u64; 2]> = tree.nodes.iter().map(|node| node.total).collect();
    for node in tree.nodes.iter().skip(1).filter(|node| is_drawn(node)) {
        own[node.parent] =
            [0, 1].map(|side| own[node.parent][side].saturating_sub(node.total[side]));
    }
    let texts: Vec<String> =
        tree.names.iter().map(|name| unambiguous(frame_text(&name.0))).collect();
    let (mut path, mut lines) = (Vec::new(), Vec::new());
    for (position, depth) in
        tree.depth_first().filter(|&(position, _)| is_drawn(&tree.nodes[position]))
    {
        path.truncate(depth);
        path.push(texts[tree.nodes[position].name].as_str());
        let [old, new] = own[position];
        lines.extend((old > 0 || new > 0).then(|| format!("{} {old} {new}", path.join(";"))));
    }
    draw(&lines, None, caption, output)
}

fn draw(
    lines: &[String],
    palette: Option<&mut PaletteMap>,
    caption: &Caption,
    output: impl Write,
) -> io::Result<()> {
    let mut options = Options::default();
    options.title = printable(caption.title).into();
    options.subtitle = Some(printable(caption.subtitle).into());
    options.count_name = match caption.unit {
        Unit::Nanoseconds => "ns",
        Unit::Bytes => "bytes",
        _ => "counted",
    }
    .into();
    options.direction = if caption.hangs { Direction::Inverted } else { Direction::Straight };
    options.text_truncate_direction = TextTruncateDirection::Right;
    (options.min_width, options.palette_map) = (0.0, palette);
    inferno::flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), output)
}
