//! Compares a key's records where a route has taken their positions away. They are paired by what they hold.

use std::collections::{HashMap, VecDeque};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::align::WAITING_MAX;

use super::entry::{Entry, NEW, OLD};

use super::topics::Pair;

/// Each side's newest.
#[derive(Default)]
pub(super) struct Unplaced([VecDeque<Entry>; 2]);

fn content(entry: &Entry) -> u64 {
    entry.cells.iter().fold(entry.layout.into(), |hash, cell| xxh3_64_with_seed(&cell.0.to_le_bytes(), hash))
}

impl Unplaced {
    pub fn add(&mut self, entry: Entry) {
        let entries = &mut self.0[entry.side];
        if entries.len() >= WAITING_MAX {
            entries.pop_front();
        }
        entries.push_back(entry);
    }

    pub fn has(&self, side: usize) -> bool {
        !self.0[side].is_empty()
    }

    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(VecDeque::clear);
    }

    /// Gives `pair` the old and the new one of each pair, and returns the others.
    pub fn pair(&self, topic: &Pair, mut pair: impl FnMut(&Entry, &Entry)) -> impl Iterator<Item = &Entry> {
        // Of those that are alike, the last: nothing says that the earlier ones are from after the other side began.
        let places =
            self.0.each_ref().map(|entries| entries.iter().map(content).zip(0_usize..).collect::<HashMap<_, _>>());
        let mut alone = [Vec::new(), Vec::new()];
        let mut has_pair = false;
        for side in [OLD, NEW] {
            let mut is_after_pair = false;
            for (place, entry) in self.0[side].iter().enumerate() {
                let content = content(entry);
                match places[1 - side].get(&content) {
                    Some(_) if places[side].get(&content) != Some(&place) => {}
                    Some(partner) => {
                        if side == OLD {
                            pair(entry, &self.0[NEW][*partner]);
                        }
                        if !std::mem::replace(&mut is_after_pair, true) || topic.sides[1 - side].is_compacted {
                            alone[side].clear();
                        }
                        has_pair = true;
                    }
                    None => alone[side].extend(Some(entry).filter(|entry| !entry.is_late)),
                }
            }
        }
        if !has_pair {
            // Only how the row ended up can be told.
            for entries in &mut alone {
                *entries = entries.pop().filter(|last| !last.is_deleted()).into_iter().collect();
            }
        }
        // The row may have gone back to an earlier value on one side only.
        if let [Some(old), Some(new)] = self.0.each_ref().map(VecDeque::back)
            && has_pair
            && alone.iter().all(Vec::is_empty)
            && !old.is_late
            && !new.is_late
            && content(old) != content(new)
        {
            pair(old, new);
        }
        let [old, new] = &mut alone;
        let paired = old.len().min(new.len());
        let last = |entries: &mut Vec<_>| entries.split_off(entries.len() - paired);
        for (old, new) in last(old).into_iter().zip(last(new)) {
            pair(old, new);
        }
        alone.into_iter().flatten()
    }
}
