//! Why a broker did not do as it was asked.

use std::fmt::Display;

use kafka_protocol::ResponseError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{address} does not answer: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("{address} refuses the login: {cause}")]
    Login { address: String, cause: String },
    #[error("the answer of {address} is not in Kafka's protocol: {cause}")]
    Malformed { address: String, cause: String },
    #[error("{address} does not support {api} as Kafka 2.1 and later do")]
    Unsupported { address: String, api: String },
    #[error("{subject} is refused with {error}")]
    Refused { subject: String, error: ResponseError },
}

impl ClientError {
    pub(super) fn unreachable(address: &str, cause: impl Display) -> Self {
        Self::Unreachable { address: address.to_owned(), cause: cause.to_string() }
    }

    pub(super) fn malformed(address: &str, cause: impl Display) -> Self {
        Self::Malformed { address: address.to_owned(), cause: cause.to_string() }
    }

    pub(super) fn refused(subject: String, error: ResponseError) -> Self {
        Self::Refused { subject, error }
    }

    pub fn code(&self) -> Option<ResponseError> {
        if let Self::Refused { error, .. } = self { Some(*error) } else { None }
    }

    /// Whether the same request may succeed later, with nobody doing anything.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. }) || self.code().is_some_and(|error| error.is_retriable())
    }
}

pub(super) fn check(code: i16, subject: impl FnOnce() -> String) -> Result<(), ClientError> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(ClientError::refused(subject(), error)))
}
