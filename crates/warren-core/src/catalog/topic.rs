//! The patterns of a topic exchange, as a trie of their words.

use std::collections::BTreeMap;

use warren_ids::Name;

use crate::limits;

/// The patterns below one word. A pattern is at most 255 bytes, which bounds the depth.
#[derive(Default)]
pub(super) struct Trie {
    /// Boxed, because a map makes room for a dozen, and most nodes have one.
    children: BTreeMap<Name, Box<Trie>>,
    /// The pattern that ends here.
    pattern: Option<Name>,
}

/// The empty pattern, like the empty key, has no words at all.
fn words(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split('.').filter(move |_| !pattern.is_empty())
}

/// A node, and whether it was reached by `#`, which can take any number of further words.
type State<'a> = (&'a Trie, bool);

impl Trie {
    pub fn insert(&mut self, pattern: &Name) {
        words(pattern).fold(self, |node, word| &mut **node.children.entry(word.into()).or_default()).pattern =
            Some(pattern.clone());
    }

    pub fn remove(&mut self, pattern: &str) {
        self.remove_below(&mut words(pattern));
    }

    fn remove_below(&mut self, words: &mut dyn Iterator<Item = &str>) {
        let Some(word) = words.next() else { return self.pattern = None };
        let Some(child) = self.children.get_mut(word) else { return };
        child.remove_below(words);
        if child.pattern.is_none() && child.children.is_empty() {
            self.children.remove(word);
        }
    }

    /// Follows all branches at once, a word at a time, so that no run of `#`s makes it backtrack.
    pub fn matching(&self, key: &[u8], steps: &mut usize) -> Vec<&Name> {
        let mut states = Self::with_skipped_hashes(vec![(self, false)], steps);
        for word in key.split(|byte| *byte == b'.').filter(|_| !key.is_empty()) {
            if *steps > limits::BINDINGS_FOLLOWED {
                return Vec::new();
            }
            let literal = str::from_utf8(word).ok().filter(|word| !matches!(*word, "*" | "#"));
            let mut next: Vec<State> = states.iter().copied().filter(|(_, after_hash)| *after_hash).collect();
            for (node, _) in &states {
                next.extend(
                    literal.into_iter().chain(["*"]).filter_map(|word| Some((&**node.children.get(word)?, false))),
                );
            }
            states = Self::with_skipped_hashes(next, steps);
        }
        let mut patterns: Vec<_> = states.iter().filter_map(|(node, _)| node.pattern.as_ref()).collect();
        // The states are in the order of their addresses, which differs between replicas.
        patterns.sort_unstable();
        patterns
    }

    /// Adds the nodes behind each `#` that takes no word.
    fn with_skipped_hashes<'a>(mut states: Vec<State<'a>>, steps: &mut usize) -> Vec<State<'a>> {
        let mut index = 0;
        while let Some((node, _)) = states.get(index) {
            states.extend(node.children.get("#").map(|child| (&**child, true)));
            index += 1;
        }
        *steps += states.len();
        states.sort_unstable_by_key(|(node, _)| std::ptr::from_ref(*node));
        states.dedup_by_key(|(node, _)| std::ptr::from_ref(*node));
        states
    }
}
