//! The captured column families as of the log's position. A topic follows a name, so a drop deletes all its keys.

use std::collections::{BTreeMap, HashMap};

use capture::snapshot::enqueue_added;
use capture::{BuilderId, SourceError, decode, put};
use change::TableName;
use change::state::{State, entries};
use serde::{Deserialize, Serialize};

use super::LogSession;
use super::known_keys::KnownKeys;
use crate::{check, table};

const PREFIX: &str = "rocksdb/family/";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Captured {
    pub name: TableName,
    /// `None` once it is dropped.
    pub id: Option<u32>,
    pub has_merges: bool,
    pub is_bytewise: bool,
}

#[derive(Default)]
pub(super) struct Families {
    by_name: BTreeMap<TableName, Captured>,
    /// By id. `None` for one whose writes are left out.
    pub targets: HashMap<u32, Option<Target>>,
    pub known_keys: HashMap<TableName, KnownKeys>,
}

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub builder: BuilderId,
    pub has_merges: bool,
}

impl Families {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let stored =
            entries(state, PREFIX).map(|(key, value)| decode(key, value).map(|it: Captured| (it.name.clone(), it)));
        Ok(Self { by_name: stored.collect::<Result<_, _>>()?, ..Self::default() })
    }

    pub fn with_id(&self, id: u32) -> Option<&Captured> {
        self.by_name.values().find(|family| family.id == Some(id))
    }
}

impl LogSession<'_> {
    /// `None` unless its writes are being taken.
    pub(super) fn family(&self, name: &TableName) -> Option<&Captured> {
        let state = &self.buffer.capture_state;
        let is_read = state.captured().contains(name) && !state.commands().set_aside.contains(name);
        self.families.by_name.get(name).filter(|_| is_read)
    }

    pub(super) fn store_family(&mut self, family: Captured) {
        put(self.buffer.state_changes(), format!("{PREFIX}{}", family.name.table), &family);
        self.families.targets.clear();
        self.families.by_name.insert(family.name.clone(), family);
    }

    pub(super) fn note_merges(&mut self, name: &TableName) {
        if let Some(family) = self.families.by_name.get(name).filter(|family| !family.has_merges) {
            self.store_family(Captured { has_merges: true, ..family.clone() });
        }
    }

    /// Captures a column family of the manifest, unless it is not selected, or a later one has its name.
    async fn capture(&mut self, id: u32) -> Result<(), SourceError> {
        let Some(listed) =
            self.manifest.version.families.get(&id).filter(|it| table::is_selected(&self.options, &it.name))
        else {
            return Ok(());
        };
        check::require_support(listed)?;
        let name = table::name_of(&self.options, &listed.name);
        let is_bytewise = listed.is_bytewise();
        let known = self.families.by_name.get(&name).cloned();
        let was_captured = self.buffer.capture_state.captured().contains(&name);
        match known.as_ref().and_then(|known| known.id) {
            Some(held) if held > id || held == id && was_captured => return Ok(()),
            Some(held) if held < id => self.vacate(&name).await?,
            _ => {}
        }
        self.store_family(Captured {
            name: name.clone(),
            id: Some(id),
            has_merges: known.is_some_and(|known| known.has_merges),
            is_bytewise,
        });
        self.buffer.capture_state.set_captured(&name, true);
        self.buffer.declare(table::schema_of(&name));
        if !self.is_beginning && id <= self.checkpoint.last_family {
            enqueue_added(self, vec![name]).await?;
        }
        Ok(())
    }

    async fn vacate(&mut self, name: &TableName) -> Result<(), SourceError> {
        let Some(family) = self.families.by_name.get(name).cloned() else { return Ok(()) };
        if self.family(name).is_some() {
            self.delete_range(&family, &[], None, &self.checkpoint.position()).await?;
        }
        self.store_family(Captured { id: None, ..family });
        Ok(())
    }

    /// Call when a connection begins. At a new beginning the ids may be another database's.
    pub(super) async fn adopt_families(&mut self) -> Result<(), SourceError> {
        for family in Vec::from_iter(self.families.by_name.values().cloned()) {
            if !table::is_selected(&self.options, &family.name.table) {
                self.buffer.capture_state.set_captured(&family.name, false);
            } else if self.buffer.capture_state.captured().contains(&family.name) {
                self.buffer.snapshots.set_key(&family.name, vec![table::KEY]);
                self.buffer.declare(table::schema_of(&family.name));
            }
            if self.is_beginning {
                self.store_family(Captured { id: None, ..family });
            }
        }
        let older =
            self.manifest.version.live_families().map(|(id, _)| id).filter(|id| *id <= self.checkpoint.last_family);
        for id in Vec::from_iter(older) {
            self.capture(id).await?;
        }
        Ok(())
    }

    /// Call at the end of the log, with the manifest as it was before that was found.
    pub(super) async fn follow_families(&mut self) -> Result<(), SourceError> {
        let families = &self.manifest.version.families;
        let is_gone =
            |family: &&Captured| family.id.is_some_and(|id| families.get(&id).is_none_or(|listed| listed.is_dropped));
        let gone: Vec<_> = self.families.by_name.values().filter(is_gone).map(|family| family.name.clone()).collect();
        for name in gone {
            self.vacate(&name).await?;
        }
        for id in Vec::from_iter(self.manifest.version.live_families().map(|(id, _)| id)) {
            self.capture(id).await?;
            if id > self.checkpoint.last_family {
                self.checkpoint.last_family = id;
                self.checkpoint_moved = true;
            }
        }
        Ok(())
    }

    pub(super) async fn find_target(&mut self, id: u32) -> Result<Option<Target>, SourceError> {
        if self.families.with_id(id).is_none() && !self.manifest.version.families.contains_key(&id) {
            self.manifest_moved |= self.manifest.catch_up()?;
            // It may have been created since the database was opened again.
            if !self.folder.has_manifest(&self.manifest)? {
                return Err(SourceError::environment("the database has been opened again", "it is read again"));
            }
        }
        self.capture(id).await?;
        let family = self.families.with_id(id).and_then(|family| self.family(&family.name)).cloned();
        let target = match family {
            Some(family) => Some(Target {
                builder: self.buffer.builder_id(&table::schema_of(&family.name))?,
                has_merges: family.has_merges,
            }),
            None => None,
        };
        self.families.targets.insert(id, target);
        Ok(target)
    }
}
