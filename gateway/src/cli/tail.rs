//! `logweir tail`: prints a topic's events, as a small Kafka client of the broker.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::BufMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, MetadataRequest, TopicName};
use kafka_protocol::records::{Record, RecordBatchDecoder};
use tokio::time::sleep;

use super::credentials::{Credentials, HOW_TO_LOG_IN};
use super::kafka_client::{Client, Connector, LoginRefused};

/// The last versions whose headers have no tagged fields.
const METADATA_VERSION: i16 = 8;
const LIST_OFFSETS_VERSION: i16 = 5;
const FETCH_VERSION: i16 = 11;
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
const FETCH_WAIT_MS: i32 = 5000;
const PARTITION_FETCH_BYTES: i32 = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The topic, such as shop.app.orders
    topic: String,
    /// The gateway's Kafka address
    #[arg(short, long, alias = "listen", value_name = "ADDR", default_value = "127.0.0.1:9092")]
    broker: String,
    /// Start at the oldest event instead of waiting for new ones
    #[arg(long)]
    from_beginning: bool,
    /// Stop after this many events
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Print each event's key and a tab before it
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    credentials: Credentials,
}

/// Prints one event a line, and `null` for a tombstone. It goes on where it was when the gateway restarts.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let explain =
        |error: anyhow::Error, cause: String| if error.is::<LoginRefused>() { error } else { error.context(cause) };
    let connector = Connector::new(&args.broker, &args.credentials)?;
    let absent = format!("no gateway answers at {}; start one, or give its address with --broker", args.broker);
    let mut client = connector.connect().await.map_err(|error| explain(error, absent))?;
    let topics = client.call(&MetadataRequest::default().with_topics(None), METADATA_VERSION).await;
    let unanswered =
        || format!("no gateway answers at {}; for TLS pass --tls-ca, and to log in {HOW_TO_LOG_IN}", args.broker);
    let topics = topics.with_context(unanswered)?.topics;
    let topics: Vec<_> = topics.iter().filter_map(|each| Some((each.name.as_ref()?, each.partitions.len()))).collect();
    let Some(&(topic, partitions)) = topics.iter().find(|(name, _)| name.as_str() == args.topic) else {
        let likeness = |name: &str| (name.contains(&args.topic), -(strsim::levenshtein(name, &args.topic) as i64));
        match topics.iter().map(|(name, _)| name.as_str()).max_by_key(|name| likeness(name)) {
            Some(nearest) => bail!("there is no topic {}; did you mean {nearest}?", args.topic),
            None => bail!("there is no topic {}: the gateway has none yet; see `logweir status`", args.topic),
        }
    };
    let start = if args.from_beginning { EARLIEST } else { LATEST };
    let mut tail = Tail { topic: topic.clone(), offsets: vec![start; partitions], left: args.count, args };
    let mut connection = Ok(client);
    let mut is_waiting = false;
    while tail.left != Some(0) {
        let step = match &mut connection {
            Ok(client) => tail.step(client).await,
            Err(error) => Err(Interruption::Retry(format!("{error:#}"))),
        };
        match step {
            Ok(()) => is_waiting = false,
            Err(Interruption::Retry(cause)) => {
                if !std::mem::replace(&mut is_waiting, true) {
                    eprintln!("waiting for the gateway: {cause}");
                }
                sleep(RETRY_PAUSE).await;
                connection = match connector.connect().await {
                    Err(error) if error.is::<LoginRefused>() => return Err(error),
                    other => other,
                };
            }
            Err(Interruption::OutputClosed) => break,
            Err(Interruption::Fatal(error)) => return Err(error),
        }
    }
    Ok(())
}

enum Interruption {
    Retry(String),
    /// As when the output is piped into `head`.
    OutputClosed,
    Fatal(anyhow::Error),
}

struct Tail {
    args: Args,
    topic: TopicName,
    /// Each partition's next offset, or `EARLIEST` or `LATEST` until that is looked up.
    offsets: Vec<i64>,
    left: Option<u64>,
}

impl Tail {
    async fn step(&mut self, client: &mut Client) -> Result<(), Interruption> {
        if self.offsets.iter().any(|offset| *offset < 0) {
            self.look_up(client).await
        } else {
            self.fetch(client).await
        }
    }

    async fn look_up(&mut self, client: &mut Client) -> Result<(), Interruption> {
        let partitions = (0..)
            .zip(&self.offsets)
            .filter(|(_, offset)| **offset < 0)
            .map(|(index, which)| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(*which));
        let topic = ListOffsetsTopic::default().with_name(self.topic.clone()).with_partitions(partitions.collect());
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let response = client.call(&request, LIST_OFFSETS_VERSION).await.map_err(retry)?;
        for partition in response.topics.iter().flat_map(|topic| &topic.partitions) {
            *self.offset_of(partition.partition_index, partition.error_code)? = partition.offset;
        }
        if !self.args.from_beginning {
            eprintln!("waiting for new events on {}; --from-beginning shows earlier ones", self.args.topic);
        }
        Ok(())
    }

    async fn fetch(&mut self, client: &mut Client) -> Result<(), Interruption> {
        let partitions = (0..).zip(&self.offsets).map(|(index, offset)| {
            let partition = FetchPartition::default().with_partition(index).with_fetch_offset(*offset);
            partition.with_partition_max_bytes(PARTITION_FETCH_BYTES)
        });
        let topic = FetchTopic::default().with_topic(self.topic.clone()).with_partitions(partitions.collect());
        let request = FetchRequest::default().with_max_wait_ms(FETCH_WAIT_MS).with_min_bytes(1);
        let response = client.call(&request.with_topics(vec![topic]), FETCH_VERSION).await.map_err(retry)?;
        for partition in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let next = self.offset_of(partition.partition_index, partition.error_code)?;
            let batches = RecordBatchDecoder::decode_all(&mut partition.records.unwrap_or_default());
            let mut records: Vec<_> =
                batches.map_err(Interruption::Fatal)?.into_iter().flat_map(|batch| batch.records).collect();
            records.retain(|record| record.offset >= *next);
            *next = records.last().map_or(*next, |last| last.offset.saturating_add(1));
            self.print(&records).map_err(|error| match error.kind() {
                ErrorKind::BrokenPipe => Interruption::OutputClosed,
                _ => Interruption::Fatal(anyhow::Error::new(error).context("cannot write the output")),
            })?;
        }
        Ok(())
    }

    /// The next offset of a partition that was answered without an error.
    fn offset_of(&mut self, index: i32, error_code: i16) -> Result<&mut i64, Interruption> {
        let failure = |cause: &str| format!("partition {index} of {}: {cause}", self.args.topic);
        let cause = match ResponseError::try_from_code(error_code) {
            None => match usize::try_from(index).ok().and_then(|index| self.offsets.get_mut(index)) {
                Some(offset) => return Ok(offset),
                None => "it was not asked for".to_owned(),
            },
            Some(ResponseError::OffsetOutOfRange) => "the next event is no longer kept; start again".to_owned(),
            Some(ResponseError::TopicAuthorizationFailed) => "the user lacks the right `read` on it".to_owned(),
            Some(error) if error.is_retriable() => {
                return Err(Interruption::Retry(failure("it cannot be read now; see `logweir status`")));
            }
            Some(error) => error.to_string(),
        };
        Err(Interruption::Fatal(anyhow::Error::msg(failure(&cause))))
    }

    fn print(&mut self, records: &[Record]) -> std::io::Result<()> {
        let mut lines = Vec::new();
        for record in records.iter().filter(|record| !record.control) {
            match &mut self.left {
                Some(0) => break,
                Some(left) => *left -= 1,
                None => {}
            }
            if self.args.keys {
                lines.put_slice(record.key.as_deref().unwrap_or(b"null"));
                lines.put_u8(b'\t');
            }
            lines.put_slice(record.value.as_deref().unwrap_or(b"null"));
            lines.put_u8(b'\n');
        }
        std::io::stdout().write_all(&lines)
    }
}

fn retry(error: anyhow::Error) -> Interruption {
    Interruption::Retry(format!("{error:#}"))
}
