//! Checks a change against the databases as they are, and says what it would do. Nothing is changed here.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use capture::{Finding, Problem, Severity};
use futures::{StreamExt, TryStreamExt, stream};
use ids::NodeId;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Components, Rejection, Survey, bases, effects, pinning, waits};
use crate::config::{Action, Change, Config, EntryKind, Resolved, SINK_GROUP_PREFIX, SourceConfig};
use crate::services::sinks;
use crate::services::source::Sources;
use crate::topics::{Owner, TopicCatalog};
use crate::views::{Upcoming, ViewsPlan};

/// How long all the databases together may take to answer.
const CHECK_TIME_MAX: Duration = Duration::from_secs(90);
pub(super) const DATABASES_AT_ONCE: usize = 8;

#[derive(Debug, Serialize, ToSchema)]
pub struct Plan {
    /// The current version, after the change if it was made.
    pub version: u64,
    pub applied: bool,
    pub changes: Vec<Change>,
    /// What would go, and so needs `yes`.
    pub losses: Vec<String>,
    pub warnings: Vec<String>,
}

/// By source.
type Surveys = HashMap<String, Survey>;

/// A source that is new, or reads differently.
struct ChangedSource<'a> {
    source: &'a SourceConfig,
    earlier: Option<&'a SourceConfig>,
    /// The node that it is pinned to, unless that is this one.
    other_reader: Option<NodeId>,
}

impl Plan {
    pub(super) async fn make(
        current: &Resolved,
        next: &Resolved,
        components: &Components,
    ) -> Result<(Self, ViewsPlan), Rejection> {
        let Components { sources, topics, .. } = components;
        let asked_at = SystemTime::now();
        let surveys = survey_all(changed_sources(current, next)?, sources).await?;
        check_owners(&surveys, &next.config, topics)?;
        let changes = changes_with_effects(current, next, &surveys, sources);

        let (upcoming, mut warnings) = gather(surveys, &changes, &next.config, sources).await;
        let views = topics.plan_views(&next.config.views, &upcoming, asked_at).await.map_err(Rejection::Invalid)?;
        warnings.extend(waits::check(&current.config, &next.config, sources)?);
        warnings.extend(check_sinks(current, next, &upcoming, topics)?);
        warnings.sort();
        warnings.extend(effects::of_users(&current.config, &next.config));
        let losses = effects::losses(current, next, sources);
        Ok((Self { version: 0, applied: false, changes, losses, warnings }, views))
    }
}

/// The same checks for a node that starts, which it must also do while a database is down or lacks its tables. What they
/// would have found then stops the source or the view. Gives the warnings.
pub(super) async fn check_at_start(
    current: &Resolved,
    next: &Resolved,
    components: &Components,
) -> Result<Vec<String>, Rejection> {
    let Components { sources, topics, .. } = components;
    let changed = changed_sources(current, next)?.iter().map(|changed| changed.source).collect();
    let mut surveys = Surveys::new();
    for (name, answer) in bases::survey_briefly(changed, sources).await {
        let survey = match answer {
            Err(Rejection::Unavailable(_)) => Survey::default(),
            answer => answer?,
        };
        surveys.insert(name, survey);
    }
    check_owners(&surveys, &next.config, topics)?;
    let changes = current.config.changes_to(&next.config);
    let (upcoming, mut warnings) = gather(surveys, &changes, &next.config, sources).await;
    warnings.extend(waits::check(&current.config, &next.config, sources)?);
    topics.check_new_views(&next.config.views, &upcoming).await.map_err(Rejection::Invalid)?;
    Ok(warnings)
}

/// Tries the certificates of the sinks that change, and warns of the topics that they name in vain.
fn check_sinks(
    current: &Resolved,
    next: &Resolved,
    upcoming: &Upcoming,
    topics: &TopicCatalog,
) -> Result<Vec<String>, Rejection> {
    let mut warnings = Vec::new();
    for sink in next.config.sinks.iter().filter(|sink| !current.config.sinks.contains(sink)) {
        sinks::check(sink).map_err(|error| Rejection::Invalid(format!("sink {}: {error:#}", sink.name)))?;
        let exists = |name: &&String| {
            topics.readable(name).is_some()
                || upcoming.contains_key(*name)
                || next.config.views.iter().any(|view| view.name == **name)
        };
        let absent = sink.topics.names.iter().filter(|name| !exists(name));
        warnings.extend(absent.map(|name| format!("sink {}: there is no topic {name} yet", sink.name)));
    }
    Ok(warnings)
}

fn changed_sources<'a>(current: &'a Resolved, next: &'a Resolved) -> Result<Vec<ChangedSource<'a>>, Rejection> {
    let old = by_name(current);
    let mut changed = Vec::new();
    for source in &next.config.sources {
        let invalid = |problem| Rejection::Invalid(about(source, &problem));
        let earlier = old.get(source.options.name.as_str()).copied();
        if earlier.is_some_and(|earlier| earlier.options.kind() != source.options.kind()) {
            let cause = "its history is of another kind of database";
            return Err(invalid(Problem::new(cause, "give the new source another name")));
        }
        if earlier.is_none_or(|earlier| !earlier.reads_as(source)) {
            let other_reader = pinning::other_reader(source, &next.config).map_err(invalid)?;
            changed.push(ChangedSource { source, earlier, other_reader });
        }
    }
    Ok(changed)
}

fn changes_with_effects(current: &Resolved, next: &Resolved, surveys: &Surveys, sources: &Sources) -> Vec<Change> {
    let old = by_name(current);
    let new = by_name(next);
    let mut changes = current.config.changes_to(&next.config);
    for change in &mut changes {
        let name = change.name.as_str();
        change.effects = match (change.kind, change.action) {
            (EntryKind::Source, _) => {
                let upcoming = surveys.get(name).map(|survey| survey.topics.keys().map(String::as_str).collect());
                let stored = sources.stored_topics(name);
                effects::of_source(old.get(name).copied(), new.get(name).copied(), &stored, upcoming)
            }
            (EntryKind::User, Action::Change | Action::Remove) => vec!["its open connections are closed".to_owned()],
            (EntryKind::View, Action::Remove) => vec!["its topic goes; its base keeps all the data".to_owned()],
            (EntryKind::Sink, Action::Add) => {
                vec![format!("it starts at the beginning, unless the group {SINK_GROUP_PREFIX}{name} has offsets")]
            }
            (EntryKind::Sink, Action::Remove) => {
                vec![format!("its progress stays, in the group {SINK_GROUP_PREFIX}{name}")]
            }
            _ => Vec::new(),
        };
    }
    changes
}

/// The tables of the surveyed sources and of those under the views that change, with all warnings.
async fn gather(surveys: Surveys, changes: &[Change], next: &Config, sources: &Sources) -> (Upcoming, Vec<String>) {
    let new_views = changes.iter().filter(|change| change.kind == EntryKind::View).map(|change| change.name.as_str());
    let mut unasked = bases::sources_of(next, new_views, sources);
    unasked.retain(|source| !surveys.contains_key(&source.options.name));
    let (mut upcoming, mut warnings) = bases::ask(unasked, sources).await;
    for survey in surveys.into_values() {
        upcoming.extend(survey.topics);
        warnings.extend(survey.warnings);
    }
    (upcoming, warnings)
}

fn by_name(resolved: &Resolved) -> HashMap<&str, &SourceConfig> {
    resolved.config.sources.iter().map(|source| (source.options.name.as_str(), source)).collect()
}

fn about(source: &SourceConfig, problem: &Problem) -> String {
    format!("source {}: {problem}", source.options.name)
}

async fn survey_all(changed: Vec<ChangedSource<'_>>, sources: &Sources) -> Result<Surveys, Rejection> {
    let surveying = Vec::from_iter(changed.into_iter().map(|changed| changed.survey(sources)));
    let surveys = stream::iter(surveying).buffer_unordered(DATABASES_AT_ONCE).try_collect::<Surveys>();
    let late = |_| Rejection::Unavailable(format!("the databases did not answer in {CHECK_TIME_MAX:?}; try again"));
    tokio::time::timeout(CHECK_TIME_MAX, surveys).await.map_err(late)?
}

impl ChangedSource<'_> {
    async fn survey(self, sources: &Sources) -> Result<(String, Survey), Rejection> {
        let Self { source, earlier, other_reader } = self;
        let options = &source.options;
        let mut survey = Survey::of(source, &sources.stored_state(&options.name)).await?;
        let has_same_log = |earlier: &SourceConfig| earlier.options.has_url_of(options) && earlier.node == source.node;
        let findings = match other_reader {
            _ if earlier.is_some_and(has_same_log) => Vec::new(),
            Some(node) => vec![Finding { severity: Severity::Warning, problem: pinning::not_checked_here(node) }],
            None => check_server(source, sources).await,
        };
        for finding in findings {
            // Of several hosts, one may well be down.
            if finding.severity == Severity::Error && options.host_count() == 1 {
                return Err(Rejection::Unavailable(about(source, &finding.problem)));
            }
            survey.warnings.push(about(source, &finding.problem));
        }
        Ok((options.name.clone(), survey))
    }
}

async fn check_server(source: &SourceConfig, sources: &Sources) -> Vec<Finding> {
    let name = &source.options.name;
    let mut findings = source.options.check(&sources.stored_state(name)).await;
    for mut finding in source.options.check_history(&|| sources.stored_state(name)).await {
        // A source with a history must be configured before it can be given the command that fixes it.
        if !sources.stored_topics(name).is_empty() {
            finding.severity = Severity::Warning;
        }
        findings.push(finding);
    }
    findings
}

/// Whether the surveyed sources could claim their topics.
pub fn check_owners(surveys: &Surveys, next: &Config, topics: &TopicCatalog) -> Result<(), Rejection> {
    let wanted = surveys
        .iter()
        .flat_map(|(source, survey)| survey.topics.keys().map(|topic| (topic.as_str(), Owner::Source(source.clone()))));
    topics.check_claims(wanted, next.views.iter().map(|view| view.name.as_str())).map_err(|conflict| {
        let problem = Problem::new(conflict.to_string(), "rename it with a route");
        Rejection::Invalid(match &conflict.claimant {
            Owner::Source(name) => format!("source {name}: {problem}"),
            Owner::Clients | Owner::View => problem.to_string(),
        })
    })
}

pub(super) fn describe(change: &Change) -> String {
    let Change { kind, name, keys, .. } = change;
    match change.action {
        Action::Add => format!("added the {kind} {name}"),
        Action::Change => format!("changed the {kind} {name}: {}", keys.join(", ")),
        Action::Remove => format!("removed the {kind} {name}"),
    }
}

pub(super) fn restart_note(keys: &[String]) -> Option<String> {
    (!keys.is_empty())
        .then(|| format!("these change only when a node restarts with them in its file: {}", keys.join(", ")))
}
