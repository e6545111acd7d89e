//! What the APIs of a transactional producer have in common.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProducerId;

use super::Request;
use crate::net::access::{Operation, Resource};
use crate::transaction::{Enlistment, ProducerIdentity};

const ID_MAX_BYTES: usize = 1024;

pub(super) fn identity(id: ProducerId, epoch: i16) -> ProducerIdentity {
    ProducerIdentity { id: id.0, epoch }
}

/// One that brings nothing yet.
pub(super) fn enlistment(transactional_id: &str, producer: ProducerIdentity) -> Enlistment {
    let transactional_id = transactional_id.into();
    Enlistment {
        transactional_id,
        producer,
        partitions: Vec::new(),
        has_offsets: false,
        adds: true,
        participants: Vec::new(),
    }
}

impl Request {
    pub(super) fn authorize_producer(&self, transactional_id: &str) -> Result<(), ResponseError> {
        self.authorize(Operation::Write, Resource::TransactionalId(transactional_id))?;
        if (1..=ID_MAX_BYTES).contains(&transactional_id.len()) { Ok(()) } else { Err(ResponseError::InvalidRequest) }
    }

    /// Before `first_version`, an API says that a producer is fenced by another code.
    pub(super) fn fencing_code<T>(&self, outcome: &Result<T, ResponseError>, first_version: i16) -> i16 {
        match outcome {
            Err(ResponseError::ProducerFenced) if self.version < first_version => {
                ResponseError::InvalidProducerEpoch.code()
            }
            outcome => super::error_code(outcome),
        }
    }
}
