//! The client of a running gateway's HTTP routes.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::Value;
use url::Url;

use super::credentials::{Credentials, HOW_TO_LOG_IN};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9644";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the gateway lets a command wait.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(150);

#[derive(Debug, clap::Args)]
pub struct Admin {
    /// The gateway's HTTP address
    #[arg(long = "admin", value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    address: String,
    #[command(flatten)]
    credentials: Credentials,
}

/// Trying again may help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Passing(String);

impl Admin {
    pub(super) fn new(address: Option<String>, credentials: Credentials) -> Self {
        Self { address: address.unwrap_or_else(|| DEFAULT_ADDRESS.to_owned()), credentials }
    }

    pub async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> anyhow::Result<Value> {
        self.send(path, |client, url| client.get(url).query(query)).await
    }

    pub async fn post(&self, path: &[&str], body: &Value) -> anyhow::Result<Value> {
        self.send(path, |client, url| client.post(url).json(body)).await
    }

    pub async fn send(
        &self,
        path: &[&str],
        request: impl FnOnce(&Client, Url) -> RequestBuilder,
    ) -> anyhow::Result<Value> {
        let is_tls = self.credentials.wants_tls() || self.address.starts_with("https://");
        let scheme = if is_tls { "https" } else { "http" };
        let address = self.address.trim_start_matches("http://").trim_start_matches("https://");
        ensure!(!address.contains('@'), "--admin takes no credentials; {HOW_TO_LOG_IN}");
        let bad_address = || anyhow!("--admin takes a host and a port, as 127.0.0.1:9644");
        let mut url = Url::parse(&format!("{scheme}://{address}")).map_err(|_| bad_address())?;
        url.path_segments_mut().map_err(|()| bad_address())?.clear().extend(path);
        let client = Client::builder().no_proxy().connect_timeout(CONNECT_TIMEOUT).timeout(ANSWER_TIMEOUT);
        // For plain HTTP the machine needs no certificates.
        let client =
            if is_tls { client.tls_backend_preconfigured(self.credentials.tls()?) } else { client.tls_certs_only([]) };
        let mut request = request(&client.build()?, url);
        if let Some((user, password)) = self.credentials.login()? {
            request = request.basic_auth(user, Some(password));
        }
        let exchange = async {
            let response = request.send().await?;
            Ok((response.status(), response.text().await?))
        };
        let (status, text) = exchange.await.map_err(reqwest::Error::without_url).with_context(|| {
            Passing(format!(
                "no gateway answers at {address} (name its address with --admin, and its authority with --tls-ca if \
                 it has TLS)"
            ))
        })?;
        ensure!(status != StatusCode::UNAUTHORIZED, "the gateway needs a user and the right password; {HOW_TO_LOG_IN}");
        let body = serde_json::from_str::<Value>(&text);
        if status.is_success() {
            return body.with_context(|| format!("{address} is not logweir's admin address"));
        }
        let message = body.ok().and_then(|body| Some(body.get("error").or(body.get("message"))?.as_str()?.to_owned()));
        let message = message.unwrap_or(text);
        Err(if status == StatusCode::SERVICE_UNAVAILABLE { Passing(message).into() } else { anyhow!(message) })
    }
}
