//! A client of the classic protocol.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, FencedInstanceId, MemberIdRequired, UnknownMemberId};

use super::client::Client;
use super::{GROUP, NoTopics, PARTITIONS};
use crate::group::{Join, Joined, MemberProfile, Protocol, Sync};

pub async fn run(mut client: Client) {
    loop {
        let outcome = be_a_member(&mut client).await;
        client.give_up_share();
        // A fenced client exits, and is started again.
        if matches!(outcome, Ok(()) | Err(UnknownMemberId | FencedInstanceId)) {
            client.member_id.clear();
        }
    }
}

/// For one generation, or until it leaves.
async fn be_a_member(client: &mut Client) -> Result<(), ResponseError> {
    let joined = join(client).await?;
    let share = sync(client, &joined).await?;
    client.take_share(share.iter().map(|&partition| partition.into()).collect());
    client.check_offsets().await;
    while !client.by_chance(25) {
        for outcome in [client.commit().await, heartbeat(client).await] {
            outcome.or_else(|error| if is_retried(error) { Ok(()) } else { Err(error) })?;
        }
    }
    client.give_up_share();
    client.coordinator.leave(GROUP, &[(&client.member_id, None)]).await;
    Ok(())
}

fn is_retried(error: ResponseError) -> bool {
    use ResponseError::{CoordinatorNotAvailable, NetworkException, NotCoordinator};
    matches!(error, CoordinatorNotAvailable | NetworkException | NotCoordinator)
}

async fn heartbeat(client: &mut Client) -> Result<(), ResponseError> {
    let answer = client.coordinator.heartbeat(GROUP, client.caller(), &NoTopics);
    client.receive(answer).await
}

async fn join(client: &mut Client) -> Result<Joined, ResponseError> {
    let profile = MemberProfile {
        instance_id: client.instance_id.clone(),
        client_id: String::new(),
        client_host: String::new(),
        session_timeout: Duration::from_secs(20),
        rebalance_timeout: Duration::from_secs(14),
        protocols: vec![Protocol { name: "range".into(), metadata: Bytes::new() }],
    };
    let (member_id, fresh_id) = (client.member_id.clone(), client.next_number().to_string());
    let (must_confirm_id, can_skip_assignment) = (!client.by_chance(2), !client.by_chance(2));
    let join = Join {
        member_id,
        fresh_id,
        protocol_type: "work".into(),
        must_confirm_id,
        can_skip_assignment,
        sees_its_topics: true,
        profile,
    };
    let answer = match client.coordinator.join(GROUP, join, &NoTopics).await {
        Err(refusal) if refusal.error != MemberIdRequired => Err(refusal.error),
        answer => Ok(answer),
    };
    let joined = client.receive(answer).await?.map_err(|refusal| {
        client.member_id = refusal.assigned_id.unwrap();
        refusal.error
    })?;
    (client.member_id, client.generation) = (joined.member_id.clone(), joined.generation);
    Ok(joined)
}

/// A leader deals the partitions out from a member of its own choice, so that no two assignments need be alike.
async fn sync(client: &mut Client, joined: &Joined) -> Result<Bytes, ResponseError> {
    let (count, first) = (joined.members.len(), client.next_number() as usize);
    let share = |member| (0..PARTITIONS as u8).filter(|&each| (first + usize::from(each)) % count == member).collect();
    let shares: Vec<Vec<u8>> = (0..count).map(share).collect();
    let assignments = joined.members.iter().zip(&shares).map(|(member, share)| (&*member.id, &share[..])).collect();
    let sync = Sync { caller: client.caller(), protocol_type: None, protocol: None, assignments };
    let answer = client.coordinator.sync(GROUP, sync).await;
    Ok(client.receive(answer).await?.assignment)
}
