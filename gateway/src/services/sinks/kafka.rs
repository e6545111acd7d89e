//! Writes a partition to the same one of another Kafka, once and in order. `resumption` says how that survives a kill.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use capture::Problem;
use ids::Offset;
use kafka_protocol::ResponseError;
use tiered_storage::Block;
use tokio::time::Instant;
use wire::client::{Client, ClientError, RemoteTopic};
use wire::{Batch, BatchWriter, Codec};
use xxhash_rust::xxh3::xxh3_64;

use super::feed::{Feed, Interruption, Reach};
use super::resumption::{Arrived, Mark, UNSAVED_MAX_RECORDS};
use crate::config::KafkaTarget;
use crate::render::{Renderers, fill_batch};
use crate::services::source::Imported;

/// A batch ends with the record that takes it past this. Brokers take 1 MiB by default.
const BATCH_BYTES: usize = 800 << 10;
/// As many as a broker remembers of a producer.
const BATCHES_IN_FLIGHT: usize = 5;
const ROWS_PER_WINDOW: usize = 16_384;
const WINDOWS_PER_TURN: usize = 16;
/// A broker that has forgotten a producer takes any sequence, so after a pause one batch goes alone.
const FAMILIAR_FOR: Duration = Duration::from_secs(10);
/// A write that a broker has taken and does not show yet makes it refuse the sequence, for as long as it takes to give up a
/// replica. Only after this is the producer given up.
const DOUBT_MAX: Duration = Duration::from_secs(120);
/// The others concern a broker's own storage, and not every Kafka takes them.
const COPIED_SETTINGS: [&str; 8] = [
    "cleanup.policy",
    "retention.ms",
    "retention.bytes",
    "delete.retention.ms",
    "min.compaction.lag.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.type",
];

/// While the broker refuses the producer's sequence, when to take a new producer.
pub(super) type Doubt = Option<Instant>;

pub(super) struct KafkaSink {
    client: Client,
    config: KafkaTarget,
    /// It falls when the broker finds a batch too large.
    batch_bytes: AtomicUsize,
}

/// Batches that are sent together.
struct Window {
    batches: Vec<Batch>,
    /// Of each batch.
    counts: Vec<usize>,
    next: Offset,
}

impl Window {
    fn records(&self) -> usize {
        self.counts.iter().sum()
    }
}

impl From<ClientError> for Interruption {
    fn from(error: ClientError) -> Self {
        use ResponseError::*;
        let cause = error.to_string();
        match (&error, error.code()) {
            (ClientError::Login { .. }, _) => {
                Self::Retry(Problem::new(cause, "correct the sink's user, `password` or `sasl`"))
            }
            (_, Some(TopicAuthorizationFailed | ClusterAuthorizationFailed)) => {
                Self::Retry(Problem::new(cause, "let the sink's user describe, create, read and write the topic there"))
            }
            (ClientError::Malformed { .. }, _) | (_, Some(OffsetOutOfRange)) => {
                Self::Retry(Problem::new(cause, "check the sink's `url`"))
            }
            _ if error.is_passing() => {
                Self::Retry(Problem::new(cause, "check the other Kafka; the sink goes on when it answers"))
            }
            _ => Self::Stop(Problem::new(cause, "correct the topic or its settings there")),
        }
    }
}

impl KafkaSink {
    pub fn new(config: &KafkaTarget) -> anyhow::Result<Self> {
        let client = Client::new(config.cluster.client_options()?);
        Ok(Self { client, config: config.clone(), batch_bytes: BATCH_BYTES.into() })
    }

    /// `doubt` outlasts the feed.
    pub async fn deliver(&self, feed: &mut Feed<'_>, doubt: &mut Doubt) -> Result<Infallible, Interruption> {
        let name = format!("{}{}", self.config.topic_prefix, feed.route.topic);
        let (mut offset, mut mark) = self.resume(feed, &name, doubt).await?;
        let mut unsaved = 0;
        let mut accepted_at = None::<Instant>;
        loop {
            let _turn = feed.wait(offset, Reach::Committed).await?;
            let width = if accepted_at.is_some_and(|at| at.elapsed() < FAMILIAR_FOR) { BATCHES_IN_FLIGHT } else { 1 };
            let mut window = self.prepare(feed, offset, (mark.producer, mark.sequence), width).await?;
            for left in (0..WINDOWS_PER_TURN).rev() {
                let records = window.records();
                mark.add(records);
                let width = if left > 0 && records > 0 { BATCHES_IN_FLIGHT } else { 0 };
                let following = self.prepare(feed, window.next, (mark.producer, mark.sequence), width);
                let (end, following) =
                    tokio::join!(self.send((&name, feed.route.partition), &window, mark.end), following);
                mark.end = end.map_err(|error| self.interpret(error, &window, doubt))?;
                offset = window.next;
                feed.advance(offset, mark.note(), records)?;
                if records == 0 {
                    break;
                }
                *doubt = None;
                accepted_at = Some(Instant::now());
                unsaved += records;
                if unsaved >= UNSAVED_MAX_RECORDS {
                    feed.save_durably().await?;
                    unsaved = 0;
                }
                window = following?;
            }
        }
    }

    /// Where to go on, once that is durable.
    async fn resume(&self, feed: &mut Feed<'_>, name: &str, doubt: &mut Doubt) -> Result<(Offset, Mark), Interruption> {
        let _turn = feed.turn().await?;
        let remote = self.ensure_topic(feed, name).await?;
        let target = xxh3_64(format!("{} {} {name}", remote.cluster_id, remote.id).as_bytes());
        let kept = self.client.offsets(name, feed.route.partition).await?;
        let (mut offset, note) = match feed.place.clone() {
            Some(place) => place,
            None => (first_offset(feed, &remote, kept.end)?, String::new()),
        };
        let mut known = serde_json::from_str::<Mark>(&note).ok().filter(|mark| mark.target == target);
        if let Some(mark) = known.as_mut().filter(|mark| mark.end < kept.end) {
            let arrived = Arrived::read(&self.client, (name, feed.route.partition), mark, &kept).await?;
            let records;
            (offset, records) = arrived.follow(feed, offset).await?;
            mark.add(records);
            doubt.take_if(|_| records > 0);
        }
        let mark = match known.filter(|_| doubt.is_none_or(|until| Instant::now() < until)) {
            Some(mark) => Mark { end: kept.end, ..mark },
            None => {
                *doubt = None;
                Mark { target, producer: self.client.new_producer().await?, sequence: 0, end: kept.end }
            }
        };
        feed.place = Some((offset, mark.note()));
        feed.save_durably().await?;
        Ok((offset, mark))
    }

    async fn ensure_topic(&self, feed: &Feed<'_>, name: &str) -> Result<RemoteTopic, Interruption> {
        let own = feed.topic()?;
        let count = own.partition_count();
        match self.client.topic(name, false).await? {
            Some(remote) if feed.context.topics.readable_by_id(remote.id).is_some() => {
                let cause = format!("{name} there is this gateway's own topic, so records would come round for ever");
                return Err(Interruption::Stop(Problem::new(cause, "give the sink another `url`")));
            }
            Some(remote) if remote.partition_count() >= count => return Ok(remote),
            Some(_) => match self.client.grow_topic(name, count).await {
                // Another partition's task has done it.
                Err(error) if error.code() == Some(ResponseError::InvalidPartitions) => {}
                outcome => outcome?,
            },
            None => {
                let mut settings = feed.context.produced.settings_of(own.name()).given;
                settings.retain(|name, _| COPIED_SETTINGS.contains(&name.as_str()));
                match self.client.create_topic(name, count, &settings).await {
                    Err(ClientError::Unsupported { .. }) => {}
                    outcome => outcome?,
                }
            }
        }
        let remote = self.client.topic(name, true).await?.filter(|remote| remote.partition_count() >= count);
        let absent =
            || Problem::new(format!("{name} is not there yet with {count} partitions"), "if this lasts, create it");
        remote.ok_or_else(|| Interruption::Retry(absent()))
    }

    /// At most `width` batches, from `offset` on.
    async fn prepare(
        &self,
        feed: &Feed<'_>,
        offset: Offset,
        first: ((i64, i16), i32),
        width: usize,
    ) -> Result<Window, Interruption> {
        let (blocks, next) = feed.read(offset, ROWS_PER_WINDOW.min(width * ROWS_PER_WINDOW), Reach::Committed).await?;
        let window = Window { batches: Vec::new(), counts: Vec::new(), next };
        if blocks.is_empty() {
            return Ok(window);
        }
        let form = Form {
            first,
            width,
            batch_bytes: self.batch_bytes.load(Ordering::Relaxed),
            codec: self.config.compression,
        };
        Ok(feed.context.render(move |renderers| form.fill(window, blocks, renderers)).await?)
    }

    /// Returns where the partition ends afterwards.
    async fn send(
        &self,
        (topic, partition): (&str, u32),
        window: &Window,
        mut end: Offset,
    ) -> Result<Offset, ClientError> {
        if window.batches.is_empty() {
            return Ok(end);
        }
        for (first, count) in
            self.client.produce(topic, partition, window.batches.clone()).await?.into_iter().zip(&window.counts)
        {
            // The broker took it for an earlier batch, which it may not be.
            if first < end {
                return Err(ClientError::Refused {
                    subject: topic.to_owned(),
                    error: ResponseError::DuplicateSequenceNumber,
                });
            }
            end = first.saturating_add(*count as i64);
        }
        Ok(end)
    }

    fn interpret(&self, error: ClientError, window: &Window, doubt: &mut Doubt) -> Interruption {
        use ResponseError::*;
        match error.code() {
            Some(OutOfOrderSequenceNumber | DuplicateSequenceNumber) => {
                doubt.get_or_insert_with(|| Instant::now() + DOUBT_MAX);
                Interruption::Retry(Problem::new(error.to_string(), "wait: an earlier write has yet to show there"))
            }
            Some(UnknownProducerId | InvalidProducerEpoch) => {
                *doubt = Some(Instant::now());
                Interruption::Restart
            }
            Some(MessageTooLarge | RecordListTooLarge) if window.counts != [1] => {
                let largest = window.batches.iter().map(Batch::size_bytes).max().unwrap_or(0);
                self.batch_bytes.store(largest.min(self.batch_bytes.load(Ordering::Relaxed)) / 2, Ordering::Relaxed);
                Interruption::Restart
            }
            Some(MessageTooLarge | RecordListTooLarge) => {
                let bytes = window.batches.first().map_or(0, Batch::size_bytes);
                let cause = format!("{error}: the record before offset {} has {bytes} bytes", window.next);
                Interruption::Stop(Problem::new(cause, "raise the topic's max.message.bytes there"))
            }
            _ => error.into(),
        }
    }
}

/// The beginning, unless the topic's history was imported from this very partition.
fn first_offset(feed: &Feed<'_>, remote: &RemoteTopic, remote_end: Offset) -> Result<Offset, Interruption> {
    let (topic, partition) = (feed.topic()?, feed.partition()?);
    let is_origin = remote.name == topic.name()
        && Imported::of(&topic.stored().journal()).is_some_and(|imported| imported.cluster_id == remote.cluster_id);
    let imported_end = Some(partition.stored().copied_end()).filter(|end| is_origin && *end <= remote_end);
    Ok(partition.stored().start_offset().max(imported_end.unwrap_or_default()))
}

struct Form {
    /// The producer, and the first record's sequence.
    first: ((i64, i16), i32),
    width: usize,
    batch_bytes: usize,
    codec: Option<Codec>,
}

impl Form {
    /// Moves the window's end back if not all of the blocks fit.
    fn fill(self, mut window: Window, mut blocks: Vec<Block>, renderers: &Renderers) -> anyhow::Result<Window> {
        let ((id, epoch), sequence) = self.first;
        blocks.reverse();
        while window.batches.len() < self.width && !blocks.is_empty() {
            let mut writer = BatchWriter::with_capacity(self.batch_bytes + self.batch_bytes / 16);
            let mut count = 0;
            while let Some(block) = blocks.pop() {
                let rows = fill_batch((&mut writer, &mut count), &block.batch, self.batch_bytes, renderers)?;
                if rows < block.batch.num_rows() {
                    let next = block.offset(rows);
                    blocks.extend(block.within(next, Offset::MAX));
                    break;
                }
            }
            let batch = writer.finish_for((id, epoch, sequence.wrapping_add(window.records() as i32) & i32::MAX))?;
            window.batches.extend(batch.map(|batch| self.codec.into_iter().fold(batch, Batch::compressed)));
            window.counts.push(count);
        }
        window.next = blocks.last().map_or(window.next, Block::first_offset);
        Ok(window)
    }
}
