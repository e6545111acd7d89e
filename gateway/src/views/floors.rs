//! Keeps a view's release point from falling when the view is made to wait longer.
//!
//! The commit time up to which the old definition had released changes is stored with the new one, so every node finds
//! the same end, also after a restart.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::release::{cutoff_of, micros};
use crate::config::ViewConfig;
use crate::moment::epoch_us;

/// The old definition goes on releasing this long, so that all nodes have the new one by then.
pub const HANDOVER: Duration = Duration::from_secs(1);

/// The earliest commit time that the old definition had not released. The field names are part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Floor {
    /// At the start of the handover, and at its end.
    first_us: i64,
    last_us: i64,
    pub handed_over_us: i64,
}

impl Floor {
    pub fn cutoff(self, now: i64) -> i64 {
        self.last_us.saturating_sub(self.handed_over_us.saturating_sub(now).max(0)).max(self.first_us)
    }
}

/// By view.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Floors(BTreeMap<String, Floor>);

impl Floors {
    pub fn of(&self, view: &str) -> Option<Floor> {
        self.0.get(view).copied()
    }

    /// The floors once `new` has taken the place of `old`, which had these.
    pub fn after_change(&self, old: &[ViewConfig], new: &[ViewConfig], handover: Duration) -> Self {
        let now = epoch_us(SystemTime::now());
        let handed_over_us = now.saturating_add(micros(handover));
        let first = self.cutoffs(old, now);
        let last = self.cutoffs(old, handed_over_us);
        let floors = Self::default().cutoffs(new, handed_over_us).into_iter().filter_map(|(name, (root, new_us))| {
            let (&(_, first_us), &(old_root, last_us)) = (first.get(name)?, last.get(name)?);
            let unchanged = self.of(name).filter(|floor| floor.last_us == last_us);
            let floor = unchanged.unwrap_or(Floor { first_us, last_us, handed_over_us });
            (root == old_root && new_us < last_us).then(|| (name.to_owned(), floor))
        });
        Self(floors.collect())
    }

    /// How long an old definition still releases changes.
    pub fn handover_left(&self) -> Duration {
        let now = epoch_us(SystemTime::now());
        let left_us = self.0.values().map(|floor| floor.handed_over_us.saturating_sub(now)).max().unwrap_or(0);
        HANDOVER.min(Duration::from_micros(left_us.try_into().unwrap_or(0)))
    }

    /// Each view's stored topic and cutoff. `views` has each after its base.
    fn cutoffs<'a>(&self, views: &'a [ViewConfig], now: i64) -> HashMap<&'a str, (&'a str, i64)> {
        let mut all = HashMap::new();
        for view in views {
            let (root, base_us) = all
                .get(view.from.as_str())
                .copied()
                .unwrap_or((if view.shards.is_some() { view.name.as_str() } else { &view.from }, now));
            all.insert(view.name.as_str(), (root, cutoff_of(view, base_us, self.of(&view.name), now)));
        }
        all
    }
}
