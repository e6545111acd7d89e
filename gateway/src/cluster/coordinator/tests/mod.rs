//! The rules that both coordinators share, on a simulated clock. `test_coordinators.py` runs the real servers.

mod memory;

use ids::NodeId;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use self::memory::{Link, Network, Store};
use super::*;

const LEASE: Duration = Duration::from_secs(5);
const NAME: &str = "sources/shop";

struct Node {
    coordinator: Coordinator,
    link: Link,
}

impl Node {
    fn start(store: &Arc<Mutex<Store>>, node_id: NodeId, seed: u64) -> Self {
        let (link, member) = (Link::new(store, seed), Member { node_id, ..Member::default() });
        let coordinator = Coordinator::with_backend(Box::new(link.clone()), LEASE, member.node_id);
        coordinator.update(|own| *own = member);
        coordinator.join();
        Self { coordinator, link }
    }

    async fn reaches(&self, state: MembershipState) {
        timeout(10 * LEASE, self.coordinator.membership().wait_for(|now| *now == state)).await.unwrap().unwrap();
    }

    async fn sees(&self, within: Duration, holder: Option<NodeId>) {
        let mut roster = self.coordinator.roster();
        timeout(within, roster.wait_for(|roster| roster.holders.get(NAME).copied() == holder)).await.unwrap().unwrap();
    }

    async fn take(&self) -> Lease {
        self.coordinator.acquire(NAME).await.unwrap().unwrap()
    }
}

fn holds(lease: &Lease) -> bool {
    *lease.deadline().borrow() > tokio::time::Instant::now().into_std()
}

/// Two members, of which the first holds the lease.
async fn pair() -> (Arc<Mutex<Store>>, Node, Node, Lease) {
    let store = Arc::default();
    let (one, two) = (Node::start(&store, NodeId(1), 1), Node::start(&store, NodeId(2), 2));
    tokio::join!(one.reaches(MembershipState::Joined), two.reaches(MembershipState::Joined));
    let lease = one.take().await;
    two.sees(LEASE, Some(NodeId(1))).await;
    (store, one, two, lease)
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_refused_to_all_until_it_is_dropped_or_its_holder_leaves() {
    let (_, one, two, lease) = pair().await;
    sleep(10 * LEASE).await;
    assert!(holds(&lease));
    assert!(one.coordinator.acquire(NAME).await.unwrap().is_none());
    assert!(two.coordinator.acquire(NAME).await.unwrap().is_none());
    drop(lease);
    two.sees(LEASE / 10, None).await;
    let lease = two.take().await;
    one.sees(LEASE / 10, Some(NodeId(2))).await;
    two.coordinator.leave().await;
    assert!(!holds(&lease));
    one.sees(LEASE / 10, None).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_cut_off_loses_its_lease_after_its_deadline_and_joins_again() {
    let (_, one, two, lease) = pair().await;
    one.link.set(Network::Down);
    two.sees(LEASE + LEASE / 10, None).await;
    assert!(!holds(&lease));
    let _taken = two.take().await;
    one.link.set(Network::Up);
    timeout(LEASE, lease.lost()).await.unwrap();
    one.reaches(MembershipState::Joined).await;
    one.sees(LEASE, Some(NodeId(2))).await;
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_coordinator_moves_no_lease() {
    let (_, one, two, lease) = pair().await;
    [&one, &two].iter().for_each(|node| node.link.set(Network::Down));
    sleep(10 * LEASE).await;
    assert!(!holds(&lease));
    assert_eq!(two.coordinator.roster().borrow().members.len(), 2);
    two.link.set(Network::Up);
    sleep(LEASE / 2).await;
    one.link.set(Network::Up);
    sleep(LEASE).await;
    assert!(holds(&lease));
}

#[tokio::test(start_paused = true)]
async fn a_lease_acquired_without_a_reply_is_given_back() {
    let (_, one, two, lease) = pair().await;
    drop(lease);
    two.sees(LEASE, None).await;
    one.link.set(Network::LosingReplies);
    assert!(one.coordinator.acquire(NAME).await.is_err());
    one.link.set(Network::Up);
    two.sees(LEASE, Some(NodeId(1))).await;
    two.sees(LEASE / 10, None).await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_an_operator_deletes_is_lost() {
    let (store, _one, _two, lease) = pair().await;
    store.lock().write(NAME.to_owned(), None);
    timeout(LEASE / 10, lease.lost()).await.unwrap();
    assert!(!holds(&lease));
}

#[tokio::test(start_paused = true)]
async fn a_node_id_is_refused_while_in_use_and_free_after_a_crash() {
    let (store, one, two, lease) = pair().await;
    let twin = Node::start(&store, NodeId(1), 3);
    twin.reaches(MembershipState::IdInUse).await;
    assert!(holds(&lease));
    drop((one, two));
    twin.reaches(MembershipState::Joined).await;
    twin.take().await;
}

/// What a simulation did.
#[derive(PartialEq)]
struct Trace {
    takeovers: usize,
    /// The coordinator's writes, in order.
    writes: Vec<(String, Option<Record>)>,
    /// After each step, how many writes there had been.
    progress: Vec<usize>,
}

/// Three nodes contend for one lease over a failing network. It has a runtime and a clock of its own.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate(seed: u64) -> Trace {
    let store = Arc::<Mutex<Store>>::default();
    let mut random = StdRng::seed_from_u64(seed);
    let held = Arc::new(Mutex::new(BTreeMap::new()));
    let nodes: Vec<_> = (0..3).map(|id| Node::start(&store, NodeId(id), random.random())).collect();
    let mut attempts = tokio::task::JoinSet::new();
    let mut progress = Vec::new();
    for _ in 0..1000 {
        let index = random.random_range(0..nodes.len());
        let networks = [Network::Up, Network::Erratic, Network::Erratic, Network::Down, Network::LosingReplies];
        match random.random_range(0..20) {
            0 => nodes[index].link.set(*networks.choose(&mut random).unwrap()),
            1..4 => drop(held.lock().remove(&index)),
            _ => {
                let (coordinator, held) = (nodes[index].coordinator.clone(), held.clone());
                attempts.spawn(async move {
                    let lease = coordinator.acquire(NAME).await.ok()??;
                    Some(held.lock().insert(index, lease).is_none())
                });
            }
        }
        sleep(Duration::from_millis(150)).await;
        assert!(held.lock().values().filter(|lease| holds(lease)).count() <= 1, "seed {seed}");
        progress.push(store.lock().log.len());
    }
    let takeovers = attempts.join_all().await.into_iter().flatten().count();
    let writes = store.lock().log.clone();
    Trace { takeovers, writes, progress }
}

#[test]
fn late_and_lost_messages_never_give_a_lease_two_holders_and_each_seed_repeats_exactly() {
    let mut takeovers = 0;
    for seed in 0..4 {
        let trace = simulate(seed);
        assert!(trace == simulate(seed), "seed {seed} does not repeat");
        takeovers += trace.takeovers;
    }
    assert!(takeovers > 20, "only {takeovers} acquisitions succeeded");
}
