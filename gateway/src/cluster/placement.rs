//! Which node should lead each journal: a pure function, which every node computes from the same roster.
//!
//! A journal that is pinned to a node goes there. The others of a kind are spread evenly, and one moves only if that
//! needs it. A node acts on the result by releasing what is not placed on it and asking for what is. Nodes whose rosters
//! differ can disagree for a moment, which costs a move at worst: leases, not placement, keep a journal to one leader.

use std::collections::{BTreeMap, BTreeSet};

use ids::NodeId;

use super::coordinator::{Member, Roster};

/// The members that take journals.
pub fn active_nodes(roster: &Roster) -> impl Iterator<Item = &Member> {
    roster.members.values().filter(|member| !member.is_draining)
}

/// `journals` are those of one kind. If no node takes journals, each stays with its holder.
pub fn place<'a>(journals: &BTreeSet<&'a str>, roster: &Roster) -> BTreeMap<&'a str, NodeId> {
    let mut placed = BTreeMap::new();
    let mut unpinned = Vec::new();
    for &name in journals {
        match active_nodes(roster).find(|member| member.pinned.contains(name)) {
            Some(member) => drop(placed.insert(name, member.node_id)),
            None => unpinned.push((name, roster.holders.get(name).copied())),
        }
    }
    let nodes: Vec<_> = active_nodes(roster).map(|member| member.node_id).collect();
    if nodes.is_empty() {
        placed.extend(unpinned.into_iter().filter_map(|(name, holder)| Some((name, holder?))));
    } else {
        placed.extend(spread(unpinned, &nodes));
    }
    placed
}

/// `journals` are in order, each with its holder.
fn spread<'a>(journals: Vec<(&'a str, Option<NodeId>)>, nodes: &[NodeId]) -> Vec<(&'a str, NodeId)> {
    let share = journals.len() / nodes.len();
    // How many nodes may still have one more than their share.
    let mut spare = journals.len() % nodes.len();
    let mut loads: BTreeMap<NodeId, usize> = nodes.iter().map(|&node| (node, 0)).collect();
    let mut placed = Vec::new();
    let mut loose = Vec::new();
    for (name, holder) in journals {
        match holder.and_then(|node| Some((node, loads.get_mut(&node)?))) {
            Some((node, load)) if *load < share || (*load == share && spare > 0) => {
                spare -= usize::from(*load == share);
                *load += 1;
                placed.push((name, node));
            }
            _ => loose.push(name),
        }
    }
    // Each node gets a run of the loose ones, so that one being taken does not change where the others go.
    let mut loose = loose.into_iter();
    for (node, load) in loads {
        let extra = usize::from(load <= share && spare > 0);
        spare -= extra;
        let room = (share + extra).saturating_sub(load);
        placed.extend(loose.by_ref().take(room).map(|name| (name, node)));
    }
    placed
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    struct Cluster {
        journals: Vec<String>,
        roster: Roster,
        rng: StdRng,
    }

    impl Cluster {
        fn new(journals: usize, seed: u64) -> Self {
            let journals = (0..journals).map(|number| format!("j{number}")).collect();
            Self { journals, roster: Roster::default(), rng: StdRng::seed_from_u64(seed) }
        }

        fn join(&mut self, node_id: NodeId, pinned: &[&str]) {
            let pinned = pinned.iter().map(|&name| name.to_owned()).collect();
            self.roster.members.insert(node_id, Member { node_id, pinned, ..Member::default() });
        }

        fn drain(&mut self, node: NodeId) {
            self.roster.members.get_mut(&node).unwrap().is_draining = true;
        }

        fn kill(&mut self, node: NodeId) {
            self.roster.members.remove(&node);
            self.roster.holders.retain(|_, holder| *holder != node);
        }

        fn load(&self, node: NodeId) -> usize {
            self.roster.holders.values().filter(|holder| **holder == node).count()
        }

        /// Nodes release and acquire one journal at a time, in any order. Returns how many journals were released.
        fn settle(&mut self) -> usize {
            let journals = self.journals.iter().map(String::as_str).collect();
            let goal = place(&journals, &self.roster);
            let mut released = 0;
            loop {
                let placed = place(&journals, &self.roster);
                assert_eq!(placed, goal, "a step towards the placement has changed it");
                let holders = &mut self.roster.holders;
                let misplaced = placed.into_iter().filter(|(name, node)| holders.get(*name) != Some(node));
                let Some((name, node)) = misplaced.choose(&mut self.rng) else { return released };
                match holders.remove(name) {
                    Some(_) => released += 1,
                    None => drop(holders.insert(name.to_owned(), node)),
                }
            }
        }
    }

    #[test]
    fn as_nodes_join_drain_and_die_journals_spread_evenly_and_move_no_more_than_they_must() {
        for seed in 0..60 {
            let mut cluster = Cluster::new(seed as usize % 13, seed);
            cluster.join(NodeId(0), &[]);
            cluster.settle();
            for _ in 0..12 {
                let node = cluster.rng.random_range(0..6);
                if !active_nodes(&cluster.roster).any(|member| member.node_id == NodeId(node)) {
                    cluster.join(NodeId(node), &[]);
                } else if active_nodes(&cluster.roster).count() > 1 {
                    if cluster.rng.random() { cluster.kill(NodeId(node)) } else { cluster.drain(NodeId(node)) }
                }
                let held_before = cluster.load(NodeId(node));
                let released = cluster.settle();

                assert_eq!(released, cluster.load(NodeId(node)).abs_diff(held_before), "seed {seed}");
                let loads: Vec<_> = active_nodes(&cluster.roster).map(|member| cluster.load(member.node_id)).collect();
                assert_eq!(loads.iter().sum::<usize>(), cluster.journals.len(), "seed {seed}");
                assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "seed {seed}: {loads:?}");
            }
        }
    }

    #[test]
    fn with_every_node_draining_journals_stay_where_they_are() {
        let mut cluster = Cluster::new(2, 0);
        cluster.join(NodeId(3), &["j0"]);
        cluster.drain(NodeId(3));
        cluster.roster.holders.insert("j1".to_owned(), NodeId(3));
        assert_eq!(place(&BTreeSet::from(["j0", "j1"]), &cluster.roster), BTreeMap::from([("j1", NodeId(3))]));
    }

    #[test]
    fn a_pinned_journal_is_led_elsewhere_only_while_its_node_is_away() {
        let pinned = ["j0", "j1", "j2", "j3"];
        for leave in [Cluster::drain, Cluster::kill] {
            let mut cluster = Cluster::new(7, 0);
            cluster.join(NodeId(1), &[]);
            cluster.join(NodeId(3), &[]);
            for _ in 0..2 {
                cluster.join(NodeId(2), &pinned);
                cluster.settle();
                assert_eq!(pinned.map(|name| cluster.roster.holders[name]), [NodeId(2); 4]);
                assert_eq!([1, 2, 3].map(|node| cluster.load(NodeId(node))), [1, 5, 1]);

                leave(&mut cluster, NodeId(2));
                cluster.settle();
                assert_eq!(cluster.load(NodeId(1)) + cluster.load(NodeId(3)), 7);
            }
        }
    }

    #[test]
    fn a_pin_that_moves_takes_its_journal_along_once_its_old_node_has_dropped_it() {
        let mut cluster = Cluster::new(1, 0);
        cluster.join(NodeId(1), &["j0"]);
        cluster.join(NodeId(2), &["j0"]);
        cluster.settle();
        assert_eq!(cluster.roster.holders["j0"], NodeId(1));
        cluster.join(NodeId(1), &[]);
        cluster.settle();
        assert_eq!(cluster.roster.holders["j0"], NodeId(2));
    }
}
