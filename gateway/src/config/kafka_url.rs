//! How to reach another Kafka: `kafka://[user[:password]@]host:port[,host:port]`, or `kafkas://` for TLS.

use change::Secret;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use wire::client::{ClientOptions, Login, Mechanism};

use super::{KAFKA_PORT, remote_address};
use crate::client_tls::ClientTls;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Sasl {
    Plain,
    #[serde(rename = "scram-sha-256")]
    #[value(name = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512")]
    #[value(name = "scram-sha-512")]
    ScramSha512,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteKafka {
    brokers: Vec<String>,
    tls: Option<ClientTls>,
    pub login: Option<(String, Secret)>,
    pub sasl: Option<Sasl>,
}

impl RemoteKafka {
    /// The scheme may be left out. No error quotes the URL.
    pub fn parse(
        url: &str,
        password: Option<Secret>,
        tls: Option<ClientTls>,
        sasl: Option<Sasl>,
    ) -> Result<Self, String> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("kafka", url.trim()));
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "kafka" | "plaintext" | "sasl_plaintext" => tls,
            "kafkas" | "ssl" | "sasl_ssl" => Some(tls.unwrap_or_default()),
            _ => return Err("expected kafka://host:9092, or kafkas:// for TLS".to_owned()),
        };
        let (login, hosts) = rest.rsplit_once('@').map_or((None, rest), |(login, hosts)| (Some(login), hosts));
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = match (login.map(|login| login.split_once(':').ok_or(login)), password) {
            (Some(Ok((user, password))), None) => Some((decoded(user), Secret::new(decoded(password)))),
            (Some(Err(user)), Some(password)) => Some((decoded(user), password)),
            (None, None) if sasl.is_none() => None,
            _ => return Err("a login has a user, as in kafka://user@host:9092, and one password".to_owned()),
        };
        let brokers = hosts.trim_end_matches('/').split(',').map(|host| remote_address(host, KAFKA_PORT));
        Ok(Self { brokers: brokers.collect::<Result<_, _>>()?, tls, login, sasl })
    }

    /// For messages.
    pub fn addresses(&self) -> String {
        self.brokers.join(",")
    }

    /// Reads the files of its certificates.
    pub fn client_options(&self) -> anyhow::Result<ClientOptions> {
        let mechanism = self.sasl.map(|sasl| match sasl {
            Sasl::Plain => Mechanism::Plain,
            Sasl::ScramSha256 => Mechanism::ScramSha256,
            Sasl::ScramSha512 => Mechanism::ScramSha512,
        });
        let login = self.login.clone().map(|(user, password)| Login {
            user,
            password: password.reveal().to_owned(),
            mechanism,
        });
        let tls = self.tls.as_ref().map(ClientTls::load).transpose()?.map(Into::into);
        Ok(ClientOptions { brokers: self.brokers.clone(), tls, login, stays_on_first: false })
    }
}
