//! A small Kafka client, for `logweir tail`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::{Decodable, Encodable, Request, StrBytes};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use wire::{ScramClient, Stream};

use super::credentials::Credentials;
use crate::config::remote_address;

const USUAL_PORT: u16 = 9092;
/// The last version whose header has no tagged fields.
const SASL_VERSION: i16 = 1;
const CORRELATION_ID: i32 = 0x7461_696c;
/// Longer than the broker holds any of these requests, unless the user is over their quota.
const ANSWER_WAIT: Duration = Duration::from_secs(15);

/// Trying again would not help.
#[derive(Debug, thiserror::Error)]
#[error("the login is refused: {0}")]
pub(super) struct LoginRefused(String);

pub(super) struct Connector {
    address: String,
    tls: Option<TlsConnector>,
    login: Option<(String, String)>,
}

impl Connector {
    pub fn new(address: &str, credentials: &Credentials) -> anyhow::Result<Self> {
        let tls = credentials.wants_tls().then(|| credentials.tls()).transpose()?;
        let address = remote_address(address, USUAL_PORT).map_err(|message| anyhow!("--broker: {message}"))?;
        Ok(Self { address, tls: tls.map(|tls| Arc::new(tls).into()), login: credentials.login()? })
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        let mut client = Client(timeout(ANSWER_WAIT, self.open()).await??);
        if let Some((user, password)) = &self.login {
            client.log_in(user, password).await?;
        }
        Ok(client)
    }

    async fn open(&self) -> anyhow::Result<Box<dyn Stream>> {
        let socket = TcpStream::connect(&self.address).await?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let host = self.address.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']']);
        Ok(Box::new(tls.connect(ServerName::try_from(host.to_owned())?, socket).await?))
    }
}

pub(super) struct Client(Box<dyn Stream>);

impl Client {
    /// By SCRAM, which keeps the password off the network even without TLS.
    async fn log_in(&mut self, user: &str, password: &str) -> anyhow::Result<()> {
        let handshake = SaslHandshakeRequest::default().with_mechanism(ScramClient::MECHANISM.into());
        let is_offered = self.call(&handshake, SASL_VERSION).await?.error_code == 0;
        ensure!(is_offered, LoginRefused("the gateway has no users; leave out --user".into()));
        let scram = ScramClient::new(user);
        let challenge = self.authenticate(scram.first_message()).await?;
        let (proof, expected) = scram.final_messages(password, &challenge).context("the challenge is malformed")?;
        ensure!(self.authenticate(proof).await? == expected, "the gateway does not know the user's password");
        Ok(())
    }

    async fn authenticate(&mut self, message: String) -> anyhow::Result<Bytes> {
        let reply =
            self.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()), SASL_VERSION).await?;
        ensure!(reply.error_code == 0, LoginRefused(reply.error_message.unwrap_or_default().to_string()));
        Ok(reply.auth_bytes)
    }

    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> anyhow::Result<R::Response> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(CORRELATION_ID)
            .with_client_id(Some(StrBytes::from_static_str("logweir-tail")));
        let mut frame = Vec::new();
        header.encode(&mut frame, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        self.0.write_all(&[&u32::try_from(frame.len())?.to_be_bytes(), &frame[..]].concat()).await?;
        self.0.flush().await?;

        let start = async { anyhow::Ok((self.0.read_u32().await?, self.0.read_i32().await?)) };
        let (size, correlation_id) = timeout(ANSWER_WAIT, start).await??;
        ensure!(correlation_id == CORRELATION_ID, "the answer is not in Kafka's protocol");
        let mut body = Vec::new();
        (&mut self.0).take(u64::from(size).saturating_sub(4)).read_to_end(&mut body).await?;
        R::Response::decode(&mut Bytes::from(body), version)
    }
}
