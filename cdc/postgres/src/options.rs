//! The options that only a PostgreSQL source has.

use bytesize::ByteSize;
use capture::{KeyError, Selection};
use change::TableName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Options;

/// The server cuts longer names short.
const NAME_MAX_BYTES: usize = 63;
const INSERTS_SUFFIX: &str = "_inserts";

/// All of these are in the fingerprint, but for `slot.catch_up_bytes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PostgresOptions {
    /// The schemas.
    pub schemas: Selection,
    /// The replication slot.
    pub slot: SlotOptions,
    /// The publication.
    pub publication: PublicationOptions,
    /// The prefixes of logical messages.
    pub messages: Selection,
    /// What `before` holds. Default: logged.
    pub before: OldRows,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OldRows {
    /// What the table's replica identity puts in the log.
    #[default]
    Logged,
    /// The whole old row, from the row store.
    Full,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SlotOptions {
    /// Default: `logweir_<source>_<bucket>_<random>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Whether standbys keep a copy of the slot. Default: true, on PostgreSQL 17 and later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failover: Option<bool>,
    /// The log that one step of catching up reads, or 0 to stream every backlog. Default: 1GiB.
    #[serde(skip_serializing)]
    #[schemars(with = "Option<change::schema::Size>")]
    pub catch_up_bytes: Option<ByteSize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PublicationOptions {
    /// Default: as the slot's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Default: managed.
    pub mode: PublicationMode,
    /// One topic for a partitioned table, and not one for each partition. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via_root: Option<bool>,
    /// Whether the event trigger is installed, where the role may, and keeps the publication up to date. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PublicationMode {
    /// logweir publishes the selected tables, each only as far as that cannot make its writes fail.
    #[default]
    Managed,
    /// If there is no publication, logweir creates it `FOR ALL TABLES`, which takes a superuser.
    AllTables,
    /// logweir changes nothing.
    Existing,
}

impl PostgresOptions {
    pub(crate) fn check(&self) -> Result<(), KeyError> {
        if let Some(name) = &self.slot.name {
            Self::check_slot_name(name).map_err(|message| KeyError::new(&["slot", "name"], message))?;
        }
        let step_sizes = ByteSize::mib(1)..=ByteSize::gib(64);
        if self.slot.catch_up_bytes.is_some_and(|size| size.as_u64() != 0 && !step_sizes.contains(&size)) {
            let message = "must be from 1MiB to 64GiB, or 0 to stream every backlog";
            return Err(KeyError::new(&["slot", "catch_up_bytes"], message));
        }
        if let Some(name) = &self.publication.name {
            Self::check_publication_name(name).map_err(|message| KeyError::new(&["publication", "name"], message))?;
        }
        Ok(())
    }

    pub(crate) fn check_slot_name(name: &str) -> Result<(), String> {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        if !(1..=NAME_MAX_BYTES).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(format!("a slot's name has 1 to {NAME_MAX_BYTES} lower-case letters, digits and `_`"));
        }
        Ok(())
    }

    pub(crate) fn check_publication_name(name: &str) -> Result<(), String> {
        let most = NAME_MAX_BYTES - INSERTS_SUFFIX.len();
        if !(1..=most).contains(&name.len()) || name.contains('\0') {
            return Err(format!("a publication's name has 1 to {most} bytes"));
        }
        Ok(())
    }

    /// The options that a server is opened with have both names filled in, from the source's holdings.
    pub(crate) fn slot_name(&self) -> String {
        self.slot.name.clone().unwrap_or_default()
    }

    /// The publication of all changes, and the one for tables of which only inserts can be published.
    pub(crate) fn publication_names(&self) -> [String; 2] {
        let name = self.publication.name.clone().unwrap_or_default();
        [name.clone(), name + INSERTS_SUFFIX]
    }
}

pub(crate) fn selects(options: &Options, table: &TableName) -> bool {
    options.records.schemas.selects(&table.namespace) && options.source.records.tables.selects(&table.to_string())
}
