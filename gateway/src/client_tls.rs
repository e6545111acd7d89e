//! TLS for the connections that logweir opens to a gateway or a coordinator.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use rustls::ClientConfig;
use rustls_platform_verifier::BuilderVerifierExt;
use wire::PemFile;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientTls {
    /// Without it, the system's authorities are trusted.
    pub ca: Option<PathBuf>,
    /// A certificate to show, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl ClientTls {
    /// Reads the files as they are now.
    pub fn load(&self) -> anyhow::Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(Arc::new(wire::crypto_provider()));
        let builder = builder.with_safe_default_protocol_versions()?;
        let builder = match &self.ca {
            Some(path) => builder.with_root_certificates(PemFile::read(path)?.authorities()?),
            None => builder.with_platform_verifier().context("the system trusts no authority; name a CA file")?,
        };
        Ok(match &self.identity {
            Some((cert, key)) => {
                builder.with_client_auth_cert(PemFile::read(cert)?.certificates()?, PemFile::read(key)?.key()?)?
            }
            None => builder.with_no_client_auth(),
        })
    }
}
