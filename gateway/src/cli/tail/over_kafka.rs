//! Follows a topic as a Kafka client.

use anyhow::Context;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, MetadataRequest, TopicName};
use kafka_protocol::protocol::Request;
use kafka_protocol::records::RecordBatchDecoder;

use super::{Args, Interruption, Printer, Transport};
use crate::cli::credentials::HOW_TO_LOG_IN;
use crate::cli::kafka_client::{Client, Connector, LoginRefused};

/// The last versions whose headers have no tagged fields.
const METADATA_VERSION: i16 = 8;
const LIST_OFFSETS_VERSION: i16 = 5;
const FETCH_VERSION: i16 = 11;
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
const FETCH_WAIT_MS: i32 = 5000;
const PARTITION_FETCH_BYTES: i32 = 1 << 20;

pub(super) struct Tail<'a> {
    args: &'a Args,
    connector: Connector,
    client: Option<Client>,
    topic: TopicName,
    /// Each partition's next offset.
    offsets: Vec<i64>,
    has_found_start: bool,
}

impl Transport for Tail<'_> {
    async fn step(&mut self, printer: &mut Printer) -> Result<(), Interruption> {
        if self.has_found_start {
            return self.fetch(printer).await;
        }
        if self.args.from_beginning {
            self.look_up(EARLIEST).await?;
        } else {
            // A partition with no record at or after the time stays at the end that it had before.
            for timestamp in [LATEST].into_iter().chain(self.args.from_time) {
                self.look_up(timestamp).await?;
            }
        }
        self.has_found_start = true;
        self.args.announce_start();
        Ok(())
    }
}

impl<'a> Tail<'a> {
    pub async fn start(address: &str, args: &'a Args) -> anyhow::Result<Self> {
        let connector = Connector::new(address, &args.credentials)?;
        let mut client = connector.connect().await.map_err(|error| match error.is::<LoginRefused>() {
            true => error,
            false => {
                error.context(format!("no gateway answers at {address}; start one, or give its address with --broker"))
            }
        })?;
        let topics = client.call(&MetadataRequest::default().with_topics(None), METADATA_VERSION).await;
        let unanswered =
            || format!("no gateway answers at {address}; for TLS pass --tls-ca, and to log in {HOW_TO_LOG_IN}");
        let topics = topics.with_context(unanswered)?.topics;
        let topics = topics.iter().filter_map(|each| Some((each.name.as_ref()?, each.partitions.len())));
        let found = topics.clone().find(|(name, _)| name.as_str() == args.topic);
        let (topic, partitions) = found.ok_or_else(|| args.no_such_topic(topics.map(|(name, _)| name.as_str())))?;
        let (topic, offsets) = (topic.clone(), vec![0; partitions]);
        Ok(Self { args, connector, client: Some(client), topic, offsets, has_found_start: false })
    }

    /// Connects again after a failure.
    async fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, Interruption> {
        let calling = async {
            let mut client = match self.client.take() {
                Some(client) => client,
                None => self.connector.connect().await?,
            };
            client.call(request, version).await.inspect(|_| self.client = Some(client))
        };
        calling.await.map_err(|error| match error.is::<LoginRefused>() {
            true => Interruption::Fatal(error),
            false => Interruption::Retry(format!("{error:#}")),
        })
    }

    async fn look_up(&mut self, timestamp: i64) -> Result<(), Interruption> {
        let partitions = (0..)
            .take(self.offsets.len())
            .map(|index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp));
        let topic = ListOffsetsTopic::default().with_name(self.topic.clone()).with_partitions(partitions.collect());
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let response = self.call(&request, LIST_OFFSETS_VERSION).await?;
        for partition in response.topics.iter().flat_map(|topic| &topic.partitions) {
            let next = self.offset_of(partition.partition_index, partition.error_code)?;
            if partition.offset >= 0 {
                *next = partition.offset;
            }
        }
        Ok(())
    }

    async fn fetch(&mut self, printer: &mut Printer) -> Result<(), Interruption> {
        let partitions = (0..).zip(&self.offsets).map(|(index, offset)| {
            let partition = FetchPartition::default().with_partition(index).with_fetch_offset(*offset);
            partition.with_partition_max_bytes(PARTITION_FETCH_BYTES)
        });
        let topic = FetchTopic::default().with_topic(self.topic.clone()).with_partitions(partitions.collect());
        let request = FetchRequest::default().with_max_wait_ms(FETCH_WAIT_MS).with_min_bytes(1);
        let response = self.call(&request.with_topics(vec![topic]), FETCH_VERSION).await?;
        for partition in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let next = self.offset_of(partition.partition_index, partition.error_code)?;
            let batches = RecordBatchDecoder::decode_all(&mut partition.records.unwrap_or_default());
            let mut records: Vec<_> =
                batches.map_err(Interruption::Fatal)?.into_iter().flat_map(|batch| batch.records).collect();
            records.retain(|record| record.offset >= *next);
            *next = records.last().map_or(*next, |last| last.offset.saturating_add(1));
            printer
                .print(records.into_iter().filter(|record| !record.control).map(|record| [record.key, record.value]))?;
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
            Some(ResponseError::TopicAuthorizationFailed) => "the user lacks the permission `read` on it".to_owned(),
            Some(error) if error.is_retriable() => {
                return Err(Interruption::Retry(failure("it cannot be read now; see `logweir status`")));
            }
            Some(error) => error.to_string(),
        };
        Err(Interruption::Fatal(anyhow::Error::msg(failure(&cause))))
    }
}
