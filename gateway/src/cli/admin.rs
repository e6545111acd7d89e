//! The client of a running gateway's HTTP routes.

use std::time::Duration;

use anyhow::{Context, anyhow};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the gateway lets a command wait.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(150);

#[derive(Debug, clap::Args)]
pub struct Admin {
    /// The gateway's HTTP address
    #[arg(long = "admin", value_name = "ADDR", default_value = "127.0.0.1:9644")]
    address: String,
}

impl Admin {
    pub async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> anyhow::Result<Value> {
        self.send(path, |client, url| client.get(url).query(query)).await
    }

    pub async fn post(&self, path: &[&str], body: &Value) -> anyhow::Result<Value> {
        self.send(path, |client, url| client.post(url).json(body)).await
    }

    async fn send(&self, path: &[&str], request: impl FnOnce(&Client, Url) -> RequestBuilder) -> anyhow::Result<Value> {
        let address = self.address.trim_start_matches("http://");
        let bad_address = || anyhow!("--admin takes a host and a port, as 127.0.0.1:9644");
        let mut url = Url::parse(&format!("http://{address}")).map_err(|_| bad_address())?;
        url.path_segments_mut().map_err(|()| bad_address())?.clear().extend(path);
        // The address is plain HTTP, so the machine needs no certificates.
        let client =
            Client::builder().no_proxy().tls_certs_only([]).connect_timeout(CONNECT_TIMEOUT).timeout(ANSWER_TIMEOUT);
        let response = request(&client.build()?, url).send().await.map_err(reqwest::Error::without_url);
        let response =
            response.with_context(|| format!("no gateway answers at {address} (name its address with --admin)"))?;
        let (status, text) = (response.status(), response.text().await?);
        let body = serde_json::from_str::<Value>(&text);
        if status.is_success() {
            return body.with_context(|| format!("{address} is not logweir's admin address"));
        }
        Err(anyhow!("{}", body.ok().and_then(|body| Some(body.get("error")?.as_str()?.to_owned())).unwrap_or(text)))
    }
}
