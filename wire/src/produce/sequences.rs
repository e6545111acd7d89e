//! What makes a producer idempotent: its last batches to one partition, by which a repeat is known.

use std::cmp::Ordering;
use std::time::Duration;

use ids::Offset;
use kafka_protocol::ResponseError;

use super::TopicError;

/// As many as an idempotent producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;

/// How long after a refused write those that were sent behind it may still arrive: clients' usual request timeout.
pub const IN_FLIGHT_MAX: Duration = Duration::from_secs(30);

/// A batch's place among those of its producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub first_sequence: i32,
    pub records: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sequences {
    pub epoch: i16,
    /// Each batch's first sequence, count of records and first offset, oldest first.
    pub batches: Vec<(i32, i32, Offset)>,
}

impl Sequences {
    /// The offset that the batch already has, or `None` if it is the next one. As in Kafka, a producer that is not
    /// remembered may go on from any sequence.
    ///
    /// With `follows_refusals`, the batch before this one may have been refused or dropped for want of a leader, so a
    /// gap gets that same answer. Told of the gap, librdkafka would change its epoch and repeat batches of any
    /// partition that are already stored. Let through, the batch would count as proof that the refused one is stored.
    pub fn check(&self, batch: Producer, follows_refusals: bool) -> Result<Option<Offset>, TopicError> {
        let Some(last_sequence) = self.last_sequence() else {
            return if follows_refusals && batch.first_sequence != 0 {
                Err(TopicError::unavailable())
            } else {
                Ok(None)
            };
        };
        let expected = match batch.epoch.cmp(&self.epoch) {
            Ordering::Less => return Err(ResponseError::InvalidProducerEpoch.into()),
            Ordering::Greater => 0,
            Ordering::Equal => {
                let sent = (batch.first_sequence, batch.records);
                if let Some(&(.., offset)) = self.batches.iter().find(|&&(first, records, _)| (first, records) == sent)
                {
                    return Ok(Some(offset));
                }
                last_sequence.wrapping_add(1) & i32::MAX
            }
        };
        if batch.first_sequence != expected && follows_refusals {
            return Err(TopicError::unavailable());
        }
        if batch.first_sequence != expected {
            let message = format!("The batch has sequence {}, and {expected} is next.", batch.first_sequence);
            return Err(TopicError::new(ResponseError::OutOfOrderSequenceNumber, message));
        }
        Ok(None)
    }

    pub(crate) fn last_sequence(&self) -> Option<i32> {
        self.batches.last().map(|(first, records, _)| first.wrapping_add(records - 1) & i32::MAX)
    }

    /// Remembers a batch that [`check`](Self::check) found to be the next.
    pub fn record(&mut self, batch: Producer, offset: Offset) {
        let kept = if batch.epoch == self.epoch { REMEMBERED_BATCHES - 1 } else { 0 };
        self.batches.drain(..self.batches.len().saturating_sub(kept));
        self.batches.push((batch.first_sequence, batch.records, offset));
        self.epoch = batch.epoch;
    }
}
