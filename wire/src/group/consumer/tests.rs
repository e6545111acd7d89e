use rand::prelude::*;

use super::*;

const A: Uuid = Uuid::from_u128(1);
const B: Uuid = Uuid::from_u128(2);

fn following(topics: &[(Uuid, i32)]) -> Subscription {
    let names = topics.iter().map(|(id, _)| id.to_string()).collect();
    Subscription { names, regex: String::new(), topics: topics.iter().copied().collect() }
}

/// A client that owns whatever it was last told.
#[derive(Clone)]
struct Client(ConsumerHeartbeat);

impl Client {
    fn new(id: &str, topics: &[(Uuid, i32)]) -> Self {
        Self(ConsumerHeartbeat {
            member_id: id.into(),
            rebalance_timeout: Some(Duration::from_secs(10)),
            subscription: Some(following(topics)),
            owned: Some(Partitions::new()),
            ..ConsumerHeartbeat::default()
        })
    }

    fn beat(&mut self, group: &mut ConsumerGroup, now: Instant) -> Result<(), ResponseError> {
        let answer = group.heartbeat(self.0.clone(), now).map_err(|refusal| refusal.error)?;
        (self.0.epoch, self.0.owned) = (answer.epoch, answer.assignment);
        Ok(())
    }

    fn owned(&self) -> Vec<(Uuid, i32)> {
        self.0.owned.iter().flatten().copied().collect()
    }
}

fn settle(group: &mut ConsumerGroup, clients: &mut [Client], now: Instant) {
    (0..4).for_each(|_| clients.iter_mut().for_each(|client| client.beat(group, now).unwrap()));
    assert_eq!(group.state.state_name(), if clients.is_empty() { "Empty" } else { "Stable" });
}

#[test]
fn through_joins_leaves_lost_answers_and_restarts_no_partition_has_two_owners_and_all_end_up_owned() {
    let now = Instant::now();
    for seed in 0..60 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut group, mut clients) = (ConsumerGroup::default(), Vec::<Client>::new());
        let choices: [&[_]; 3] = [&[(A, 7), (B, 5)], &[(A, 7)], &[(B, 5)]];
        let choices = &choices[..1 + seed as usize % 3];
        for step in 0..150 {
            let at = rng.random_range(0..=clients.len());
            match (rng.random_range(0..12), clients.get_mut(at)) {
                (_, None) => {
                    let mut client = Client::new(&format!("m{step}"), choices.choose(rng).unwrap());
                    client.0.assignor = (seed % 4 == 3).then_some(Assignor::Range);
                    client.beat(&mut group, now).unwrap();
                    clients.push(client);
                }
                (0, Some(_)) => {
                    Client(ConsumerHeartbeat { epoch: -1, ..clients.remove(at).0 }).beat(&mut group, now).unwrap()
                }
                (1, Some(_)) => group = ConsumerGroup::restore(group.state.clone(), now),
                (2, Some(client)) => client.0.subscription = Some(following(choices.choose(rng).unwrap())),
                (3 | 4, Some(client)) => client.clone().beat(&mut group, now).unwrap(),
                (_, Some(client)) => client.beat(&mut group, now).unwrap(),
            }
            let owned: Vec<_> = clients.iter().flat_map(Client::owned).collect();
            assert_eq!(owned.len(), Partitions::from_iter(owned.clone()).len(), "seed {seed}, step {step}");
        }
        settle(&mut group, &mut clients, now);
        let topics: BTreeMap<_, _> =
            clients.iter().flat_map(|each| each.0.subscription.clone().unwrap().topics).collect();
        assert_eq!(clients.iter().flat_map(Client::owned).count() as i32, topics.values().sum::<i32>(), "seed {seed}");
    }
}

#[test]
fn the_uniform_assignor_evens_out_and_moves_only_the_newcomers_share() {
    let (mut group, mut clients, now) = (ConsumerGroup::default(), Vec::<Client>::new(), Instant::now());
    for count in 1..=9 {
        let before: Vec<_> = clients.iter().map(Client::owned).collect();
        clients.push(Client::new(&format!("m{count}"), &[(A, 13), (B, 7)]));
        settle(&mut group, &mut clients, now);
        assert!(clients.iter().all(|client| (20 / count..=20_usize.div_ceil(count)).contains(&client.owned().len())));
        assert!(clients.iter().zip(before).all(|(client, old)| client.owned().iter().all(|each| old.contains(each))));
    }
}

#[test]
fn the_range_assignor_keeps_equal_numbers_together() {
    let mut clients = ["a", "b"].map(|id| Client::new(id, &[(A, 3), (B, 3)]));
    clients[1].0.assignor = Some(Assignor::Range);
    settle(&mut ConsumerGroup::default(), &mut clients, Instant::now());
    assert_eq!(clients.map(|client| client.owned()), [vec![(A, 0), (A, 1), (B, 0), (B, 1)], vec![(A, 2), (B, 2)]]);
}

#[test]
fn a_static_member_that_restarts_gets_its_partitions_back_in_the_same_epoch_and_a_double_is_refused() {
    let (mut group, now) = (ConsumerGroup::default(), Instant::now());
    let run = |id| Client(ConsumerHeartbeat { instance_id: Some("i".into()), ..Client::new(id, &[(A, 4)]).0 });
    let mut clients = [run("first"), Client::new("other", &[(A, 4)])];
    settle(&mut group, &mut clients, now);
    let [mut first, mut other] = clients;
    assert_eq!(run("second").beat(&mut group, now), Err(ResponseError::UnreleasedInstanceId));
    Client(ConsumerHeartbeat { epoch: -2, ..first.0.clone() }).beat(&mut group, now).unwrap();
    other.beat(&mut group, now).unwrap();
    let mut second = run("second");
    second.beat(&mut group, now).unwrap();
    assert_eq!((second.0.epoch, second.owned(), other.owned().len()), (first.0.epoch, first.owned(), 2));
    assert_eq!(first.beat(&mut group, now), Err(ResponseError::FencedInstanceId));
}

#[test]
fn a_member_that_is_silent_or_does_not_give_up_its_partitions_is_removed() {
    let (mut group, now) = (ConsumerGroup::default(), Instant::now());
    let [mut stuck, mut other] = ["stuck", "other"].map(|id| Client::new(id, &[(A, 2)]));
    stuck.beat(&mut group, now).unwrap();
    other.beat(&mut group, now).unwrap();
    for seconds in [0, 9] {
        stuck.clone().beat(&mut group, now + Duration::from_secs(seconds)).unwrap();
    }
    let later = now + Duration::from_secs(10);
    group.expire(later);
    assert_eq!(stuck.beat(&mut group, later), Err(ResponseError::UnknownMemberId));
    other.beat(&mut group, later).unwrap();
    assert_eq!(other.owned().len(), 2);
    group.expire(later + Liveness::default().session_timeout);
    assert!(!group.has_members());
}

#[test]
fn a_commit_in_the_previous_epoch_counts_only_for_partitions_that_the_member_still_has() {
    let (mut group, now) = (ConsumerGroup::default(), Instant::now());
    let mut clients = ["a", "b"].map(|id| Client::new(id, &[(A, 2)]));
    settle(&mut group, &mut clients, now);
    let allow = |id, epoch, partition| group.allow_offsets(id, epoch, [(A, partition)].into_iter()).err();
    let (stale, unknown) = (Some(ResponseError::StaleMemberEpoch), Some(ResponseError::UnknownMemberId));
    assert_eq!([allow("a", 2, 0), allow("a", 1, 0), allow("a", 1, 1), allow("a", 3, 0)], [None, None, stale, stale]);
    assert_eq!(allow("", -1, 0), unknown);
    clients[0].0.epoch = 7;
    assert_eq!(clients[0].beat(&mut group, now), Err(ResponseError::FencedMemberEpoch));
}
