//! `logweir check`.

use std::collections::HashMap;

use anyhow::ensure;
use capture::{Finding, Severity};

use super::history::History;
use super::{say, table};
use crate::cluster::Leaders;
use crate::config::Config;
use crate::registry::Registry;
use crate::reload::{Survey, check_owners, check_views, not_checked_here, other_reader};
use crate::topics::TopicCatalog;

pub async fn run(config: &Config) -> anyhow::Result<()> {
    ensure!(!config.sources.is_empty(), "there is no source to check: give a database URL, or --config FILE");
    for files in config.listeners.iter().map(|listener| &listener.tls).chain([&config.admin_tls]).flatten() {
        wire::ServerTls::load(files.clone())?;
    }
    let (mut errors, mut surveys) = (0, HashMap::new());
    for source in &config.sources {
        let name = &source.options.name;
        let history = match History::read(config, name).await {
            Ok(history) => history,
            Err(error) => {
                say(&format!(
                    "{name}: warning: it is checked as a new source, since the bucket cannot be read: {error}"
                ))?;
                History::default()
            }
        };
        let findings = match other_reader(source, config) {
            Ok(None) => {
                let mut findings = source.options.check(&history.state).await;
                findings.extend(source.options.check_history(&history).await);
                findings
            }
            Ok(Some(node)) => vec![Finding { severity: Severity::Warning, problem: not_checked_here(node) }],
            Err(problem) => vec![Finding { severity: Severity::Error, problem }],
        };
        let errors_before = errors;
        for finding in &findings {
            errors += usize::from(finding.severity == Severity::Error);
            let label = if finding.severity == Severity::Error { "error" } else { "warning" };
            say(&format!("{name}: {label}: {}\n  to fix it: {}", finding.problem.cause, finding.problem.remedy))?;
        }
        if errors > errors_before {
            continue;
        }
        match Survey::of(source, &history.state).await {
            Ok(survey) => {
                survey.warnings.iter().try_for_each(|warning| say(&format!("warning: {warning}")))?;
                survey.idle_patterns.iter().try_for_each(|warning| say(&format!("{name}: warning: {warning}")))?;
                list_tables(&survey)?;
                surveys.insert(name.clone(), survey);
                say(&format!("{name}: ok"))?;
            }
            Err(rejection) => {
                errors += 1;
                say(&format!("error: {rejection}"))?;
            }
        }
    }
    if errors == 0 {
        let topics = TopicCatalog::new(Registry::new(Leaders::new(config.node_id)), None);
        check_owners(&surveys, config, &topics)?;
        let upcoming = surveys.into_values().flat_map(|survey| survey.topics).collect();
        for view in check_views(config, &upcoming, &topics).await.map_err(anyhow::Error::msg)? {
            say(&format!("warning: view `{}` is not checked: no table has the topic `{}` yet", view.name, view.from))?;
        }
    }
    ensure!(errors == 0, "{errors} problem{} would stop capture", if errors == 1 { "" } else { "s" });
    Ok(())
}

fn list_tables(survey: &Survey) -> anyhow::Result<()> {
    let rows = survey.tables.iter().map(|(name, topic)| {
        [table::text(&name.to_string().into()), topic.clone().unwrap_or_else(|| "(chosen by its rows)".to_owned())]
    });
    if survey.tables.is_empty() { Ok(()) } else { table::print(["TABLE", "TOPIC"], rows) }
}
