//! Some topics, by their names and by patterns.

use change::Pattern;
use indexmap::IndexSet;
use wire::is_topic_name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicSet {
    /// In the order in which they were listed.
    pub names: IndexSet<String>,
    pub patterns: Vec<Pattern>,
}

impl TopicSet {
    /// An entry that could not be a topic's name is a pattern.
    pub fn parse(entries: impl IntoIterator<Item = String>) -> Result<Self, String> {
        let (names, patterns): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| is_topic_name(entry));
        let patterns = patterns.into_iter().map(Pattern::try_from).collect::<Result<_, _>>()?;
        Ok(Self { names: names.into_iter().collect(), patterns })
    }

    pub fn contains(&self, topic: &str) -> bool {
        self.names.contains(topic) || self.patterns.iter().any(|pattern| pattern.matches(topic))
    }
}
