//! Opens connections to one host.

use std::sync::Arc;
use std::time::Duration;

use capture::tls::{CommonName, client_config};
use capture::{Host, SourceError, TlsMode, TlsOptions};
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, Error, Opts, OptsBuilder, SslOpts};
use rustls::ClientConfig;

use super::{errors, relay, session};
use crate::Options;

/// The largest event or row that a server can send.
const PACKET_MAX_BYTES: usize = 1 << 30;

/// A host, with the TLS choice that worked on it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub host: Host,
    opts: Opts,
    /// Set if the driver's own TLS does not do for this server.
    relayed_tls: Option<Arc<ClientConfig>>,
    timeout: Duration,
}

impl Endpoint {
    pub async fn open(options: &Options, host: &Host) -> Result<(Self, Conn), SourceError> {
        let (mode, files) = options.effective_tls()?;
        let opts = OptsBuilder::default()
            .ip_or_hostname(&host.name)
            .tcp_port(host.port)
            .user(Some(&options.url.user))
            .pass(Some(options.url.password.reveal()))
            .prefer_socket(false)
            .tcp_keepalive(Some(Host::KEEPALIVE))
            // Without these two the driver would query them, under the server's limits.
            .max_allowed_packet(Some(PACKET_MAX_BYTES))
            .wait_timeout(Some(session::IDLE_MAX_SECONDS))
            // IAM and LDAP need the password itself, which only a server that has proved who it is may get.
            .enable_cleartext_plugin(matches!(mode, TlsMode::VerifyCa | TlsMode::VerifyIdentity))
            .connect_attribute("program_name", "logweir");
        let timeout = options.url.connect_timeout;
        let with_tls = opts.clone().ssl_opts(drivers_tls(mode, files.clone())).into();
        let mut endpoint = Self { host: host.clone(), opts: with_tls, relayed_tls: None, timeout };
        let first = if files.trusts_system() { None } else { Some(endpoint.try_connect().await) };
        let conn = match first {
            Some(Err(Error::Driver(DriverError::NoClientSslFlagFromServer))) if mode == TlsMode::Preferred => {
                endpoint.opts = opts.into();
                endpoint.try_connect().await
            }
            Some(outcome) if mode == TlsMode::Disabled || !outcome.as_ref().is_err_and(errors::is_tls) => outcome,
            _ => {
                endpoint.opts = opts.into();
                endpoint.relayed_tls = Some(Arc::new(client_config(mode, &files, CommonName::HostName)?));
                endpoint.try_connect().await
            }
        };
        let conn = conn.map_err(|error| errors::connecting(&error, &options.url.user, host))?;
        Ok((endpoint, conn))
    }

    pub async fn connect(&self) -> Result<Conn, SourceError> {
        self.try_connect().await.map_err(|error| errors::connecting(&error, self.user(), &self.host))
    }

    pub fn user(&self) -> &str {
        self.opts.user().unwrap_or_default()
    }

    async fn try_connect(&self) -> Result<Conn, Error> {
        let connect = async {
            let mut conn = match &self.relayed_tls {
                Some(tls) => relay::connect(self.opts.clone(), &self.host, tls.clone()).await?,
                None => Conn::new(self.opts.clone()).await?,
            };
            conn.query_drop(session::PIN).await?;
            Ok(conn)
        };
        let timed_out = || {
            std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no answer in {} s", self.timeout.as_secs()))
                .into()
        };
        tokio::time::timeout(self.timeout, connect).await.unwrap_or_else(|_| Err(timed_out()))
    }
}

fn drivers_tls(mode: TlsMode, TlsOptions { ca, cert, key, .. }: TlsOptions) -> Option<SslOpts> {
    let identity = cert.zip(key).map(|(cert, key)| ClientIdentity::new(cert.into(), key.into()));
    let tls = SslOpts::default()
        .with_client_identity(identity)
        .with_disable_built_in_roots(ca.is_some())
        .with_root_certs(ca.into_iter().map(Into::into).collect());
    match mode {
        TlsMode::Disabled => None,
        TlsMode::Preferred | TlsMode::Required => Some(tls.with_danger_accept_invalid_certs(true)),
        // The driver forgives a wrong name only if the error's text holds this word. rustls no longer uses the word,
        // but it does quote the name that was asked for. The chain is verified before the name.
        TlsMode::VerifyCa => Some(
            tls.with_danger_skip_domain_validation(true).with_danger_tls_hostname_override(Some("NotValidForName")),
        ),
        TlsMode::VerifyIdentity => Some(tls),
    }
}
