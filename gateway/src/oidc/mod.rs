//! Checks bearer tokens against an OpenID Connect issuer's keys.
//!
//! The keys are fetched every few minutes, and sooner for a token that none of them has signed. So a new key works at once,
//! and one that is withdrawn soon stops. While the issuer is down, the last keys stay in use.

mod jwt;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::future::BoxFuture;
use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use url::Url;
use wire::Claims;

use self::jwt::{Key, Token};
use crate::admin_client::body_within;
use crate::config::{OidcConfig, issuer_url};
use crate::moment;

const REFRESH: Duration = Duration::from_secs(300);
/// Between fetches, so that forged tokens cannot flood the issuer.
const FETCH_PAUSE: Duration = Duration::from_secs(1);
const FETCH_MAX: Duration = Duration::from_secs(5);
const DOCUMENT_MAX_BYTES: usize = 1 << 20;
const KEYS_MAX: usize = 100;
/// How far the issuer's clock may be ahead.
const SKEW_SECONDS: f64 = 60.0;

pub struct Issuer {
    config: OidcConfig,
    client: reqwest::Client,
    keys: RwLock<Arc<[Key]>>,
    /// When the last fetch began. It is held during one.
    fetched_at: Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

impl Issuer {
    pub fn new(config: OidcConfig) -> anyhow::Result<Self> {
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(FETCH_MAX);
        let is_plain =
            config.issuer.starts_with("http:") && config.keys_url.as_ref().is_none_or(|url| url.scheme() == "http");
        let builder = match is_plain {
            true => builder.no_proxy().tls_certs_only([]),
            false => builder.tls_backend_preconfigured(config.tls.load().context("oidc.ca")?),
        };
        Ok(Self { client: builder.build()?, config, keys: RwLock::default(), fetched_at: Mutex::default() })
    }

    pub async fn keep_fetching(self: Arc<Self>) {
        loop {
            self.refresh().await;
            sleep(REFRESH).await;
        }
    }

    /// Returns after a fetch that began after the call. Callers that wait together share it.
    async fn refresh(&self) {
        let asked_at = Instant::now();
        let mut fetched_at = self.fetched_at.lock().await;
        match *fetched_at {
            Some(at) if at >= asked_at => return,
            Some(at) => sleep_until(at + FETCH_PAUSE).await,
            None => {}
        }
        *fetched_at = Some(Instant::now());
        match self.fetch().await {
            Ok(keys) => *self.keys.write() = keys.into(),
            Err(error) => tracing::warn!("cannot fetch the keys of {}: {error:#}; check `oidc`", self.config.issuer),
        }
    }

    async fn fetch(&self) -> anyhow::Result<Vec<Key>> {
        let OidcConfig { issuer, keys_url, .. } = &self.config;
        let url = match keys_url {
            Some(url) => url.clone(),
            None => {
                let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
                let found: Discovery = self.get(url.parse()?).await?;
                ensure!(found.issuer == *issuer, "it calls itself {:?}", found.issuer);
                issuer_url(&found.jwks_uri).map_err(|why| anyhow!("its jwks_uri is refused: {why}"))?
            }
        };
        let KeySet { keys } = self.get(url).await?;
        ensure!(keys.len() <= KEYS_MAX, "it has more than {KEYS_MAX} keys");
        Ok(keys.into_iter().filter_map(|key| serde_json::from_value(key).ok()).collect())
    }

    async fn get<T: DeserializeOwned>(&self, url: Url) -> anyhow::Result<T> {
        let response = self.client.get(url.clone()).send().await?;
        ensure!(response.status().is_success(), "{url} answers {}", response.status());
        let body = body_within(response, DOCUMENT_MAX_BYTES).await?;
        let body = body.with_context(|| format!("{url} has more than {DOCUMENT_MAX_BYTES} bytes"))?;
        serde_json::from_slice(&body).with_context(|| format!("{url} is not the JSON that was expected"))
    }

    async fn check(&self, text: &str) -> Result<Claims, &'static str> {
        let token = Token::parse(text).ok_or("it is not a signed JWT")?;
        let is_signed = || Arc::clone(&self.keys.read()).iter().any(|key| token.is_signed_by(key));
        if !is_signed() {
            self.refresh().await;
            if !is_signed() {
                let has_keys = !self.keys.read().is_empty();
                return Err(if has_keys {
                    "no key of the issuer has signed it"
                } else {
                    "the issuer's keys cannot be fetched"
                });
            }
        }
        let claims = token.into_claims();
        let is_ours = |audience: &Value| self.config.audiences.iter().any(|ours| audience == ours);
        let has_audience = claims
            .get("aud")
            .is_some_and(|all| is_ours(all) || all.as_array().is_some_and(|all| all.iter().any(is_ours)));
        let now = moment::now_ms() as f64 / 1000.0;
        if claims.get("iss").is_none_or(|issuer| *issuer != self.config.issuer) {
            Err("its `iss` is not `oidc.issuer`")
        } else if !has_audience {
            Err("its `aud` lacks `oidc.audience`")
        } else if claims.get("nbf").is_some_and(|from| from.as_f64().is_none_or(|from| from > now + SKEW_SECONDS)) {
            Err("it is not valid yet")
        } else {
            Ok(claims)
        }
    }
}

impl wire::TokenIssuer for Issuer {
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Claims, &'static str>> {
        Box::pin(self.check(token))
    }
}
