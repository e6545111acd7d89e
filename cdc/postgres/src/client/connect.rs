//! Opens connections to one host: TLS, then the password.

use std::io;
use std::sync::Arc;

use capture::tls::{CommonName, client_config};
use capture::{Host, SourceError, TlsMode};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::parameters::{APPLICATION_NAME, CHANNEL_BINDING, OPTIONS};
use super::settings::{AT_LOGIN, NEW_IN_14};
use super::{Client, Error, Frames, ServerError, Socket, channel_binding, identifier};
use crate::Options;
use crate::pgoutput::{Input, Malformed};
use crate::types::SESSION;

const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Queries,
    Replication,
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub options: Arc<Options>,
    pub host: Host,
}

impl Endpoint {
    pub async fn connect(&self, mode: Mode) -> Result<Client, SourceError> {
        let (tls_mode, files) = self.options.effective_tls()?;
        // As in libpq.
        let tls_mode = if tls_mode == TlsMode::Required && files.ca.is_some() { TlsMode::VerifyCa } else { tls_mode };
        let config = || client_config(tls_mode, &files, CommonName::HostNameOrAddress);
        let tls = (tls_mode != TlsMode::Disabled).then(config).transpose()?;
        let connect = async {
            let (socket, certificate) =
                self.socket(tls.map(|config| TlsConnector::from(Arc::new(config))), tls_mode).await?;
            let (reader, writer) = tokio::io::split(socket);
            let mut client = Client { frames: Frames::new(reader), writer };
            self.log_in(&mut client, mode, certificate).await.map(|()| client)
        };
        let limit = self.options.url.connect_timeout;
        let outcome = tokio::time::timeout(limit, connect).await.unwrap_or(Err(Error::Silent(limit)));
        outcome.map_err(|error| self.advise(&error))
    }

    /// With the server's certificate, if it has TLS.
    async fn socket(
        &self,
        tls: Option<TlsConnector>,
        mode: TlsMode,
    ) -> Result<(Box<dyn Socket>, Option<Vec<u8>>), Error> {
        let mut tcp = self.host.connect().await?;
        let Some(tls) = tls else { return Ok((Box::new(tcp), None)) };
        tcp.write_all(&TLS_REQUEST).await?;
        match tcp.read_u8().await? {
            b'S' => {
                let stream = tls.connect(self.host.server_name()?, tcp).await?;
                let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|it| it.to_vec());
                Ok((Box::new(stream), certificate))
            }
            b'N' if mode == TlsMode::Preferred => Ok((Box::new(tcp), None)),
            b'N' => Err(io::Error::new(io::ErrorKind::Unsupported, "the server has TLS switched off").into()),
            _ => Err(Malformed("something that is not PostgreSQL's protocol").into()),
        }
    }

    async fn log_in(&self, client: &mut Client, mode: Mode, certificate: Option<Vec<u8>>) -> Result<(), Error> {
        let url = &self.options.url;
        let binding = url.parameter(CHANNEL_BINDING);
        let certificate = certificate.filter(|_| binding != Some("disable"));
        let mut lacks_binding = binding == Some("require");
        let user = self.options.url.user.as_str();
        let password = self.options.url.password.reveal().as_bytes();
        // The start of the name tells a reader's connections from others'.
        let names = [self.options.source.client_name.as_str()].into_iter().chain(url.parameter(APPLICATION_NAME));
        let application_name = names.collect::<Vec<_>>().join(" ");
        let mut parameters = vec![
            ("user", user),
            ("database", self.options.url.database_or_user()),
            (APPLICATION_NAME, &application_name),
        ];
        // The server applies these before the settings that follow.
        parameters.extend(url.parameter(OPTIONS).map(|options| (OPTIONS, options)));
        parameters.extend(AT_LOGIN.iter().chain(SESSION));
        parameters.extend((mode == Mode::Replication).then_some(("replication", "database")));
        client.send(|out| frontend::startup_message(parameters, out)).await?;
        let mut scram = None;
        let mut major_version = 0;
        let mut is_unencoded = false;

        loop {
            let (tag, body) = client.frames.next().await?;
            let mut input = Input(&body);
            match (tag, if tag == b'R' { input.number()? } else { 0 }, scram.take()) {
                (b'E', ..) => return Err(Error::Server(ServerError::parse(&body))),
                (b'R', 0 | 3 | 5, None) | (b'Z', ..) if lacks_binding => return Err(Error::Unbound),
                (b'R', 3, None) => client.send(|out| frontend::password_message(password, out)).await?,
                (b'R', 5, None) => {
                    let hash = md5_hash(user.as_bytes(), password, input.array()?);
                    client.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (b'R', 10, None) => {
                    let (mechanism, binding) = channel_binding::choose(input.0, certificate.as_deref());
                    if lacks_binding && mechanism != SCRAM_SHA_256_PLUS {
                        return Err(Error::Unbound);
                    }
                    let first = scram.insert(ScramSha256::new(password, binding)).message();
                    client.send(|out| frontend::sasl_initial_response(mechanism, first, out)).await?;
                }
                (b'R', 11, Some(exchange)) => {
                    let exchange = scram.insert(answer_challenge(exchange, input.0.to_vec()).await?);
                    client.send(|out| frontend::sasl_response(exchange.message(), out)).await?;
                }
                (b'R', 12, Some(mut exchange)) => {
                    exchange.finish(input.0)?;
                    lacks_binding = false;
                }
                (b'Z', _, None) => return client.finish_settings(major_version, is_unencoded).await,
                (b'S', _, None) => match input.text()? {
                    "server_version" => {
                        let digits = input.text()?.split(|c: char| !c.is_ascii_digit()).next();
                        major_version = digits.and_then(|digits| digits.parse().ok()).unwrap_or(0);
                    }
                    "server_encoding" => is_unencoded = input.text()? == "SQL_ASCII",
                    _ => {}
                },
                (b'R', 0, None) => {}
                (b'S' | b'K' | b'N', _, exchange) => scram = exchange,
                _ => {
                    return Err(
                        Malformed("a request for a way to log in other than a password or a certificate").into()
                    );
                }
            }
        }
    }

    fn advise(&self, error: &Error) -> SourceError {
        let role = identifier(&self.options.url.user);
        let remedy = match (error, error.code()) {
            (Error::Server(refusal), Some("42704")) if refusal.message.contains(NEW_IN_14) => {
                return SourceError::environment(format!("{} is older than PostgreSQL 14", self.host), "upgrade it");
            }
            (Error::Unbound, _) => "use TLS and SCRAM, or remove `channel_binding=require` from the URL".to_owned(),
            (_, Some("28P01")) => {
                format!("check the user and the password, or CREATE ROLE {role} LOGIN REPLICATION PASSWORD '...'")
            }
            (_, Some("28000")) => "check the user, and that pg_hba.conf lets it in from this machine".to_owned(),
            (_, Some("3D000")) => "check the database's name in the URL".to_owned(),
            (_, Some("42501")) => {
                format!("ALTER ROLE {role} REPLICATION (on RDS, GRANT rds_replication TO {role}), and let it CONNECT")
            }
            (_, Some("53300")) => "raise max_wal_senders or max_connections, and restart the server".to_owned(),
            (Error::Io(error), _) if error.kind() == io::ErrorKind::Unsupported => {
                "switch TLS on in the server, or set `tls.mode: disabled`".to_owned()
            }
            (Error::Io(error), _) if error.kind() == io::ErrorKind::InvalidData => capture::TLS_REMEDY.to_owned(),
            _ if !error.is_unreachable() && error.code().is_some() => {
                "check the URL's parameters, and see the server's log".to_owned()
            }
            _ => "check the host and the port, and that the server is running".to_owned(),
        };
        SourceError::environment(format!("cannot connect to {}: {error}", self.host), remedy)
    }
}

/// The key takes thousands of rounds to derive. On an async thread that would hold up the renewal of the node's lease.
async fn answer_challenge(mut exchange: ScramSha256, challenge: Vec<u8>) -> io::Result<ScramSha256> {
    tokio::task::spawn_blocking(move || exchange.update(&challenge).map(|()| exchange)).await?
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use postgres_protocol::authentication::sasl::ChannelBinding;

    use super::*;

    #[test]
    fn a_key_is_not_derived_on_an_async_thread() {
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        let (release, held) = std::sync::mpsc::channel::<()>();
        runtime.spawn_blocking(move || held.recv());
        let exchange = ScramSha256::new(b"password", ChannelBinding::unsupported());
        let (_, nonce) = str::from_utf8(exchange.message()).unwrap().split_once("r=").unwrap();
        let challenge = format!("r={nonce},s=c2FsdA==,i=16").into_bytes();
        runtime.block_on(async {
            let mut answer = Box::pin(answer_challenge(exchange, challenge));
            assert!((&mut answer).now_or_never().is_none());
            drop(release);
            assert!(answer.await.unwrap().message().starts_with(b"c="));
        });
    }
}
