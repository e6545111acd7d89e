//! Why a write or a change to a topic is refused, and the code that tells a client whether to retry.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicError {
    pub(crate) error: ResponseError,
    /// Without one, clients show their own text for the code.
    pub(crate) message: Option<StrBytes>,
    /// The places in their batch of the records that are at fault, where the others are not.
    pub(crate) records: Vec<i32>,
}

impl TopicError {
    pub(crate) fn new(error: ResponseError, message: impl Into<StrBytes>) -> Self {
        Self { message: Some(message.into()), ..error.into() }
    }

    /// Kafka's answer to a write to one of its internal topics. No client retries it.
    pub(crate) fn read_only() -> Self {
        let message = "This topic is read-only: write to the database that it captures.";
        Self::new(ResponseError::InvalidTopicException, message)
    }

    pub fn captured() -> Self {
        let message =
            "This topic is captured from a database: change it in logweir's configuration, or with `logweir topic`.";
        Self::new(ResponseError::PolicyViolation, message)
    }

    pub(crate) fn invalid_config(message: String) -> Self {
        Self::new(ResponseError::InvalidConfig, message)
    }

    pub fn unknown_topic() -> Self {
        ResponseError::UnknownTopicOrPartition.into()
    }

    pub fn topic_exists(name: &str) -> Self {
        Self::new(ResponseError::TopicAlreadyExists, format!("Topic '{name}' already exists."))
    }

    pub fn partitions(message: String) -> Self {
        Self::new(ResponseError::InvalidPartitions, message)
    }

    /// Clients retry.
    pub fn unavailable() -> Self {
        Self::new(ResponseError::NotLeaderOrFollower, "This broker does not lead the topic now.")
    }

    /// The code and the message, for another broker to make the same refusal of.
    pub fn parts(&self) -> (i16, Option<String>) {
        (self.error.code(), self.message.as_ref().map(StrBytes::to_string))
    }

    pub fn from_parts((code, message): (i16, Option<String>)) -> Self {
        let error = ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError);
        Self { message: message.map(StrBytes::from_string), ..error.into() }
    }

    /// An outcome as the two fields of a response.
    pub(crate) fn fields<T>(outcome: &Result<T, Self>) -> (i16, Option<StrBytes>) {
        outcome.as_ref().err().map_or((0, None), |refusal| (refusal.error.code(), refusal.message.clone()))
    }
}

impl From<ResponseError> for TopicError {
    fn from(error: ResponseError) -> Self {
        Self { error, message: None, records: Vec::new() }
    }
}
