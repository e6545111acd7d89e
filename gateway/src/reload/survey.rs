//! What a source's settings would make of the tables that its database has now.

use std::collections::HashSet;

use capture::Lineage;
use change::TableSchema;
use change::state::State;
use events::route::Router;

use super::Rejection;
use crate::config::SourceConfig;
use crate::views::Upcoming;

#[derive(Default)]
pub struct Survey {
    /// The schemas that would be stored, by topic.
    pub topics: Upcoming,
    pub warnings: Vec<String>,
}

impl Survey {
    /// Fails if the source would stop at any of its tables. `state` is what it has stored, if anything.
    pub async fn of(source: &SourceConfig, state: &State) -> Result<Self, Rejection> {
        let about = |what: &dyn std::fmt::Display| format!("source {}: {what}", source.options.name);
        let found = source.options.survey(state).await.map_err(|error| Rejection::Unavailable(about(&error)))?;
        let routed = tokio::task::block_in_place(|| Self::route(source, state, &found.tables));
        let mut survey = routed.map_err(|error| Rejection::Invalid(about(&error)))?;
        survey.warnings.extend(found.warnings.iter().map(ToString::to_string));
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
            if let Some((topic, schema)) = trial.stored {
                survey.topics.entry(topic.to_string()).or_default().push(schema);
            }
        }
        let idle = (0..source.routes.routes.len()).filter(|place| !taken.contains(place));
        survey.warnings.extend(idle.map(|place| format!("routes[{place}] acts on none of the captured tables")));
        survey.warnings.extend(lineage.unmatched_rules());
        Ok(survey)
    }
}
