//! Why a command has failed, and what an operator can do about it.

use capture::{SourceError, TLS_REMEDY};

use crate::elements::Malformed;

pub mod codes {
    pub const UNAUTHORIZED: i64 = 13;
    pub const AUTHENTICATION_FAILED: i64 = 18;
    pub const INVALID_OPTIONS: i64 = 72;
    pub const SNAPSHOT_TOO_OLD: i64 = 239;
    pub const SNAPSHOT_UNAVAILABLE: i64 = 246;
    pub const STALE_CHUNK_HISTORY: i64 = 250;
    pub const CHANGE_STREAM_FATAL: i64 = 280;
    pub const CHANGE_STREAM_HISTORY_LOST: i64 = 286;
}

#[derive(Debug)]
pub enum Error {
    Io(std::io::Error),
    Tls(std::io::Error),
    Malformed,
    /// The server refused a command on a database.
    Refused {
        code: i64,
        message: String,
        command: String,
        database: String,
    },
}

impl Error {
    pub fn code(&self) -> Option<i64> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the server cannot show a collection as it was at the time that a read asked for.
    pub fn is_about_history(&self) -> bool {
        use codes::{INVALID_OPTIONS, SNAPSHOT_TOO_OLD, SNAPSHOT_UNAVAILABLE, STALE_CHUNK_HISTORY};
        matches!(self.code(), Some(INVALID_OPTIONS | SNAPSHOT_TOO_OLD | SNAPSHOT_UNAVAILABLE | STALE_CHUNK_HISTORY))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl From<Error> for SourceError {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => Self::environment(
                format!("the connection to MongoDB failed: {error}"),
                "check that the server is up and can be reached. If it requires TLS, add `tls=true` to the URL",
            ),
            Error::Tls(error) => Self::environment(
                format!("TLS to MongoDB failed: {error}"),
                format!("check that the server has TLS; {TLS_REMEDY}"),
            ),
            Error::Malformed => Self::environment("the server's answer is not MongoDB's", "check the URL's host and port"),
            Error::Refused { code: codes::AUTHENTICATION_FAILED, database, .. } => Self::environment(
                format!("MongoDB refused the login on the database {database}"),
                "check the user and the password, and name the user's database with `authSource` in the URL",
            ),
            // The server's message repeats the command, which can hold a document's key.
            Error::Refused { code: codes::UNAUTHORIZED, command, database, .. } => Self::environment(
                format!("the user may not run `{command}` on the database {database}"),
                match database.as_str() {
                    "admin" => "name a database in the URL and give the user the role `read` on it, or give it `readAnyDatabase`".to_owned(),
                    _ => format!("put a user in the URL, and give it the role `read` on {database}"),
                },
            ),
            Error::Refused { code, message, command, .. } => {
                Self::environment(format!("`{command}` failed with the error {code}: {message}"), "see the server's log")
            }
        }
    }
}
