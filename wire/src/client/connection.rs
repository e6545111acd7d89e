//! One connection to a broker. Requests may be sent ahead of their answers.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use super::calls::Call;
use super::login::{self, Mechanism};
use super::{ClientError, ClientOptions, Result};
use crate::clock::{Clock, RuntimeClock};
use crate::connection::guard;
use crate::net::listener::Stream;

const CONNECT_WAIT: Duration = Duration::from_secs(10);
/// Longer than a broker is asked to hold any request.
const ANSWER_WAIT: Duration = Duration::from_secs(40);
/// Well within the time after which brokers close an idle connection, or want a new login.
const AGE_MAX: Duration = Duration::from_secs(240);
const FRAME_MAX_BYTES: usize = 1 << 30;
/// Memory is reserved in steps, so that it grows with the bytes that come and not with a size that is claimed.
const READ_STEP_BYTES: usize = 16 << 20;
/// The guard's charge for a listing of a few million partitions.
const DECODED_MAX_BYTES: usize = 16 << 30;
const FIRST_CORRELATION_ID: i32 = 0x7765_6972;

pub(super) struct Connection {
    pub address: String,
    stream: Box<dyn Stream>,
    versions: HashMap<i16, RangeInclusive<i16>>,
    sent: i32,
    answered: i32,
    opened_at: Instant,
}

async fn within<T>(address: &str, wait: Duration, work: impl Future<Output = io::Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        outcome = work => outcome.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => ClientError::unreachable(address, "it has closed the connection"),
            _ => ClientError::unreachable(address, error),
        }),
        () = RuntimeClock.sleep(wait) => Err(ClientError::unreachable(address, format!("nothing has come for {wait:?}"))),
    }
}

impl Connection {
    pub async fn open(address: &str, options: &ClientOptions) -> Result<Self> {
        let mut connection = Self::connect(address, options).await?;
        let Some(login) = &options.login else { return Ok(connection) };
        let first = login.mechanism.unwrap_or(Mechanism::ScramSha512);
        let Some(offered) = login::log_in(&mut connection, login, first).await? else { return Ok(connection) };
        let other = login.choose(&offered, options.tls.is_some()).map_err(|cause| connection.refusal(cause))?;
        let mut connection = Self::connect(address, options).await?;
        match login::log_in(&mut connection, login, other).await? {
            None => Ok(connection),
            Some(_) => Err(connection.refusal("it does not take the mechanism that it offers".to_owned())),
        }
    }

    async fn connect(address: &str, options: &ClientOptions) -> Result<Self> {
        let opening = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = &options.tls else { return Ok(Box::new(socket) as Box<dyn Stream>) };
            let host = address.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            Ok(Box::new(TlsConnector::from(tls.clone()).connect(name, socket).await?) as Box<dyn Stream>)
        };
        let mut connection = Self {
            address: address.to_owned(),
            stream: within(address, CONNECT_WAIT, opening).await?,
            versions: [(ApiKey::ApiVersions as i16, 0..=0)].into(),
            sent: FIRST_CORRELATION_ID,
            answered: FIRST_CORRELATION_ID,
            opened_at: RuntimeClock.now(),
        };
        let request = ApiVersionsRequest::default();
        let apis = within(address, CONNECT_WAIT, async { Ok(connection.call(&request).await) }).await??.api_keys;
        connection.versions = apis.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        Ok(connection)
    }

    pub fn is_fresh(&self) -> bool {
        RuntimeClock.now().saturating_duration_since(self.opened_at) < AGE_MAX
    }

    pub fn refusal(&self, cause: String) -> ClientError {
        ClientError::Login { address: self.address.clone(), cause }
    }

    fn version<R: Call>(&self) -> Result<i16> {
        let offered = self.versions.get(&R::KEY);
        R::USED_VERSIONS.rev().find(|version| offered.is_some_and(|offered| offered.contains(version))).ok_or_else(
            || {
                let api = ApiKey::try_from(R::KEY).map(|api| format!("{api:?}")).unwrap_or_default();
                ClientError::Unsupported { address: self.address.clone(), api }
            },
        )
    }

    pub async fn call<R: Call>(&mut self, request: &R) -> Result<R::Response> {
        self.send(request).await?;
        self.receive::<R>().await
    }

    pub async fn send<R: Call>(&mut self, request: &R) -> Result<()> {
        let version = self.version::<R>()?;
        self.sent = self.sent.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(StrBytes::from_static_str("logweir")));
        let mut frame = vec![0; 4];
        let encoded =
            header.encode(&mut frame, R::header_version(version)).and_then(|()| request.encode(&mut frame, version));
        encoded.map_err(|error| ClientError::malformed(&self.address, error))?;
        let size = frame.len() as u32 - 4;
        (&mut frame[..]).put_u32(size);
        let writing = async {
            self.stream.write_all(&frame).await?;
            self.stream.flush().await
        };
        within(&self.address, ANSWER_WAIT, writing).await
    }

    pub async fn receive<R: Call>(&mut self) -> Result<R::Response> {
        let version = self.version::<R>()?;
        let mut body = self.next_frame().await?;
        let is_flexible = R::Response::header_version(version) > 0;
        let start = guard::check_within(&body, R::RESPONSE, version, is_flexible, DECODED_MAX_BYTES);
        body.advance(start.map_err(|error| ClientError::malformed(&self.address, error))?);
        R::Response::decode(&mut body, version).map_err(|error| ClientError::malformed(&self.address, error))
    }

    /// What follows its correlation id.
    async fn next_frame(&mut self) -> Result<Bytes> {
        let Self { address, stream, answered, .. } = self;
        *answered = answered.wrapping_add(1);
        let size = within(address, ANSWER_WAIT, stream.read_u32()).await? as usize;
        if !(4..=FRAME_MAX_BYTES).contains(&size)
            || within(address, ANSWER_WAIT, stream.read_i32()).await.ok() != Some(*answered)
        {
            return Err(ClientError::malformed(address, "it may want TLS, or be no broker"));
        }
        let mut body = BytesMut::new();
        while let left @ 1.. = size - 4 - body.len() {
            body.reserve(left.min(READ_STEP_BYTES));
            if within(address, ANSWER_WAIT, (&mut *stream).take(left as u64).read_buf(&mut body)).await? == 0 {
                return Err(ClientError::unreachable(address, "it has closed the connection"));
            }
        }
        Ok(body.freeze())
    }
}
