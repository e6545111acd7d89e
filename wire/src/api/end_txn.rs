//! EndTxn 0–5. It is answered once the outcome is durable. Version 5 gives the producer its next epoch.

use kafka_protocol::messages::{ApiKey, EndTxnRequest, EndTxnResponse};

use super::transactional::identity;
use super::{Answer, Api, Request};
use crate::broker::Broker;
use crate::connection::guard::Kind::Text;
use crate::connection::guard::{I8, I16, I64, field};
use crate::transaction::ProducerIdentity;

pub(super) const API: Api = Api {
    key: ApiKey::EndTxn,
    versions: 0..=5,
    layout: &[
        field("transactional_id", Text),
        field("producer_id", I64),
        field("producer_epoch", I16),
        field("committed", I8),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: EndTxnRequest = request.decode()?;
    let raises_epoch = request.version >= 5;
    let ending = async {
        request.authorize_producer(&body.transactional_id)?;
        let caller = identity(body.producer_id, body.producer_epoch);
        broker.end_transaction(&body.transactional_id, caller, body.committed, raises_epoch).await
    };
    let outcome = ending.await;
    let ProducerIdentity { id, epoch } = outcome.ok().filter(|_| raises_epoch).unwrap_or(ProducerIdentity::NONE);
    let response = EndTxnResponse::default().with_error_code(request.fencing_code(&outcome, 2));
    request.respond(&response.with_producer_id(id.into()).with_producer_epoch(epoch))
}
