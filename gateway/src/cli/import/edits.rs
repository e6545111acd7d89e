//! The stock transforms of Connect and Debezium that become edits of keys, values, headers and records.

use serde_json::{Value, json};

use super::Keys;
use super::classes::Class::{Carried, Combined, Obsolete, Unsupported};
use super::classes::Kind::{Choice, Flag, List, Prefix, Text};
use super::classes::{Table, Words};
use super::connector::{Connector, Property};
use super::references::literal;
use crate::config::quotable;

const PATHS: &str = "a name with dots is a path, unless a field has it whole";
const OPERATIONS: &Words = &[("move", "move"), ("copy", "")];
const TIME_FORMS: &Words =
    &[("string", "string"), ("unix", "unix"), ("Date", "date"), ("Time", "time"), ("Timestamp", "timestamp")];
const PRECISIONS: &Words =
    &[("seconds", "seconds"), ("milliseconds", ""), ("microseconds", "microseconds"), ("nanoseconds", "nanoseconds")];

const ONE_FIELD: &Table = &[("field", Carried("field", Text)), ("field.syntax.version", Obsolete(PATHS))];
const FIELDS: &Table = &[("fields", Carried("fields", List))];
const REPLACE_FIELD: &Table = &[
    ("blacklist", Carried("exclude", List)),
    ("exclude", Carried("exclude", List)),
    ("whitelist", Carried("include", List)),
    ("include", Carried("include", List)),
    ("renames", Combined),
];
const INSERT_FIELD: &Table = &[
    ("topic.field", Carried("topic", Text)),
    ("partition.field", Carried("partition", Text)),
    ("timestamp.field", Carried("timestamp", Text)),
    ("static.field", Carried("static", Text)),
    ("static.value", Carried("value", Prefix)),
    ("offset.field", Unsupported(&[])),
];
const FLATTEN: &Table = &[("delimiter", Carried("delimiter", Prefix))];
const CAST: &Table = &[("spec", Combined)];
const MASK_FIELD: &Table = &[("fields", Carried("fields", List)), ("replacement", Carried("replacement", Text))];
const TIMESTAMP: &Table = &[
    ("field", Carried("field", Text)),
    ("target.type", Carried("to", Choice(TIME_FORMS))),
    ("format", Carried("format", Text)),
    ("unix.precision", Carried("precision", Choice(PRECISIONS))),
];
const SCHEMA: &Table = &[("schema.name", Carried("name", Text)), ("schema.version", Carried("version", Text))];
const INSERT_HEADER: &Table = &[("header", Combined), ("value.literal", Carried("value", Prefix))];
const DROP_HEADERS: &Table = &[("headers", Carried("headers", List))];
const TRANSFER: &Table =
    &[("fields", Combined), ("headers", Combined), ("operation", Carried("move", Choice(OPERATIONS)))];
const EXTRACT_TOPIC: &Table = &[
    ("field", Carried("field", Text)),
    ("field.name", Carried("field", Text)),
    ("field.format", Unsupported(&["PLAIN", "JSON_PATH"])),
    ("skip.missing.or.null", Obsolete("a row without a value stays in its topic")),
];
const PARTITION: &Table = &[
    ("partition.payload.fields", Carried("fields", List)),
    ("partition.topic.num", Combined),
    ("partition.hash.function", Carried("murmur", Choice(&[("java", ""), ("murmur", "true")]))),
];
const CHANGED: &Table =
    &[("header.changed.name", Carried("changed", Text)), ("header.unchanged.name", Carried("unchanged", Text))];
const TIME_ZONE: &Table = &[
    ("converted.timezone", Carried("zone", Text)),
    ("include.list", Carried("include", List)),
    ("exclude.list", Carried("exclude", List)),
];
const DECODE: &Table = &[("fields.null.include", Carried("keep_nulls", Flag(false)))];

/// One transform's properties.
struct Settings<'a, 'b> {
    connector: &'a mut Connector<'b>,
    prefix: &'a str,
    table: &'static Table,
}

/// As `transforms::actions`.
pub(super) fn of(connector: &mut Connector, prefix: &str, class: &Property) -> Option<(Vec<Value>, &'static Table)> {
    let mut settings = Settings { connector, prefix, table: &[] };
    let actions = match class.class().split_once('$') {
        Some(("ExtractTopic", "Key" | "Value")) => {
            let keys = settings.read(EXTRACT_TOPIC, &["field"])?;
            Some(vec![json!({ "record": { "topic": keys["field"].as_str()?.trim_start_matches("$.") } })])
        }
        Some((name, side @ ("Key" | "Value"))) => {
            let edits = settings.field_edits(name, class)?;
            Some(edits.into_iter().map(|edit| json!({ side.to_ascii_lowercase(): edit })).collect())
        }
        _ => settings.record_edits(class),
    };
    Some((actions?, settings.table))
}

impl Settings<'_, '_> {
    /// `required` are keys of the result.
    fn read(&mut self, table: &'static Table, required: &[&str]) -> Option<Keys> {
        let mut keys = Keys::new();
        self.table = table;
        self.connector.apply(self.prefix, table, &mut keys);
        let is_lacking = |key: &str| required.contains(&key) && !keys.contains_key(key);
        match table.iter().find(|(_, class)| matches!(class, Carried(key, _) if is_lacking(key))) {
            Some((name, _)) => self.connector.fail(&format!("{}{name}", self.prefix), "is missing"),
            None => Some(keys),
        }
    }

    fn require(&mut self, name: &str) -> Option<Property> {
        self.connector.require(&format!("{}{name}", self.prefix))
    }

    fn unknown<T>(&mut self, class: &Property) -> Option<T> {
        let detail =
            format!("logweir lacks {}; docs/guides/routes.md lists the transforms that it has", quotable(&class.value));
        self.connector.unsupported(&class.name, &detail)
    }

    fn field_edits(&mut self, name: &str, class: &Property) -> Option<Vec<Value>> {
        Some(vec![match name {
            "ExtractField" => json!({ "extract": self.read(ONE_FIELD, &["field"])?["field"] }),
            "HoistField" => json!({ "hoist": self.read(ONE_FIELD, &["field"])?["field"] }),
            "ReplaceField" => return self.replace_field(),
            "InsertField" => return self.insert_field(),
            "Flatten" => json!({ "unnest": self.read(FLATTEN, &[])?.get("delimiter").unwrap_or(&json!(".")) }),
            "Cast" => self.cast()?,
            "MaskField" => json!({ "mask": self.read(MASK_FIELD, &["fields"])? }),
            "TimestampConverter" => json!({ "timestamp": self.read(TIMESTAMP, &["to"])? }),
            "SetSchemaMetadata" => json!({ "schema": self.read(SCHEMA, &[])? }),
            "HeaderFrom" => json!({ "to_headers": self.transfer("fields", "headers")? }),
            _ => return self.unknown(class),
        }])
    }

    fn record_edits(&mut self, class: &Property) -> Option<Vec<Value>> {
        Some(vec![match class.class() {
            "ValueToKey" => json!({ "key": { "from_value": self.read(FIELDS, &["fields"])?["fields"] } }),
            "InsertHeader" => {
                let name = self.require("header")?.value;
                json!({ "headers": { "add": { name: self.read(INSERT_HEADER, &["value"])?["value"] } } })
            }
            "DropHeaders" => json!({ "headers": { "drop": self.read(DROP_HEADERS, &["headers"])?["headers"] } }),
            "HeaderToValue" => json!({ "value": { "from_headers": self.transfer("headers", "fields")? } }),
            "ExtractChangedRecordState" => {
                let headers = self.read(CHANGED, &[])?.into_iter();
                return Some(headers.map(|(edit, name)| json!({ "headers": { edit: name } })).collect());
            }
            // Debezium's of that name runs a script.
            "Filter" if !class.value.starts_with("io.debezium") => json!({ "record": "drop" }),
            "ReadToInsertEvent" => json!({ "record": "reads_as_creates" }),
            "TimezoneConverter" => json!({ "record": { "time_zone": self.read(TIME_ZONE, &["zone"])? } }),
            "PartitionRouting" => {
                let count = self.require("partition.topic.num").and_then(|count| self.connector.number(&count))?;
                let mut keys = self.read(PARTITION, &["fields"])?;
                keys.insert("count".to_owned(), count.into());
                json!({ "record": { "partition": keys } })
            }
            "DecodeLogicalDecodingMessageContent" => {
                json!({ "record": { "decode_messages": self.read(DECODE, &[])? } })
            }
            _ => return self.unknown(class),
        }])
    }

    /// Reads `a:b,c:d`.
    fn pairs(&mut self, list: &Property) -> Option<Keys> {
        let pair = |entry: &str| {
            entry.split_once(':').map(|(name, value)| (name.trim().to_owned(), literal(value.trim()).into()))
        };
        let pairs = list.entries().map(pair).collect::<Option<Keys>>();
        pairs.or_else(|| self.connector.fail(&list.name, "expected pairs such as `a:b`, with commas between"))
    }

    fn replace_field(&mut self) -> Option<Vec<Value>> {
        let renames = self.connector.take(&format!("{}renames", self.prefix));
        let mut edits = self.read(REPLACE_FIELD, &[])?;
        if let Some(renames) = renames {
            edits.insert("rename".to_owned(), self.pairs(&renames)?.into());
        }
        Some(edits.into_iter().map(|(edit, fields)| json!({ edit: fields })).collect())
    }

    /// A name ends in `!` if its field is required, and may end in `?` if not.
    fn insert_field(&mut self) -> Option<Vec<Value>> {
        let mut fields = self.read(INSERT_FIELD, &[])?;
        let value = fields.shift_remove("value");
        let edit = |(from, name): (String, Value)| {
            let name = name.as_str().unwrap_or_default();
            let mut insert = json!({ "field": name.trim_end_matches(['!', '?']) });
            match from.as_str() {
                "static" => insert["value"] = value.clone()?,
                _ => insert["from"] = from.into(),
            }
            if name.ends_with('!') {
                insert["required"] = true.into();
            }
            Some(json!({ "insert": insert }))
        };
        let edits = fields.into_iter().map(edit).collect::<Option<_>>();
        edits.or_else(|| self.connector.fail(&format!("{}static.value", self.prefix), "is missing"))
    }

    fn cast(&mut self) -> Option<Value> {
        let spec = self.require("spec")?;
        self.table = CAST;
        if !spec.value.contains(':') {
            return Some(json!({ "cast_whole": spec.value.to_ascii_lowercase() }));
        }
        let mut types = self.pairs(&spec)?;
        types.values_mut().for_each(|name| *name = name.as_str().unwrap_or_default().to_ascii_lowercase().into());
        Some(json!({ "cast": types }))
    }

    fn transfer(&mut self, from: &str, to: &str) -> Option<Value> {
        let (from, to) = self.require(from).zip(self.require(to))?;
        if from.entries().count() != to.entries().count() {
            return self.connector.fail(&to.name, "there must be as many headers as fields");
        }
        let names: Keys =
            from.entries().zip(to.entries()).map(|(from, to)| (from.to_owned(), literal(to).into())).collect();
        Some(json!({ "names": names, "move": self.read(TRANSFER, &[])?.contains_key("move") }))
    }
}
