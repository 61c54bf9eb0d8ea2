//! Gives ids to paths, such as stacks, one step at a time.

use std::hash::Hash;

use foldhash::HashMap;

/// A node's first children are in a list, and only those past so many are hashed.
const MOST_LISTED: usize = 6;

/// A tree whose nodes are numbered from 0 as they are added.
///
/// A hash table of millions of steps misses the cache for each. But most nodes have few children,
/// and those were added at about the same time.
pub struct Trie<K> {
    nodes: Vec<Node<K>>,
    later_children: HashMap<(u32, K), u32>,
}

struct Node<K> {
    key: K,
    /// 0 is none, since the root is nobody's child.
    latest_child: u32,
    older_sibling: u32,
}

impl<K: Copy + Eq + Hash> Trie<K> {
    /// Just the root.
    pub fn new(key: K) -> Self {
        let nodes = vec![Node { key, latest_child: 0, older_sibling: 0 }];
        Self { nodes, later_children: HashMap::default() }
    }

    /// The child of `parent` with this `key`, and whether it has just been added.
    #[inline]
    pub fn child(&mut self, parent: u32, key: K) -> (u32, bool) {
        let (new, latest) = (self.nodes.len() as u32, self.nodes[parent as usize].latest_child);
        let (mut child, mut listed) = (latest, 0);
        while child != 0 {
            let node = &self.nodes[child as usize];
            if node.key == key {
                return (child, false);
            }
            (child, listed) = (node.older_sibling, listed + 1);
        }
        let child = match listed {
            MOST_LISTED => self.later_children.entry((parent, key)).or_insert(new),
            _ => {
                self.nodes[parent as usize].latest_child = new;
                &new
            }
        };
        if *child == new {
            self.nodes.push(Node { key, latest_child: 0, older_sibling: latest });
        }
        (*child, *child == new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_map_of_steps() {
        let (mut trie, mut model, mut random) = (Trie::new(0), HashMap::default(), 1u64);
        for _ in 0..100_000 {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let new = model.len() as u32 + 1;
            let (parent, key) = ((random >> 44) as u32 % new.min(500), (random >> 30) % 20);
            let expected = *model.entry((parent, key)).or_insert(new);
            assert_eq!(trie.child(parent, key), (expected, expected == new));
        }
    }
}
