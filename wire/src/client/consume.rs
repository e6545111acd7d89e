//! Reads a partition's committed records, and its offsets.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ids::Offset;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};

use super::{Client, ClientError, Fetched, Result, check, partition_of, topic_name};

/// In the place of a time.
pub const EARLIEST: i64 = -2;
/// The same. Records from there on are not yet committed.
pub const LATEST: i64 = -1;
const READ_COMMITTED: i8 = 1;
const PARTITION_FETCH_BYTES: i32 = 4 << 20;

impl Client {
    /// The first offset with this time or a later one. `None` if there is none.
    pub async fn find_offset(&self, topic: &str, partition: u32, timestamp_ms: i64) -> Result<Option<Offset>> {
        let wanted =
            ListOffsetsPartition::default().with_partition_index(partition.cast_signed()).with_timestamp(timestamp_ms);
        let topics = vec![ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(vec![wanted])];
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(READ_COMMITTED)
            .with_topics(topics);
        self.with_leader(topic, partition, |leader| async move {
            let mut partitions = self.call(&leader, &request).await?.topics.into_iter().flat_map(|it| it.partitions);
            let found = partitions.next().ok_or_else(|| ClientError::malformed(&leader, "it lacks the partition"))?;
            check(found.error_code, || partition_of(topic, partition))?;
            Ok((found.offset >= 0).then_some(Offset(found.offset)))
        })
        .await
    }

    pub async fn offsets(&self, topic: &str, partition: u32) -> Result<Range<Offset>> {
        let start = self.find_offset(topic, partition, EARLIEST).await?.unwrap_or_default();
        Ok(start..self.find_offset(topic, partition, LATEST).await?.unwrap_or(start).max(start))
    }

    /// The first records in a range. The broker waits that long for some.
    pub async fn fetch(&self, topic: &str, partition: u32, range: Range<Offset>, wait: Duration) -> Result<Fetched> {
        let nothing = Fetched { batches: Vec::new(), next: range.start };
        Ok(self.fetch_all(topic, &[(partition, range)].into(), wait).await?.remove(&partition).unwrap_or(nothing))
    }

    /// The same for several partitions, which one broker must serve.
    pub async fn fetch_all(
        &self,
        topic: &str,
        ranges: &BTreeMap<u32, Range<Offset>>,
        wait: Duration,
    ) -> Result<BTreeMap<u32, Fetched>> {
        let wanted = ranges.iter().map(|(partition, range)| {
            let wanted =
                FetchPartition::default().with_partition(partition.cast_signed()).with_fetch_offset(range.start.0);
            wanted.with_partition_max_bytes(PARTITION_FETCH_BYTES)
        });
        let request = FetchRequest::default()
            .with_max_wait_ms(wait.as_millis() as i32)
            .with_min_bytes(1)
            .with_isolation_level(READ_COMMITTED)
            .with_topics(vec![FetchTopic::default().with_topic(topic_name(topic)).with_partitions(wanted.collect())]);
        self.with_leader(topic, ranges.keys().next().copied().unwrap_or(0), |leader| async move {
            let mut answers = self.ask_for_records(&leader, topic, &request).await?;
            if let [only] = &answers[..]
                && only.preferred_read_replica.0 >= 0
            {
                answers =
                    self.ask_for_records(&self.broker(only.preferred_read_replica.0, topic)?, topic, &request).await?;
            }
            let mut all = BTreeMap::new();
            for answer in answers {
                let partition = answer.partition_index.cast_unsigned();
                let Some(range) = ranges.get(&partition) else { continue };
                let aborted = answer
                    .aborted_transactions
                    .iter()
                    .flatten()
                    .map(|it| (it.first_offset, it.producer_id.0))
                    .collect();
                let malformed =
                    |cause| ClientError::malformed(&leader, format!("in {}, {cause}", partition_of(topic, partition)));
                all.insert(
                    partition,
                    Fetched::read(answer.records.unwrap_or_default(), range.clone(), aborted).map_err(malformed)?,
                );
            }
            Ok(all)
        })
        .await
    }

    async fn ask_for_records(&self, address: &str, topic: &str, request: &FetchRequest) -> Result<Vec<PartitionData>> {
        let response = self.call(address, request).await?;
        check(response.error_code, || topic.to_owned())?;
        let answers: Vec<_> = response.responses.into_iter().flat_map(|it| it.partitions).collect();
        answers
            .iter()
            .try_for_each(|it| check(it.error_code, || partition_of(topic, it.partition_index.cast_unsigned())))?;
        Ok(answers)
    }
}
