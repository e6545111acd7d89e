//! What a source's settings would make of the tables that its database has now.

use std::collections::HashSet;

use capture::Lineage;
use change::state::State;
use change::{Content, Pattern, TableName, TableSchema, notice};
use events::route::Router;

use super::Rejection;
use crate::config::SourceConfig;
use crate::views::Upcoming;

#[derive(Default)]
pub struct Survey {
    /// The schemas that would be stored, by topic.
    pub topics: Upcoming,
    pub warnings: Vec<String>,
    /// Each table with its topic, unless its rows choose theirs.
    pub tables: Vec<(TableName, Option<String>)>,
    /// The topics that belong to no table, be they switched on or not.
    pub notice_topics: Vec<String>,
    /// A warning for each pattern under `tables` or `topics` that matches nothing.
    pub idle_patterns: Vec<String>,
}

impl Survey {
    /// Fails if the source would stop at any of its tables. `state` is what it has stored, if anything.
    pub async fn of(source: &SourceConfig, state: &State) -> Result<Self, Rejection> {
        let about = |what: &dyn std::fmt::Display| format!("source {}: {what}", source.options.name);
        let found = source.options.survey(state).await.map_err(|error| Rejection::Unavailable(about(&error)))?;
        let routed = tokio::task::block_in_place(|| Self::route(source, state, &found.tables));
        let mut survey = routed.map_err(|error| Rejection::Invalid(about(&error)))?;
        survey.warnings.extend(found.warnings.iter().map(ToString::to_string));
        survey.idle_patterns.extend(idle_table_patterns(source, &found));
        survey.warnings = survey.warnings.iter().map(|warning| about(warning)).collect();
        Ok(survey)
    }

    fn route(source: &SourceConfig, state: &State, tables: &[TableSchema]) -> anyhow::Result<Self> {
        let router = Router::new(&source.options.name, &source.format, &source.routes)?.restore(state);
        let mut survey = Self::default();
        let mut taken = HashSet::new();
        survey.warnings = router.name_topics(tables);
        let mut lineage = Lineage::restore(state, &source.routes.columns)?;
        lineage.upgrade(state, source.options.kind().format_1_tables, &[])?;
        for table in tables {
            let traced = lineage.trace(table, false)?;
            survey.warnings.extend(traced.warning.into_iter().chain(traced.key_change));
            let trial = router.dry_run(&traced.table)?;
            taken.extend(trial.taken);
            survey.tables.push((table.name.clone(), trial.stored.as_ref().map(|(topic, _)| topic.to_string())));

            if let Some((topic, schema)) = trial.stored {
                survey.topics.entry(topic.to_string()).or_default().push(schema);
            }
        }
        let idle = (0..source.routes.routes.len()).filter(|place| !taken.contains(place));
        survey.warnings.extend(idle.map(|place| format!("routes[{place}] acts on none of the captured tables")));
        survey.warnings.extend(lineage.unmatched_rules());
        let contents = [Content::Transactions, Content::Heartbeats, Content::SchemaChanges, Content::Messages];
        for (table, content) in tables.iter().take(1).flat_map(|table| contents.map(|content| (table, content))) {
            let notices = notice::schema(table.engine, &source.options.name, content);
            survey.notice_topics.extend(router.topic_of(&notices).ok().flatten());
        }
        survey.idle_patterns = survey.idle_topic_patterns(source);
        let is_absent = |name: &&String| !tables.iter().any(|table| name.eq_ignore_ascii_case(&table.name.to_string()));
        let absent = source.options.reading.signals.table.iter().filter(is_absent);
        survey
            .idle_patterns
            .extend(absent.map(|name| format!("`{name}` under `signals` is none of the captured tables")));
        Ok(survey)
    }

    /// Where rows choose their topics, any pattern may come to match.
    fn idle_topic_patterns(&self, source: &SourceConfig) -> Vec<String> {
        let topics: Option<Vec<_>> = self.tables.iter().map(|(_, topic)| topic.clone()).collect();
        let Some(mut topics) = topics.filter(|topics| !topics.is_empty()) else { return Vec::new() };
        topics.extend(self.notice_topics.iter().cloned());
        source.idle_topic_keys(&topics).iter().map(|key| format!("`{key}` under `topics` matches no topic")).collect()
    }
}

fn idle_table_patterns(source: &SourceConfig, found: &capture::Survey) -> Vec<String> {
    let names: Vec<_> =
        found.tables.iter().map(|table| &table.name).chain(&found.left_out).map(ToString::to_string).collect();
    let is_idle = |pattern: &&Pattern| !names.iter().any(|name| pattern.matches(name));
    let tables = &source.options.records.tables;
    let mut warnings = Vec::new();
    for (key, patterns) in [("include", &tables.include), ("exclude", &tables.exclude)] {
        let idle = patterns.iter().filter(is_idle);
        warnings.extend(idle.map(|pattern| format!("`{}` under `tables.{key}` matches no table", pattern.as_str())));
    }
    warnings
}
