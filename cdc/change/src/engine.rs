//! The kinds of database. Each database's crate defines its own, and the binary registers them when it starts.

use std::borrow::Cow;
use std::fmt;
use std::sync::{PoisonError, RwLock};

use arrow_schema::{DataType, Field, Fields};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The first field of every `source` column: a `SnapshotMark`, or null for a change from the log.
pub const SNAPSHOT_FIELD: &str = "snapshot";
/// The field of `source`, if the engine has one, for the statement that made the change. A statement can hold any value
/// of any row, so it is removed wherever something is hidden.
pub const STATEMENT_FIELD: &str = "query";

static REGISTERED: RwLock<Vec<Engine>> = RwLock::new(Vec::new());

/// A kind of database. Every batch stores its name, and only a registered name can be read back.
#[derive(Clone, Copy)]
pub struct Engine {
    name: &'static str,
    source_fields: fn() -> Fields,
}

impl Engine {
    /// An engine that has no fields of its own in the `source` column.
    pub const fn new(name: &'static str) -> Self {
        Self::with_source_fields(name, || source_fields([]))
    }

    /// `fields` gives the result of [`source_fields`]. Thousands of schemas hold it, so it should clone one copy.
    pub const fn with_source_fields(name: &'static str, fields: fn() -> Fields) -> Self {
        Self { name, source_fields: fields }
    }

    pub const fn name(self) -> &'static str {
        self.name
    }

    pub fn source_fields(self) -> Fields {
        (self.source_fields)()
    }

    /// Makes its name readable. Registering a dialect does this.
    pub fn register(self) {
        let mut engines = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
        if !engines.contains(&self) {
            engines.push(self);
        }
    }

    fn find(name: &str) -> Option<Self> {
        let engines = REGISTERED.read().unwrap_or_else(PoisonError::into_inner);
        engines.iter().find(|engine| engine.name == name).copied()
    }

    fn names() -> Vec<&'static str> {
        let engines = REGISTERED.read().unwrap_or_else(PoisonError::into_inner);
        let mut names: Vec<_> = engines.iter().map(|engine| engine.name).collect();
        names.sort_unstable();
        names
    }
}

/// The fields of a `source` column, given the engine's own. They are stored, so a new one is only ever appended.
pub fn source_fields(own: impl IntoIterator<Item = Field>) -> Fields {
    [Field::new(SNAPSHOT_FIELD, DataType::Utf8, true)].into_iter().chain(own).collect()
}

impl PartialEq for Engine {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Engine {}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Serialize for Engine {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for Engine {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::find(&name).ok_or_else(|| {
            de::Error::custom(format!(
                "this release of logweir knows no database `{name}`, only `{}`: correct the name, or upgrade if a later \
                 release stored it",
                Self::names().join("`, `")
            ))
        })
    }
}

impl JsonSchema for Engine {
    fn schema_name() -> Cow<'static, str> {
        "Engine".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Self::names()})
    }
}
