//! Follows a topic as a Kafka client.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::anyhow;
use ids::Offset;
use kafka_protocol::ResponseError;
use wire::client::{Client, ClientError, EARLIEST, LATEST};

use super::{Args, Interruption, Printer, Transport};

const FETCH_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Tail<'a> {
    args: &'a Args,
    client: Client,
    partition_count: u32,
    /// What is still to be read of each partition whose start has been found.
    unread: BTreeMap<u32, Range<Offset>>,
}

impl Transport for Tail<'_> {
    async fn step(&mut self, printer: &mut Printer) -> Result<(), Interruption> {
        if self.unread.is_empty() {
            self.unread = self.find_starts().await.map_err(interruption)?;
            self.args.announce_start();
        }
        for (partition, fetched) in
            self.client.fetch_all(&self.args.topic, &self.unread, FETCH_WAIT).await.map_err(interruption)?
        {
            self.unread.insert(partition, fetched.next..Offset::MAX);
            printer.print(fetched.records().map(|(_, record)| [record.key, record.value]))?;
        }
        Ok(())
    }
}

impl<'a> Tail<'a> {
    pub async fn start(address: &str, args: &'a Args) -> anyhow::Result<Self> {
        let (client, topics) = args.credentials.connect_to_broker(address).await?;
        let found = topics.iter().find(|topic| topic.name == args.topic);
        let found = found.ok_or_else(|| args.no_such_topic(topics.iter().map(|topic| topic.name.as_str())))?;
        Ok(Self { args, client, partition_count: found.partition_count(), unread: BTreeMap::new() })
    }

    async fn find_starts(&self) -> Result<BTreeMap<u32, Range<Offset>>, ClientError> {
        let end = if self.args.from_beginning { EARLIEST } else { LATEST };
        let mut starts = BTreeMap::new();
        for partition in 0..self.partition_count {
            // A partition with no record at or after the time stays at the end that it had before.
            for timestamp in [end].into_iter().chain(self.args.from_time) {
                let found = self.client.find_offset(&self.args.topic, partition, timestamp).await?;
                starts.extend(found.map(|start| (partition, start..Offset::MAX)));
            }
        }
        Ok(starts)
    }
}

fn interruption(error: ClientError) -> Interruption {
    match error.code() {
        Some(ResponseError::OffsetOutOfRange) => {
            Interruption::Fatal(anyhow!("{error}: the next event is no longer kept; start again"))
        }
        Some(ResponseError::TopicAuthorizationFailed) => {
            Interruption::Fatal(anyhow!("{error}: the user lacks the permission `read` on it"))
        }
        Some(ResponseError::UnknownTopicOrPartition) => Interruption::Fatal(error.into()),
        _ if error.is_passing() => Interruption::Retry(format!("{error}; see `logweir status`")),
        _ => Interruption::Fatal(error.into()),
    }
}
