//! The keys of the sinks.

use std::path::PathBuf;

use change::{Secret, SecretUrl};
use indexmap::IndexMap;
use reqwest::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;
use wire::{Codec, is_topic_name};

use super::compression::Compression;
use super::error::{ConfigError, Under};
use super::kafka_url::{RemoteKafka, Sasl};

use super::{TopicSet, is_name_char, quantity};
use crate::client_tls::ClientTls;

pub(super) const MAX_SINKS: usize = 1_000;
/// With a sink's name after it, the consumer group that holds its progress.
pub const SINK_GROUP_PREFIX: &str = "sink.";
const BATCH_RECORDS: u32 = 500;
const MAX_BATCH_RECORDS: u32 = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct SinkConfig {
    pub name: String,
    pub topics: TopicSet,
    pub target: SinkTarget,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SinkTarget {
    Kafka(KafkaTarget),
    Http(HttpTarget),
}

#[derive(Clone, Debug, PartialEq)]
pub struct KafkaTarget {
    pub cluster: RemoteKafka,
    pub topic_prefix: String,
    pub compression: Option<Codec>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpTarget {
    /// Its path may be a secret too.
    pub url: Secret,
    /// The scheme, the host and the port, for messages.
    pub origin: String,
    pub tls: ClientTls,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub secret: Option<Secret>,
    pub batch_records: usize,
    pub dead_letter: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["from", "url"]))]
pub(super) struct SinkKeys {
    /// Topics and views, by name or by pattern.
    from: Vec<String>,
    /// As kafka://host:9092, kafkas://user@host:9093 or https://host/path.
    url: Option<SecretUrl>,
    /// The certificates. For Kafka it also turns TLS on.
    tls: Option<ClientTlsKeys>,
    /// Kafka only. The password, if the URL has none.
    password: Option<Secret>,
    /// Kafka only. Default: the best that the broker offers.
    sasl: Option<Sasl>,
    /// Kafka only. What precedes the topics' names there.
    topic_prefix: Option<String>,
    /// Kafka only. Default: none.
    compression: Option<Compression>,
    /// HTTP only. Sent with each request.
    headers: IndexMap<String, Secret>,
    /// HTTP only. Signs each request.
    secret: Option<Secret>,
    /// HTTP only. The most records in a request. Default: 500.
    #[schemars(range(min = 1, max = MAX_BATCH_RECORDS))]
    batch_records: Option<u32>,
    /// HTTP only. The topic for batches that are refused. Default: the sink stops.
    dead_letter: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClientTlsKeys {
    /// A PEM file of the authorities to trust. Default: the system's.
    ca: Option<PathBuf>,
    /// A client certificate.
    cert: Option<PathBuf>,
    /// Its key.
    key: Option<PathBuf>,
}

impl SinkConfig {
    pub fn group(&self) -> String {
        format!("{SINK_GROUP_PREFIX}{}", self.name)
    }

    pub fn has_patterns(&self) -> bool {
        !self.topics.patterns.is_empty()
    }

    /// No pattern means its own dead letters, which would come round for ever.
    pub fn takes(&self, topic: &str) -> bool {
        let is_dead_letter =
            matches!(&self.target, SinkTarget::Http(http) if http.dead_letter.as_deref() == Some(topic));
        !is_dead_letter && self.topics.contains(topic)
    }

    /// Where it sends to, without any secret.
    pub fn destination(&self) -> String {
        match &self.target {
            SinkTarget::Kafka(kafka) => format!("kafka://{}", kafka.cluster.addresses()),
            SinkTarget::Http(http) => http.origin.clone(),
        }
    }
}

/// An error is under the name of a sink.
pub(super) fn build(sinks: IndexMap<String, SinkKeys>) -> Result<Vec<SinkConfig>, ConfigError> {
    if sinks.len() > MAX_SINKS {
        return Err(format!("there may be at most {MAX_SINKS} sinks").into());
    }
    sinks.into_iter().map(|(name, keys)| keys.build(&name).under(&name)).collect()
}

impl SinkKeys {
    fn build(mut self, name: &str) -> Result<SinkConfig, ConfigError> {
        if !is_topic_name(name) {
            return Err("a sink's name has ASCII letters, digits, `_`, `-` and `.`".into());
        }
        if self.from.is_empty() {
            return Err("the key `from` is missing; name topics, as in `from: [shop.app.orders]`".into());
        }
        let topics = TopicSet::parse(std::mem::take(&mut self.from)).under("from")?;
        if self.dead_letter.as_ref().is_some_and(|topic| !is_topic_name(topic) || topics.names.contains(topic)) {
            return Err("expected the name of a topic that the sink does not read").under("dead_letter");
        }
        let url =
            self.url.take().ok_or("the key `url` is missing; give it as kafka://host:9092 or https://host/path")?;
        let tls = self.tls.take().map(ClientTlsKeys::build).transpose().under("tls")?;
        let scheme = url.reveal().trim().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let target = match scheme.as_deref() {
            Some("kafka" | "kafkas") => SinkTarget::Kafka(self.kafka(url.reveal(), tls)?),
            Some("http" | "https") => SinkTarget::Http(self.http(url.reveal(), tls)?),
            _ => return Err("expected a URL with kafka://, kafkas://, http:// or https://").under("url"),
        };
        Ok(SinkConfig { name: name.to_owned(), topics, target })
    }

    fn kafka(self, url: &str, tls: Option<ClientTls>) -> Result<KafkaTarget, ConfigError> {
        refuse(
            "HTTP",
            [
                ("headers", !self.headers.is_empty()),
                ("secret", self.secret.is_some()),
                ("batch_records", self.batch_records.is_some()),
                ("dead_letter", self.dead_letter.is_some()),
            ],
        )?;
        let topic_prefix = self.topic_prefix.unwrap_or_default();
        if !topic_prefix.chars().all(is_name_char) {
            return Err("a topic's name has ASCII letters, digits, `_`, `-` and `.`").under("topic_prefix");
        }
        let cluster = RemoteKafka::parse(url, self.password, tls, self.sasl).under("url")?;
        Ok(KafkaTarget { cluster, topic_prefix, compression: self.compression.and_then(Compression::codec) })
    }

    fn http(self, url: &str, tls: Option<ClientTls>) -> Result<HttpTarget, ConfigError> {
        refuse(
            "Kafka",
            [
                ("password", self.password.is_some()),
                ("sasl", self.sasl.is_some()),
                ("topic_prefix", self.topic_prefix.is_some()),
                ("compression", self.compression.is_some()),
            ],
        )?;
        let parsed = Url::parse(url.trim()).map_err(|error| format!("this is no URL: {error}")).under("url")?;
        if tls.is_some() && parsed.scheme() == "http" {
            return Err("the URL has no TLS; write https://").under("tls");
        }
        let header = |(name, value): (&String, &Secret)| {
            let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.reveal()).ok());
            let (name, mut value) = parsed.ok_or("a header's name is one word, and its value one line").under(name)?;
            value.set_sensitive(true);
            Ok::<_, ConfigError>((name, value))
        };
        if self.secret.as_ref().is_some_and(Secret::is_empty) {
            return Err("anyone can sign with an empty secret; give one, or remove the key").under("secret");
        }
        let batch_records = quantity::number(self.batch_records, 1..=MAX_BATCH_RECORDS).under("batch_records")?;
        Ok(HttpTarget {
            url: Secret::new(parsed.as_str()),
            origin: parsed.origin().ascii_serialization(),
            tls: tls.unwrap_or_default(),
            headers: self.headers.iter().map(header).collect::<Result<_, _>>().under("headers")?,
            secret: self.secret,
            batch_records: batch_records.unwrap_or(BATCH_RECORDS) as usize,
            dead_letter: self.dead_letter,
        })
    }
}

fn refuse(kind: &str, keys: [(&str, bool); 4]) -> Result<(), ConfigError> {
    match keys.into_iter().find(|(_, is_given)| *is_given) {
        Some((key, _)) => Err(format!("this key is only for a sink to {kind}; remove it")).under(key),
        None => Ok(()),
    }
}

impl ClientTlsKeys {
    pub fn build(self) -> Result<ClientTls, &'static str> {
        if self.cert.is_some() != self.key.is_some() {
            return Err("a client certificate needs both `cert` and `key`");
        }
        Ok(ClientTls { ca: self.ca, identity: self.cert.zip(self.key) })
    }
}
