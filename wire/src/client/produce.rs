//! Writes batches to a partition.

use ids::Offset;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::{Client, ClientError, Result, check, partition_of, topic_name};
use crate::Batch;

const ALL_REPLICAS: i16 = -1;
const WRITE_WAIT_MS: i32 = 30_000;

impl Client {
    /// The id and the epoch of a new idempotent producer.
    pub async fn new_producer(&self) -> Result<(i64, i16)> {
        let request =
            InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(i32::MAX);
        let response = self.call_any(&request).await?;
        check(response.error_code, || "an idempotent producer".to_owned())?;
        Ok((response.producer_id.0, response.producer_epoch))
    }

    /// Sends all before it waits, and gives each one's first offset. After an error, any of them may be stored.
    pub async fn produce(&self, topic: &str, partition: u32, batches: Vec<Batch>) -> Result<Vec<Offset>> {
        self.with_leader(topic, partition, |leader| async move {
            let mut lent = self.borrow(&leader).await?;
            let count = batches.len();
            for batch in batches {
                let data =
                    PartitionProduceData::default().with_index(partition.cast_signed()).with_records(Some(batch.bytes));
                let topics =
                    vec![TopicProduceData::default().with_name(topic_name(topic)).with_partition_data(vec![data])];
                let request = ProduceRequest::default().with_acks(ALL_REPLICAS).with_timeout_ms(WRITE_WAIT_MS);
                lent.connection.send(&request.with_topic_data(topics)).await?;
            }
            let mut answers = Vec::new();
            for _ in 0..count {
                let topics = lent.connection.receive::<ProduceRequest>().await?.responses;
                let answer = topics.into_iter().flat_map(|topic| topic.partition_responses).next();
                answers.push(answer.ok_or_else(|| ClientError::malformed(&leader, "it lacks the partition"))?);
            }
            self.give_back(lent);
            let subject = || format!("a write to {}", partition_of(topic, partition));
            answers
                .iter()
                .map(|answer| check(answer.error_code, subject).map(|()| Offset(answer.base_offset)))
                .collect()
        })
        .await
    }
}
