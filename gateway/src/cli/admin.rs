//! The client of a running gateway's HTTP routes.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::Value;
use url::Url;
use wire::client::{Login, Mechanism};

use super::credentials::{Credentials, HOW_TO_LOG_IN};
use crate::config::remote_address;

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
pub(super) struct TransientError(String);

/// The gateway's answer to a request that needs a yes.
#[derive(Debug, thiserror::Error)]
#[error("the gateway asks for a yes")]
pub(super) struct Unconfirmed(pub Value);

impl Admin {
    pub(super) fn new(address: Option<String>, credentials: Credentials) -> Self {
        Self { address: address.unwrap_or_else(|| DEFAULT_ADDRESS.to_owned()), credentials }
    }

    pub(super) fn credentials(&self) -> &Credentials {
        &self.credentials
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
        let mut url = base_url(&self.address, self.credentials.wants_tls())?;
        let address = url.authority().to_owned();
        let is_tls = url.scheme() == "https";
        url.path_segments_mut().map_err(|()| anyhow!("--admin takes a host and a port"))?.clear().extend(path);
        let client = Client::builder().no_proxy().connect_timeout(CONNECT_TIMEOUT).timeout(ANSWER_TIMEOUT);
        // For plain HTTP the machine needs no certificates.
        let client =
            if is_tls { client.tls_backend_preconfigured(self.credentials.tls()?) } else { client.tls_certs_only([]) };
        let mut request = request(&client.build()?, url);
        request = match self.credentials.login()? {
            Some(Login { password, mechanism: Some(Mechanism::OAuthBearer), .. }) => request.bearer_auth(password),
            Some(Login { user, password, .. }) => request.basic_auth(user, Some(password)),
            None => request,
        };
        let exchange = async {
            let response = request.send().await?;
            Ok((response.status(), response.text().await?))
        };
        let (status, text) = exchange.await.map_err(reqwest::Error::without_url).with_context(|| {
            TransientError(format!(
                "no gateway answers at {address} (name its address with --admin, and its authority with --tls-ca if \
                 it has TLS)"
            ))
        })?;
        ensure!(status != StatusCode::UNAUTHORIZED, "the gateway needs a user and the right password; {HOW_TO_LOG_IN}");
        let body = serde_json::from_str::<Value>(&text);
        if status.is_success() {
            return body.with_context(|| format!("{address} is not logweir's admin address"));
        }
        if status == StatusCode::PRECONDITION_REQUIRED {
            return Err(Unconfirmed(body?).into());
        }
        let message = body.ok().and_then(|body| Some(body.get("error").or(body.get("message"))?.as_str()?.to_owned()));
        let message = message.unwrap_or(text);
        Err(if status == StatusCode::SERVICE_UNAVAILABLE { TransientError(message).into() } else { anyhow!(message) })
    }
}

fn base_url(address: &str, wants_tls: bool) -> anyhow::Result<Url> {
    ensure!(!address.contains('@'), "--admin takes no credentials; {HOW_TO_LOG_IN}");
    let (scheme, rest) = address.trim().split_once("://").unwrap_or(("http", address));
    let is_tls = wants_tls || scheme.eq_ignore_ascii_case("https");
    ensure!(is_tls || scheme.eq_ignore_ascii_case("http"), "--admin is an HTTP address, as 127.0.0.1:9644");
    let (scheme, usual_port) = if is_tls { ("https", 443) } else { ("http", 80) };
    let authority = remote_address(rest.split('/').next().unwrap_or(rest), usual_port);
    Ok(Url::parse(&format!("{scheme}://{}", authority.map_err(|message| anyhow!("--admin: {message}"))?))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_is_on_loopback_and_no_number_is_taken_for_a_host() {
        for (given, url) in [
            ("34663", "http://127.0.0.1:34663/"),
            (" 80 ", "http://127.0.0.1/"),
            (":9644", "http://127.0.0.1:9644/"),
            ("https://9644/", "https://127.0.0.1:9644/"),
            ("HTTPS://gateway.example.com", "https://gateway.example.com/"),
            ("10.0.0.7", "http://10.0.0.7/"),
            ("[::1]", "http://[::1]/"),
            ("[::1]:9644", "http://[::1]:9644/"),
            ("node1:9644/v1/status", "http://node1:9644/"),
        ] {
            assert_eq!(base_url(given, false).unwrap().as_str(), url);
        }
        for given in ["96440", "2130706433:9644", "10.7:9644", "0x7f:9644", "010.0.0.1:9644", "", "ftp://a", "a:b@c:1"]
        {
            assert!(base_url(given, false).unwrap_err().to_string().starts_with("--admin"), "{given}");
        }
    }
}
