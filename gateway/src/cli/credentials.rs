//! How a command proves who it is to a gateway, and checks the gateway's certificate.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use rustls::ClientConfig;
use wire::client::{Client, ClientError, ClientOptions, Login, Mechanism, RemoteTopic};

use crate::client_tls::ClientTls;
use crate::config::{KAFKA_PORT, remote_address};

/// There is no flag for it, because a command line is visible to the machine's other users.
const PASSWORD_VARIABLE: &str = "LOGWEIR_PASSWORD";
const TOKEN_VARIABLE: &str = "LOGWEIR_TOKEN";
pub(super) const DEFAULT_BROKER: &str = "127.0.0.1:9092";
pub(super) const HOW_TO_LOG_IN: &str = "pass --user, with the password in LOGWEIR_PASSWORD, or set LOGWEIR_TOKEN";

#[derive(Clone, Debug, Default, clap::Args)]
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
    /// A user that is named comes before a token.
    pub(super) fn login(&self) -> anyhow::Result<Option<Login>> {
        let Some(user) = self.user.clone() else {
            let token = std::env::var(TOKEN_VARIABLE)
                .ok()
                .map(|token| token.trim().to_owned())
                .filter(|token| !token.is_empty());
            return Ok(token.map(|password| Login {
                user: String::new(),
                password,
                mechanism: Some(Mechanism::OAuthBearer),
            }));
        };
        let password = std::env::var(PASSWORD_VARIABLE).ok();
        let password = password.with_context(|| format!("--user needs its password in {PASSWORD_VARIABLE}"))?;
        Ok(Some(Login { user, password, mechanism: None }))
    }

    /// A Kafka client of the gateway, and the topics that it sees there.
    pub(super) async fn connect_to_broker(&self, address: &str) -> anyhow::Result<(Client, Vec<RemoteTopic>)> {
        let client = Client::new(ClientOptions {
            brokers: vec![remote_address(address, KAFKA_PORT).map_err(|message| anyhow!("--broker: {message}"))?],
            tls: self.wants_tls().then(|| self.tls().map(Into::into)).transpose()?,
            login: self.login()?,
            stays_on_first: true,
        });
        match client.topics().await {
            Ok(topics) => Ok((client, topics)),
            Err(error @ ClientError::Login { .. }) => Err(error.into()),
            Err(error) => Err(anyhow!(
                "no gateway answers at {address} ({error}); start one, or give its address with --broker. For TLS pass \
                 --tls-ca, and to log in {HOW_TO_LOG_IN}"
            )),
        }
    }

    pub(super) fn wants_tls(&self) -> bool {
        self.tls || self.tls_ca.is_some() || self.tls_cert.is_some()
    }

    pub(super) fn tls(&self) -> anyhow::Result<ClientConfig> {
        ClientTls { ca: self.tls_ca.clone(), identity: self.tls_cert.clone().zip(self.tls_key.clone()) }.load()
    }
}
