//! What a source would capture, asked of its database without changing anything there.

use change::{Engine, TableSchema};

use super::{Problem, SourceError, SourceOptions};
use crate::{mysql, postgres};

pub struct Survey {
    /// In the order of their names, with the keys that the options choose.
    pub tables: Vec<TableSchema>,
    pub warnings: Vec<Problem>,
}

pub async fn survey(options: &SourceOptions) -> Result<Survey, SourceError> {
    let mut own = match options.url.engine {
        Engine::Mysql | Engine::Mariadb => mysql::tables(options).await?,
        Engine::Postgres => postgres::tables(options).await?,
    };
    own.sort_by(|one, other| one.name.cmp(&other.name));
    let mut survey = Survey { tables: Vec::new(), warnings: idle_key_rules(options, &own) };
    for table in own {
        let (identity, table) = (table.key.clone(), options.with_key(table));
        if table.partial_before && !table.key.iter().all(|column| identity.contains(column)) {
            survey.warnings.push(Problem::new(
                format!(
                    "the log lacks the old values of the key chosen for {}, so its deletes have no key",
                    table.name
                ),
                format!("ALTER TABLE {} REPLICA IDENTITY FULL", table.name),
            ));
        }
        survey.tables.push(table);
    }
    Ok(survey)
}

fn idle_key_rules(options: &SourceOptions, tables: &[TableSchema]) -> Vec<Problem> {
    let (names, mut problems) = (Vec::from_iter(tables.iter().map(|table| table.name.to_string())), Vec::new());
    for rule in &options.keys {
        let matched: Vec<_> = tables.iter().zip(&names).filter(|(_, name)| rule.tables.matches(name)).collect();
        let columns = || matched.iter().flat_map(|(table, _)| &table.columns);
        for pattern in rule.columns.iter().filter(|pattern| !columns().any(|column| pattern.matches(&column.name))) {
            let cause =
                format!("no captured table `{}` has the key column `{}`", rule.tables.as_str(), pattern.as_str());
            problems.push(Problem::new(cause, "correct the rule, unless its table is yet to be created"));
        }
    }
    problems
}
