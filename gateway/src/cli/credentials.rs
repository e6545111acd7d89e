//! How a command proves who it is to a gateway, and checks the gateway's certificate.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use rustls::ClientConfig;
use rustls_platform_verifier::BuilderVerifierExt;
use wire::PemFile;

/// There is no flag for it, because a command line is visible to the machine's other users.
const PASSWORD_VARIABLE: &str = "LOGWEIR_PASSWORD";
pub(super) const HOW_TO_LOG_IN: &str = "pass --user, with the password in LOGWEIR_PASSWORD";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Credentials")]
pub struct Credentials {
    /// The user to log in as; the password is read from LOGWEIR_PASSWORD
    #[arg(long, value_name = "NAME", env = "LOGWEIR_USER")]
    user: Option<String>,
    /// Connect with TLS, trusting the system's authorities
    #[arg(long)]
    tls: bool,
    /// Connect with TLS, trusting the authorities in this PEM file
    #[arg(long, value_name = "FILE", env = "LOGWEIR_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// Connect with TLS, and show this client certificate
    #[arg(long, value_name = "FILE", env = "LOGWEIR_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", env = "LOGWEIR_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Credentials {
    /// The user's name and password.
    pub(super) fn login(&self) -> anyhow::Result<Option<(String, String)>> {
        let Some(user) = self.user.clone() else { return Ok(None) };
        let password = std::env::var(PASSWORD_VARIABLE).ok();
        Ok(Some((user, password.with_context(|| format!("--user needs its password in {PASSWORD_VARIABLE}"))?)))
    }

    pub(super) fn wants_tls(&self) -> bool {
        self.tls || self.tls_ca.is_some() || self.tls_cert.is_some()
    }

    pub(super) fn tls(&self) -> anyhow::Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(Arc::new(wire::crypto_provider()));
        let builder = builder.with_safe_default_protocol_versions()?;
        let builder = match &self.tls_ca {
            Some(path) => builder.with_root_certificates(PemFile::read(path)?.authorities()?),
            None => builder.with_platform_verifier().context("the system trusts no authority; pass --tls-ca")?,
        };
        Ok(match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((cert, key)) => {
                builder.with_client_auth_cert(PemFile::read(cert)?.certificates()?, PemFile::read(key)?.key()?)?
            }
            None => builder.with_no_client_auth(),
        })
    }
}
