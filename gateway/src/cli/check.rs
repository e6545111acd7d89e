//! `logweir check`.

use anyhow::{Context, ensure};
use cdc::route::Router;
use cdc::source::Severity;

use super::say;
use crate::config::Config;

pub async fn run(config: &Config) -> anyhow::Result<()> {
    ensure!(!config.sources.is_empty(), "there is no source to check: give a database URL, or --config FILE");
    for files in config.listeners.iter().map(|listener| &listener.tls).chain([&config.admin_tls]).flatten() {
        wire::ServerTls::load(files.clone())?;
    }
    let mut errors = 0;
    for source in &config.sources {
        let name = &source.options.name;
        Router::new(name, &source.format, &source.routes).with_context(|| format!("source {name}"))?;
        let findings = cdc::source::check(&source.options).await;
        let errors_before = errors;
        for finding in &findings {
            errors += usize::from(finding.severity == Severity::Error);
            let label = if finding.severity == Severity::Error { "error" } else { "warning" };
            say(&format!("{name}: {label}: {}\n  to mend it: {}", finding.problem.cause, finding.problem.remedy))?;
        }
        if errors == errors_before {
            say(&format!("{name}: ok"))?;
        }
    }
    ensure!(errors == 0, "{errors} problem{} would stop capture", if errors == 1 { "" } else { "s" });
    Ok(())
}
