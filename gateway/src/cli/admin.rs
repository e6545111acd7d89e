//! How commands reach a running gateway's HTTP routes.

use anyhow::{anyhow, ensure};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::Value;
use url::Url;
use wire::client::Login;

use super::credentials::{Credentials, HOW_TO_LOG_IN};
use crate::admin_client::{AdminClient, AdminError};
use crate::config::admin_url;

const DEFAULT_ADDRESS: &str = "127.0.0.1:9644";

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
        let client = self.client()?;
        let address = client.address();
        client.send(path, request).await.map_err(|error| match error {
            AdminError::Unreachable(cause) => anyhow::Error::new(cause).context(TransientError(format!(
                "no gateway answers at {address} (name its address with --admin, and its authority with --tls-ca if \
                 it has TLS)"
            ))),
            AdminError::NotLogweir => anyhow!("{address} is not logweir's admin address"),
            AdminError::Refused { status, message, body } => match status {
                StatusCode::UNAUTHORIZED => anyhow!("the gateway needs a user and the right password; {HOW_TO_LOG_IN}"),
                StatusCode::PRECONDITION_REQUIRED => Unconfirmed(body).into(),
                StatusCode::SERVICE_UNAVAILABLE => TransientError(message).into(),
                _ => anyhow!(message),
            },
        })
    }

    pub(super) fn client(&self) -> anyhow::Result<AdminClient> {
        self.credentials.admin_client("--admin", &self.address, self.credentials.login()?)
    }
}

impl Credentials {
    /// `flag` is the one that gave the address.
    pub(super) fn admin_client(&self, flag: &str, address: &str, login: Option<Login>) -> anyhow::Result<AdminClient> {
        ensure!(!address.contains('@'), "{flag} takes no credentials; {HOW_TO_LOG_IN}");
        let url = admin_url(address, self.wants_tls()).map_err(|why| anyhow!("{flag}: {why}"))?;
        AdminClient::new(url, || self.tls(), login)
    }
}
