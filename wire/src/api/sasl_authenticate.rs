//! SaslAuthenticate 0–2. A login by a token lasts until that expires, and any other as long as its connection.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::{Answer, Api, Request};
use crate::broker::Broker;
use crate::clock;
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
        Ok(reply) => {
            let expires_at = request.session.principal().and_then(|principal| principal.expires_at());
            let left_ms = expires_at.map_or(0, |at| (at - clock::now()).as_millis().max(1) as i64);
            response.with_error_message(None).with_auth_bytes(reply.into()).with_session_lifetime_ms(left_ms)
        }
        Err(error) => response
            .with_error_code(ResponseError::SaslAuthenticationFailed.code())
            .with_error_message(Some(format!("Authentication failed: {error}.").into())),
    })
}
