//! `oidc`: the issuer whose tokens are logins.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use super::error::{ConfigError, Under};
use super::listeners::check_pem_paths;
use crate::client_tls::ClientTls;

#[derive(Clone, Debug)]
pub struct OidcConfig {
    /// As tokens name it.
    pub issuer: String,
    pub audiences: Vec<String>,
    /// Without it, the issuer's discovery document says where the keys are.
    pub keys_url: Option<Url>,
    pub tls: ClientTls,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OidcKeys {
    /// The issuer's URL, exactly as the `iss` of its tokens has it.
    issuer: String,
    /// A token's `aud` must have one of these.
    audience: Vec<String>,
    /// Where its keys are. Default: where its discovery document says.
    jwks_url: Option<String>,
    /// A PEM file of the authorities of its certificate. Default: the system's.
    ca: Option<PathBuf>,
}

/// Whoever could change the keys on their way could log in as anyone.
pub fn issuer_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).map_err(|_| "expected a URL")?;
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    match url.scheme() {
        _ if !url.username().is_empty() || url.password().is_some() => {
            Err("expected a URL without a user or a password")
        }
        "https" => Ok(url),
        "http" if is_loopback => Ok(url),
        _ => Err("expected an https URL, or an http one on loopback"),
    }
}

impl OidcKeys {
    pub fn build(self) -> Result<OidcConfig, ConfigError> {
        issuer_url(&self.issuer).under("issuer")?;
        if self.audience.is_empty() || self.audience.iter().any(String::is_empty) {
            return Err("name the audience that the issuer gives tokens for logweir").under("audience");
        }
        check_pem_paths([("ca", self.ca.as_ref())])?;
        Ok(OidcConfig {
            issuer: self.issuer,
            audiences: self.audience,
            keys_url: self.jwks_url.as_deref().map(issuer_url).transpose().under("jwks_url")?,
            tls: ClientTls { ca: self.ca, identity: None },
        })
    }
}
