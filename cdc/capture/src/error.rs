//! Why a source cannot go on, and what to do about it.

use std::fmt;

use arrow_schema::ArrowError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub cause: String,
    pub remedy: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. To fix it: {}", self.cause.trim_end_matches('.'), self.remedy)
    }
}

/// The kind decides what happens next, so nothing has to look at the text.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SourceError {
    /// The network, the server or its settings. It is retried.
    #[error("{0}")]
    Environment(Problem),
    /// Something in the log cannot be turned into changes. The source stops until an operator decides.
    #[error("{0}")]
    Data(Problem),
    /// The log no longer continues what was served. Only a snapshot can bridge that.
    #[error("{0}")]
    Gap(Problem),
    /// A gap where the log lacks changes that were served. It is stored, since a log that grows can hide it again.
    #[error("{0}")]
    Fork(Problem),
    /// What the source would use is another reader's. It is stored, so that no later attempt finds that reader away.
    #[error("{0}")]
    Refused(Problem),
    /// The journal takes no more changes from this process.
    #[error("{0}")]
    Journal(Problem),
}

impl SourceError {
    pub fn environment(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Environment(Problem::new(cause, remedy))
    }

    pub fn data(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Data(Problem::new(cause, remedy))
    }

    /// One error for all that stands in the way, if anything does.
    pub fn unless_none(problems: Vec<Problem>) -> Result<(), Self> {
        let (causes, remedies): (Vec<_>, Vec<_>) = problems.into_iter().map(|p| (p.cause, p.remedy)).unzip();
        if causes.is_empty() { Ok(()) } else { Err(Self::environment(causes.join("; "), remedies.join("; then "))) }
    }

    pub fn gap(source: &str, cause: impl Into<String>) -> Self {
        Self::Gap(Problem::new(cause, gap_remedy(source)))
    }

    pub fn fork(source: &str, cause: impl Into<String>) -> Self {
        Self::Fork(Problem::new(cause, gap_remedy(source)))
    }

    pub fn problem(&self) -> &Problem {
        match self {
            Self::Environment(problem)
            | Self::Data(problem)
            | Self::Gap(problem)
            | Self::Fork(problem)
            | Self::Refused(problem)
            | Self::Journal(problem) => problem,
        }
    }
}

fn gap_remedy(source: &str) -> String {
    let source = shell_word(source);
    format!(
        "run `logweir source resnapshot {source}` to append a new snapshot at later offsets, with deletes for the rows \
         that vanished. If this is another server that holds the same data, run \
         `logweir source rebind {source} --position POSITION` instead"
    )
}

impl From<ArrowError> for SourceError {
    fn from(error: ArrowError) -> Self {
        Self::data(format!("changes could not be stored as columns: {error}"), "report this as a bug in logweir")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// Capture works, with a loss or a risk.
    Warning,
    /// Capture does not start.
    Error,
}

/// Something that `logweir check` found.
#[derive(Clone, Debug)]
pub struct Finding {
    pub severity: Severity,
    pub problem: Problem,
}

impl From<&SourceError> for Finding {
    fn from(error: &SourceError) -> Self {
        Self { severity: Severity::Error, problem: error.problem().clone() }
    }
}

/// Quotes a name for a command that an operator will paste into a shell.
pub fn shell_word(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "._-:,".contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
