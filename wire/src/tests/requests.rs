use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::*;

fn group() -> GroupId {
    GroupId("billing".into())
}

fn commit(offset: i64, metadata: &str) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let partitions = vec![partition.with_committed_metadata(Some(StrBytes::from_string(metadata.into())))];
    let topic = OffsetCommitRequestTopic::default().with_name(topic_name()).with_partitions(partitions);
    OffsetCommitRequest::default().with_group_id(group()).with_topics(vec![topic])
}

async fn commit_error(client: &mut Client, request: &OffsetCommitRequest) -> Option<ResponseError> {
    ResponseError::try_from_code(client.call(request, 8).await.topics[0].partitions[0].error_code)
}

async fn committed(client: &mut Client) -> Vec<(i64, String)> {
    let topic = OffsetFetchRequestTopic::default().with_name(topic_name()).with_partition_indexes(vec![0, 0, 0]);
    let request = OffsetFetchRequest::default().with_group_id(group()).with_topics(Some(vec![topic; 3]));
    let partitions = client.call(&request, 7).await.topics.into_iter().flat_map(|topic| topic.partitions);
    partitions.map(|partition| (partition.committed_offset, partition.metadata.unwrap().to_string())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_newer_api_versions_is_answered_in_version_0_on_the_same_connection() {
    let mut client = Fixture::new().connect();
    client.send(&[0, 18, 0, 99, 0, 0, 0, 1, 0xde, 0xad]).await;
    let refusal: ApiVersionsResponse = decode_response(client.receive().await.unwrap(), 0);
    assert_eq!(refusal.error_code, ResponseError::UnsupportedVersion.code());
    assert_eq!(client.call(&ApiVersionsRequest::default(), 3).await.api_keys, refusal.api_keys);
}

#[tokio::test(start_paused = true)]
async fn a_topic_named_many_times_is_described_once() {
    let by_name = MetadataRequestTopic::default().with_name(Some(topic_name()));
    let by_id = MetadataRequestTopic::default().with_name(None).with_topic_id(TOPIC_ID);
    let request = MetadataRequest::default().with_topics(Some(vec![by_name.clone(), by_id, by_name]));
    let topics = Fixture::new().connect().call(&request, 12).await.topics;
    assert_eq!(
        topics.iter().map(|topic| (topic.topic_id, topic.partitions.len())).collect::<Vec<_>>(),
        [(TOPIC_ID, 3)]
    );
}

#[tokio::test(start_paused = true)]
async fn produce_is_refused_for_good_in_every_version_and_by_a_hangup_without_acks() {
    let topic = TopicProduceData::default().with_name(topic_name()).with_topic_id(TOPIC_ID);
    let topics = vec![topic.with_partition_data(vec![PartitionProduceData::default()])];
    let request = ProduceRequest::default().with_acks(1).with_topic_data(topics);
    let refusal = ResponseError::InvalidTopicException;
    assert!(!refusal.is_retriable());
    let mut client = Fixture::new().connect();
    for version in 3..=13 {
        assert_eq!(client.call(&request, version).await.responses[0].partition_responses[0].error_code, refusal.code());
    }
    let without_transactional_id = &frame(&request, 3)[header(ApiKey::Produce, 3).len() + 2..];
    for (version, bytes_after_error) in [(0, 8), (1, 12), (2, 20)] {
        client.send(&[&header(ApiKey::Produce, version), without_transactional_id].concat()).await;
        let response = client.receive().await.unwrap();
        assert_eq!((&response[24..26], response.len() - 26), (&refusal.code().to_be_bytes()[..], bytes_after_error));
    }
    client.send(&frame(&request.with_acks(0), 7)).await;
    assert_eq!(client.receive().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_storage_never_answers_gets_a_retriable_error() {
    let partitions = vec![ListOffsetsPartition::default().with_timestamp(-3)];
    let topics = vec![ListOffsetsTopic::default().with_name(topic_name()).with_partitions(partitions)];
    let response = Fixture::new().connect().call(&ListOffsetsRequest::default().with_topics(topics), 7).await;
    assert!(ResponseError::try_from_code(response.topics[0].partitions[0].error_code).unwrap().is_retriable());
}

#[tokio::test(start_paused = true)]
async fn a_commit_is_acknowledged_only_when_saved_and_its_repeat_saves_nothing() {
    let fixture = Fixture::new();
    let mut client = fixture.connect();
    assert_eq!(committed(&mut client).await, [(-1, String::new())]);
    fixture.store.is_down.send_replace(true);
    for _ in 0..2 {
        assert_eq!(commit_error(&mut client, &commit(5, "é")).await, Some(ResponseError::CoordinatorNotAvailable));
    }
    fixture.store.is_down.send_replace(false);
    assert_eq!(commit_error(&mut client, &commit(5, "é")).await, None);
    assert!(matches!(fixture.store.changes.lock()[..], [GroupChange::Offset { .. }, GroupChange::Idle { .. }]));
    let too_large = commit(6, &"x".repeat(4097));
    assert_eq!(commit_error(&mut client, &too_large).await, Some(ResponseError::OffsetMetadataTooLarge));
    assert_eq!(committed(&mut client).await, [(5, "é".into())]);
}

#[tokio::test(start_paused = true)]
async fn commits_of_versions_0_and_1_are_stored() {
    let mut client = Fixture::new().connect();
    for version in [0_u8, 1] {
        let (member, timestamp): (&[u8], &[u8]) =
            if version == 1 { (b"\xff\xff\xff\xff\0\0", &[9; 8]) } else { (b"", b"") };
        let partition = b"\0\0\0\x01\0\x06orders\0\0\0\x01\0\0\0\0\0\0\0\0\0\0\0";
        let body = [b"\0\x07billing", member, partition, &[version], timestamp, b"\0\x01m"].concat();
        client.send(&[header(ApiKey::OffsetCommit, version.into()), body].concat()).await;
        let response: OffsetCommitResponse = decode_response(client.receive().await.unwrap(), 2);
        assert_eq!(response.topics[0].partitions[0].error_code, 0);
        assert_eq!(committed(&mut client).await, [(version.into(), "m".into())]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_goes_on_in_its_generation_after_a_restart_and_its_group_ends_when_it_leaves() {
    let fixture = Fixture::new();
    let mut client = fixture.connect();
    let join = JoinGroupRequest::default()
        .with_group_id(group())
        .with_session_timeout_ms(10_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into())]);
    let offer = client.call(&join, 9).await;
    assert_eq!(offer.error_code, ResponseError::MemberIdRequired.code());
    let JoinGroupResponse { member_id, generation_id, .. } =
        client.call(&join.with_member_id(offer.member_id), 9).await;
    let sync = SyncGroupRequest::default().with_group_id(group()).with_member_id(member_id.clone());
    assert_eq!(client.call(&sync.with_generation_id(generation_id), 5).await.error_code, 0);

    let restarted = Fixture::restored(fixture.store.changes.lock().clone());
    let mut client = restarted.connect();
    let beat = HeartbeatRequest::default().with_group_id(group()).with_member_id(member_id.clone());
    assert_eq!(client.call(&beat.with_generation_id(generation_id), 4).await.error_code, 0);
    assert_eq!(commit_error(&mut client, &commit(1, "")).await, Some(ResponseError::UnknownMemberId));
    let described = client.call(&DescribeGroupsRequest::default().with_groups(vec![group(); 2]), 5).await.groups;
    assert_eq!(
        described.iter().map(|group| (&*group.group_state, group.members.len())).collect::<Vec<_>>(),
        [("Stable", 1)]
    );

    client.call(&LeaveGroupRequest::default().with_group_id(group()).with_member_id(member_id), 2).await;
    assert_eq!(client.call(&ListGroupsRequest::default(), 5).await.groups, []);
    assert_eq!(
        *restarted.store.changes.lock(),
        [GroupChange::Membership { group: "billing".into(), membership: None }]
    );
}
