//! The registry's errors, with Confluent's codes.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("Subject '{0}' not found.")]
    NoSubject(String),
    #[error("Version {0} not found.")]
    NoVersion(i32),
    #[error("Schema not found")]
    NoSchema,
    #[error("Subject '{0}' was soft deleted. Set permanent=true to delete permanently")]
    SubjectDeleted(String),
    #[error("Subject '{0}' was not deleted first before being permanently deleted")]
    SubjectNotDeleted(String),
    #[error("Version {0} was soft deleted. Set permanent=true to delete permanently")]
    VersionDeleted(i32),
    #[error("Version {0} was not deleted first before being permanently deleted")]
    VersionNotDeleted(i32),
    #[error("Subject '{0}' does not have subject-level compatibility configured")]
    NoLevel(String),
    #[error("Subject '{0}' does not have subject-level mode configured")]
    NoMode(String),
    #[error("Schema being registered is incompatible with an earlier schema for subject \"{0}\": {1}")]
    Incompatible(String, String),
    #[error("Invalid schema: {0}")]
    InvalidSchema(String),
    #[error("The specified version is not a valid version id: give a number from 1 to 2147483647, or \"latest\"")]
    InvalidVersion,
    #[error("Invalid compatibility level: give NONE, BACKWARD, FORWARD or FULL, the last three also with _TRANSITIVE")]
    InvalidLevel,
    #[error("A mode is READWRITE, READONLY, READONLY_OVERRIDE or IMPORT")]
    InvalidMode,
    #[error("{0}")]
    NotPermitted(String),
    #[error("The schema with id {0} refers to it: delete that schema's versions first")]
    Referenced(i32),
    #[error("A subject has 1 to {0} bytes and no control characters, and is in no context (:.name:)")]
    InvalidSubject(usize),
    #[error("the schema registry is starting, stopping or cut off from its store; try again")]
    Unavailable,
}

impl Error {
    /// Its first three digits are the HTTP status.
    pub fn code(&self) -> u16 {
        match self {
            Self::BadRequest(_) => 400,
            Self::Forbidden(_) => 40301,
            Self::NoSubject(_) => 40401,
            Self::NoVersion(_) => 40402,
            Self::NoSchema => 40403,
            Self::SubjectDeleted(_) => 40404,
            Self::SubjectNotDeleted(_) => 40405,
            Self::VersionDeleted(_) => 40406,
            Self::VersionNotDeleted(_) => 40407,
            Self::NoLevel(_) => 40408,
            Self::NoMode(_) => 40409,
            Self::Incompatible(..) => 409,
            Self::InvalidSchema(_) => 42201,
            Self::InvalidVersion => 42202,
            Self::InvalidLevel => 42203,
            Self::InvalidMode => 42204,
            Self::NotPermitted(_) => 42205,
            Self::Referenced(_) => 42206,
            Self::InvalidSubject(_) => 42208,
            Self::Unavailable => 50301,
        }
    }
}
