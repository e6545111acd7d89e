//! Turns a Debezium connector into a configuration that gives the same events.
//!
//! No property is passed over in silence. Each part of the import takes the properties that it carries over; what is
//! left at the end gets a note, or is an error. The output is checked as `logweir run` checks it.

mod capture;
mod classes;
mod connection;
mod connector;
mod converters;
mod edits;
mod file;
mod mongodb;
mod postgres;
mod properties;
mod references;
mod server;
mod snapshots;
#[cfg(test)]
mod tests;
mod topics;
mod transforms;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use self::classes::Words;
use self::classes::{Table, set};
use self::connector::{Connector, Environment, shown};
pub use self::file::{Definition, parse};
use self::properties::{CONNECTOR, DEFAULTS, DRIVER, PLUMBING};
use self::references::literal;
use crate::config;

/// A map of the output, in order.
type Keys = serde_json::Map<String, Value>;

/// The order in which a source's keys are printed.
const KEY_ORDER: &[&str] = &[
    "url",
    "password",
    "tls",
    "slot",
    "publication",
    "predecessor",
    "databases",
    "schemas",
    "tables",
    "columns",
    "rename_fields",
    "before",
    "updates",
    "messages",
    "keys",
    "start",
    "snapshot",
    "snapshots",
    "signals",
    "repairs",
    "tombstones",
    "skip_operations",
    "skip_unchanged",
    "include_query",
    "heartbeat",
    "heartbeat_query",
    "transaction_topic",
    "schema_change_topic",
    "format",
    "topic_names",
    "routes",
    "topics",
];

/// The modes that lose values: the key under `format`, its value, and the warning.
const LOSSY_MODES: &[(&str, &str, &str)] = &[
    (
        "unknown_types",
        "omit",
        "include.unknown.datatypes=false leaves out the columns of types that Debezium does not know, such as \
         composites and multiranges; `unknown_types: text` keeps them",
    ),
    (
        "unsigned_bigint",
        "long",
        "bigint.unsigned.handling.mode=long turns BIGINT UNSIGNED values from 2^63 on into negative numbers; \
         `unsigned_bigint: exact` keeps them",
    ),
    (
        "decimals",
        "double",
        "decimal.handling.mode=double rounds decimals to about 15 digits; `decimals: string` does not",
    ),
    ("times", "connect", "time.precision.mode=connect cuts times to milliseconds; the default mode does not"),
];

const HEADER: &str = "\
# Imported from Debezium. docs/reference/configuration.md describes every key.
listen: 127.0.0.1:9092
admin: 127.0.0.1:9644
storage:
  url: ./logweir-data
";

#[derive(Debug)]
pub struct Import {
    pub yaml: String,
    /// Lines for the person who runs the import. They hold no secret.
    pub remarks: Vec<String>,
}

/// The error has a line for each property that stands in the way.
pub fn debezium(mut definitions: Vec<Definition>, environment: Environment<'_>) -> Result<Import, Vec<String>> {
    let mut remarks = Vec::new();
    let is_debeziums = |it: &Definition| {
        it.properties
            .get("connector.class")
            .is_none_or(|class| !class.contains('.') || class.contains("debezium") && !class.contains("Sink"))
    };
    if definitions.iter().any(is_debeziums) {
        for other in definitions.extract_if(.., |it| !is_debeziums(it)) {
            let name = shown(other.name.as_deref().unwrap_or("a connector"));
            remarks.push(format!("note: {name} is none of Debezium's sources, and is left out"));
        }
    }
    let has_several = definitions.len() > 1;
    let mut sources = Keys::new();
    let mut errors = Vec::new();
    let mut stand_ins = BTreeMap::new();
    for (number, Definition { name, properties, notes, errors: misplaced }) in (1..).zip(definitions) {
        let name =
            shown(&name.or_else(|| properties.get("name").cloned()).unwrap_or_else(|| format!("connector_{number}")));
        let label = |line: &String| if has_several { format!("{name}: {line}") } else { line.clone() };
        let variable_prefix = if has_several { format!("{name}_") } else { String::new() };
        let mut connector =
            Connector { notes, errors: misplaced, variable_prefix, ..Connector::new(properties, environment) };
        if let Some((name, source)) = source_of(&mut connector) {
            remarks.extend(remarks_on(&connector, &source).iter().map(label));
            if sources.insert(name, source.into()).is_some() {
                connector.fail::<()>(
                    "topic.prefix",
                    "an earlier connector has it too, and it names the source; import them apart",
                );
            }
        }
        errors.extend(connector.errors.iter().map(label));
        stand_ins.append(&mut connector.stand_ins);
    }
    if !errors.is_empty() {
        return Err(errors);
    }
    let yaml =
        render(sources, stand_ins).map_err(|error| vec![format!("the configuration would not be valid: {error}")])?;
    Ok(Import { yaml, remarks })
}

/// Its name and its keys.
fn source_of(connector: &mut Connector) -> Option<(String, Keys)> {
    let engine = engine(connector)?;
    connector.engine = engine;
    modernise(connector);

    let mut source = Keys::new();
    if connector.is_postgres() {
        postgres::carry(connector, &mut source);
    }
    match connector.is_mongodb() {
        true => mongodb::carry(connector, &mut source),
        false => connection::carry(connector, &mut source),
    }
    capture::carry(connector, &mut source);
    snapshots::carry(connector, &mut source);
    converters::carry_plug_ins(connector, &mut source);
    transforms::carry(connector, &mut source);
    converters::carry(connector, &mut source);
    let name = source_name(connector);
    topics::carry(connector, name.as_deref().unwrap_or_default(), &mut source);
    connector.apply("", CONNECTOR, &mut source);
    set(&mut source, "format.connector", engine);
    // Its consumers may keep the rows of partitions and tables that were dropped on purpose.
    set(&mut source, "repairs.deletes", "hold");
    account_for_the_rest(connector);

    let mut entries: Vec<_> = source.into_iter().collect();
    entries.sort_by_key(|(key, _)| KEY_ORDER.iter().position(|known| known == key));
    Some((name?, Keys::from_iter(entries)))
}

fn engine(connector: &mut Connector) -> Option<&'static str> {
    let class = connector.require("connector.class")?;
    match class.class().trim_end_matches("Connector") {
        "MySql" => Some("mysql"),
        "Postgres" => Some("postgres"),
        "MariaDb" => Some("mariadb"),
        "MongoDb" => Some("mongodb"),
        _ => {
            let class_name = config::quotable(class.class());
            let known = "it imports MySqlConnector, MariaDbConnector, PostgresConnector and MongoDbConnector";
            connector.fail(&class.name, &format!("{class_name} is not supported by this version of logweir; {known}"))
        }
    }
}

/// The properties that it has besides the shared ones, and Debezium's defaults where ours differ.
fn own_properties(connector: &Connector) -> (&'static Table, &'static Words) {
    match connector.engine {
        "postgres" => (postgres::PROPERTIES, postgres::DEFAULTS),
        "mongodb" => (mongodb::PROPERTIES, &[]),
        _ => (&[], DEFAULTS),
    }
}

/// Spells the connector as Debezium 3 would, with the defaults that are not ours made explicit.
fn modernise(connector: &mut Connector) {
    let has = |name| connector.properties.contains_key(name);
    connector.is_version_1 = (has("database.server.name") || has("mongodb.name")) && !has("topic.prefix");
    connector.rename_old_properties(CONNECTOR);
    let (own, defaults) = own_properties(connector);
    connector.rename_old_properties(own);
    let mut defaults = defaults.to_vec();
    if connector.take_flag("sanitize.field.names") == Some(true) {
        defaults.push(("field.name.adjustment.mode", "avro"));
    }
    if connector.is_version_1 {
        defaults.push(("schema.name.adjustment.mode", "avro"));
        let note = "this connector is for Debezium 1; the events are Debezium 3's, whose envelope has more fields";
        connector.notes.push(note.into());
    }
    for (name, default) in defaults {
        let value = connector.take_template(name).map_or_else(|| default.to_owned(), |property| property.value);
        connector.properties.insert(name.to_owned(), value);
    }
}

fn source_name(connector: &mut Connector) -> Option<String> {
    let prefix = connector.require_template("topic.prefix")?;
    if prefix.has_reference() {
        return Some(connector.template(&prefix, &prefix.value, literal));
    }
    match config::check_name(&prefix.value) {
        Ok(()) => Some(prefix.value),
        Err(rule) => connector.fail(&prefix.name, &format!("this names the source, and {rule}")),
    }
}

fn account_for_the_rest(connector: &mut Connector) {
    let known = [own_properties(connector).0, CONNECTOR].concat();
    for name in std::mem::take(&mut connector.properties).into_keys() {
        match PLUMBING.iter().find(|(prefix, _)| name.starts_with(prefix)) {
            Some((_, reason)) => connector.ignore(&name, reason),
            None if is_driver_setting(&name, &known) => connector.ignore(&name, DRIVER),
            None => connector.note_unknown("", &name, &known),
        }
    }
}

/// Debezium hands the driver whatever else is under `database.`. The driver's names are in camel case, which tells
/// them from a slip in one of Debezium's own.
fn is_driver_setting(name: &str, known: &Table) -> bool {
    let Some(setting) = name.strip_prefix("database.") else { return false };
    let is_camel_case = setting.contains(char::is_uppercase) && !setting.contains('.');
    (is_camel_case || setting == "timezone") && !known.iter().any(|(known, _)| known.eq_ignore_ascii_case(name))
}

fn remarks_on(connector: &Connector, source: &Keys) -> Vec<String> {
    let is_set =
        |key, mode: &str| source.get("format").and_then(|format| format.get(key)).is_some_and(|set| set == mode);
    let lossy = LOSSY_MODES.iter().filter(|(key, mode, _)| is_set(key, mode)).map(|(.., warning)| warning.to_string());
    let ignored = connector.ignored.iter().map(|(reason, names)| format!("{} ({reason})", names.join(", ")));
    let ignored = ignored.map(|line| format!("no longer applies: {line}"));
    let notes = connector.notes.iter().map(|note| format!("note: {note}"));
    let warnings = connector.warnings.iter().cloned().chain(lossy).map(|warning| format!("warning: {warning}"));
    ignored.chain(notes).chain(warnings).collect()
}

fn render(sources: Keys, stand_ins: BTreeMap<String, String>) -> Result<String, String> {
    let document = json!({ "sources": sources });
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false, compact_list_indent: false };
    let sources = serde_saphyr::to_string_with_options(&document, options).map_err(|error| error.to_string())?;
    let yaml = format!("{HEADER}{sources}");
    // A small number suits a name, a port and a count, and tells two sources apart.
    let stand_ins = parking_lot::Mutex::new(stand_ins);
    let stand_in = |name: &str| {
        let mut known = stand_ins.lock();
        let number = known.len() + 1;
        known.entry(name.to_owned()).or_insert_with(|| number.to_string()).clone()
    };
    config::check(&yaml, stand_in).map(|()| yaml)
}
