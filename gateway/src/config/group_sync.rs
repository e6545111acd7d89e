//! `group_sync`: the other deployment whose groups are kept in step here.

use std::time::Duration;

use change::{Secret, SecretUrl};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::address::admin_url;
use super::error::{ConfigError, Under};
use super::quantity::{self, Span};
use super::sinks::ClientTlsKeys;
use crate::client_tls::ClientTls;

pub const SYNC_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct GroupSyncConfig {
    pub from: Url,
    pub login: Option<(String, Secret)>,
    pub tls: ClientTls,
    pub every: Duration,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GroupSyncKeys {
    /// The other deployment's `admin` address.
    from: SecretUrl,
    /// Whom to log in as there.
    user: Option<String>,
    /// That user's password.
    password: Option<Secret>,
    /// The certificates. It also turns TLS on.
    tls: Option<ClientTlsKeys>,
    /// The pause between rounds. Default: 2s.
    every: Option<Span>,
}

impl GroupSyncKeys {
    pub fn build(self) -> Result<GroupSyncConfig, ConfigError> {
        if self.user.is_some() != self.password.is_some() {
            return Err("give both `user` and `password`, or neither".into());
        }
        let every =
            quantity::span(self.every, Duration::from_millis(100)..=Duration::from_secs(3600)).under("every")?;
        Ok(GroupSyncConfig {
            from: admin_url(self.from.reveal(), self.tls.is_some()).under("from")?,
            login: self.user.zip(self.password),
            tls: self.tls.map(ClientTlsKeys::build).transpose().under("tls")?.unwrap_or_default(),
            every: every.unwrap_or(SYNC_EVERY),
        })
    }
}
