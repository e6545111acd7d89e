//! The client of another schema registry.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use reqwest::{Client, StatusCode};
use serde::de::DeserializeOwned;
use url::Url;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct RemoteRegistry {
    client: Client,
    url: Url,
}

impl RemoteRegistry {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("the registry's URL looks like http://registry:8081")?;
        let client = Client::builder().timeout(ANSWER_TIMEOUT);
        // For plain HTTP the machine needs no certificates.
        let client = if url.scheme() == "http" { client.tls_certs_only([]) } else { client };
        Ok(Self { client: client.build()?, url })
    }

    /// `None` if it is not found.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], deleted: bool) -> anyhow::Result<Option<T>> {
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| anyhow!("its URL has no host"))?.pop_if_empty().extend(path);
        let response = self.client.get(url).query(&[("deleted", deleted)]).send().await;
        let response = response.map_err(reqwest::Error::without_url)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        ensure!(response.status().is_success(), "it answers {} for /{}", response.status(), path.join("/"));
        Ok(Some(response.json().await.map_err(reqwest::Error::without_url)?))
    }
}
