//! A client of the consumer protocol.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, FencedInstanceId, FencedMemberEpoch, UnknownMemberId};

use super::client::{Client, TOPIC, TOPIC_ID};
use super::{GROUP, NoTopics, PARTITIONS};
use crate::group::{ConsumerHeartbeat, Subscription};

/// The fields that the next heartbeat must have.
#[derive(Clone, Copy, PartialEq)]
enum Fields {
    Nothing,
    Share,
    Everything,
}

pub async fn run(mut client: Client) {
    client.member_id = client.next_number().to_string();
    let mut fields = Fields::Everything;
    loop {
        fields = match heartbeat(&mut client, fields).await {
            Ok(fields) if client.share.is_empty() => fields,
            Ok(fields) => client.commit().await.map_or(Fields::Everything, |()| fields),
            Err(UnknownMemberId | FencedMemberEpoch | FencedInstanceId) => start_again(&mut client),
            Err(_) => Fields::Everything,
        };
        if client.by_chance(30) {
            leave(&mut client).await;
            fields = start_again(&mut client);
        }
    }
}

fn start_again(client: &mut Client) -> Fields {
    client.give_up_share();
    client.generation = 0;
    Fields::Everything
}

fn beat(client: &Client, epoch: i32) -> ConsumerHeartbeat {
    ConsumerHeartbeat {
        member_id: client.member_id.clone(),
        instance_id: client.instance_id.clone(),
        epoch,
        ..ConsumerHeartbeat::default()
    }
}

async fn heartbeat(client: &mut Client, fields: Fields) -> Result<Fields, ResponseError> {
    let mut beat = beat(client, client.generation);
    beat.owned = (fields != Fields::Nothing).then(|| client.share.iter().map(|&each| (TOPIC_ID, each)).collect());
    if fields == Fields::Everything {
        let (names, topics) = ([TOPIC.into()].into(), [(TOPIC_ID, PARTITIONS)].into());
        beat.subscription = Some(Subscription { names, regex: String::new(), topics });
        beat.rebalance_timeout = Some(Duration::from_secs(14));
    }
    let answer = client.coordinator.consumer_heartbeat(GROUP, beat, &NoTopics).await.map_err(|refusal| refusal.error);
    let answer = client.receive(answer).await?;
    client.generation = answer.epoch;
    let Some(assignment) = answer.assignment else { return Ok(Fields::Nothing) };
    client.take_share(assignment.into_iter().map(|(_, partition)| partition).collect());
    client.check_offsets().await;
    Ok(Fields::Share)
}

/// A static member keeps its place. Either kind comes back under a new id, whatever the answer.
async fn leave(client: &mut Client) {
    client.give_up_share();
    let epoch = if client.instance_id.is_some() { -2 } else { -1 };
    drop(client.coordinator.consumer_heartbeat(GROUP, beat(client, epoch), &NoTopics).await);
    client.member_id = client.next_number().to_string();
}
