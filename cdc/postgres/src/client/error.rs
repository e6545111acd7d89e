//! How a connection fails.

use std::time::Duration;

use capture::SourceError;

use crate::pgoutput::{Input, Malformed};

const LOCK_NOT_AVAILABLE: &str = "55P03";
const INSUFFICIENT_PRIVILEGE: &str = "42501";

/// An error or a notice. Its detail is left out, since that can quote a row.
#[derive(Clone, Debug, Default, thiserror::Error)]
#[error("{message} (SQLSTATE {code})")]
pub(crate) struct ServerError {
    pub code: String,
    pub message: String,
}

impl ServerError {
    pub fn parse(fields: &[u8]) -> Self {
        let mut input = Input(fields);
        let mut error = Self::default();
        while let (Ok(field @ 1..), Ok(text)) = (input.byte(), input.lossy_text()) {
            match field {
                b'C' => error.code = text.into_owned(),
                b'M' => error.message = text.into_owned(),
                _ => {}
            }
        }
        error
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Server(ServerError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the server does not offer a login with channel binding")]
    Unbound,
    #[error("the server closed the connection")]
    Closed,
    #[error("the server has sent nothing for {} s", .0.as_secs())]
    Silent(Duration),
}

impl Error {
    pub fn is_lock_timeout(&self) -> bool {
        self.code() == Some(LOCK_NOT_AVAILABLE)
    }

    /// Whether the connection was lost, or the server is starting or stopping.
    pub fn is_unreachable(&self) -> bool {
        match self {
            Self::Server(error) => error.code.starts_with("57P") || error.code.starts_with("080"),
            Self::Io(_) | Self::Closed | Self::Silent(_) => true,
            Self::Malformed(_) | Self::Unbound => false,
        }
    }

    pub fn code(&self) -> Option<&str> {
        if let Self::Server(error) = self { Some(&error.code) } else { None }
    }
}

impl From<Error> for SourceError {
    fn from(error: Error) -> Self {
        let remedy = match error.code() {
            Some(INSUFFICIENT_PRIVILEGE) => "run `logweir check`, which prints the grants that are missing",
            Some(LOCK_NOT_AVAILABLE) => "wait for the session that holds a table's lock, as a migration does",
            _ if error.is_unreachable() => {
                "check that the server is running and can be reached; logweir tries again by itself"
            }
            _ => "logweir tries again by itself. If this lasts, see the server's log, and run `logweir check`",
        };
        Self::environment(format!("the database failed: {error}"), remedy)
    }
}
