//! Keeps apart the tables, and the values, whose topics would have one name once it is made legal.
//!
//! The first to get a name keeps it for good, so it is Debezium's wherever nothing collides. Who has which name is part
//! of the source's state. A later one gets a topic of its own, and a new topic is a decision, so a replay agrees.

use std::collections::HashMap;

use bytes::Bytes;
use change::state::{State, StateChanges, entries};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::format::names::TOPIC_MAX_CHARS;

const PREFIX: &str = "topic/";

#[derive(Default)]
pub(super) struct DistinctNames {
    /// The text that each name stands for.
    originals: HashMap<String, Bytes>,
    unsaved: StateChanges,
}

impl DistinctNames {
    pub fn restore(state: &State) -> Self {
        let name = |key: &str| key.strip_prefix(PREFIX).unwrap_or(key).to_owned();
        let originals = entries(state, PREFIX).map(|(key, original)| (name(key), original.clone())).collect();
        Self { originals, unsaved: Vec::new() }
    }

    /// `legal`, unless that stands for another text than `original`.
    pub fn name(&mut self, original: &str, legal: &str) -> String {
        let mut name = legal.to_owned();
        let mut attempt = 0;
        while let Some(holder) = self.originals.get(&name) {
            if holder == original {
                return name;
            }
            let suffix = format!("_{:08x}", xxh3_64_with_seed(original.as_bytes(), attempt) as u32);
            name = legal.chars().take(TOPIC_MAX_CHARS - suffix.len()).chain(suffix.chars()).collect();
            attempt += 1;
        }
        let original = Bytes::copy_from_slice(original.as_bytes());
        self.unsaved.push((format!("{PREFIX}{name}"), Some(original.clone())));
        self.originals.insert(name.clone(), original);
        name
    }

    pub fn unsaved(&self) -> StateChanges {
        self.unsaved.clone()
    }

    pub fn note_saved(&mut self) {
        self.unsaved.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_text_keeps_its_own_name_whatever_the_order_after_a_restart() {
        let (mut names, long) = (DistinctNames::default(), "x".repeat(TOPIC_MAX_CHARS));
        let texts = [("订单", "__"), ("客户", "__"), ("__", "__"), ("long 1", &long), ("long 2", &long)];
        let given = texts.map(|(original, legal)| names.name(original, legal));
        assert_eq!([&given[0], &given[3]], ["__", &long]);
        assert_eq!(given.iter().collect::<std::collections::HashSet<_>>().len(), texts.len());
        assert!(given.iter().all(|name| name.len() <= TOPIC_MAX_CHARS));

        let state = names.unsaved().into_iter().map(|(key, value)| (key, value.unwrap())).collect();
        let mut restored = DistinctNames::restore(&state);
        for ((original, legal), given) in texts.iter().zip(&given).rev() {
            assert_eq!(restored.name(original, legal), *given);
        }
        assert!(restored.unsaved().is_empty());
    }
}
