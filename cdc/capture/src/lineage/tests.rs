//! What no test of the binary can set up: a state of format 1, and a log that does not tell ids.

use change::{Column, ColumnId, ColumnType, Engine};
use serde_json::{Value, json};

use super::*;

fn rules(rules: Value) -> ColumnOptions {
    serde_json::from_value(rules).unwrap()
}

/// Columns are `name`, or `name:id`. The first is the key.
fn table(name: &str, id: u64, columns: &str) -> TableSchema {
    let column = |text: &str| {
        let (name, id) = text.split_once(':').map_or((text, None), |(name, id)| (name, id.parse().ok().map(ColumnId)));
        Column { id, ..Column::new(name, ColumnType::Text, if name == "n" { "INT4" } else { "TEXT" }) }
    };
    let notices = change::notice::schema(Engine::new("test"), "shop", Content::Rows);
    let (name, columns) = (TableName::new("public", name), columns.split(' ').map(column).collect());
    TableSchema { name, id: Some(TableId(id)), columns, key: vec![0], database: "app".to_owned(), ..notices }
}

fn hidden(lineage: &mut Lineage, table: &TableSchema) -> String {
    let traced = lineage.trace(table, true).unwrap().table;
    let hidden = traced.columns.iter().filter(|column| lineage.rules.rule_of(&traced.name, column).is_some());
    Vec::from_iter(hidden.map(|column| column.name.as_str())).join(" ")
}

fn restarted(lineage: &mut Lineage, state: &mut State) -> Lineage {
    let mut changes = Vec::new();
    lineage.take_changes(&HashSet::new(), &mut changes);
    state.extend(changes.into_iter().map(|(key, value)| (key, value.unwrap())));
    Lineage::restore(state, &lineage.rules).unwrap()
}

fn begun_with(table: &TableSchema) -> Lineage {
    let mut lineage = Lineage::restore(&State::new(), &rules(json!({"exclude": [r"public\.users\.pw"]}))).unwrap();
    lineage.trace(table, true).unwrap();
    restarted(&mut lineage, &mut State::new())
}

fn format_1() -> State {
    let name = json!({"namespace": "public", "table": "users"});
    State::from([("captured/6/public.users".to_owned(), name.to_string().into())])
}

fn known(definition: Option<TableSchema>) -> impl FnOnce(&State) -> Vec<Format1Table> {
    |_| vec![Format1Table { name: TableName::new("public", "users"), id: TableId(7), definition }]
}

#[test]
fn a_column_that_is_renamed_during_the_upgrade_stays_hidden() {
    let rules = rules(json!({"exclude": [r".*\.users\.(pw|pin)"]}));
    for (definition, newest) in [(Some(table("users", 7, "id pw n")), vec![]), (None, vec![table("users", 7, "id n")])]
    {
        let state = format_1();
        let mut lineage = Lineage::restore(&state, &rules).unwrap();
        lineage.upgrade(&state, known(definition), &newest).unwrap();
        assert_eq!(hidden(&mut lineage, &table("people", 7, "id:1 secret:2 n:3")), "secret");
        assert_eq!(hidden(&mut lineage, &table("later", 8, "id:1 secret:2 pw:3 other:4")), "secret pw");
    }
}

#[test]
fn the_keys_of_format_1_stay_clear_until_they_are_set_to_be_hidden() {
    let (mut state, users) = (format_1(), table("users", 7, "email:1"));
    let mut lineage = Lineage::restore(&state, &rules(json!({"exclude": [".*email"]}))).unwrap();
    lineage.upgrade(&state, known(None), &[]).unwrap();
    for id in [7, 8] {
        let traced = lineage.trace(&TableSchema { id: Some(TableId(id)), ..users.clone() }, true).unwrap();
        assert!(traced.table.columns[0].lineage.keeps_clear_key && traced.warning.unwrap().contains("keys: hidden"));
        lineage = restarted(&mut lineage, &mut state);
    }
    assert!(!lineage.trace(&table("later", 9, "email:1"), true).unwrap().table.columns[0].lineage.keeps_clear_key);

    let mut lineage = Lineage::restore(&state, &rules(json!({"exclude": [".*email"], "keys": "hidden"}))).unwrap();
    let traced = lineage.trace(&users, true).unwrap();
    assert!(
        !traced.table.columns[0].lineage.keeps_clear_key && traced.warning.is_none() && traced.key_change.is_some()
    );
    assert!(lineage.trace(&users, true).unwrap().key_change.is_none());
}

#[test]
fn a_new_column_is_hidden_only_where_it_can_be_a_hidden_one() {
    for (name, id, columns, expected) in [
        ("users", 1, "id:1 note:3 other:4", ""),
        ("users", 1, "id:1 note:2 pw:3", "note pw"),
        ("users", 1, "id other note", "other"),
        ("users", 1, "id other note pw", "other pw"),
        ("users", 1, "id other pw note", "pw"),
        ("users", 2, "id:1 note:2 n:3", ""),
        ("users_new", 2, "id:1 other:2 note:3", "other"),
        ("users_notes", 2, "id:1 other:2 note:3", ""),
    ] {
        let mut lineage = begun_with(&table("users", 1, "id:1 pw:2 note:3"));
        assert_eq!(hidden(&mut lineage, &table(name, id, columns)), expected, "{name}: {columns}");
    }
}

#[test]
fn versions_may_come_in_any_order_since_the_catalog_can_be_ahead_of_the_log() {
    let (now, then) = (table("users", 1, "id:1 pw:2"), table("people", 1, "id:1 secret:2"));
    let mut lineage = begun_with(&now);
    assert_eq!([&then, &now, &then].map(|table| hidden(&mut lineage, table)), ["secret", "pw", "secret"]);
}

#[test]
fn a_table_that_is_made_again_and_again_takes_no_more_room() {
    let mut lineage = begun_with(&table("users", 0, "id:1 pw:2"));
    for id in 1..100 {
        assert_eq!(hidden(&mut lineage, &table("users", id, &format!("id:1 pw{id}:2"))), format!("pw{id}"));
    }
    let mut state = State::new();
    assert_eq!(restarted(&mut lineage, &mut state).places.len(), DISPLACED_MAX + 1);
    assert!(state.values().map(|value| value.len()).sum::<usize>() < 3000);
}
