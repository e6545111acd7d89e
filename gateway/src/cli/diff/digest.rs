//! Boils one side's records down to entries.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use capture::{ConnectorKind, EventSyntax};
use parking_lot::Mutex;
use serde_json::Value;
use wire::ProducedRecord;
use wire::client::Fetched;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::entry::{Cell, Entry, Kind, Location, Place};
use super::shapes::{NAME_END, NO_SCHEMA, Schema, Shapes};
use super::sorter::Sorter;
use crate::cli::payload::{Decoder, Field, Fields, Part, sides};
use crate::connectors;

pub(super) const KEY: &str = "key";
/// For one that is no JSON object.
pub(super) const VALUE: &str = "value";
pub(super) const HEADER_PREFIX: &str = "header ";
/// Of an envelope and its `source`. They tell when and by what an event was made, and not what happened.
const VOLATILE: [&str; 6] = ["ts_ms", "ts_us", "ts_ns", "version", "snapshot", "sequence"];
/// As text, in base64, and as the start of an array of bytes.
const PLACEHOLDERS: [&str; 3] =
    ["__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", "95,95,100,101,98,101"];
const ZEROS: [&str; 8] =
    ["0", "0.0", "\"\"", "false", "\"AA==\"", "\"0\"", "\"1970-01-01T00:00:00Z\"", "\"1970-01-01T00:00:00.000000Z\""];
/// A number with more is a decimal, which a double would round.
const DOUBLE_DIGITS_MAX: usize = 17;

/// All that is known of a side.
#[derive(Default)]
pub(super) struct Digest {
    pub entries: Sorter,
    /// By source: the places of its first read, and of its first change.
    pub firsts: HashMap<u32, [Option<Place>; 2]>,
    pub topics_with_reads: HashSet<u32>,
}

pub(super) struct Digester {
    pub decoder: Decoder,
    pub digest: Digest,
    syntaxes: Vec<EventSyntax>,
    numbers: Numbers,
    /// The one that is being made. Between records it is the last one.
    entry: Entry,
    names: String,
}

/// Saves asking the shared `Shapes` for each record.
struct Numbers {
    shapes: Arc<Mutex<Shapes>>,
    layouts: HashMap<u64, u32>,
    source: Option<(String, u32)>,
    /// Of keys and of values.
    schemas: [Option<LastSchema>; 2],
}

type LastSchema = (Vec<u8>, u32, Arc<Schema>);

/// What the records of one fetch share.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub topic: u32,
    pub partition: u32,
    pub is_late: bool,
}

impl Digester {
    pub fn new(side: usize, shapes: Arc<Mutex<Shapes>>) -> Self {
        Self {
            decoder: Decoder::default(),
            digest: Digest::default(),
            syntaxes: connectors::all::<ConnectorKind>().into_iter().filter_map(|kind| kind.events).collect(),
            numbers: Numbers { shapes, layouts: HashMap::new(), source: None, schemas: [None, None] },
            entry: Entry { side, ..Entry::default() },
            names: String::new(),
        }
    }

    pub fn add(&mut self, origin: Origin, fetched: &Fetched) -> io::Result<()> {
        for (offset, record) in fetched.records() {
            if self.fill(origin, Location { partition: origin.partition, offset }, &record) {
                self.note_place();
                self.digest.entries.push(|out| self.entry.write(out))?;
            }
        }
        Ok(())
    }

    /// False for a record that is not compared.
    fn fill(&mut self, origin: Origin, at: Location, record: &ProducedRecord<'_>) -> bool {
        let Self { decoder, syntaxes, numbers, entry, names, .. } = self;
        let [key, value] = sides(record);
        let key = key.map(|key| decoder.read(key));
        entry.schemas = [numbers.schema(0, key.as_ref().and_then(|key| key.schema)), NO_SCHEMA];
        let key = key.map(|key| hash_of(key.json));
        let follows_delete = entry.is_deleted()
            && matches!(entry.kind, Kind::Change | Kind::Read)
            && (entry.topic, entry.at.partition) == (origin.topic, at.partition)
            && key.is_none_or(|key| key == entry.key);
        (entry.topic, entry.at, entry.is_late, entry.has_key) = (origin.topic, at, origin.is_late, key.is_some());
        entry.cells.clear();
        names.clear();
        let mut add = |prefix: &str, name: &str, cell| {
            names.push_str(prefix);
            if name.contains(NAME_END) {
                names.extend(name.escape_debug())
            } else {
                names.push_str(name)
            }
            names.push(NAME_END);
            entry.cells.push(cell);
        };
        add("", KEY, key.map_or(Cell::NULL, |key| Cell::new(key, 0)));

        let value = value.map(|value| decoder.read(value));
        entry.schemas[1] = numbers.schema(1, value.as_ref().and_then(|value| value.schema));
        let schema = numbers.schemas[1].as_ref().filter(|_| entry.schemas[1] != NO_SCHEMA).map(|(.., schema)| schema);
        let fields = value.as_ref().and_then(|value| Fields::of(value.json));
        let op = fields.as_ref().and_then(Fields::op);
        let mut row_hash = 0;
        for field in fields.iter().flat_map(|fields| &fields.0).filter(|field| !is_volatile(field, op.is_some())) {
            let default =
                schema.filter(|_| field.part != Part::Source).and_then(|schema| schema.defaults.get(&*field.name));
            let cell = cell_of(field.json, default);
            if key.is_none() && field.part != Part::Source && field.name != "transaction" {
                row_hash = xxh3_64_with_seed(&cell.0.to_le_bytes(), row_hash);
            }
            add(field.part.prefix(), &field.name, cell);
        }
        if let Some(value) = value.as_ref().filter(|_| fields.is_none()) {
            row_hash = hash_of(value.json);
            add("", VALUE, Cell::new(row_hash, 0));
        }
        for (name, content) in record.headers().filter(|(name, _)| !is_volatile_header(name)) {
            add(HEADER_PREFIX, name, content.map_or(Cell::NULL, |content| Cell::new(hash_of(content), 0)));
        }
        entry.layout = numbers.layout(names);

        let place = fields.as_ref().and_then(|fields| syntaxes.iter().find_map(|syntax| fields.place(syntax)));
        if let Some((fields, place)) = fields.as_ref().zip(place) {
            entry.kind = if fields.is_read() { Kind::Read } else { Kind::Change };
            entry.place = (place.file, place.offset, place.row);
            entry.op = op.and_then(|op| op.bytes().next()).unwrap_or(0);
            entry.has_partial_old_row = place.transaction.is_some();
            entry.source = numbers.source(fields.text(Part::Source, "name").unwrap_or_default());
            entry.key = key.unwrap_or(row_hash);
            return entry.kind == Kind::Change || key.is_some();
        }
        if value.is_none() && follows_delete {
            return std::mem::replace(&mut entry.kind, Kind::Tombstone) == Kind::Change;
        }
        (entry.kind, entry.place, entry.key) = (Kind::Unplaced, Place::default(), key.unwrap_or(row_hash));
        entry.op = if value.is_none() { b'd' } else { 0 };
        !fields.as_ref().is_some_and(is_notice)
    }

    fn note_place(&mut self) {
        let entry = &self.entry;
        if entry.kind == Kind::Read {
            self.digest.topics_with_reads.insert(entry.topic);
        }
        if entry.kind != Kind::Unplaced {
            let first = &mut self.digest.firsts.entry(entry.source).or_default()[usize::from(entry.kind != Kind::Read)];
            *first = Some(first.map_or(entry.place, |first| first.min(entry.place)));
        }
    }
}

impl Numbers {
    fn layout(&mut self, names: &str) -> u32 {
        *self.layouts.entry(xxh3_64(names.as_bytes())).or_insert_with(|| self.shapes.lock().number_layout(names))
    }

    fn source(&mut self, name: &str) -> u32 {
        self.source.take_if(|(last, _)| last != name);
        self.source.get_or_insert_with(|| (name.to_owned(), self.shapes.lock().number_source(name))).1
    }

    fn schema(&mut self, slot: usize, json: Option<&[u8]>) -> u32 {
        let Some(json) = json else { return NO_SCHEMA };
        self.schemas[slot].take_if(|(last, ..)| last != json);
        let number = || {
            let (number, schema) = self.shapes.lock().number_schema(json);
            (json.to_vec(), number, schema)
        };
        self.schemas[slot].get_or_insert_with(number).1
    }
}

/// Schema changes, the bounds of transactions, signals and heartbeats are each side's own.
fn is_notice(fields: &Fields<'_>) -> bool {
    let has = |name: &str| fields.0.iter().any(|field| field.part == Part::Top && field.name == name);
    let is_signal = has("data") && fields.text(Part::Top, "type").is_some_and(|kind| kind.ends_with("-snapshot"));
    has("tableChanges") || has("data_collections") || is_signal || (has("ts_ms") && fields.0.len() == 1)
}

fn is_volatile(field: &Field<'_>, has_op: bool) -> bool {
    match field.part {
        Part::Before | Part::After => false,
        Part::Source => VOLATILE.contains(&&*field.name),
        Part::Top if has_op => {
            let name = field.name.strip_prefix("source").and_then(|rest| rest.get(1..));
            name.map_or_else(|| VOLATILE[..3].contains(&&*field.name), |name| VOLATILE.contains(&name))
        }
        Part::Top => is_added(&field.name),
    }
}

fn is_volatile_header(name: &str) -> bool {
    is_added(name) && !matches!(name, "__debezium.newkey" | "__debezium.oldkey")
}

/// What flattening adds from the envelope. It differs between a row's change and its read.
fn is_added(name: &str) -> bool {
    name.starts_with("__") && !matches!(name, "__deleted" | "__db" | "__schema" | "__table")
}

fn cell_of(json: &str, default: Option<&String>) -> Cell {
    if json == "null" {
        return Cell::NULL;
    }
    let bare = json.trim_start_matches(['"', '[', '{', '\\']);
    if bare.len() > PLACEHOLDERS[0].len() && PLACEHOLDERS.iter().any(|placeholder| bare.starts_with(placeholder)) {
        return Cell::PLACEHOLDER;
    }
    let mark = |is_set: bool, mark| if is_set { mark } else { 0 };
    let marks = mark(default.is_some_and(|default| default == json), Cell::IS_DEFAULT)
        | mark(ZEROS.contains(&json), Cell::IS_ZERO);
    if (json.starts_with("\"{") || json.starts_with("\"["))
        && let Ok(text) = serde_json::from_str::<String>(json)
        && let Ok(document) = serde_json::from_str(&text)
    {
        let is_spaced = text.contains("\": ") || text.contains(", ");
        return Cell::new(!hash_of_value(&document), marks | mark(is_spaced, Cell::IS_SPACED));
    }
    Cell::new(hash_of(json.as_bytes()), marks)
}

/// The same for all spellings of a JSON value.
fn hash_of(json: &[u8]) -> u64 {
    let has_spellings = match json.first() {
        Some(b'{' | b'[') => true,
        Some(b'"') => json.contains(&b'\\'),
        Some(b'-' | b'0'..=b'9') => is_double(json),
        _ => false,
    };
    if !has_spellings {
        return xxh3_64(json);
    }
    let text = || serde_json::from_slice::<String>(json).ok().map(|text| xxh3_64(format!("\"{text}\"").as_bytes()));
    let nested = || {
        Fields::flat(json)
            .map(|fields| fields.0.iter().fold(0, |sum: u64, it| sum.wrapping_add(member(&it.name, it.json))))
    };
    let other = || serde_json::from_slice(json).ok().as_ref().map(hash_of_value);
    match json[0] {
        b'"' => text(),
        b'{' => nested(),
        _ => other(),
    }
    .unwrap_or_else(|| xxh3_64(json))
}

fn is_double(number: &[u8]) -> bool {
    let digits = number.iter().take_while(|byte| !b"eE".contains(byte)).filter(|byte| byte.is_ascii_digit());
    number.iter().any(|byte| b".eE".contains(byte))
        && digits.skip_while(|digit| **digit == b'0').count() <= DOUBLE_DIGITS_MAX
}

fn member(name: &str, json: &str) -> u64 {
    let hash = match json.as_bytes() {
        [b'{', ..] => {
            serde_json::from_str(json).map_or_else(|_| xxh3_64(json.as_bytes()), |value| hash_of_value(&value))
        }
        scalar => hash_of(scalar),
    };
    xxh3_64_with_seed(name.as_bytes(), hash)
}

fn hash_of_value(value: &Value) -> u64 {
    match value {
        Value::Object(members) => members.iter().fold(0, |sum: u64, (name, value)| {
            sum.wrapping_add(xxh3_64_with_seed(name.as_bytes(), hash_of_value(value)))
        }),
        Value::Array(items) => {
            items.iter().fold(1, |hash, item| xxh3_64_with_seed(&hash_of_value(item).to_le_bytes(), hash))
        }
        Value::Number(number) if number.is_f64() => xxh3_64(&number.as_f64().unwrap_or_default().to_le_bytes()),
        other => xxh3_64(other.to_string().as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_does_not_count_and_values_do() {
        let same = |a, b| cell_of(a, None).has_value_of(cell_of(b, None));
        assert!(
            same("1.0E10", "10000000000.0")
                && same(r#""\u00e9""#, "\"é\"")
                && same(r#"{"a":1.50,"b":[2]}"#, r#"{"b":[2],"a":1.5}"#)
        );
        assert!(same(r#""{\"a\": 1}""#, r#""{\"a\":1}""#));
        for (a, b) in [
            ("1", "\"1\""),
            ("null", "\"null\""),
            ("[1,2]", "[2,1]"),
            (r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#),
            (r#""{\"a\":\"b c\"}""#, r#""{\"a\":\"bc\"}""#),
            ("12345678901234567.89", "12345678901234567.88"),
            ("9007199254740993", "9007199254740992"),
        ] {
            assert!(!same(a, b), "{a} and {b}");
        }
    }
}
