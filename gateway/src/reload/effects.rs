//! What a change means for topics and clients, in words for the plan.

use std::collections::BTreeSet;

use tiered_storage::{Retention, Topic};

use crate::config::{Config, Resolved, SourceConfig};
use crate::services::source::Sources;
use crate::views::partitions;

/// How many names one line has.
const NAMES_MAX: usize = 10;

/// `upcoming` has the topics of the source's tables, if its reader changes.
pub(super) fn of_source(
    old: Option<&SourceConfig>,
    new: Option<&SourceConfig>,
    stored: &[Topic],
    upcoming: Option<BTreeSet<&str>>,
) -> Vec<String> {
    let Some(new) = new else {
        let remains = old.and_then(|old| old.options.kind().remains);
        return ["its topics stay, and are kept in full"].into_iter().chain(remains).map(str::to_owned).collect();
    };
    let mut effects = Vec::new();
    if old.is_some_and(|old| !old.reads_as(new)) {
        effects.push("it connects again between two transactions; records already served stay as they are".to_owned());
    }
    let those = |test: &dyn Fn(&Topic) -> bool| stored.iter().filter(|it| test(it)).map(|it| &**it.name()).collect();
    let mut list =
        |what: &str, names: BTreeSet<&str>| effects.extend(some_of(&names).map(|names| format!("{what}: {names}")));
    if let Some(upcoming) = upcoming {
        list("new topics", &upcoming - &those(&|_| true));
    }
    let before = |name: &str| old.map(|old| old.topic(name));
    list("retention may DELETE records of", those(&|topic| keeps_less(old, new, topic)));
    list(
        "`partitions` is for new topics; only `logweir topic grow` adds some to",
        those(&|topic| {
            let count = new.topic(topic.name()).partitions;
            let earlier = before(topic.name());
            count != topic.partition_count() && earlier.is_none_or(|earlier| earlier.partitions != count)
        }),
    );
    effects
}

pub(super) fn of_users(old: &Config, new: &Config) -> Option<String> {
    match (old.users.0.is_empty(), new.users.0.is_empty()) {
        (true, false) => Some("clients must log in from now on, and the open connections are closed".to_owned()),
        (false, true) => Some("no user is left, so every client may do everything".to_owned()),
        _ => None,
    }
}

/// What a change would take away.
pub(super) fn losses(current: &Resolved, next: &Resolved, sources: &Sources) -> Vec<String> {
    let removed = |section| some_of(&(&current.names(section) - &next.names(section)));
    let mut shortened = Vec::new();
    let mut unseen = BTreeSet::new();
    for new in &next.config.sources {
        let old = current.config.sources.iter().find(|old| old.options.name == new.options.name);
        let is_unopened = sources.known(&new.options.name).is_some_and(|source| source.journal().is_none());
        if is_unopened && old.is_none_or(|old| !old.keeps_as(new)) {
            unseen.insert(new.options.name.as_str());
        }
        let topics = sources.stored_topics(&new.options.name).into_iter().filter(|topic| keeps_less(old, new, topic));
        shortened.extend(topics.filter(|topic| partitions(topic).any(|partition| partition.last_offset().is_some())));
    }
    let losses = [
        ("these sources would be removed", removed("sources")),
        ("these views would be removed", removed("views")),
        ("these sinks would be removed", removed("sinks")),
        (
            "every user would be removed, which opens all topics",
            removed("users").filter(|_| next.config.users.0.is_empty()),
        ),
        ("retention would delete records of", some_of(&shortened.iter().map(|topic| &**topic.name()).collect())),
        ("retention may delete records of these sources, whose journals are not open", some_of(&unseen)),
    ];
    losses.into_iter().filter_map(|(what, names)| Some(format!("{what}: {}", names?))).collect()
}

fn keeps_less(old: Option<&SourceConfig>, new: &SourceConfig, topic: &Topic) -> bool {
    fn is_lower<T: Ord>(new: Option<T>, old: Option<T>) -> bool {
        new.is_some_and(|new| old.is_none_or(|old| new < old))
    }
    let old = old.map(|old| old.topic(topic.name()).retention).unwrap_or_default();
    let new = new.topic(topic.name()).retention;
    let tombstone_age = |retention: Retention| retention.compaction.map(|it| it.tombstone_retention);
    is_lower(new.max_age, old.max_age)
        || is_lower(new.max_bytes, old.max_bytes)
        || is_lower(tombstone_age(new), tombstone_age(old))
}

/// `None` if there are no names.
pub(super) fn some_of(names: &BTreeSet<&str>) -> Option<String> {
    let shown = names.iter().take(NAMES_MAX).copied().collect::<Vec<_>>().join(", ");
    match names.len() {
        0 => None,
        1..=NAMES_MAX => Some(shown),
        count => Some(format!("{shown} and {} more", count - NAMES_MAX)),
    }
}
