//! SaslHandshake 0–1. After version 0 the login's messages are bare; after version 1 they come in SaslAuthenticate.

use kafka_protocol::messages::{ApiKey, SaslHandshakeRequest, SaslHandshakeResponse};

use super::{Answer, Api, Request, error_code};
use crate::broker::Broker;
use crate::connection::guard::Kind::Text;
use crate::connection::guard::field;

pub(super) const API: Api = Api {
    key: ApiKey::SaslHandshake,
    versions: 0..=1,
    layout: &[field("mechanism", Text)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: SaslHandshakeRequest = request.decode()?;
    let begun = request.session.begin_login(&broker.users, &body.mechanism, request.version == 0);
    let offered = broker.users.mechanisms().map(|(name, _)| name.into());
    request.respond(
        &SaslHandshakeResponse::default().with_error_code(error_code(&begun)).with_mechanisms(offered.collect()),
    )
}
