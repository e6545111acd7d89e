use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::fetch::{offsets, request};
use super::*;
use crate::fetch::sessions::{FetchSessions, SESSIONS_MAX_BYTES};

fn partitions(response: &FetchResponse) -> Vec<i32> {
    response.responses.iter().flat_map(|topic| &topic.partitions).map(|each| each.partition_index).collect()
}

#[tokio::test(start_paused = true)]
async fn a_session_tells_only_of_news_until_a_partition_is_forgotten_or_it_is_closed() {
    for version in [7, 12, 17] {
        let fixture = Fixture::new();
        let mut client = fixture.connect();
        let full = client.call(&request(&[0, 0, 0], 1000).with_session_epoch(0), version).await;
        assert_eq!(partitions(&full), [0, 1, 2]);
        let next =
            |epoch| request(&[], 0).with_topics(vec![]).with_session_id(full.session_id).with_session_epoch(epoch);
        assert_eq!(partitions(&client.call(&next(1), version).await), [0; 0]);

        fixture.log(1).append(2, 10);
        let news = client.call(&next(2), version).await;
        assert_eq!((partitions(&news), offsets(&news)), (vec![1], vec![vec![0, 1]]));
        let forgotten = ForgottenTopic::default().with_topic(topic_name()).with_topic_id(TOPIC_ID);
        let forgetting = next(3).with_forgotten_topics_data(vec![forgotten.with_partitions(vec![1])]);
        assert_eq!(partitions(&client.call(&forgetting, version).await), [0; 0]);

        assert_eq!(client.call(&next(3), version).await.error_code, ResponseError::InvalidFetchSessionEpoch.code());
        assert_eq!(client.call(&next(-1), version).await.session_id, 0);
        assert_eq!(client.call(&next(4), version).await.error_code, ResponseError::FetchSessionIdNotFound.code());
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_of_a_session_take_turns_when_only_one_batch_fits() {
    let fixture = Fixture::new();
    (0..3).for_each(|partition| fixture.log(partition).append(1, 10));
    let mut client = fixture.connect();
    let id = client.call(&request(&[0, 0, 0], 1).with_max_bytes(1).with_session_epoch(0), 12).await.session_id;
    for (epoch, expected) in [(1, 1), (2, 2), (3, 0)] {
        let next = FetchRequest::default().with_max_bytes(1).with_session_id(id).with_session_epoch(epoch);
        assert_eq!(partitions(&client.call(&next, 12).await), [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn sessions_are_bounded_give_way_when_idle_and_belong_to_their_user() {
    let sessions = FetchSessions::default();
    let open = || sessions.enter(&mut request(&[0; 3], 1).with_session_epoch(0), "ann", true).unwrap();
    let ids: Vec<_> = std::iter::from_fn(open).map(|turn| turn.id).take(SESSIONS_MAX_BYTES >> 10).collect();
    assert!((10_000..SESSIONS_MAX_BYTES >> 10).contains(&ids.len()));
    let next =
        |user| sessions.enter(&mut request(&[], 1).with_session_id(ids[0]).with_session_epoch(1), user, true).err();
    assert_eq!([next("bob"), next("ann")], [Some(ResponseError::FetchSessionIdNotFound), None]);
    tokio::time::advance(Duration::from_secs(120)).await;
    assert!(open().is_some());
}
