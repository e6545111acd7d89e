//! InitProducerId 0–5. An idempotent producer gets a random id of 63 bits, which needs no counter to survive a
//! restart. Transactions are refused.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, InitProducerIdResponse};

use super::{Answer, Api, Request};
use crate::connection::guard::Kind::Text;
use crate::connection::guard::{I16, I32, I64, field};
use crate::net::access::Operation;
use crate::random;

/// Producers take this as fatal. They retry most other errors until their own timeout.
pub(super) const NO_TRANSACTIONS: ResponseError = ResponseError::TransactionalIdAuthorizationFailed;

pub(super) const API: Api = Api {
    key: ApiKey::InitProducerId,
    versions: 0..=5,
    layout: &[
        field("transactional_id", Text),
        field("transaction_timeout_ms", I32),
        field("producer_id", I64).since(3),
        field("producer_epoch", I16).since(3),
    ],
    handle: |_, request| Box::pin(handle(request)),
};

async fn handle(request: Request) -> Answer {
    let body: InitProducerIdRequest = request.decode()?;
    let response = InitProducerIdResponse::default();
    request.respond(&match body.transactional_id {
        Some(_) => response.with_error_code(NO_TRANSACTIONS.code()).with_producer_epoch(-1),
        None if !request.principal.may_on_some_topic(Operation::Write) => {
            response.with_error_code(ResponseError::ClusterAuthorizationFailed.code()).with_producer_epoch(-1)
        }
        None => response.with_producer_id(random::within(1..i64::MAX).into()),
    })
}
