//! Opens connections to one host.

use std::time::Duration;

use capture::{Host, SourceError, TlsMode, TlsOptions};
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, Error, Opts, OptsBuilder, SslOpts};

use super::{errors, session};
use crate::Options;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// The largest event or row that a server can send.
const PACKET_MAX_BYTES: usize = 1 << 30;

/// A host, with the TLS choice that worked on it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub host: Host,
    opts: Opts,
}

impl Endpoint {
    pub async fn open(options: &Options, host: &Host) -> Result<(Self, Conn), SourceError> {
        let (mode, tls) = tls(options)?;
        let opts = OptsBuilder::default()
            .ip_or_hostname(&host.name)
            .tcp_port(host.port)
            .user(Some(&options.url.user))
            .pass(Some(options.url.password.reveal()))
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE))
            // Without these two the driver would query them, under the server's limits.
            .max_allowed_packet(Some(PACKET_MAX_BYTES))
            .wait_timeout(Some(session::IDLE_MAX_SECONDS))
            .connect_attribute("program_name", "logweir");
        let mut endpoint = Self { host: host.clone(), opts: opts.clone().ssl_opts(tls).into() };
        let mut conn = endpoint.try_connect().await;
        if mode == TlsMode::Preferred && matches!(conn, Err(Error::Driver(DriverError::NoClientSslFlagFromServer))) {
            endpoint.opts = opts.into();
            conn = endpoint.try_connect().await;
        }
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
            let mut conn = Conn::new(self.opts.clone()).await?;
            conn.query_drop(session::PIN).await?;
            Ok(conn)
        };
        let timed_out = || std::io::Error::new(std::io::ErrorKind::TimedOut, "no answer in 10 s").into();
        tokio::time::timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|_| Err(timed_out()))
    }
}

fn tls(options: &Options) -> Result<(TlsMode, Option<SslOpts>), SourceError> {
    let (mode, TlsOptions { ca, cert, key, .. }) = options.effective_tls()?;
    let identity = cert.zip(key).map(|(cert, key)| ClientIdentity::new(cert.into(), key.into()));
    let tls = SslOpts::default()
        .with_client_identity(identity)
        .with_disable_built_in_roots(ca.is_some())
        .with_root_certs(ca.into_iter().map(Into::into).collect());
    let tls = match mode {
        TlsMode::Disabled => None,
        TlsMode::Preferred | TlsMode::Required => Some(tls.with_danger_accept_invalid_certs(true)),
        // The driver forgives a wrong name only if the error's text holds this word. rustls no longer uses the word,
        // but it does quote the name that was asked for. The chain is verified before the name.
        TlsMode::VerifyCa => Some(
            tls.with_danger_skip_domain_validation(true).with_danger_tls_hostname_override(Some("NotValidForName")),
        ),
        TlsMode::VerifyIdentity => Some(tls),
    };
    Ok((mode, tls))
}
