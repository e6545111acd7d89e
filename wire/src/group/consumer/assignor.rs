//! Kafka's two server-side assignors. Each gives every subscribed partition to exactly one of its subscribers.
//!
//! Members that share a subscription form a class, so the cost follows the classes, of which there is usually one.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};
use std::sync::Arc;

use uuid::Uuid;

use super::{Consumer, Partitions};

/// One pass balances a group of one class. With several, a move can open another, and this bounds the search.
const BALANCING_PASSES_MAX: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Evens out the members' counts, and moves as few partitions as it can.
    Uniform,
    /// Splits each topic into ranges, so that topics of one size have their equal numbers at the same member.
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    /// The members' new targets, in their order.
    pub(super) fn assign(self, members: &[&Consumer]) -> Vec<Partitions> {
        let classes = Classes::of(members);
        match self {
            Self::Uniform => uniform(members, &classes),
            Self::Range => range(members, &classes),
        }
    }
}

#[derive(Default)]
struct Classes {
    count: usize,
    of_member: Vec<usize>,
    /// Each topic's partition count, and the classes that follow it.
    topics: BTreeMap<Uuid, (i32, Vec<usize>)>,
}

impl Classes {
    fn of(members: &[&Consumer]) -> Self {
        let mut classes = Self::default();
        let mut by_address = HashMap::new();
        for member in members {
            let class = *by_address.entry(Arc::as_ptr(&member.subscription)).or_insert(classes.count);
            classes.of_member.push(class);
            if class == classes.count {
                classes.count += 1;
                for (topic, count) in &member.subscription.topics {
                    let (most, followers) = classes.topics.entry(*topic).or_default();
                    *most = (*most).max(*count);
                    followers.push(class);
                }
            }
        }
        classes
    }
}

fn range(members: &[&Consumer], classes: &Classes) -> Vec<Partitions> {
    // By instance id, so that a static member's range does not depend on the member id of its current run.
    let mut order: Vec<_> = (0..members.len()).collect();
    order.sort_by_key(|member| &members[*member].instance_id);
    let mut targets = vec![Partitions::new(); members.len()];
    let mut subscribers_of = HashMap::new();
    for (topic, (count, followers)) in &classes.topics {
        let subscribers: &Vec<usize> = subscribers_of.entry(followers).or_insert_with(|| {
            order
                .iter()
                .copied()
                .filter(|member| followers.binary_search(&classes.of_member[*member]).is_ok())
                .collect()
        });
        let mut rest = 0..*count;
        for (position, member) in subscribers.iter().enumerate().take(rest.len()) {
            let share = rest.len().div_ceil(subscribers.len() - position);
            targets[*member].extend(rest.by_ref().take(share).map(|partition| (*topic, partition)));
        }
    }
    targets
}

fn uniform(members: &[&Consumer], classes: &Classes) -> Vec<Partitions> {
    let kept =
        |member: &&Consumer| member.target.iter().copied().filter(|each| member.subscription.has(each)).collect();
    let mut loads = Loads::new(members.iter().map(kept).collect(), classes);
    let taken: HashSet<_> = loads.targets.iter().flatten().copied().collect();
    for (topic, (count, _)) in &classes.topics {
        for partition in (0..*count).map(|number| (*topic, number)).filter(|each| !taken.contains(each)) {
            if let Some((_, member)) = loads.lightest(topic) {
                loads.change(member, |target| target.insert(partition));
            }
        }
    }
    for _ in 0..BALANCING_PASSES_MAX {
        if !loads.balance() {
            break;
        }
    }
    loads.targets
}

struct Loads<'a> {
    classes: &'a Classes,
    targets: Vec<Partitions>,
    /// For each class, its members by how many partitions they have.
    ranks: Vec<BTreeSet<(usize, usize)>>,
}

impl<'a> Loads<'a> {
    fn new(targets: Vec<Partitions>, classes: &'a Classes) -> Self {
        let mut ranks = vec![BTreeSet::new(); classes.count];
        for (member, target) in targets.iter().enumerate() {
            ranks[classes.of_member[member]].insert((target.len(), member));
        }
        Self { classes, targets, ranks }
    }

    /// The count and the index of the topic's subscriber with the fewest partitions.
    fn lightest(&self, topic: &Uuid) -> Option<(usize, usize)> {
        let (_, followers) = self.classes.topics.get(topic)?;
        followers.iter().filter_map(|class| self.ranks[*class].first().copied()).min()
    }

    fn change(&mut self, member: usize, change: impl FnOnce(&mut Partitions) -> bool) {
        let (rank, target) = (&mut self.ranks[self.classes.of_member[member]], &mut self.targets[member]);
        rank.remove(&(target.len(), member));
        change(target);
        rank.insert((target.len(), member));
    }

    /// Takes from the heaviest member for as long as that narrows a difference. Returns whether anything moved.
    fn balance(&mut self) -> bool {
        let mut givers: BinaryHeap<_> = self.targets.iter().map(Partitions::len).zip(0..).collect();
        let mut has_moved = false;
        while let Some((_, giver)) = givers.pop() {
            let count = self.targets[giver].len();
            let found = self.targets[giver].iter().rev().find_map(|partition| {
                let (least, taker) = self.lightest(&partition.0)?;
                (least + 1 < count).then_some((*partition, taker))
            });
            if let Some((partition, taker)) = found {
                self.change(giver, |target| target.remove(&partition));
                self.change(taker, |target| target.insert(partition));
                givers.push((count - 1, giver));
                has_moved = true;
            }
        }
        has_moved
    }
}
