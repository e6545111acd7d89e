//! A client of the consumer protocol.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, FencedInstanceId, FencedMemberEpoch, UnknownMemberId};

use super::client::{Client, TOPIC, TOPIC_ID};
use super::{GROUP, PARTITIONS};
use crate::group::{Beat, Subscription};

/// What the next heartbeat must tell.
#[derive(Clone, Copy, PartialEq)]
enum News {
    Nothing,
    Share,
    Everything,
}

pub async fn run(mut client: Client) {
    client.member_id = client.next_number().to_string();
    let mut news = News::Everything;
    loop {
        news = match heartbeat(&mut client, news).await {
            Ok(news) if client.share.is_empty() => news,
            Ok(news) => client.commit().await.map_or(News::Everything, |()| news),
            Err(UnknownMemberId | FencedMemberEpoch | FencedInstanceId) => start_again(&mut client),
            Err(_) => News::Everything,
        };
        if client.by_chance(30) {
            leave(&mut client).await;
            news = start_again(&mut client);
        }
    }
}

fn start_again(client: &mut Client) -> News {
    client.give_up_share();
    client.generation = 0;
    News::Everything
}

fn beat(client: &Client, epoch: i32) -> Beat {
    Beat { member_id: client.member_id.clone(), instance_id: client.instance_id.clone(), epoch, ..Beat::default() }
}

async fn heartbeat(client: &mut Client, news: News) -> Result<News, ResponseError> {
    let mut beat = beat(client, client.generation);
    beat.owned = (news != News::Nothing).then(|| client.share.iter().map(|&each| (TOPIC_ID, each)).collect());
    if news == News::Everything {
        let (names, topics) = ([TOPIC.into()].into(), [(TOPIC_ID, PARTITIONS)].into());
        beat.subscription = Some(Subscription { names, regex: String::new(), topics });
        beat.rebalance_timeout = Some(Duration::from_secs(14));
    }
    let answer = client.coordinator.beat(GROUP, beat).await.map_err(|refusal| refusal.error);
    let answer = client.receive(answer).await?;
    client.generation = answer.epoch;
    let Some(assignment) = answer.assignment else { return Ok(News::Nothing) };
    client.take_share(assignment.into_iter().map(|(_, partition)| partition).collect());
    client.check_offsets().await;
    Ok(News::Share)
}

/// A static member keeps its place. Either kind comes back under a new id, whatever the answer.
async fn leave(client: &mut Client) {
    client.give_up_share();
    let epoch = if client.instance_id.is_some() { -2 } else { -1 };
    drop(client.coordinator.beat(GROUP, beat(client, epoch)).await);
    client.member_id = client.next_number().to_string();
}
