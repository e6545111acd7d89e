//! The properties that choose rows, columns and keys, where one property is not simply one key.

use events::route::HashAlgorithm;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Keys;
use super::classes::{Kind, Words, set};
use super::connector::{Connector, Property};
use super::references::literal;

const OPERATIONS: &Words = &[("c", "create"), ("u", "update"), ("d", "delete"), ("t", "truncate"), ("none", "")];

pub(super) fn carry(connector: &mut Connector, source: &mut Keys) {
    refuse_both_lists(connector);
    refuse_gtid_filters(connector);
    let rules = [
        ("columns.mask", length_rules(connector, "column.mask.with.")),
        ("columns.hash", hash_rules(connector)),
        ("columns.truncate", length_rules(connector, "column.truncate.to.")),
    ];
    let has_rules = rules.iter().any(|(_, rules)| !rules.is_empty());
    let others = [("keys", keys(connector)), ("skip_operations", skipped_operations(connector))];
    for (key, list) in rules.into_iter().chain(others.map(|(key, list)| (key, list.unwrap_or_default()))) {
        if !list.is_empty() {
            set(source, key, list);
        }
    }
    if has_rules {
        set(source, "columns.keep_non_text", true);
    }
    if has_rules || ["column.include.list", "column.exclude.list"].into_iter().any(|name| is_given(connector, name)) {
        set(source, "columns.keys", "clear");
    }
}

fn is_given(connector: &Connector, list: &str) -> bool {
    connector.properties.get(list).is_some_and(|list| !list.trim().is_empty())
}

fn refuse_both_lists(connector: &mut Connector) {
    for level in ["database", "table", "column"] {
        let [include, exclude] = ["include", "exclude"].map(|list| format!("{level}.{list}.list"));
        if is_given(connector, &include) && is_given(connector, &exclude) {
            connector.fail::<()>(&exclude, &format!("Debezium refuses this together with {include}; keep one"));
        }
    }
}

/// These lists drop whole transactions unless told to affect the position only.
fn refuse_gtid_filters(connector: &mut Connector) {
    if connector.take_flag("gtid.source.filter.dml.events") != Some(false) {
        for name in ["gtid.source.includes", "gtid.source.excludes"] {
            if connector.take(name).is_some() {
                connector.unsupported::<()>(name, "logweir captures transactions whichever server they came from");
            }
        }
    }
}

/// `<prefix><length>.chars`. A name of another shape is left, to be reported as unknown.
fn length_rules(connector: &mut Connector, prefix: &str) -> Vec<Value> {
    let names = connector.names_under(prefix);
    let rules = names.iter().filter_map(|name| {
        let length: u32 = name.strip_prefix(prefix)?.strip_suffix(".chars")?.parse().ok()?;
        let columns = connector.take_template(name)?;
        Some(json!({ "columns": connector.convert(&columns, Kind::Patterns)?, "length": length }))
    });
    rules.collect()
}

fn hash_rules(connector: &mut Connector) -> Vec<Value> {
    const PREFIX: &str = "column.mask.hash.";
    let names = connector.names_under(PREFIX);
    let rules = names.iter().filter_map(|name| {
        let (algorithm, salt) = name.strip_prefix(PREFIX)?.split_once(".with.salt.")?;
        let (version, algorithm) = algorithm.strip_prefix("v2.").map_or(("v1", algorithm), |rest| ("v2", rest));
        let columns = connector.take_template(name)?;
        let Ok(algorithm) = HashAlgorithm::deserialize(Value::from(algorithm.to_ascii_uppercase())) else {
            return connector.unsupported(name, "logweir hashes with MD5, SHA-1 and the SHA-2 family");
        };
        let columns = connector.convert(&columns, Kind::Patterns)?;
        Some(json!({ "columns": columns, "algorithm": algorithm, "salt": literal(salt), "version": version }))
    });
    rules.collect()
}

/// `table:column,column;table:column`.
fn keys(connector: &mut Connector) -> Option<Vec<Value>> {
    let property = connector.take("message.key.columns")?;
    let mut rules = Vec::new();
    for entry in property.value.split(';').filter(|entry| !entry.trim().is_empty()) {
        let parts = entry.split_once(':').map(|(tables, columns)| (tables.trim(), columns.trim()));
        let Some((tables, columns)) = parts.filter(|(tables, columns)| !tables.is_empty() && !columns.is_empty())
        else {
            return connector.fail(&property.name, "expected database.table:column,column, with `;` between tables");
        };
        let columns = columns.split(',').map(str::trim).filter(|column| !column.is_empty());
        let columns: Vec<_> = columns.map(|column| connector.regex(&property, column)).collect::<Option<_>>()?;
        rules.push(json!({ "tables": connector.regex(&property, tables)?, "columns": columns }));
    }
    Some(rules)
}

fn skipped_operations(connector: &mut Connector) -> Option<Vec<Value>> {
    let list = connector.take("skipped.operations")?;
    let operations = list.entries().filter_map(|entry| {
        let operation = Property { name: list.name.clone(), value: entry.to_owned() };
        connector.convert(&operation, Kind::Choice(OPERATIONS))
    });
    Some(operations.collect())
}
