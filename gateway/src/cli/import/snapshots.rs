//! `snapshot.mode`, `snapshot.select.statement.overrides` and `signal.*`.

use std::sync::LazyLock;

use fancy_regex::Regex;
use serde_json::{Value, json};

use super::Keys;
use super::classes::Class::Carried;
use super::classes::Kind::{Choice, Text};
use super::classes::{Words, set};
use super::connector::{Connector, Property};
use super::references::literal;

const MODE: &str = "snapshot.mode";
const OVERRIDES: &str = "snapshot.select.statement.overrides";
const FROM_FLAGS: &str = "configuration-based";
/// Debezium's `never` reads MySQL's whole log; its `no_data` is our `never`.
const MODES: &Words = &[
    ("initial", "initial"),
    ("initial_only", "initial-only"),
    ("when_needed", "when-needed"),
    ("exported", "initial"),
    ("always", "always"),
    ("never", "whole-log"),
    ("no_data", "never"),
    ("schema_only", "never"),
    ("recovery", "never"),
    ("schema_only_recovery", "never"),
    ("configuration_based", FROM_FLAGS),
];

pub(super) fn carry(connector: &mut Connector, source: &mut Keys) {
    let variable = connector.properties.get(MODE).map(|value| Property { name: MODE.to_owned(), value: value.clone() });
    match variable.filter(|mode| connector.substitute(mode).1.is_some()) {
        Some(_) => connector.apply("", &[(MODE, Carried("snapshot", Choice(MODES)))], source),
        None => set(source, "snapshot", mode(connector).unwrap_or("initial")),
    }
    signals(connector, source);
    let Some(tables) = connector.take(OVERRIDES) else { return };
    let filters: Vec<_> = tables.entries().filter_map(|table| filter(connector, table)).collect();
    if !filters.is_empty() {
        set(source, "snapshots.filters", filters);
    }
}

fn signals(connector: &mut Connector, source: &mut Keys) {
    let channels = connector.take("signal.enabled.channels");
    let has =
        |channel: &str| channels.as_ref().map_or(channel == "source", |list| list.entries().any(|it| it == channel));
    if has("source") {
        connector.apply("", &[("signal.data.collection", Carried("signals.table", Text))], source);
    }
    // Before there were channels, naming the topic was enough.
    if has("kafka") || channels.is_none() {
        let prefix =
            connector.properties.get("topic.prefix").filter(|_| channels.is_some()).map(|it| format!("{it}-signal"));
        if let Some(topic) = prefix {
            connector.properties.entry("signal.kafka.topic".to_owned()).or_insert(topic);
        }
        connector.apply("", &[("signal.kafka.topic", Carried("signals.topic", Text))], source);
    }
}

fn mode(connector: &mut Connector) -> Option<&'static str> {
    let property = connector.take(MODE)?;
    if property.value.to_ascii_lowercase().ends_with("recovery") {
        let warning = "snapshot.mode: recovery goes on from a stored offset, which this file lacks; add it as `start`, \
                       or the source starts at the end of the log";
        connector.warnings.push(warning.into());
    }
    let mode = connector.choice(&property, MODES)?;
    if mode == "whole-log" && (connector.is_postgres() || connector.is_mongodb()) {
        return Some("never");
    }
    if mode != FROM_FLAGS {
        return Some(mode);
    }
    let [data, stream, after_gap] = ["snapshot.data", "start.stream", "snapshot.on.data.error"]
        .map(|flag| connector.take_flag(&format!("snapshot.mode.configuration.based.{flag}")).unwrap_or(false));
    match (data, stream, after_gap) {
        (true, true, _) => Some("always"),
        (true, false, _) => Some("initial-only"),
        (false, true, false) => Some("never"),
        (false, true, true) => connector.unsupported(&property.name, "the nearest modes are when_needed and no_data"),
        (false, false, _) => connector.fail(&property.name, "this connector neither takes a snapshot nor streams"),
    }
}

fn filter(connector: &mut Connector, table: &str) -> Option<Value> {
    let unquoted = table.replace(['"', '`'], "");
    let statement =
        [table, &unquoted].iter().find_map(|table| connector.take_template(&format!("{OVERRIDES}.{table}")))?;
    let Some(condition) = condition(&statement.value, &unquoted) else {
        let detail = "logweir takes SELECT * FROM <that table> WHERE <condition>, and ignores an ORDER BY";
        return connector.unsupported(&statement.name, detail);
    };
    let condition = Some(condition).filter(|condition| !condition.is_empty())?;
    let condition = connector.template(&statement, condition, literal);
    Some(json!({ "tables": literal(&fancy_regex::escape(&unquoted)), "where": condition }))
}

/// The condition, perhaps empty, of a statement that does nothing but choose rows of `table`.
fn condition<'a>(statement: &'a str, table: &str) -> Option<&'a str> {
    static TOKEN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|[\w$]+|\S"#).ok());
    let statement = statement.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    let (mut depth, mut clauses) = (0_usize, Vec::new());
    for token in TOKEN.as_ref()?.find_iter(statement) {
        let token = token.ok()?;
        match token.as_str().to_ascii_lowercase().as_str() {
            "(" => depth += 1,
            ")" => depth = depth.checked_sub(1)?,
            _ if depth > 0 => {}
            "limit" | "group" | "having" | "union" | "except" | "intersect" | "into" | ";" => return None,
            "where" | "order" => clauses.push(token),
            _ => {}
        }
    }
    let start_of = |index: usize| clauses.get(index).map_or(statement.len(), |clause| clause.start());
    let head = statement.get(..start_of(0))?.replace(['`', '"'], "").to_lowercase();
    let (head, table) = (head.split_whitespace().collect::<Vec<_>>().join(" "), table.to_lowercase());
    let from = head.strip_prefix("select * from ")?;
    if from != table && Some(from) != table.split_once('.').map(|(_, name)| name) {
        return None;
    }
    match clauses.first().filter(|clause| clause.as_str().eq_ignore_ascii_case("where")) {
        Some(clause) => statement.get(clause.end()..start_of(1)).map(str::trim),
        None => Some(""),
    }
}
