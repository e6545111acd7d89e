//! The catalog's entries, and their form in a checkpoint: one key each, so that a statement rewrites only its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use change::TableName;
use serde::{Deserialize, Serialize};

use super::TableDef;

const KEY_PREFIX: &str = "catalog/";
const FORMAT: u32 = 1;
/// The most temporary tables remembered. A server that crashes never logs that they are gone.
const MAX_TEMPORARY_TABLES: usize = 10_000;

/// A definition, or why it is not known.
pub(super) type Entry = Result<Arc<TableDef>, String>;

#[derive(Clone, Debug, Default)]
pub struct DefinitionCatalog {
    /// The default character set of each database, and after an underscore its collation, where that is known.
    databases: BTreeMap<String, String>,
    tables: BTreeMap<TableName, Entry>,
    /// By session. Only sessions that log statements log these, and they hide the table of the same name.
    temporary: BTreeMap<(u32, TableName), Entry>,
    last_id: u64,
    unsaved: BTreeSet<Key>,
}

/// Two catalogs are equal if they describe the same lasting tables.
impl PartialEq for DefinitionCatalog {
    fn eq(&self, other: &Self) -> bool {
        self.databases == other.databases && self.tables == other.tables
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Key {
    Database(String),
    Table(TableName),
    Temporary(u32, TableName),
    LastId,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    value: T,
}

#[derive(Debug, thiserror::Error)]
#[error("the checkpoint's entry {key} cannot be read: {cause}. If a newer logweir wrote it, run that release")]
pub struct RestoreError {
    key: String,
    cause: String,
}

fn encode(value: &impl Serialize) -> Option<Bytes> {
    serde_json::to_vec(&Stored { format: FORMAT, value }).ok().map(Bytes::from)
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, String> {
    let stored: Stored<T> = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    if stored.format == FORMAT { Ok(stored.value) } else { Err(format!("its format is {}", stored.format)) }
}

impl DefinitionCatalog {
    /// Reads the keys of a checkpoint that start with `catalog/`.
    pub fn restore(state: &BTreeMap<String, Bytes>) -> Result<Self, RestoreError> {
        let mut catalog = Self::default();
        for (key, bytes) in state {
            if let Some(name) = key.strip_prefix(KEY_PREFIX) {
                catalog.restore_entry(name, bytes).map_err(|cause| RestoreError { key: key.clone(), cause })?;
            }
        }
        // Format 1 has no ids.
        if catalog.last_id == 0 {
            catalog.replace(catalog.clone());
        }
        Ok(catalog)
    }

    fn restore_entry(&mut self, key: &str, bytes: &[u8]) -> Result<(), String> {
        match serde_json::from_str(key).map_err(|error| error.to_string())? {
            Key::Database(name) => drop(self.databases.insert(name, decode(bytes)?)),
            Key::Table(name) => drop(self.tables.insert(name, decode(bytes)?)),
            Key::Temporary(thread, name) => drop(self.temporary.insert((thread, name), decode(bytes)?)),
            Key::LastId => self.last_id = decode(bytes)?,
        }
        Ok(())
    }

    /// The checkpoint keys to set or remove since the last call. After a load, that is every key.
    pub fn take_changes(&mut self) -> Vec<(String, Option<Bytes>)> {
        let change = |key: Key| {
            let text = format!("{KEY_PREFIX}{}", serde_json::to_string(&key).ok()?);
            let value = match key {
                Key::Database(name) => self.databases.get(&name).and_then(encode),
                Key::Table(name) => self.tables.get(&name).and_then(encode),
                Key::Temporary(thread, name) => self.temporary.get(&(thread, name)).and_then(encode),
                Key::LastId => encode(&self.last_id),
            };
            Some((text, value))
        };
        std::mem::take(&mut self.unsaved).into_iter().filter_map(change).collect()
    }

    /// Becomes `loaded`, so that the next changes also remove the keys of what is gone.
    pub fn replace(&mut self, loaded: Self) {
        let old = std::mem::replace(self, loaded);
        self.last_id = old.last_id;
        for (name, entry) in std::mem::take(&mut self.tables) {
            let entry = self.in_place_of(old.tables.get(&name), entry);
            self.tables.insert(name, entry);
        }
        self.unsaved.extend(old.unsaved);
        self.unsaved.extend(old.databases.into_keys().map(Key::Database).chain(old.tables.into_keys().map(Key::Table)));
        self.unsaved.extend(old.temporary.into_keys().map(|(thread, name)| Key::Temporary(thread, name)));
    }

    /// Makes one table what it is in `other`, where it may also be absent.
    pub fn copy_table(&mut self, other: &Self, name: &TableName) {
        let known = self.tables.get(name).cloned();
        let entry = other.tables.get(name).cloned().map(|entry| self.in_place_of(known.as_ref(), entry));
        self.set_entry(None, name, entry);
    }

    fn in_place_of(&mut self, known: Option<&Entry>, loaded: Entry) -> Entry {
        let mut table = loaded?;
        Arc::make_mut(&mut table).take_over(known.and_then(|known| known.as_deref().ok()));
        self.identified(Ok(table))
    }

    /// The entry with an id for its table and for each column.
    pub(super) fn identified(&mut self, entry: Entry) -> Entry {
        let mut table = entry?;
        if table.identity.0.id.is_none() {
            self.unsaved.insert(Key::LastId);
        }
        Arc::make_mut(&mut table).identify(&mut self.last_id);
        Ok(table)
    }

    /// In order of name. MariaDB's sequences are left out.
    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.tables.iter().filter(|(_, entry)| !entry.as_ref().is_ok_and(|table| table.sequence)).map(|(name, _)| name)
    }

    /// Also those with doubtful labels.
    pub fn definitions(&self) -> impl Iterator<Item = (&TableName, &Arc<TableDef>)> {
        self.tables.iter().filter_map(|(name, entry)| Some((name, entry.as_ref().ok()?)))
    }

    /// The error says why the definition is not known.
    pub fn table(&self, name: &TableName) -> Option<Result<&Arc<TableDef>, &str>> {
        self.tables.get(name).map(|entry| match entry {
            Ok(table) if table.has_doubtful_labels => Err("the log may have misspelt one of its ENUM or SET labels"),
            entry => entry.as_ref().map_err(String::as_str),
        })
    }

    /// Whether `name`, in a statement of the session `thread`, means a temporary table.
    pub fn is_temporary(&self, thread: u32, name: &TableName) -> bool {
        self.temporary.contains_key(&(thread, name.clone()))
    }

    pub(super) fn database_charset(&self, name: &str) -> Option<&str> {
        self.databases.get(name)?.split('_').next()
    }

    pub(super) fn database_collation(&self, name: &str) -> Option<&str> {
        Some(self.databases.get(name)?.split_once('_')?.1)
    }

    pub(super) fn tables_of(&self, database: &str) -> Vec<TableName> {
        let names = self.tables.range(TableName::new(database, "")..).map(|(name, _)| name);
        names.take_while(|name| name.namespace == database).cloned().collect()
    }

    /// `owner` is the session of a temporary table, and `None` for a lasting one.
    pub(super) fn entry(&self, owner: Option<u32>, name: &TableName) -> Option<&Entry> {
        owner.map_or_else(|| self.tables.get(name), |thread| self.temporary.get(&(thread, name.clone())))
    }

    /// Gives the entry that was there.
    pub(super) fn set_entry(&mut self, owner: Option<u32>, name: &TableName, entry: Option<Entry>) -> Option<Entry> {
        let Some(thread) = owner else {
            self.unsaved.insert(Key::Table(name.clone()));
            return set(&mut self.tables, name.clone(), entry);
        };
        if self.temporary.len() >= MAX_TEMPORARY_TABLES {
            self.unsaved.extend(self.temporary.pop_first().map(|((thread, name), _)| Key::Temporary(thread, name)));
        }
        self.unsaved.insert(Key::Temporary(thread, name.clone()));
        set(&mut self.temporary, (thread, name.clone()), entry)
    }

    pub(super) fn set_database(&mut self, name: &str, charset: Option<&str>, collation: Option<String>) {
        let charset = charset.map(|charset| collation.map_or(charset.to_owned(), |rules| format!("{charset}_{rules}")));
        self.unsaved.insert(Key::Database(name.to_owned()));
        set(&mut self.databases, name.to_owned(), charset);
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
