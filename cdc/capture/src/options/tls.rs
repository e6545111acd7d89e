//! TLS to a database.

use std::path::PathBuf;

use change::schema::with_aliases;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Connector, DatabaseUrl, Options, SourceError};

pub const TLS_REMEDY: &str =
    "set `tls.ca` to the authority that signed the server's certificate, and use a host name that the certificate has";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsOptions {
    /// Default: the URL's `ssl-mode`, else `verify-ca` with `ca`, else `preferred`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<TlsMode>,
    /// A PEM file of the authorities to trust, or `system` for those of the operating system.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<PathBuf>,
    /// A PEM file of a client certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cert: Option<PathBuf>,
    /// A PEM file of its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<PathBuf>,
}

impl TlsOptions {
    pub fn trusts_system(&self) -> bool {
        self.ca.as_ref().is_some_and(|ca| ca.as_os_str() == "system")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(transform = with_aliases::<Self>)]
pub enum TlsMode {
    #[serde(alias = "disable")]
    Disabled,
    #[serde(alias = "prefer", alias = "allow")]
    Preferred,
    #[serde(alias = "require")]
    Required,
    VerifyCa,
    #[serde(alias = "verify-full")]
    VerifyIdentity,
}

impl<C: Connector<Url = DatabaseUrl>> Options<C> {
    /// The TLS mode and files, from the `tls` settings or else the URL.
    pub fn effective_tls(&self) -> Result<(TlsMode, TlsOptions), SourceError> {
        let given = self.source.reading.tls.clone();
        let in_url = self.url.tls.clone();
        let files = TlsOptions {
            mode: given.mode.or(in_url.mode),
            ca: given.ca.or(in_url.ca),
            cert: given.cert.or(in_url.cert),
            key: given.key.or(in_url.key),
        };
        let TlsOptions { ca, cert, key, .. } = &files;
        for path in ca.iter().filter(|_| !files.trusts_system()).chain(cert).chain(key) {
            if let Err(error) = std::fs::File::open(path) {
                let cause = format!("{} cannot be read: {error}", path.display());
                return Err(SourceError::environment(cause, "correct the `tls` settings"));
            }
        }
        if cert.is_some() != key.is_some() {
            let remedy = "set both `tls.cert` and `tls.key`";
            return Err(SourceError::environment("a client certificate needs its key", remedy));
        }
        let mode = match files.mode {
            None | Some(TlsMode::VerifyIdentity) if files.trusts_system() => TlsMode::VerifyIdentity,
            Some(_) if files.trusts_system() => {
                let cause = "the system's authorities sign for anyone, so the server's name must be checked too";
                return Err(SourceError::environment(cause, "set `tls.mode` to `verify-identity`, or leave it out"));
            }
            Some(mode) => mode,
            None if ca.is_some() => TlsMode::VerifyCa,
            None => TlsMode::Preferred,
        };
        Ok((mode, files))
    }
}
