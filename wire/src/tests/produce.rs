//! Writes, up to the store.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use rand::prelude::*;

use super::*;

/// Counts what is written. Its topics are read-only until a test opens them.
#[derive(Default)]
pub(super) struct Inbox {
    pub is_open: Mutex<bool>,
    records: watch::Sender<i64>,
    is_down: watch::Sender<bool>,
}

impl TopicStore for Inbox {
    fn defaults(&self) -> TopicDefaults {
        TopicDefaults { auto_create: false, partitions: 1 }
    }

    fn creates_on_request(&self, _: &str) -> bool {
        false
    }

    fn settings(&self, _: &dyn Topic) -> Settings {
        Settings { is_read_only: !*self.is_open.lock(), ..Settings::default() }
    }

    fn write<'a>(
        &'a self,
        writes: Vec<Write>,
        commits: &'a mut Commits,
    ) -> BoxFuture<'a, Vec<Result<Offset, TopicError>>> {
        let mut is_down = self.is_down.subscribe();
        commits
            .push(async move { is_down.wait_for(|down| !down).await.map(drop).map_err(|_| TopicError::unavailable()) });
        let append = |write: Write| {
            let first = *self.records.borrow();
            Ok(Offset(self.records.send_replace(first + write.batch.records().count() as i64)))
        };
        Box::pin(std::future::ready(writes.into_iter().map(append).collect()))
    }

    fn change<'a>(
        &'a self,
        _: &'a str,
        _: TopicChange,
        _: Mode,
        _: &'a mut Commits,
    ) -> BoxFuture<'a, Result<(), TopicError>> {
        Box::pin(async { Err(TopicError::captured()) })
    }

    fn journals(&self) -> Vec<String> {
        vec![String::new()]
    }

    fn finish<'a>(&'a self, _: &'a str, _: &'a str, _: Verdict) -> BoxFuture<'a, Result<(), TopicError>> {
        Box::pin(async { Ok(()) })
    }

    fn open_transactions<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Option<Vec<OpenTransaction>>> {
        Box::pin(async { Some(Vec::new()) })
    }

    fn producers<'a>(&'a self, _: &'a str, _: &'a BTreeSet<(Uuid, u32)>) -> BoxFuture<'a, Option<Vec<ActiveProducer>>> {
        Box::pin(async { Some(Vec::new()) })
    }
}

fn open() -> Fixture {
    let fixture = Fixture::new();
    *fixture.inbox.is_open.lock() = true;
    fixture
}

fn batch(records: i64, value: &[u8]) -> Vec<u8> {
    let mut writer = BatchWriter::with_capacity(0);
    let headers = &[("trace".to_owned(), Some(b"7".to_vec())), ("empty".to_owned(), None)];
    (0..records)
        .for_each(|at| writer.push(Offset(at), 1000 + at, &TestRecord { key: None, value: Some(value), headers }));
    writer.finish(Epoch::default()).unwrap().unwrap().bytes.to_vec()
}

/// Makes a batch's length and checksum right again.
fn sealed(mut batch: Vec<u8>) -> Bytes {
    let (length, crc) = (batch.len() as u32 - 12, crc32c::crc32c(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

fn compressed(codec: Codec, plain: &[u8]) -> Vec<u8> {
    let mut batch = plain[..61].to_vec();
    batch[22] = codec as u8;
    codec.compress(&plain[61..], &mut batch).unwrap();
    batch
}

fn request(batch: Vec<u8>) -> ProduceRequest {
    let partitions = vec![PartitionProduceData::default().with_records(Some(sealed(batch)))];
    let topic = TopicProduceData::default().with_name(topic_name()).with_partition_data(partitions);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

fn outcome(response: &ProduceResponse) -> Result<i64, ResponseError> {
    let answer = &response.responses[0].partition_responses[0];
    ResponseError::try_from_code(answer.error_code).map_or(Ok(answer.base_offset), Err)
}

#[tokio::test(start_paused = true)]
async fn pipelined_writes_are_all_appended_while_the_first_waits_and_answered_in_order_after_the_commit() {
    let fixture = open();
    fixture.inbox.is_down.send_replace(true);
    let mut client = fixture.connect();
    for _ in 0..5 {
        client.send(&frame(&request(batch(2, b"v")), 9)).await;
    }
    assert!(tokio::time::timeout(Duration::from_secs(10), client.receive()).await.is_err());
    assert_eq!(*fixture.inbox.records.borrow(), 10);
    fixture.inbox.is_down.send_replace(false);
    for offset in [0, 2, 4, 6, 8] {
        assert_eq!(outcome(&decode_response(client.receive().await.unwrap(), 9)), Ok(offset));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_not_committed_in_its_time_is_not_acknowledged() {
    let fixture = open();
    fixture.inbox.is_down.send_replace(true);
    let response = fixture.connect().call(&request(batch(1, b"v")), 9).await;
    assert_eq!(outcome(&response), Err(ResponseError::RequestTimedOut));
}

#[tokio::test]
async fn a_write_without_acks_is_kept_though_its_client_has_gone() {
    let fixture = open();
    let write = request(compressed(Codec::Gzip, &batch(3, b"v"))).with_acks(0);
    fixture.connect().send(&frame(&write, 9)).await;
    let mut records = fixture.inbox.records.subscribe();
    let kept = tokio::time::timeout(Duration::from_secs(60), records.wait_for(|records| *records == 3));
    assert!(kept.await.is_ok());
}

#[tokio::test]
async fn batches_that_cannot_be_kept_are_refused_each_with_its_own_error() {
    let with = |at: usize, byte: u8| {
        let mut bytes = batch(1, b"v");
        bytes[at] = byte;
        bytes
    };
    let mut client = open().connect();
    for (bytes, error) in [
        (compressed(Codec::Zstd, &batch(1, &vec![0; 65 << 20])), ResponseError::MessageTooLarge),
        (batch(1, &vec![0; 1 << 21]), ResponseError::MessageTooLarge),
        (with(16, 1), ResponseError::UnsupportedForMessageFormat),
        (with(22, 5), ResponseError::UnsupportedCompressionType),
        (with(22, 0x10), ResponseError::InvalidRecord),
        (with(27, 0x7f), ResponseError::InvalidTimestamp),
        (with(57, 0x7f), ResponseError::InvalidRecord),
    ] {
        assert_eq!(outcome(&client.call(&request(bytes), 9).await), Err(error));
    }
}

#[test]
fn an_altered_batch_is_refused_or_gives_as_many_records_as_it_states() {
    let (rng, plain) = (&mut StdRng::seed_from_u64(1), batch(4, b"value"));
    let batches: Vec<_> = Codec::ALL.map(|codec| compressed(codec, &plain)).into_iter().chain([plain]).collect();
    for _ in 0..5000 {
        let mut bytes = batches.choose(rng).unwrap().clone();
        for _ in 0..rng.random_range(1..4) {
            let at = rng.random_range(21..bytes.len());
            bytes[at] = *[0, 1, 0x7f, 0x80, 0xff, rng.random()].choose(rng).unwrap();
        }
        if let Ok(batch) = ProducedBatch::read(&sealed(bytes), &Settings::default(), &mut (1 << 20)) {
            assert_eq!(batch.records().count(), batch.count);
        }
    }
}

#[test]
fn a_producers_repeat_keeps_its_offset_and_a_gap_or_an_old_epoch_is_refused() {
    let batch = |epoch, first_sequence| Producer { id: 1, epoch, first_sequence, records: 2 };
    let mut sequences = Sequences::default();
    for (offset, first_sequence) in [i32::MAX - 2, i32::MAX, 1, 3, 5, 7].into_iter().enumerate() {
        assert_eq!(sequences.check(batch(1, first_sequence), false), Ok(None));
        sequences.record(batch(1, first_sequence), Offset(2 * offset as i64));
    }
    let check = |epoch, first| sequences.check(batch(epoch, first), false).map_err(|refusal| refusal.error);
    assert_eq!([check(1, i32::MAX), check(1, 7), check(2, 0)], [Ok(Some(Offset(2))), Ok(Some(Offset(10))), Ok(None)]);
    assert_eq!([check(1, 11), check(2, 9), check(1, i32::MAX - 2)], [Err(ResponseError::OutOfOrderSequenceNumber); 3]);
    assert_eq!(check(0, 9), Err(ResponseError::InvalidProducerEpoch));

    let after_refusals = |known: &Sequences, first| known.check(batch(1, first), true).map_err(|refusal| refusal.error);
    let (retry, unknown) = (Err(ResponseError::NotLeaderOrFollower), Sequences::default());
    assert_eq!([7, 9, 11].map(|first| after_refusals(&sequences, first)), [Ok(Some(Offset(10))), Ok(None), retry]);
    assert_eq!([0, 2].map(|first| after_refusals(&unknown, first)), [Ok(None), retry]);
}
