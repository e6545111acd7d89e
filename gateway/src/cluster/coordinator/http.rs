//! JSON over HTTP to a coordinator, at the first of its addresses that works.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt, try_unfold};
use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use url::{Position, Url};

use super::backend::Error;
use crate::client_tls::ClientTls;

/// A listing takes about 1 KiB for each source.
const ANSWER_MAX_BYTES: usize = 64 << 20;
const MESSAGE_MAX_CHARS: usize = 500;

pub(super) struct Http {
    endpoints: Vec<Url>,
    tls: Option<ClientTls>,
    timeout: Duration,
    current: Mutex<Route>,
}

#[derive(Clone)]
struct Route {
    /// How many routes were given up before this one.
    number: usize,
    client: Client,
}

pub(super) struct Answer {
    pub status: StatusCode,
    body: Vec<u8>,
}

impl Answer {
    /// The body of a success.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        if !self.status.is_success() {
            return Err(self.refusal());
        }
        Ok(serde_json::from_slice(&self.body)?)
    }

    pub fn refusal(&self) -> Error {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let message = ["/message", "/error/message"].iter().find_map(|path| body.pointer(path)?.as_str());
        let message: String = message.unwrap_or("no reason given").chars().take(MESSAGE_MAX_CHARS).collect();
        Error::Refused(format!("{message} (HTTP {})", self.status))
    }
}

impl Http {
    pub fn new(endpoints: Vec<Url>, tls: Option<ClientTls>, timeout: Duration) -> anyhow::Result<Self> {
        let current = Mutex::new(Route { number: 0, client: client(tls.as_ref())? });
        Ok(Self { endpoints, tls, timeout, current })
    }

    pub fn addresses(&self) -> String {
        let hosts = self.endpoints.iter().map(|url| &url[Position::BeforeHost..Position::AfterPort]);
        Vec::from_iter(BTreeSet::from_iter(hosts)).join(",")
    }

    /// `request` is given the address, without a closing slash.
    pub async fn call(&self, request: impl FnOnce(&Client, &str) -> RequestBuilder) -> Result<Answer, Error> {
        self.attempt(request, async |response| read(response).await).await
    }

    /// An answer that goes on, with one JSON value a line. Each item has all the lines that have arrived.
    pub async fn stream<T: DeserializeOwned + Send + 'static>(
        &self,
        request: impl FnOnce(&Client, &str) -> RequestBuilder,
    ) -> Result<BoxStream<'static, Result<Vec<T>, Error>>, Error> {
        let accept = async |response: Response| match response.status().is_success() {
            true => Ok(response),
            false => Err(read(response).await?.refusal()),
        };
        let lines =
            try_unfold((self.attempt(request, accept).await?, Vec::new()), |(mut response, mut buffer)| async {
                while read_more(&mut response, &mut buffer).await? {
                    if let Some(end) = buffer.iter().rposition(|&byte| byte == b'\n') {
                        let whole: Vec<u8> = buffer.drain(..=end).collect();
                        let values =
                            serde_json::Deserializer::from_slice(&whole).into_iter().collect::<Result<_, _>>()?;
                        return Ok(Some((values, (response, buffer))));
                    }
                }
                Ok(None)
            });
        Ok(lines.boxed())
    }

    async fn attempt<T, F: Future<Output = Result<T, Error>>>(
        &self,
        request: impl FnOnce(&Client, &str) -> RequestBuilder,
        finish: impl FnOnce(Response) -> F,
    ) -> Result<T, Error> {
        let Route { number, client } = self.current.lock().clone();
        let endpoint = self.endpoints.get(number % self.endpoints.len().max(1));
        let address = endpoint.map_or("", |endpoint| endpoint.as_str().trim_end_matches('/'));
        let mut is_healthy = false;
        let exchange = async {
            let response = request(&client, address).send().await.map_err(|error| unreachable(address, error))?;
            is_healthy = !response.status().is_server_error();
            finish(response).await
        };
        let outcome = timeout(self.timeout, exchange).await.unwrap_or_else(|_| {
            Err(Error::Unreachable { address: address.to_owned(), cause: format!("waited {:.1?}", self.timeout) })
        });
        if !is_healthy || matches!(outcome, Err(Error::Unreachable { .. })) {
            self.give_up(number);
        }
        outcome
    }

    /// Moves to the next address, without the pooled connections, and with certificates that may have been renewed.
    fn give_up(&self, number: usize) {
        let mut current = self.current.lock();
        if current.number == number {
            current.number = number.wrapping_add(1);
            match client(self.tls.as_ref()) {
                Ok(client) => current.client = client,
                Err(error) => tracing::debug!("keeping the coordinator's earlier certificates: {error:#}"),
            }
        }
    }
}

fn client(tls: Option<&ClientTls>) -> anyhow::Result<Client> {
    let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let builder = match tls {
        Some(tls) => builder.tls_backend_preconfigured(tls.load()?),
        None => builder.tls_certs_only([]),
    };
    Ok(builder.build()?)
}

async fn read(mut response: Response) -> Result<Answer, Error> {
    let mut body = Vec::new();
    while read_more(&mut response, &mut body).await? {}
    Ok(Answer { status: response.status(), body })
}

/// False at the end of the body.
async fn read_more(response: &mut Response, buffer: &mut Vec<u8>) -> Result<bool, Error> {
    let chunk = response.chunk().await;
    let chunk = chunk.map_err(|error| unreachable(&response.url().origin().ascii_serialization(), error))?;
    let Some(chunk) = chunk else { return Ok(false) };
    if buffer.len() + chunk.len() > ANSWER_MAX_BYTES {
        return Err(Error::Malformed(format!("it is over {} MiB", ANSWER_MAX_BYTES >> 20)));
    }
    buffer.extend_from_slice(&chunk);
    Ok(true)
}

fn unreachable(address: &str, error: reqwest::Error) -> Error {
    let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
    Error::Unreachable { address: address.to_owned(), cause }
}
