//! Which node should lead each journal: a pure function, which every node computes from the same roster.
//!
//! The journals of a kind are spread evenly, and one moves only if that needs it. A node acts on the result by
//! releasing what is not placed on it and asking for what is. Nodes whose rosters differ can disagree for a moment,
//! which costs a move at worst: leases, not placement, keep a journal to one leader.

use std::collections::{BTreeMap, BTreeSet};

use super::names::Name;

/// `nodes` are those that take journals. With none, every journal stays with its holder.
pub fn place<'a>(
    journals: impl IntoIterator<Item = &'a Name>,
    nodes: &BTreeSet<i32>,
    holder: impl Fn(&Name) -> Option<i32>,
) -> BTreeMap<&'a Name, i32> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for name in journals {
        kinds.entry(name.kind()).or_default().push((name, holder(name)));
    }
    if nodes.is_empty() {
        return kinds.into_values().flatten().filter_map(|(name, holder)| Some((name, holder?))).collect();
    }
    kinds.into_values().flat_map(|journals| spread(journals, nodes)).collect()
}

fn spread<'a>(mut journals: Vec<(&'a Name, Option<i32>)>, nodes: &BTreeSet<i32>) -> Vec<(&'a Name, i32)> {
    journals.sort();
    let (share, mut spare) = (journals.len() / nodes.len(), journals.len() % nodes.len());
    let mut loads: BTreeMap<i32, usize> = nodes.iter().map(|&node| (node, 0)).collect();
    let (mut placed, mut loose) = (Vec::new(), Vec::new());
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
        placed.extend(loose.by_ref().take((share + extra).saturating_sub(load)).map(|name| (name, node)));
    }
    placed
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    type Holders = BTreeMap<Name, i32>;

    fn journals(sources: usize) -> Vec<Name> {
        (0..sources).map(|number| Name::Source(format!("s{number}"))).chain(Name::own(6)).collect()
    }

    /// Nodes release and acquire one journal at a time, in any order. Returns how many journals were released.
    fn settle(journals: &[Name], nodes: &BTreeSet<i32>, holders: &mut Holders, rng: &mut StdRng) -> usize {
        let (mut released, goal) = (0, place(journals, nodes, |name| holders.get(name).copied()));
        loop {
            let placed = place(journals, nodes, |name| holders.get(name).copied());
            assert_eq!(placed, goal, "a step towards the placement has changed it");
            let misplaced = placed.into_iter().filter(|(name, node)| holders.get(*name) != Some(node));
            let Some((name, node)) = misplaced.choose(rng) else { return released };
            match holders.remove(name) {
                Some(_) => released += 1,
                None => drop(holders.insert(name.clone(), node)),
            }
        }
    }

    #[test]
    fn as_nodes_join_drain_and_die_journals_spread_evenly_and_move_no_more_than_they_must() {
        for seed in 0..40 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (journals, mut nodes) = (journals(rng.random_range(0..12)), BTreeSet::from([0]));
            let mut holders = Holders::new();
            settle(&journals, &nodes, &mut holders, rng);
            for _ in 0..12 {
                let node = rng.random_range(0..6);
                let has_joined = nodes.insert(node);
                if !has_joined && nodes.len() > 1 {
                    nodes.remove(&node);
                    let has_died: bool = rng.random();
                    holders.retain(|_, holder| !has_died || *holder != node);
                }
                let held = |holders: &Holders| holders.values().filter(|holder| **holder == node).count();
                let (held_before, released) = (held(&holders), settle(&journals, &nodes, &mut holders, rng));

                assert_eq!(released, held(&holders).abs_diff(held_before), "seed {seed}");
                assert!(holders.len() == journals.len() && holders.values().all(|holder| nodes.contains(holder)));
                for kind in journals.iter().map(Name::kind) {
                    let load = |node| holders.iter().filter(|(name, at)| name.kind() == kind && *at == node).count();
                    let loads: BTreeSet<_> = nodes.iter().map(load).collect();
                    assert!(loads.last().unwrap() - loads.first().unwrap() <= 1, "seed {seed}: {holders:?}");
                }
            }
        }
    }

    #[test]
    fn with_every_node_draining_journals_stay_where_they_are() {
        let journals = journals(1);
        let placed = place(&journals, &BTreeSet::new(), |name| (*name == Name::Registry).then_some(3));
        assert_eq!(placed, BTreeMap::from([(&Name::Registry, 3)]));
    }
}
