//! What a checkpoint of format 1 knows of its tables. A table can be renamed while the gateway is being upgraded.

use std::collections::HashMap;

use capture::Format1Table;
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

pub(crate) fn tables(state: &State) -> Vec<Format1Table> {
    let definitions = entries(state, "relations/").filter_map(|(_, value)| serde_json::from_slice(value).ok());
    let mut schemas: HashMap<_, _> = definitions.map(|it: Definition| (it.relation.oid, it.schema)).collect();
    let members = entries(state, "members/").filter_map(|(_, value)| serde_json::from_slice(value).ok());
    members
        .map(|Member { oid, name }| Format1Table { name, id: TableId(oid.into()), definition: schemas.remove(&oid) })
        .collect()
}
