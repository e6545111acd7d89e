//! A client of a gateway's HTTP routes.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, Response, StatusCode};
use rustls::ClientConfig;
use serde_json::Value;
use url::Url;
use wire::client::{Login, Mechanism};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the gateway lets a command wait.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(150);
const ANSWER_MAX_BYTES: usize = 256 << 20;

pub struct AdminClient {
    base: Url,
    client: Client,
    login: Option<Login>,
}

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("it does not answer")]
    Unreachable(#[source] reqwest::Error),
    #[error("it is not logweir's admin address")]
    NotLogweir,
    #[error("{message}")]
    Refused { status: StatusCode, message: String, body: Value },
}

impl AdminClient {
    /// `tls` is for an `https` address.
    pub fn new(
        base: Url,
        tls: impl FnOnce() -> anyhow::Result<ClientConfig>,
        login: Option<Login>,
    ) -> anyhow::Result<Self> {
        let client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let client = client.connect_timeout(CONNECT_TIMEOUT).timeout(ANSWER_TIMEOUT);
        // For plain HTTP the machine needs no certificates.
        let client =
            if base.scheme() == "https" { client.tls_backend_preconfigured(tls()?) } else { client.tls_certs_only([]) };
        Ok(Self { base, client: client.build()?, login })
    }

    pub fn address(&self) -> &str {
        self.base.authority()
    }

    pub async fn send(
        &self,
        path: &[&str],
        request: impl FnOnce(&Client, Url) -> RequestBuilder,
    ) -> Result<Value, AdminError> {
        let mut url = self.base.clone();
        url.path_segments_mut().map_err(|()| AdminError::NotLogweir)?.clear().extend(path);
        let request = request(&self.client, url);
        let request = match &self.login {
            Some(Login { password, mechanism: Some(Mechanism::OAuthBearer), .. }) => request.bearer_auth(password),
            Some(Login { user, password, .. }) => request.basic_auth(user, Some(password)),
            None => request,
        };
        let unreachable = |error: reqwest::Error| AdminError::Unreachable(error.without_url());
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let bytes =
            body_within(response, ANSWER_MAX_BYTES).await.map_err(unreachable)?.ok_or(AdminError::NotLogweir)?;
        let body = serde_json::from_slice::<Value>(&bytes);
        if status.is_success() {
            return body.map_err(|_| AdminError::NotLogweir);
        }
        let body = body.unwrap_or_default();
        let message = body.get("error").or(body.get("message")).and_then(Value::as_str);
        let message = message.map_or_else(|| String::from_utf8_lossy(&bytes).into_owned(), str::to_owned);
        Err(AdminError::Refused { status, message, body })
    }
}

/// `None` if it is longer.
pub async fn body_within(mut response: Response, max_bytes: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > max_bytes {
            return Ok(None);
        }
    }
    Ok(Some(body))
}
