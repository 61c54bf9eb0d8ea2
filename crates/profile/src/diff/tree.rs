//! The call trees of two profiles as one, by names that outlive a rebuild.

use std::borrow::Cow;

use emberline_capture::{FrameKind, Trie};
use foldhash::HashMap;

use crate::labels::base_name;
use crate::{CallTree, Label, NodeId};

/// A path that one of the profiles has. Pairs are the old value and the new.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    /// The position of its caller, which is lower than its own.
    pub parent: usize,
    /// The position of its name.
    pub name: usize,
    /// Its value without its callees.
    pub own: [u64; 2],
    /// Its value with them.
    pub total: [u64; 2],
}

/// The first node is the root.
pub struct Tree {
    /// The paths.
    pub nodes: Vec<Node>,
    /// Their names, and what each stands for. `None` is a process.
    pub names: Vec<(String, Option<FrameKind>)>,
}

/// `function` without what a compiler adds to the names of its copies and parts.
fn without_suffixes(function: &str) -> &str {
    const ADDED: [&str; 9] = [
        " [clone ",
        ".cold",
        ".part.",
        ".isra.",
        ".constprop.",
        ".llvm.",
        ".lto_priv.",
        ".__uniq.",
        ".localalias",
    ];
    let is_suffix = |&(at, mark): &(usize, &str)| {
        mark.ends_with(['.', ' '])
            || !function[at + mark.len()..].starts_with(|next: char| next != '.')
    };
    let starts =
        ADDED.iter().filter_map(|&mark| Some((function.find(mark)?, mark))).filter(is_suffix);
    &function[..starts.map(|(at, _)| at).min().unwrap_or(function.len())]
}

/// A label's name without addresses, lines and folders, all of which a rebuild may change.
pub fn lasting_name<'a>(label: &'a Label) -> Cow<'a, str> {
    let is_address = |(_, address): &(&str, &str)| u64::from_str_radix(address, 16).is_ok();
    match label.kind {
        Some(FrameKind::Python) if !label.file.is_empty() => {
            format!("{} ({})", label.function, base_name(label.file)).into()
        }
        Some(FrameKind::Native | FrameKind::Kernel | FrameKind::Interpreter) => {
            match label.text.rsplit_once("+0x").filter(is_address) {
                Some((module, _)) => format!("[{module}]").into(),
                None => without_suffixes(&label.text).into(),
            }
        }
        _ => Cow::Borrowed(&label.text),
    }
}

impl Tree {
    pub(super) fn new(trees: [&CallTree; 2]) -> Self {
        let mut all = Self { nodes: vec![Node::default()], names: vec![("all".into(), None)] };
        let (mut names, mut nodes) = (HashMap::default(), Trie::new(0));
        // Two builds of one program are often told apart by their names.
        let only_program = match trees.map(|tree| tree.children(NodeId::ROOT)) {
            [[old], [new]] => Some([*old, *new]),
            _ => None,
        };
        for (side, tree) in trees.into_iter().enumerate() {
            let mut name = |label: &Label| {
                // An export keeps the names of frames, but not all their kinds.
                let key = (lasting_name(label).into_owned(), label.kind.is_some());
                *names.entry(key).or_insert_with_key(|key| {
                    all.names.push((key.0.clone(), label.kind));
                    all.names.len() - 1
                })
            };
            let mut of_label: Vec<usize> = tree.labels.all().iter().map(&mut name).collect();
            if let Some(programs) = only_program {
                of_label[tree.label_id(programs[side]).0 as usize] =
                    name(trees[1].label(programs[1]));
            }
            let mut positions = vec![0];
            for node in tree.nodes().skip(1) {
                let parent = tree.parent(node).map_or(0, |parent| positions[parent.index()]);
                let name = of_label[tree.label_id(node).0 as usize];
                let (position, is_new) = nodes.child(parent as u32, name as u32);
                if is_new {
                    all.nodes.push(Node { parent, name, ..Node::default() });
                }
                let position = position as usize;
                let Node { own, total, .. } = &mut all.nodes[position];
                own[side] = own[side].saturating_add(tree.own(node, 0));
                total[side] = total[side].saturating_add(tree.total(node, 0));
                positions.push(position);
            }
            all.nodes[0].total[side] = tree.total(NodeId::ROOT, 0);
        }
        all
    }

    /// The position of every node but the root with its depth, each before its descendants.
    pub fn depth_first(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let mut children = vec![Vec::new(); self.nodes.len()];
        self.nodes
            .iter()
            .zip(0..)
            .skip(1)
            .for_each(|(node, position)| children[node.parent].push(position));
        let mut waiting: Vec<(usize, usize)> =
            children[0].iter().map(|&child| (child, 0)).collect();
        std::iter::from_fn(move || {
            let (position, depth) = waiting.pop()?;
            waiting.extend(children[position].iter().map(|&child| (child, depth + 1)));
            Some((position, depth))
        })
    }

    /// For each name its own values, and those of the stacks that hold it however often.
    pub(super) fn by_name(&self) -> Vec<([u64; 2], [u64; 2])> {
        let add = |sums: &mut [u64; 2], more: [u64; 2]| {
            *sums = [0, 1].map(|side| sums[side].saturating_add(more[side]))
        };
        let mut sums = vec![([0; 2], [0; 2]); self.names.len()];
        let (mut on_path, mut path) = (vec![0u32; sums.len()], Vec::<usize>::new());
        for (position, depth) in self.depth_first() {
            let Node { name, own, total, .. } = self.nodes[position];
            path.drain(depth..).for_each(|left| on_path[left] -= 1);
            add(&mut sums[name].0, own);
            add(&mut sums[name].1, if on_path[name] == 0 { total } else { [0; 2] });
            on_path[name] += 1;
            path.push(name);
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_compilers_copies_have_the_name_of_their_function() {
        let names = [
            "f.constprop.0.isra.0",
            "f.cold",
            "f.cold.1",
            "f(int) [clone .part.0]",
            "pkg.coldStart",
        ];
        assert_eq!(names.map(super::without_suffixes), ["f", "f", "f", "f(int)", "pkg.coldStart"]);
    }
}
