//! Checks a change against the databases as they are, and says what it would do. Nothing is changed here.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use capture::{Problem, Severity};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::{Components, Rejection, Survey, bases, effects, waits};
use crate::config::{Action, Change, Config, Resolved, SourceConfig};
use crate::topics::{Owner, TopicCatalog};
use crate::views::{Upcoming, ViewsPlan};

/// How long all the databases together may take to answer.
const CHECK_TIME_MAX: Duration = Duration::from_secs(90);
pub(super) const DATABASES_AT_ONCE: usize = 8;

#[derive(Debug, Serialize)]
pub struct Plan {
    /// The current version, after the change if it was made.
    pub version: u64,
    pub applied: bool,
    pub changes: Vec<Change>,
    /// What would go, and so needs a yes.
    pub losses: Vec<String>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub(super) async fn make(
        current: &Resolved,
        next: &Resolved,
        components: &Components,
    ) -> Result<(Self, ViewsPlan), Rejection> {
        let (old, new, asked_at) = (by_name(current), by_name(next), SystemTime::now());
        let surveys =
            Vec::from_iter(to_survey(current, next)?.into_iter().map(|(it, earlier)| survey(it, earlier, components)));
        let surveys = stream::iter(surveys).buffer_unordered(DATABASES_AT_ONCE).try_collect::<HashMap<_, _>>();
        let late = |_| Rejection::Unavailable(format!("the databases did not answer in {CHECK_TIME_MAX:?}; try again"));
        let surveys = tokio::time::timeout(CHECK_TIME_MAX, surveys).await.map_err(late)??;
        check_owners(&surveys, &next.config, &components.topics)?;

        let mut changes = current.config.changes_to(&next.config);
        for change in &mut changes {
            let name = change.name.as_str();
            let topics = surveys.get(name).map(|survey| survey.topics.keys().map(String::as_str).collect());
            change.effects = match (change.kind, change.action) {
                ("source", _) => {
                    let stored = components.sources.stored_topics(name);
                    effects::of_source(old.get(name).copied(), new.get(name).copied(), &stored, topics)
                }
                ("user", Action::Change | Action::Remove) => vec!["its open connections are closed".to_owned()],
                ("view", Action::Remove) => vec!["its topic goes; its base keeps all the data".to_owned()],
                _ => Vec::new(),
            };
        }
        let (upcoming, mut warnings) = gather(surveys, &changes, &next.config, components).await;
        let views =
            components.topics.plan_views(&next.config.views, &upcoming, asked_at).await.map_err(Rejection::Invalid)?;
        warnings.extend(waits::check(&current.config, &next.config, &components.sources)?);
        warnings.sort();
        warnings.extend(effects::of_users(&current.config, &next.config));
        let losses = effects::losses(current, next, &components.sources);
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
    let (mut surveys, sources) = (HashMap::new(), Vec::from_iter(to_survey(current, next)?.into_iter().map(|it| it.0)));
    for (name, answer) in bases::survey_briefly(sources, &components.sources).await {
        let survey = match answer {
            Err(Rejection::Unavailable(_)) => Survey::default(),
            answer => answer?,
        };
        surveys.insert(name, survey);
    }
    check_owners(&surveys, &next.config, &components.topics)?;
    let (upcoming, mut warnings) =
        gather(surveys, &current.config.changes_to(&next.config), &next.config, components).await;
    warnings.extend(waits::check(&current.config, &next.config, &components.sources)?);
    components.topics.check_new_views(&next.config.views, &upcoming).await.map_err(Rejection::Invalid)?;
    Ok(warnings)
}

/// The sources that are new or read differently, each with what it was.
fn to_survey<'a>(
    current: &'a Resolved,
    next: &'a Resolved,
) -> Result<Vec<(&'a SourceConfig, Option<&'a SourceConfig>)>, Rejection> {
    let (old, mut changed) = (by_name(current), Vec::new());
    for source in &next.config.sources {
        let (name, earlier) = (&source.options.name, old.get(source.options.name.as_str()).copied());
        if earlier.is_some_and(|earlier| earlier.options.kind() != source.options.kind()) {
            let problem =
                Problem::new("its history is of another kind of database", "give the new source another name");
            return Err(Rejection::Invalid(format!("source {name}: {problem}")));
        }
        if earlier.is_none_or(|earlier| !earlier.reads_as(source)) {
            changed.push((source, earlier));
        }
    }
    Ok(changed)
}

/// The tables of the surveyed sources and of those under the views that change, with all warnings.
async fn gather(
    surveys: HashMap<String, Survey>,
    changes: &[Change],
    next: &Config,
    components: &Components,
) -> (Upcoming, Vec<String>) {
    let new_views = changes.iter().filter(|change| change.kind == "view").map(|change| change.name.as_str());
    let mut unasked = bases::sources_of(next, new_views, &components.sources);
    unasked.retain(|source| !surveys.contains_key(&source.options.name));
    let (mut upcoming, mut warnings) = bases::ask(unasked, &components.sources).await;
    for survey in surveys.into_values() {
        upcoming.extend(survey.topics);
        warnings.extend(survey.warnings);
    }
    (upcoming, warnings)
}

fn by_name(resolved: &Resolved) -> HashMap<&str, &SourceConfig> {
    resolved.config.sources.iter().map(|source| (source.options.name.as_str(), source)).collect()
}

async fn survey(
    source: &SourceConfig,
    earlier: Option<&SourceConfig>,
    components: &Components,
) -> Result<(String, Survey), Rejection> {
    let (options, name) = (&source.options, &source.options.name);
    let about = |problem: &Problem| format!("source {name}: {problem}");
    let state = components.sources.stored_state(name);
    let mut survey = Survey::of(source, &state).await?;
    if earlier.is_none_or(|earlier| !earlier.options.has_url_of(options)) {
        let mut findings = options.check(&state).await;
        for mut finding in options.check_history(&|| components.sources.stored_state(name)).await {
            // A source with a history must be configured before it can be given the order that fixes it.
            if !components.sources.stored_topics(name).is_empty() {
                finding.severity = Severity::Warning;
            }
            findings.push(finding);
        }
        for finding in findings {
            // Of several hosts, one may well be down.
            if finding.severity == Severity::Error && options.host_count() == 1 {
                return Err(Rejection::Unavailable(about(&finding.problem)));
            }
            survey.warnings.push(about(&finding.problem));
        }
    }
    Ok((name.clone(), survey))
}

/// Whether the surveyed sources could claim their topics.
pub fn check_owners(surveys: &HashMap<String, Survey>, next: &Config, topics: &TopicCatalog) -> Result<(), Rejection> {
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
