//! InitProducerId 0–5. An idempotent producer gets a fresh id each time. There is no two-phase commit.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, InitProducerIdResponse};

use super::transactional::identity;
use super::{Answer, Api, Request};
use crate::broker::Broker;
use crate::connection::guard::Kind::Text;
use crate::connection::guard::{I16, I32, I64, field};
use crate::random;
use crate::transaction::ProducerIdentity;

pub(super) const API: Api = Api {
    key: ApiKey::InitProducerId,
    versions: 0..=5,
    layout: &[
        field("transactional_id", Text),
        field("transaction_timeout_ms", I32),
        field("producer_id", I64).since(3),
        field("producer_epoch", I16).since(3),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: InitProducerIdRequest = request.decode()?;
    let outcome = match &body.transactional_id {
        Some(id) => init(broker, &request, id, &body).await,
        None if request.principal.may_write_idempotently() => {
            Ok(ProducerIdentity { id: random::producer_id(), epoch: 0 })
        }
        None => Err(ResponseError::ClusterAuthorizationFailed),
    };
    let ProducerIdentity { id, epoch } = outcome.unwrap_or(ProducerIdentity::NONE);
    let response = InitProducerIdResponse::default().with_error_code(request.fencing_code(&outcome, 4));
    request.respond(&response.with_producer_id(id.into()).with_producer_epoch(epoch))
}

async fn init(
    broker: &Broker,
    request: &Request,
    id: &str,
    body: &InitProducerIdRequest,
) -> Result<ProducerIdentity, ResponseError> {
    request.authorize_producer(id)?;
    let timeout_ms = body.transaction_timeout_ms;
    if timeout_ms <= 0 || timeout_ms as u128 > broker.limits.transaction_timeout.as_millis() {
        return Err(ResponseError::InvalidTransactionTimeout);
    }
    let holds = Some(identity(body.producer_id, body.producer_epoch)).filter(|holds| holds.id >= 0);
    broker.init_producer(id, holds, timeout_ms).await
}
