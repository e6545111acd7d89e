//! A view that holds changes back must release them before retention takes them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use humantime::format_duration;

use super::{Rejection, bases};
use crate::config::{Config, SourceConfig};
use crate::services::source::Sources;

/// A view that already waits too long does not stand in the way of other changes. Gives a warning for each of those.
pub(super) fn check(current: &Config, next: &Config, sources: &Sources) -> Result<Vec<String>, Rejection> {
    let (known, mut warnings) = (overdue(current, sources), Vec::new());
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
    let (roots, mut waits, mut problems) = (bases::roots(&config.views), HashMap::new(), BTreeMap::new());
    for view in &config.views {
        let delay = view.delay.max(waits.get(view.from.as_str()).copied()).unwrap_or(Duration::ZERO);
        let (name, wait) = (view.name.as_str(), delay + view.conflate.unwrap_or_default());
        waits.insert(name, wait);
        let Some(root) = roots.get(name).filter(|_| !wait.is_zero()) else { continue };
        let Some(retention) = source_of(root, config, sources).map(|it| it.topic(root).retention) else { continue };
        let tombstone_age = retention.compaction.map(|compaction| compaction.tombstone_retention);
        let limits = [("max_age", "changes", retention.max_age), ("tombstone_age", "deletes", tombstone_age)];
        if let Some((key, lost, Some(limit))) = limits.into_iter().find(|(.., it)| it.is_some_and(|it| it <= wait)) {
            let (wait, limit) = (format_duration(wait), format_duration(limit));
            let cause = format!("it waits up to {wait}, and `{root}` drops {lost} after {limit}");
            problems.insert(name, format!("view `{name}`: {cause}; raise `{key}`, or wait less"));
        }
    }
    problems
}

/// For a topic that is not stored yet, the source that its name starts with, or the only one.
fn source_of<'a>(topic: &str, config: &'a Config, sources: &Sources) -> Option<&'a SourceConfig> {
    let owner = sources.find_topic(topic).map(|(_, source)| source.name.clone());
    config.sources.iter().find(|source| match &owner {
        Some(owner) => *owner == source.options.name,
        None => config.sources.len() == 1 || topic.starts_with(&format!("{}.", source.options.name)),
    })
}
