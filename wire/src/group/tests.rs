use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use tokio::sync::oneshot::{self, Receiver};
use tokio::time::Instant;

use super::rebalance::{MEMBERS_MAX, NO_PARTITIONS};
use super::state::{Group, Phase};
use super::*;

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(6);

/// A consumer's metadata for one topic, with whatever else it says.
fn subscription(topic: u8, rest: &[u8]) -> Bytes {
    [&[0, 1, 0, 0, 0, 1, 0, 1, topic], rest].concat().into()
}

/// A member's first join, which gives it the id `id`.
fn first(id: &str, instance_id: Option<&str>) -> Join {
    let profile = MemberProfile {
        instance_id: instance_id.map(str::to_owned),
        client_id: String::new(),
        client_host: String::new(),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocols: vec![Protocol { name: "range".into(), metadata: subscription(b'a', b"") }],
    };
    let (member_id, fresh_id, protocol_type) = (String::new(), id.into(), "consumer".into());
    Join {
        member_id,
        fresh_id,
        protocol_type,
        must_confirm_id: false,
        can_skip_assignment: false,
        sees_its_topics: true,
        profile,
    }
}

fn again(id: &str, instance_id: Option<&str>) -> Join {
    Join { member_id: id.into(), ..first(id, instance_id) }
}

fn offering(mut join: Join, names: &[&str], metadata: Bytes) -> Join {
    join.profile.protocols =
        names.iter().map(|name| Protocol { name: (*name).into(), metadata: metadata.clone() }).collect();
    join
}

struct World {
    group: Group,
    now: Instant,
}

impl World {
    fn new() -> Self {
        Self { group: Group::default(), now: Instant::now() }
    }

    /// In generation 2, `a` leads `b`, and each is assigned its own name.
    fn stable(instances: [Option<&str>; 2]) -> Self {
        let mut world = Self::new();
        world.join_all([first("a", instances[0]), first("b", instances[1]), again("a", instances[0])]);
        world.sync("a", 2, &[("a", b"a"), ("b", b"b")]);
        assert_eq!(world.group.phase, Phase::Stable);
        world
    }

    /// The first member of a group also waits out the initial delay.
    fn join(&mut self, join: Join) -> Receiver<Result<Joined, JoinError>> {
        let was_empty = self.group.phase == Phase::Empty;
        let answer = self.ask_to_join(join);
        if was_empty && self.group.phase != Phase::Empty {
            self.pass(rebalance::INITIAL_DELAY);
        }
        answer
    }

    fn ask_to_join(&mut self, join: Join) -> Receiver<Result<Joined, JoinError>> {
        let (to, answer) = oneshot::channel();
        self.group.join(join, to, self.now);
        answer
    }

    fn join_all(&mut self, joins: impl IntoIterator<Item = Join>) {
        joins.into_iter().for_each(|join| drop(self.join(join)));
    }

    fn joined(&mut self, join: Join) -> Result<Joined, ResponseError> {
        self.join(join).try_recv().unwrap().map_err(|refusal| refusal.error)
    }

    fn sync(&mut self, id: &str, generation: i32, assignments: &[(&str, &[u8])]) -> SyncAnswer {
        let (to, answer) = oneshot::channel();
        let (caller, assignments) = (Caller::new(id, None, generation), assignments.iter().copied().collect());
        self.group.sync(&Sync { caller, protocol_type: None, protocol: None, assignments }, to, self.now);
        answer
    }

    fn beat(&mut self, id: &str, generation: i32) -> Result<(), ResponseError> {
        self.group.heartbeat(Caller::new(id, None, generation), self.now)
    }

    fn commit(&mut self, id: &str, generation: i32) -> Result<(), ResponseError> {
        self.group.allow_commit(Caller::new(id, None, generation), self.now)
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.group.expire(self.now);
    }
}

type SyncAnswer = Receiver<Result<messages::Synced, ResponseError>>;

#[test]
fn members_that_join_an_empty_group_together_share_its_first_generation() {
    let mut world = World::new();
    let mut leader = world.ask_to_join(first("a", None));
    world.join(first("b", None));
    assert!(leader.try_recv().is_err());
    world.pass(rebalance::INITIAL_DELAY);
    let joined = leader.try_recv().unwrap().unwrap();
    assert_eq!((joined.generation, joined.members.len()), (1, 2));
}

#[test]
fn a_follower_waits_for_the_leader_and_gets_a_decodable_assignment_of_nothing() {
    let mut world = World::new();
    world.join_all([first("a", None), first("b", None), again("a", None)]);
    let mut follower = world.sync("b", 2, &[("b", b"forged")]);
    assert!(follower.try_recv().is_err());
    world.sync("a", 2, &[("a", b"all")]);
    assert_eq!(follower.try_recv().unwrap().unwrap().assignment, NO_PARTITIONS);
}

#[test]
fn members_commit_while_others_join_but_not_while_they_sync_or_from_an_old_generation() {
    let mut world = World::stable([None, None]);
    world.join(first("c", None));
    assert_eq!((world.beat("a", 2), world.commit("a", 2)), (Err(RebalanceInProgress), Ok(())));
    world.join_all([again("a", None), again("b", None)]);
    assert_eq!((world.commit("a", 2), world.commit("a", 3)), (Err(IllegalGeneration), Err(RebalanceInProgress)));
    assert_eq!(world.commit("", -1), Err(UnknownMemberId));
}

#[test]
fn a_follower_starts_a_rebalance_only_if_its_metadata_changed_as_after_a_cooperative_revocation() {
    let mut world = World::stable([None, None]);
    assert_eq!(world.joined(again("b", None)).unwrap().generation, 2);
    world.join(offering(again("b", None), &["range"], subscription(b'a', b"owns less")));
    let joined = world.joined(again("a", None)).unwrap();
    assert_eq!((joined.generation, &joined.members[1].metadata), (3, &subscription(b'a', b"owns less")));
}

#[test]
fn a_restarted_static_member_takes_over_without_a_rebalance_and_fences_its_last_run() {
    for can_skip_assignment in [false, true] {
        let mut world = World::stable([Some("one"), Some("two")]);
        let restart = offering(first("a2", Some("one")), &["range"], subscription(b'a', b"owns nothing"));
        let joined = world.joined(Join { can_skip_assignment, ..restart }).unwrap();
        assert_eq!((joined.generation, joined.leader == "a2"), (2, can_skip_assignment));
        assert_eq!(joined.skips_assignment, can_skip_assignment);
        assert_eq!(world.sync("a2", 2, &[]).try_recv().unwrap().unwrap().assignment, "a");
        assert_eq!(world.group.heartbeat(Caller::new("a", Some("one"), 2), world.now), Err(FencedInstanceId));
        assert_eq!(world.beat("b", 2), Ok(()));
    }
}

#[test]
fn a_static_member_that_restarts_with_other_topics_causes_a_rebalance() {
    let mut world = World::stable([Some("one"), Some("two")]);
    world.join(offering(first("b2", Some("two")), &["range"], subscription(b'z', b"")));
    assert_eq!(world.beat("a", 2), Err(RebalanceInProgress));
}

#[test]
fn the_rebalance_timeout_drops_a_dynamic_member_and_keeps_a_static_one_until_its_session_ends() {
    let mut world = World::stable([None, Some("two")]);
    let mut newcomer = world.join(first("c", None));
    world.pass(REBALANCE);
    let joined = newcomer.try_recv().unwrap().unwrap();
    assert_eq!(joined.members.iter().map(|member| &member.id).collect::<Vec<_>>(), ["b", "c"]);
    world.sync("c", 3, &[]);
    world.pass(SESSION - REBALANCE);
    assert_eq!((world.beat("b", 3), world.beat("c", 3)), (Err(UnknownMemberId), Err(RebalanceInProgress)));
}

#[test]
fn a_leader_that_never_assigns_is_replaced() {
    let mut world = World::new();
    world.join_all([first("a", None), first("b", None), again("a", None)]);
    let mut follower = world.sync("b", 2, &[]);
    world.pass(REBALANCE);
    assert_eq!(follower.try_recv().unwrap().unwrap_err(), RebalanceInProgress);
    assert_eq!(world.joined(again("b", None)).unwrap().leader, "b");
}

#[test]
fn the_protocol_is_one_that_all_offer_and_a_member_with_none_is_refused() {
    let mut world = World::new();
    world.join(offering(first("a", None), &["sticky", "range"], Bytes::new()));
    assert_eq!(
        world.joined(offering(first("x", None), &["other"], Bytes::new())).unwrap_err(),
        InconsistentGroupProtocol
    );
    world.join(first("b", None));
    assert_eq!(world.joined(offering(again("a", None), &["sticky", "range"], Bytes::new())).unwrap().protocol, "range");
}

#[test]
fn ids_that_are_never_joined_with_are_limited_and_lapse() {
    let mut world = World::new();
    let mut ask = |n| world.joined(Join { must_confirm_id: true, ..first(&format!("{n}"), None) }).unwrap_err();
    assert!((0..MEMBERS_MAX).all(|n| ask(n) == MemberIdRequired));
    assert_eq!(ask(MEMBERS_MAX), GroupMaxSizeReached);
    world.pass(SESSION);
    assert!(!world.group.is_active());
}
