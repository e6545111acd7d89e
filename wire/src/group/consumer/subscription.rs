//! What a member follows.

use std::collections::{BTreeMap, BTreeSet};

use regex::bytes::{Regex, RegexBuilder};
use uuid::Uuid;

use super::PARTITION_BYTES;
use crate::backend::Backend;
use crate::group::member::ENTRY_BYTES;

/// The most memory that a compiled regular expression may take. One that lists a thousand names fits.
const REGEX_MAX_BYTES: usize = 2 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub names: BTreeSet<String>,
    /// Empty for none.
    pub regex: String,
    /// The id and the partition count of each topic that the above stood for when last resolved.
    pub topics: BTreeMap<Uuid, i32>,
}

impl Subscription {
    pub(crate) fn of_names(names: BTreeSet<String>, backend: &dyn Backend) -> Self {
        let found = names.iter().filter_map(|name| backend.topic(name));
        Self { topics: found.map(|topic| (topic.id(), topic.partition_count())).collect(), names, regex: String::new() }
    }

    /// Finds the topics. The regular expression must match a whole name, and finds only those that are visible.
    pub(crate) fn resolve(
        names: BTreeSet<String>,
        regex: String,
        backend: &dyn Backend,
        is_visible: impl Fn(&str) -> bool,
    ) -> Result<Self, regex::Error> {
        let Self { names, mut topics, .. } = Self::of_names(names, backend);
        if !regex.is_empty() {
            let whole = whole_names(&regex)?;
            let all = backend.topics().into_iter();
            let found = all.filter(|topic| whole.is_match(topic.name().as_bytes()) && is_visible(topic.name()));
            topics.extend(found.map(|topic| (topic.id(), topic.partition_count())));
        }

        Ok(Self { names, regex, topics })
    }

    pub(super) fn asks_the_same(&self, other: &Self) -> bool {
        self.names == other.names && self.regex == other.regex
    }

    pub(super) fn has(&self, (topic, partition): &(Uuid, i32)) -> bool {
        self.topics.get(topic).is_some_and(|count| partition < count)
    }

    pub(in crate::group) fn size_bytes(&self) -> usize {
        let names = self.names.iter().map(|name| name.len() + PARTITION_BYTES).sum::<usize>();
        ENTRY_BYTES + names + self.regex.len() + self.topics.len() * PARTITION_BYTES
    }
}

/// Matches names as a whole, byte by byte.
pub(crate) fn whole_names(regex: &str) -> Result<Regex, regex::Error> {
    let compile = |regex: &str| RegexBuilder::new(regex).unicode(false).size_limit(REGEX_MAX_BYTES).build();
    // Alone first, so that a stray parenthesis cannot pair with those added here.
    compile(regex).and_then(|_| compile(&format!("^(?:{regex})$")))
}
