//! What a checkpoint of format 1 knows of its tables. A table can be renamed while the gateway is being upgraded.

use std::collections::HashMap;

use change::state::{State, entries};
use change::{TableId, TableName, TableSchema};
use serde::Deserialize;

#[derive(Deserialize)]
struct Member {
    oid: u32,
    name: TableName,
}

#[derive(Deserialize)]
struct Definition {
    relation: Member,
    schema: TableSchema,
}

/// Each table's name and id, and its definition if the log has had a change of it.
pub(crate) fn tables(state: &State) -> impl Iterator<Item = (TableName, (TableId, Option<TableSchema>))> {
    let definitions = entries(state, "relations/").filter_map(|(_, value)| serde_json::from_slice(value).ok());
    let mut schemas: HashMap<_, _> = definitions.map(|it: Definition| (it.relation.oid, it.schema)).collect();
    let members = entries(state, "members/").filter_map(|(_, value)| serde_json::from_slice(value).ok());
    members.map(move |Member { oid, name }| (name, (TableId(oid.into()), schemas.remove(&oid))))
}
