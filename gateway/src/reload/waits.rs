//! A view that holds changes back must release them before retention takes them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use humantime::format_duration;
use tiered_storage::Retention;

use super::{Rejection, bases};
use crate::config::{Config, SourceConfig};
use crate::services::source::Sources;

/// A view that already waits too long does not stand in the way of other changes. Gives a warning for each of those.
pub(super) fn check(current: &Config, next: &Config, sources: &Sources) -> Result<Vec<String>, Rejection> {
    let known = overdue(current, sources);
    let mut warnings = Vec::new();
    for (view, problem) in overdue(next, sources) {
        if known.get(view) != Some(&problem) {
            return Err(Rejection::Invalid(problem));
        }
        warnings.push(problem);
    }
    Ok(warnings)
}

/// By view.
fn overdue<'a>(config: &'a Config, sources: &Sources) -> BTreeMap<&'a str, String> {
    let roots = bases::roots(&config.views);
    let mut waits = HashMap::new();
    let mut problems = BTreeMap::new();
    for view in &config.views {
        let name = view.name.as_str();
        let delay = view.delay.max(waits.get(view.from.as_str()).copied()).unwrap_or(Duration::ZERO);
        let wait = delay + view.conflate.unwrap_or_default();
        waits.insert(name, wait);
        let Some(root) = roots.get(name).filter(|_| !wait.is_zero()) else { continue };
        let topics = bases::topics_of([*root].into_iter());
        let stored = config
            .sources
            .iter()
            .filter(|_| !topics.patterns.is_empty())
            .flat_map(|it| sources.stored_topics(&it.options.name));
        let matched = stored.map(|topic| topic.name().to_string()).filter(|name| topics.contains(name));
        let problem = |root: String| outwaits(wait, &root, source_of(&root, config, sources)?.topic(&root).retention);
        problems.extend(
            topics
                .names
                .iter()
                .cloned()
                .chain(matched)
                .find_map(problem)
                .map(|problem| (name, format!("view `{name}`: {problem}"))),
        );
    }
    problems
}

fn outwaits(wait: Duration, root: &str, retention: Retention) -> Option<String> {
    let tombstone_age = retention.compaction.map(|compaction| compaction.tombstone_retention);
    let limits = [("max_age", "changes", retention.max_age), ("tombstone_age", "deletes", tombstone_age)];
    limits.into_iter().find_map(|(key, lost, limit)| {
        let limit = format_duration(limit.filter(|limit| *limit <= wait)?);
        let wait = format_duration(wait);
        Some(format!("it waits up to {wait}, and `{root}` drops {lost} after {limit}; raise `{key}`, or wait less"))
    })
}

/// For a topic that is not stored yet, the source that it is named after, or the only one.
fn source_of<'a>(topic: &str, config: &'a Config, sources: &Sources) -> Option<&'a SourceConfig> {
    let owner = sources.find_topic(topic).map(|(_, source)| source.name.clone());
    let is_named_after =
        |name: &str| topic.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    config.sources.iter().find(|source| match &owner {
        Some(owner) => *owner == source.options.name,
        None => config.sources.len() == 1 || is_named_after(&source.options.name),
    })
}
