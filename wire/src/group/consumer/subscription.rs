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
    /// Finds the topics. The regular expression must match a whole name, and finds only those that are visible.
    pub(crate) fn resolve(
        names: BTreeSet<String>,
        regex: String,
        backend: &dyn Backend,
        is_visible: impl Fn(&str) -> bool,
    ) -> Result<Self, regex::Error> {
        let mut found: Vec<_> = names.iter().filter_map(|name| backend.topic(name)).collect();
        if !regex.is_empty() {
            // Alone first, so that a stray parenthesis cannot pair with those added here.
            compile(&regex)?;
            let whole = compile(&format!("^(?:{regex})$"))?;
            let all = backend.topics().into_iter();
            found.extend(all.filter(|topic| whole.is_match(topic.name().as_bytes()) && is_visible(topic.name())));
        }
        let topics = found.iter().map(|topic| (topic.id(), topic.partition_count())).collect();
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

/// Topic names are ASCII.
fn compile(regex: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(regex).unicode(false).size_limit(REGEX_MAX_BYTES).build()
}
