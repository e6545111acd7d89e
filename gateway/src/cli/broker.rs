//! A broker that a command reads whole topics from. Each error names it.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use change::Secret;
use ids::Offset;
use kafka_protocol::ResponseError;
use wire::client::{Client, ClientError, Fetched, RemoteTopic};

use crate::client_tls::ClientTls;
use crate::config::{RemoteKafka, Sasl};

/// There is no flag for it, because a command line is visible to the machine's other users.
const PASSWORD_VARIABLE: &str = "LOGWEIR_OLD_PASSWORD";
/// Enough for a broker to restart, or for another to take its partitions.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const FETCH_WAIT: Duration = Duration::from_millis(500);

// The address is checked later, because clap repeats a value that it refuses.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The old Kafka")]
pub struct OldBroker {
    /// Its brokers, as host:port[,host:port]; kafkas://host:port for TLS
    #[arg(long, value_name = "BROKER")]
    old: Secret,
    /// The user to log in as; the password is read from LOGWEIR_OLD_PASSWORD
    #[arg(long, value_name = "NAME")]
    old_user: Option<String>,
    /// How to log in [default: the best that the broker offers]
    #[arg(long, value_name = "MECHANISM", ignore_case = true)]
    old_sasl: Option<Sasl>,
    /// Connect with TLS, trusting the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    old_tls_ca: Option<PathBuf>,
    /// Connect with TLS, and show this client certificate
    #[arg(long, value_name = "FILE", requires = "old_tls_key")]
    old_tls_cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "old_tls_cert")]
    old_tls_key: Option<PathBuf>,
}

pub(super) struct Broker {
    client: Client,
    /// As it begins a sentence.
    pub name: String,
    /// As they were when the command began.
    pub topics: Vec<RemoteTopic>,
}

impl OldBroker {
    pub(super) async fn connect(&self) -> anyhow::Result<Broker> {
        let identity = self.old_tls_cert.clone().zip(self.old_tls_key.clone());
        let tls = Some(ClientTls { ca: self.old_tls_ca.clone(), identity }).filter(|tls| *tls != ClientTls::default());
        let mut remote =
            RemoteKafka::parse(self.old.reveal(), None, tls, None).map_err(|cause| anyhow!("--old: {cause}"))?;
        if let Some(user) = &self.old_user {
            let password = std::env::var(PASSWORD_VARIABLE).ok().map(Secret::new);
            remote.login = Some((
                user.clone(),
                password.with_context(|| format!("--old-user needs its password in {PASSWORD_VARIABLE}"))?,
            ));
        }
        remote.sasl = self.old_sasl;
        let name = format!("the old broker {}", remote.addresses());
        let client = Client::new(remote.client_options()?);
        let topics = client.topics().await.map_err(|error| match error {
            ClientError::Login { .. } => {
                anyhow!("{name} cannot be used: {error}; check --old-user, --old-sasl and {PASSWORD_VARIABLE}")
            }
            _ => anyhow!(
                "{name} cannot be used: {error}; check --old. For TLS pass --old-tls-ca, and to log in --old-user"
            ),
        })?;
        Ok(Broker { client, name, topics })
    }
}

impl Broker {
    pub fn new(client: Client, name: String, topics: Vec<RemoteTopic>) -> Self {
        Self { client, name, topics }
    }

    pub fn topic(&self, name: &str) -> Option<&RemoteTopic> {
        self.topics.iter().find(|topic| topic.name == name)
    }

    /// Asks again while the failure is one that passes.
    pub async fn ask<T>(&self, call: impl AsyncFn(&Client) -> Result<T, ClientError>) -> anyhow::Result<T> {
        let started = Instant::now();
        loop {
            match call(&self.client).await {
                Err(error) if error.is_passing() && started.elapsed() < PATIENCE => {
                    tokio::time::sleep(RETRY_PAUSE).await
                }
                Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                    let cause =
                        format!("{} has trimmed its history while that was read; run the command again", self.name);
                    return Err(anyhow::Error::new(error).context(cause));
                }
                outcome => return outcome.with_context(|| format!("cannot read from {}", self.name)),
            }
        }
    }

    /// `None` if the broker has no such call, or does not allow it to this user.
    pub async fn ask_if_able<T>(
        &self,
        call: impl AsyncFn(&Client) -> Result<T, ClientError>,
    ) -> anyhow::Result<Option<T>> {
        self.ask(async |client| match call(client).await {
            Err(
                ClientError::Unsupported { .. }
                | ClientError::Refused {
                    error: ResponseError::TopicAuthorizationFailed | ResponseError::GroupAuthorizationFailed,
                    ..
                },
            ) => Ok(None),
            outcome => outcome.map(Some),
        })
        .await
    }

    /// Of each partition.
    pub async fn offsets(&self, topic: &RemoteTopic) -> anyhow::Result<Vec<Range<Offset>>> {
        let mut all = Vec::new();
        for partition in 0..topic.partition_count() {
            all.push(self.ask(async |client| client.offsets(&topic.name, partition).await).await?);
        }
        Ok(all)
    }

    /// The first records of `rest`, which it takes off that. `None` once it is empty.
    pub async fn read(&self, topic: &str, partition: u32, rest: &mut Range<Offset>) -> anyhow::Result<Option<Fetched>> {
        let started = Instant::now();
        while !rest.is_empty() {
            let fetched =
                self.ask(async |client| client.fetch(topic, partition, rest.clone(), FETCH_WAIT).await).await?;
            if fetched.next > rest.start {
                rest.start = fetched.next;
                return Ok(Some(fetched));
            }
            let Range { start, end } = rest;
            ensure!(
                started.elapsed() < PATIENCE,
                "{} sends nothing from offset {start} of partition {partition} of {topic}, which it says ends at {end}",
                self.name
            );
        }
        Ok(None)
    }
}
