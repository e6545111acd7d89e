//! Where clients connect: Kafka's listeners, the HTTP address, and their TLS.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use wire::TlsFiles;

use super::error::{ConfigError, Under};
use super::users::UserList;
use super::{Config, address};

pub(super) const MAX_LISTENERS: usize = 64;

#[derive(Clone, Debug)]
pub struct ListenerConfig {
    pub listen: SocketAddr,
    /// What clients are told to connect to, where that is not `listen`.
    pub advertise: Option<(String, u16)>,
    pub tls: Option<TlsFiles>,
    /// The user that a client counts as if it does not log in.
    pub anonymous: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["listen"]))]
pub(super) struct ListenerKeys {
    /// Where Kafka clients connect.
    pub listen: Option<String>,
    /// The host:port that clients are told to use.
    pub advertise: Option<String>,
    /// TLS for Kafka clients.
    pub tls: Option<TlsKeys>,
    /// The user that a client counts as if it does not log in.
    pub anonymous: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsKeys {
    /// A PEM file of the certificate and its chain.
    cert: PathBuf,
    /// A PEM file of its key.
    key: PathBuf,
    /// A PEM file of the authorities of clients' certificates.
    client_ca: Option<PathBuf>,
    /// Whether a client needs a certificate. Default: required.
    client_auth: Option<ClientAuth>,
}

#[derive(Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ClientAuth {
    Required,
    Optional,
}

impl TlsKeys {
    pub fn build(self) -> Result<TlsFiles, ConfigError> {
        let Self { cert, key, client_ca, client_auth } = self;
        check_pem_paths([("cert", Some(&cert)), ("key", Some(&key)), ("client_ca", client_ca.as_ref())])?;
        if client_auth.is_some() && client_ca.is_none() {
            return Err("this needs `client_ca`, the authority of clients' certificates").under("client_auth");
        }
        Ok(TlsFiles { cert, key, client_ca, is_client_cert_optional: client_auth == Some(ClientAuth::Optional) })
    }
}

/// Errors name these files, so a key that is given in place of its path must go no further.
pub(super) fn check_pem_paths<const N: usize>(paths: [(&str, Option<&PathBuf>); N]) -> Result<(), ConfigError> {
    match paths.iter().find(|(_, path)| path.is_some_and(|path| path.to_string_lossy().contains("-----"))) {
        Some((name, _)) => Err("expected the path of a PEM file, not its content").under(name),
        None => Ok(()),
    }
}

impl ListenerKeys {
    fn build(self, users: &UserList, default: Option<SocketAddr>) -> Result<ListenerConfig, ConfigError> {
        if self.anonymous.as_ref().is_some_and(|name| !users.has(name)) {
            return Err("expected the name of one of `users`").under("anonymous");
        }
        let listen = self.listen.as_deref().map(address::listener).transpose().under("listen")?;
        Ok(ListenerConfig {
            listen: listen.or(default).ok_or("the key `listen` is missing")?,
            advertise: self.advertise.as_deref().map(address::advertised).transpose().under("advertise")?,
            tls: self.tls.map(TlsKeys::build).transpose().under("tls")?,
            anonymous: self.anonymous,
        })
    }
}

/// The listener of the file's top level, unless that says nothing and there are `named` ones; then those.
pub(super) fn build(
    top: ListenerKeys,
    named: IndexMap<String, ListenerKeys>,
    users: &UserList,
    default: SocketAddr,
) -> Result<Vec<ListenerConfig>, ConfigError> {
    if named.len() > MAX_LISTENERS {
        return Err(format!("there may be at most {MAX_LISTENERS} listeners")).under("listeners");
    }
    let has_top = named.is_empty() || top.listen.is_some() || top.advertise.is_some() || top.tls.is_some();
    let named = named.into_iter().map(|(name, keys)| keys.build(users, None).under(&name).under("listeners"));
    has_top.then(|| top.build(users, Some(default))).into_iter().chain(named).collect()
}

impl Config {
    /// Runs once the flags have had their say.
    pub(super) fn check_addresses(&self) -> anyhow::Result<()> {
        let kafka = self.listeners.iter().map(|each| (each.listen, &each.tls, each.anonymous.is_some()));
        let mut taken = Vec::new();
        for (address, tls, is_anonymous) in kafka.chain([(self.admin, &self.admin_tls, false)]) {
            ensure!(
                address.port() == 0 || !taken.contains(&address),
                "two of `listen`, `listeners` and `admin` are both {address}; give each a port of its own"
            );
            taken.push(address);
            let needs_certificate =
                tls.as_ref().is_some_and(|tls| tls.client_ca.is_some() && !tls.is_client_cert_optional);
            let authenticates = needs_certificate || !(self.users.0.is_empty() || is_anonymous);
            if !(authenticates || address.ip().to_canonical().is_loopback() || self.allow_unauthenticated) {
                bail!(
                    "{address} would let in clients from other machines without authentication. Require a login \
                     (`users`, and no `anonymous`) or a certificate (`client_ca`); or, on a network that you trust, \
                     set `allow_unauthenticated: true` or pass --allow-unauthenticated"
                );
            }
        }
        self.check_peer_address()
    }
}
