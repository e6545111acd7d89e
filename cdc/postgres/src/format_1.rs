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

#[cfg(test)]
mod tests {
    use change::Content;
    use serde_json::json;

    use super::*;
    use crate::dialect::ENGINE;

    #[test]
    fn a_member_has_its_id_and_its_definition_if_the_log_gave_one() {
        ENGINE.register();
        let member = |oid: u32, table: &str| json!({"oid": oid, "name": {"namespace": "public", "table": table}});
        let schema = change::notice::schema(ENGINE, "shop", Content::Rows);
        let relation = json!({"relation": member(7, "users"), "schema": schema});
        let entries = [("members/7", member(7, "users")), ("members/8", member(8, "idle")), ("relations/7", relation)];
        let state = entries.map(|(key, value)| (key.to_owned(), value.to_string().into())).into();
        let found: Vec<_> = tables(&state).into_iter().map(|it| (it.name.table, it.id.0, it.definition)).collect();
        assert_eq!(found, [("users".to_owned(), 7, Some(schema)), ("idle".to_owned(), 8, None)]);
    }
}
