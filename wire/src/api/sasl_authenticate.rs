//! SaslAuthenticate 0–2. A login lasts as long as its connection, so clients never log in again.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::{Answer, Api, Request};
use crate::broker::Broker;
use crate::connection::guard::Kind::Blob;
use crate::connection::guard::field;

pub(super) const API: Api = Api {
    key: ApiKey::SaslAuthenticate,
    versions: 0..=2,
    layout: &[field("auth_bytes", Blob)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: SaslAuthenticateRequest = request.decode()?;
    let response = SaslAuthenticateResponse::default();
    request.respond(&match request.session.continue_login(&broker.users, &body.auth_bytes).await {
        Ok(reply) => response.with_error_message(None).with_auth_bytes(reply.into()),
        Err(error) => response
            .with_error_code(ResponseError::SaslAuthenticationFailed.code())
            .with_error_message(Some(format!("Authentication failed: {error}.").into())),
    })
}
