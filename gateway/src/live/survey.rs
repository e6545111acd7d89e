//! What a source's settings would make of the tables that its database has now.

use std::collections::HashSet;

use cdc::change::TableSchema;
use cdc::route::{ColumnOptions, Router};
use cdc::source::State;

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
        let found = cdc::source::survey(&source.options.as_stored(state))
            .await
            .map_err(|error| Rejection::Unavailable(about(&error)))?;
        let routed = tokio::task::block_in_place(|| Self::route(source, state, &found.tables));
        let mut survey = routed.map_err(|error| Rejection::Invalid(about(&error)))?;
        survey.warnings.extend(found.warnings.iter().map(ToString::to_string));
        survey.warnings = survey.warnings.iter().map(|warning| about(warning)).collect();
        Ok(survey)
    }

    fn route(source: &SourceConfig, state: &State, tables: &[TableSchema]) -> cdc::route::Result<Self> {
        let router = Router::new(&source.options.name, &source.format, &source.routes)?.restore(state);
        let (mut survey, mut taken) = (Self::default(), HashSet::new());
        survey.warnings = router.name_topics(tables);
        for table in tables {
            let trial = router.try_out(table)?;
            taken.extend(trial.taken);
            if let Some((topic, schema)) = trial.stored {
                survey.topics.entry(topic.to_string()).or_default().push(schema);
            }
        }
        let idle = (0..source.routes.routes.len()).filter(|place| !taken.contains(place));
        survey.warnings.extend(idle.map(|place| format!("routes[{place}] acts on none of the captured tables")));
        survey.warnings.extend(idle_column_rules(&source.routes.columns, tables));
        Ok(survey)
    }
}

/// A misspelt pattern here would store what was meant to be hidden.
fn idle_column_rules(rules: &ColumnOptions, tables: &[TableSchema]) -> Vec<String> {
    let masked = rules.mask.iter().flat_map(|rule| &rule.columns);
    let mut idle: Vec<_> =
        masked.chain(rules.hash.iter().flat_map(|rule| &rule.columns)).chain(&rules.exclude).collect();
    for table in tables {
        for column in table.columns.iter() {
            let name = format!("{}.{}", table.name, column.name);
            idle.retain(|pattern| !pattern.matches(&name));
        }
    }
    let warning =
        |pattern: &str| format!("`{pattern}` under `columns` matches no database.table.column, and hides nothing");
    idle.into_iter().map(|pattern| warning(pattern.as_str())).collect()
}
