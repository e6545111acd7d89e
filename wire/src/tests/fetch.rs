use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use kafka_protocol::records::RecordBatchDecoder;
use tokio::time::{Instant, sleep};

use super::*;

const WAIT: Duration = Duration::from_secs(30);

/// One offset for each partition, from the first.
pub(super) fn request(offsets: &[i64], partition_max_bytes: i32) -> FetchRequest {
    let partitions = offsets.iter().zip(0..).map(|(offset, index)| {
        let partition = FetchPartition::default().with_partition(index).with_fetch_offset(*offset);
        partition.with_partition_max_bytes(partition_max_bytes)
    });
    let topic = FetchTopic::default().with_topic(topic_name()).with_topic_id(TOPIC_ID);
    let request = FetchRequest::default().with_topics(vec![topic.with_partitions(partitions.collect())]);
    request.with_max_wait_ms(WAIT.as_millis() as i32).with_min_bytes(1)
}

pub(super) fn offsets(response: &FetchResponse) -> Vec<Vec<i64>> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    let sets = partitions.map(|each| RecordBatchDecoder::decode_all(&mut each.records.clone().unwrap()).unwrap());
    sets.map(|sets| sets.iter().flat_map(|set| &set.records).map(|record| record.offset).collect()).collect()
}

#[tokio::test(start_paused = true)]
async fn every_version_returns_the_batch_that_holds_the_offset_and_fills_every_field() {
    let fixture = Fixture::new();
    [10, 5000, 10].into_iter().for_each(|value_bytes| fixture.log(0).append(2, value_bytes));
    let mut client = fixture.connect();
    for version in 4..=17 {
        let response = client.call(&request(&[3, 0, 1, 0], 1 << 20), version).await;
        assert_eq!(offsets(&response), [vec![2, 3, 4, 5], vec![], vec![], vec![]]);
        let fields = response.responses[0].partitions.iter().map(|partition| {
            assert_eq!(partition.preferred_read_replica, -1);
            (partition.error_code, partition.high_watermark, partition.last_stable_offset)
        });
        assert_eq!(fields.collect::<Vec<_>>(), [(0, 6, 6), (0, 0, 0), (1, -1, -1), (3, -1, -1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_is_woken_by_enough_data_and_otherwise_by_its_deadline() {
    let fixture = Fixture::new();
    let (mut client, start) = (fixture.connect(), Instant::now());
    let write = async {
        for _ in 0..2 {
            sleep(Duration::from_secs(1)).await;
            fixture.log(1).append(1, 600);
        }
    };
    let wanting_two = request(&[0, 0], 1 << 20).with_min_bytes(1000);
    let (response, ()) = tokio::join!(client.call(&wanting_two, 12), write);
    assert_eq!((offsets(&response), start.elapsed()), (vec![vec![], vec![0, 1]], Duration::from_secs(2)));

    let response = client.call(&request(&[0, 2], 1 << 20), 12).await;
    assert_eq!((offsets(&response).concat(), start.elapsed()), (vec![], Duration::from_secs(2) + WAIT));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_of_many_partitions_lingers_a_while_for_those_that_have_records() {
    for (partitions, read_ms, (records, answer_ms)) in [(3, 5, (1, 0)), (250, 5, (2, 5)), (250, 5000, (1, 10))] {
        let fixture = Fixture::of(partitions, Vec::new());
        (0..2).for_each(|partition| fixture.log(partition).append(1, 10));
        *fixture.log(1).read_time.lock() = Some(Duration::from_millis(read_ms));
        let (mut client, start) = (fixture.connect(), Instant::now());
        let response = client.call(&request(&vec![0; partitions as usize], 1 << 20), 12).await;
        assert_eq!((offsets(&response).concat().len(), start.elapsed().as_millis()), (records, answer_ms));
    }
}

#[tokio::test(start_paused = true)]
async fn a_marker_waits_for_records_and_has_a_form_that_its_client_does_not_show() {
    let fixture = Fixture::new();
    fixture
        .log(0)
        .batches
        .send_modify(|batches| batches.extend([49, 99].map(|last| Batch::marker(Offset(last), EPOCH))));
    let mut client = fixture.connect();
    let (as_kafka_go, brief) = (request(&[7], 999).with_max_bytes(999), request(&[7], 999).with_max_wait_ms(400));
    for (request, version, record, waited_ms) in
        [(&brief, 12, 99, 300), (&brief, 10, 99, 300), (&brief, 4, 6, 300), (&as_kafka_go, 10, 6, 1000)]
    {
        let start = Instant::now();
        let response = client.call(request, version).await;
        assert_eq!((offsets(&response), start.elapsed().as_millis()), (vec![vec![record]], waited_ms));
        let batch = response.responses[0].partitions[0].records.as_ref().unwrap();
        let last_offset_delta = i32::from_be_bytes(batch[23..27].try_into().unwrap());
        assert_eq!(record + i64::from(last_offset_delta), 99);
    }

    fixture.log(0).append(1, 10);
    fixture.log(0).batches.send_modify(|batches| batches.push(Batch::marker(Offset(199), EPOCH)));
    let start = Instant::now();
    assert_eq!(offsets(&client.call(&brief, 12).await), [[100, 199]]);
    assert_eq!(offsets(&client.call(&as_kafka_go, 10).await), [[100]]);
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_stale_or_future_leader_epoch_is_answered_at_once() {
    let (mut client, start) = (Fixture::new().connect(), Instant::now());
    let mut request = request(&[0, 0, 0], 1 << 20);
    for (partition, epoch) in request.topics[0].partitions.iter_mut().zip(EPOCH.0 - 1..) {
        partition.current_leader_epoch = epoch;
    }
    let response = client.call(&request, 11).await;
    let errors: Vec<_> = response.responses[0].partitions.iter().map(|partition| partition.error_code).collect();
    assert_eq!(errors, [ResponseError::FencedLeaderEpoch.code(), 0, ResponseError::UnknownLeaderEpoch.code()]);
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_waits_through_a_takeover_gets_no_records_under_its_old_epoch() {
    for (epoch, error, records) in [(EPOCH.0, ResponseError::FencedLeaderEpoch.code(), vec![]), (-1, 0, vec![0])] {
        let fixture = Fixture::new();
        let (mut client, mut request) = (fixture.connect(), request(&[0], 1 << 20));
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        let take_over = async {
            sleep(Duration::from_secs(1)).await;
            *fixture.log(0).takeovers.lock() += 1;
            fixture.log(0).append(1, 10);
        };
        let (response, ()) = tokio::join!(client.call(&request, 11), take_over);
        assert_eq!((response.responses[0].partitions[0].error_code, offsets(&response).concat()), (error, records));
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_first_batch_may_exceed_the_byte_limits() {
    let fixture = Fixture::new();
    (0..8).for_each(|n| fixture.log(1 + n % 2).append(1, 1000));
    let mut client = fixture.connect();
    assert_eq!(offsets(&client.call(&request(&[0, 0, 0], 10), 12).await), [vec![], vec![0], vec![]]);
    assert_eq!(offsets(&client.call(&request(&[0, 0, 0], 2500), 12).await), [vec![], vec![0, 1], vec![0, 1]]);
    for (max_bytes, records) in [(0, 1), (3500, 3)] {
        let response = client.call(&request(&[0, 0, 0], 1 << 20).with_max_bytes(max_bytes), 12).await;
        assert_eq!(offsets(&response).concat().len(), records);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stops_reading_loses_its_fetch_memory_to_one_that_needs_it() {
    let fixture = Fixture::new();
    fixture.log(0).append(1, Limits::default().fetch_memory_bytes);
    fixture.log(1).append(1, 1 << 20);
    let (mut stalled, mut reading) = (fixture.connect(), fixture.connect());
    stalled.send(&frame(&request(&[0], 1), 12)).await;
    sleep(WAIT).await;

    assert_eq!(offsets(&reading.call(&request(&[1, 0], 1 << 20), 12).await), [vec![], vec![0]]);
    assert_eq!(stalled.receive().await, None);
}

#[tokio::test(start_paused = true)]
async fn clients_that_stop_reading_with_all_the_fetch_memory_do_not_delay_another_by_a_tick() {
    let fixture = Fixture::new();
    fixture.log(0).append(1, 1 << 20);
    (0..2).for_each(|_| fixture.log(1).append(100, 1000));
    fixture.log(2).append(1, 4 << 20);
    let mut stalled: Vec<_> = (0..100).map(|_| fixture.connect()).collect();
    for client in &mut stalled {
        client.send(&frame(&request(&[0], 1), 12)).await;
    }
    sleep(Duration::from_millis(1)).await;

    let began = Instant::now();
    let response = fixture.connect().call(&request(&[1, 0], 1 << 20), 12).await;
    assert_eq!(offsets(&response), [vec![], (0..100).collect()]);
    let response = fixture.connect().call(&request(&[1, 200, 0], 1 << 20), 12).await;
    assert_eq!(offsets(&response), [vec![], vec![], vec![0]]);
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_replay_keeps_to_its_rate_only_while_the_tail_is_served_and_still_answers_in_time() {
    let fixture = Fixture::new();
    (0..2).for_each(|partition| fixture.log(partition).append(1, 1000));
    *fixture.log(0).history_end.lock() = Offset(1);
    let (replay, tail) = (request(&[0], 1 << 20).with_max_wait_ms(400), request(&[1, 0], 1 << 20));
    let mut client = fixture.connect();
    let mut time_of = async |request: &FetchRequest| {
        let began = Instant::now();
        assert_eq!(offsets(&client.call(request, 12).await).concat(), [0]);
        began.elapsed()
    };
    let overspend = || fixture.broker.replay_throttle.served_history(1 << 45);
    overspend();
    assert_eq!(time_of(&replay).await, Duration::ZERO);
    assert_eq!(time_of(&tail).await, Duration::ZERO);
    assert_eq!(time_of(&replay).await, Duration::ZERO);
    overspend();
    assert_eq!(time_of(&replay).await, Duration::from_millis(200));
    assert_eq!(time_of(&tail).await, Duration::ZERO);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(time_of(&replay).await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_zstd_batch_is_sent_as_it_is_from_version_10_and_decompressed_before() {
    let fixture = Fixture::new();
    fixture.log(0).append(3, 1000);
    let plain = fixture.log(0).batches.borrow()[0].clone();
    let compressed = plain.clone().compressed(Codec::Zstd);
    assert!(compressed.size_bytes() < 200);
    fixture.log(0).batches.send_replace(vec![compressed.clone()]);
    for (version, expected) in [(9, plain), (10, compressed)] {
        let response = fixture.connect().call(&request(&[0], 1 << 20), version).await;
        assert_eq!(response.responses[0].partitions[0].records, Some(expected.bytes));
    }
}
