//! The trees of a record's key, value and headers, from a table's definition and a stamp.

use std::collections::HashSet;

use arrow_schema::ArrowError;
use change::{Column, Content, Engine, TableSchema};

use super::node::{Detail, Node, Part, Side, When};
use super::schema::{Kind, Primitive, Schema};
use super::stamp::{Flat, Lifted, MergedName, OutboxEvent, Shape, Stamp};
use super::types::{self, Unit};
use super::{Error, Result, names, notices, postgres, source};
use crate::route::Deletes;

pub struct Event {
    pub key: Option<Node>,
    pub value: Node,
    /// The value of a delete, where it has a schema of its own.
    pub deleted: Option<Node>,
    pub headers: Vec<Header>,
}

pub struct Header {
    pub name: String,
    pub when: When,
    pub part: Part,
}

impl Event {
    pub fn new(table: &TableSchema, stamp: &Stamp) -> Result<Self> {
        let builder = Builder { table, stamp };
        let (key, value) = match (table.content, &stamp.shape) {
            (Content::Transactions, _) => notices::transaction(),
            (Content::Heartbeats, _) => notices::heartbeat(),
            (Content::Messages, _) => notices::message(table, &stamp.format, builder.snapshot()),
            (Content::SchemaChanges, _) => notices::schema_change(table, builder.connector(), builder.snapshot()),
            (Content::Rows, Shape::Envelope) => return builder.table_event(builder.envelope(builder.snapshot())?),
            (Content::Rows, Shape::Flat(flat)) => return builder.flat(flat),
            (Content::Rows, Shape::Outbox(outbox)) => return builder.outbox(outbox),
        };
        Ok(Self { key: Some(builder.merged(key)), value, deleted: None, headers: Vec::new() })
    }
}

type Fields = Vec<(String, Node)>;

struct Builder<'a> {
    table: &'a TableSchema,
    stamp: &'a Stamp,
}

impl Builder<'_> {
    fn connector(&self) -> Engine {
        self.stamp.format.connector.unwrap_or(self.table.engine)
    }

    fn snapshot(&self) -> Detail {
        if self.stamp.format.null_snapshot { Detail::Snapshot } else { Detail::SnapshotOrFalse }
    }

    fn name(&self, merged: Option<&MergedName>, role: &str) -> String {
        let own = (&self.stamp.prefix, self.stamp.format.schema_names);
        let (prefix, mode) = merged.map_or(own, |merged| (&merged.prefix, merged.mode));
        names::schema(&format!("{prefix}.{role}"), mode)
    }

    fn value_name(&self, role: &str) -> String {
        self.name(self.stamp.merged_value.as_ref(), role)
    }

    fn column(&self, index: usize) -> Result<&Column> {
        let missing = || ArrowError::SchemaError(format!("{} has no column {index}", self.table.name));
        Ok(self.table.columns.get(index).ok_or_else(missing)?)
    }

    fn cell(&self, side: Side, index: usize, numeric_decimals: bool) -> Result<Node> {
        let (column, format) = (self.column(index)?, &self.stamp.format);
        if self.table.engine == Engine::Postgres {
            let is_missing = self.table.partial_before && !self.table.key.contains(&index);
            let (schema, reading) = postgres::describe(column, format, numeric_decimals, is_missing);
            return Ok(Node::new(schema, Part::Typed(side, index, Box::new(reading))));
        }
        let (schema, codec) = types::describe(column, format, numeric_decimals);
        Ok(Node::new(schema, Part::Cell(side, index, codec)))
    }

    /// A column as the row has it, with the parameters that a key leaves out.
    fn row_cell(&self, side: Side, index: usize, numeric_decimals: bool) -> Result<Node> {
        let mut node = self.cell(side, index, numeric_decimals)?;
        node.schema
            .parameters
            .extend(self.stamp.columns.get(&index).into_iter().flat_map(|note| note.parameters.clone()));
        Ok(node)
    }

    fn structure(&self, name: String, fields: Fields) -> Result<Node> {
        let mut seen = HashSet::new();
        if let Some((twice, _)) = fields.iter().find(|(field, _)| !seen.insert(field)) {
            return Err(Error::Options(format!(
                "the events of {} would have two fields named `{twice}`: exclude a column, or change `field_names` \
                 or the name of the added field",
                self.table.name
            )));
        }
        let mut node = Node::structure(fields);
        node.schema.name = Some(name);
        Ok(node)
    }

    fn row_fields(&self, side: Side) -> Result<Fields> {
        let format = &self.stamp.format;
        let shown = self.table.columns.iter().enumerate().filter(|(index, column)| {
            !self.stamp.is_hidden(*index) && !postgres::is_omitted(column, format.unknown_types)
        });
        let field = |(index, column): (usize, &Column)| {
            Ok((names::field(&column.name, format.field_names), self.row_cell(side, index, format.numeric_decimals)?))
        };
        shown.map(field).collect()
    }

    fn row(&self, side: Side) -> Result<Node> {
        self.structure(self.value_name("Value"), self.row_fields(side)?)
    }

    fn key(&self, side: Side) -> Result<Node> {
        let format = &self.stamp.format;
        let field = |index: &usize| {
            let renamed = self.stamp.columns.get(index).and_then(|note| note.key_name.as_ref());
            let name = names::field(renamed.unwrap_or(&self.column(*index)?.name), format.field_names);
            Ok((name, self.cell(side, *index, format.numeric_key_decimals)?))
        };
        self.structure(self.name(None, "Key"), self.table.key.iter().map(field).collect::<Result<_>>()?)
    }

    /// A key with the name and the fields that merges give it.
    fn merged(&self, mut key: Node) -> Node {
        if let (Some(merged), Kind::Struct(schemas), Part::Struct(parts)) =
            (&self.stamp.merged_key, &mut key.schema.kind, &mut key.part)
        {
            for (name, value) in &self.stamp.key_fields {
                schemas.push((name.clone(), Primitive::String.required()));
                parts.push((name.clone(), Part::Text(value.clone())));
            }
            key.schema.name = Some(self.name(Some(merged), "Key"));
        }
        key
    }

    fn table_event(&self, value: Node) -> Result<Event> {
        if self.table.key.is_empty() {
            return Ok(Event { key: None, value, deleted: None, headers: Vec::new() });
        }
        let headers = vec![
            Header { name: "__debezium.newkey".to_owned(), when: When::KeyLeft, part: self.key(Side::After)?.part },
            Header { name: "__debezium.oldkey".to_owned(), when: When::KeyTaken, part: self.key(Side::Before)?.part },
        ];
        Ok(Event { key: Some(self.merged(self.key(Side::Latest)?)), value, deleted: None, headers })
    }

    fn envelope(&self, snapshot: Detail) -> Result<Node> {
        let name = &self.table.name;
        let database = if self.table.database.is_empty() { &name.namespace } else { &self.table.database };
        let (database, table) = (Part::Text(database.clone()), Part::Text(name.table.clone()));
        let captured = |unit| source::instant(Primitive::Int64.optional(), Detail::CapturedAt, unit);
        let mut envelope = Node::structure([
            ("before", self.row(Side::Before)?.when(When::HasBefore)),
            ("after", self.row(Side::After)?.when(When::HasAfter)),
            ("source", source::block(self.table, self.connector(), snapshot, database, table)),
            ("transaction", source::transaction()),
            ("op", Node::detail(Primitive::String.required(), Detail::Op)),
            ("ts_ms", captured(Unit::Millis)),
            ("ts_us", captured(Unit::AsStored)),
            ("ts_ns", captured(Unit::Nanos)),
        ]);
        envelope.schema.name = Some(self.value_name("Envelope"));
        envelope.schema.version = Some(2);
        Ok(envelope)
    }

    fn flat(&self, flat: &Flat) -> Result<Event> {
        // A lifted field loses its default, so `snapshot` is null for a change from the log.
        let envelope = self.envelope(Detail::Snapshot)?;
        let mut fields = self.row_fields(Side::Latest)?;
        if flat.deletes == Deletes::Rewrite {
            fields.push(("__deleted".to_owned(), Node::detail(Primitive::String.optional(), Detail::Deleted)));
        }
        fields.extend(flat.fields.iter().filter_map(|lifted| lift(&envelope, lifted)));
        let mut event = self.table_event(self.structure(self.value_name("Value"), fields)?)?;
        if flat.deletes == Deletes::NullPayload {
            event.deleted = Some(Node::new(self.row(Side::After)?.schema.optional(), Part::Null));
        }
        let shared = if flat.tombstones_share_headers { When::HasRow } else { When::NotTombstone };
        let operations =
            flat.headers.iter().filter(|lifted| lifted.field == "op").map(|lifted| (lifted, When::Tombstone));
        for (lifted, when) in flat.headers.iter().map(|lifted| (lifted, shared)).chain(operations) {
            event.headers.extend(lift(&envelope, lifted).map(|(name, node)| Header { name, when, part: node.part }));
        }
        Ok(event)
    }

    fn outbox(&self, outbox: &OutboxEvent) -> Result<Event> {
        let format = &self.stamp.format;
        let cell = |index| self.row_cell(Side::After, index, format.numeric_decimals);
        let mut value = cell(outbox.payload)?;
        if let Some(nulls) = outbox.expand_json {
            value.part = Part::Expanded(outbox.payload, nulls);
        }
        if !outbox.fields.is_empty() {
            let mut fields = vec![("payload".to_owned(), value)];
            for (name, index) in &outbox.fields {
                fields.push((name.clone(), cell(*index)?));
            }
            let row_name = self.value_name("Value");
            value =
                self.structure(format!("{}{}.Value", row_name.trim_end_matches("Value"), outbox.routed_by), fields)?;
        }
        let mut event = self.table_event(value)?;
        event.key = Some(self.row_cell(Side::After, outbox.key, format.numeric_key_decimals)?);
        for (name, index) in &outbox.headers {
            event.headers.push(Header { name: name.clone(), when: When::HasRow, part: cell(*index)?.part });
        }
        Ok(event)
    }
}

/// As in Debezium, a field that the envelope does not have is left out.
fn lift(envelope: &Node, lifted: &Lifted) -> Option<(String, Node)> {
    let nested = lifted.parent.as_ref().and_then(|parent| envelope.field(parent)?.field(&lifted.field));
    let node = nested.or_else(|| envelope.field(&lifted.field))?;
    Some((lifted.name.clone(), Node::new(Schema { default: None, ..node.schema.optional() }, node.part)))
}
