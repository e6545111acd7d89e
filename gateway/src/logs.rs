//! The log on standard error: lines for people, or JSON objects for a collector.

use std::io::{IsTerminal, Write};

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    /// `level` applies unless `RUST_LOG` names another.
    pub fn install(self, level: &str) {
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        match self {
            Self::Text => log.with_ansi(std::io::stderr().is_terminal()).with_target(false).init(),
            Self::Json => {
                log.json().flatten_event(true).with_span_list(false).init();
                std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
            }
        }
    }

    /// Reports the error that ends the process.
    pub fn report(self, error: &anyhow::Error) {
        match self {
            Self::Text => drop(writeln!(std::io::stderr(), "error: {error:#}")),
            Self::Json => tracing::error!("{error:#}"),
        }
    }
}
