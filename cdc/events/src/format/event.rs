//! The trees of a record's key, value and headers, from a table's definition and a spec.

use std::collections::HashSet;

use arrow_schema::ArrowError;
use change::{Column, ColumnType, Content, TableSchema};

use super::batch::{Detail, Side, SourceColumn, When};
use super::codec::{Codec, Unit};
use super::compute::{self, Function};
use super::dialect::{self, ColumnContext, Dialect};
use super::document_event::DocumentTrees;
use super::node::{Fields, Node, Part};
use super::options::{Converter, Deletes};
use super::schema::{Kind, Primitive, Schema};
use super::source::{self, Blocks};
use super::spec::{AddedField, Flat, MergedName, OutboxEvent, RenderSpec, Shape};
use super::{names, notices};
use crate::error::{Error, Result};

pub struct Event {
    pub key: Option<Node>,
    pub value: Node,
    /// The value of a delete, where it has a schema of its own.
    pub deleted: Option<Node>,
    pub headers: Vec<Header>,
    /// The columns of `source` that the rows of a log event have in common.
    pub repeated: Vec<SourceColumn>,
}

#[derive(Clone)]
pub struct Header {
    pub name: String,
    pub when: When,
    pub node: Node,
}

impl Event {
    pub fn new(table: &TableSchema, spec: &RenderSpec) -> Result<Self> {
        let dialect = dialect::of(table.engine)?;
        let connector = spec.format.connector.map_or(Ok(dialect), dialect::of)?.connector_name();
        let builder = Builder { table, spec, dialect, connector, blocks: Blocks::new(table, dialect) };
        let blocks = &builder.blocks;
        let snapshot = if spec.format.null_snapshot { Detail::Snapshot } else { Detail::SnapshotOrFalse };
        let (key, value) = match (table.content, &spec.shape) {
            (Content::Transactions, _) => notices::transaction(blocks)?,
            (Content::Heartbeats, _) => notices::heartbeat(),
            (Content::Messages, _) => {
                notices::message(blocks, dialect.connector_name(), snapshot, &table.database, spec.format.binary)?
            }
            (Content::SchemaChanges, _) => notices::schema_change(blocks, connector, snapshot)?,
            (Content::Rows, Shape::Flat(flat)) if table.documents.is_some() => return builder.flat_document(flat),
            (Content::Rows, Shape::Envelope) => return builder.table_event(builder.envelope(snapshot)?),
            // An added field loses its default, so `snapshot` is null for a change from the log.
            (Content::Rows, Shape::Flat(_)) if spec.late_flattening().is_some() => {
                return builder.table_event(builder.envelope(Detail::Snapshot)?);
            }
            (Content::Rows, Shape::Flat(flat)) => return builder.flat(flat),
            (Content::Rows, Shape::Outbox(outbox)) => return builder.outbox(outbox),
            (Content::Rows, Shape::Plain) => return builder.plain(),
        };
        builder.event(Some(builder.merged(key)), value, Vec::new())
    }
}

struct Builder<'a> {
    table: &'a TableSchema,
    spec: &'a RenderSpec,
    dialect: &'static dyn Dialect,
    /// The name that the format gives the connector.
    connector: &'static str,
    blocks: Blocks<'a>,
}

impl Builder<'_> {
    fn event(&self, key: Option<Node>, value: Node, mut headers: Vec<Header>) -> Result<Event> {
        if let Some((name, text)) = self.spec.shard_header.clone() {
            headers.push(Header {
                name,
                when: When::Always,
                node: Node::new(Primitive::String.required(), Part::Text(text)),
            });
        }
        Ok(Event { key, value, deleted: None, headers, repeated: self.blocks.repeated()? })
    }

    fn name(&self, merged: Option<&MergedName>, role: &str) -> String {
        let own = (&self.spec.prefix, self.spec.format.schema_names);
        let (prefix, mode) = merged.map_or(own, |merged| (&merged.prefix, merged.mode));
        names::schema(&format!("{prefix}.{role}"), mode)
    }

    fn value_name(&self, role: &str) -> String {
        self.name(self.spec.merged_value.as_ref(), role)
    }

    fn column(&self, index: usize) -> Result<&Column> {
        let missing = || ArrowError::SchemaError(format!("{} has no column {index}", self.table.name));
        Ok(self.table.columns.get(index).ok_or_else(missing)?)
    }

    fn documents(&self) -> Option<DocumentTrees<'_>> {
        let Self { table, spec, blocks, dialect, .. } = self;
        table.documents.is_some().then(|| DocumentTrees { table, spec, blocks, names: dialect.document_schemas() })
    }

    fn cell(&self, side: Side, index: usize, numeric_decimals: bool) -> Result<Node> {
        if let Some(documents) =
            self.documents().filter(|_| self.column(index).is_ok_and(|it| it.kind == ColumnType::Json))
        {
            // A field that a route has taken out. Debezium names it after the text that it is from.
            return Ok(documents.value_of(
                side,
                index,
                format!("io.debezium.data.Json.{}", self.column(index)?.name.trim_start_matches("document_")),
                None,
            ));
        }
        let may_be_missing = self.table.partial_before && !self.table.key.contains(&index);
        let context = ColumnContext { format: &self.spec.format, numeric_decimals, may_be_missing };
        let mut node =
            Node::column(side, index, self.dialect.map_column(self.column(index)?, context), self.nests_arrays());
        if self.spec.columns.get(&index).is_some_and(|note| note.is_boolean) {
            node.schema.kind = Kind::Primitive(Primitive::Boolean);
            node.schema.default =
                node.schema.default.and_then(|json| compute::of_constant(&Function::IsPositive, &json));
            node.part = Part::computed(Function::IsPositive, [node.part]);
        }
        if let Some(default) = node.schema.default.as_deref().filter(|_| self.spec.format.null_as_default) {
            node.part = Part::computed(Function::Or(String::from_utf8_lossy(default).into_owned()), [node.part]);
        }
        Ok(node)
    }

    /// Only where neither the key nor the value has a schema, which would allow one depth only.
    fn nests_arrays(&self) -> bool {
        let format = &self.spec.format;
        format.value == Converter::Json && format.key.is_none_or(|key| key == Converter::Json)
    }

    /// Where arrays are not nested, these tell a 2×3 one from a 3×2 one.
    fn shape_headers(&self) -> Vec<Header> {
        let is_flat_list = |(index, column): &(usize, &Column)| {
            matches!(column.kind, ColumnType::List { .. }) && !self.spec.is_hidden(*index) && !self.nests_arrays()
        };
        let header = |(index, column): (usize, &Column)| Header {
            name: format!("__logweir.shape.{}", names::field(&column.name, self.spec.format.field_names)),
            when: When::HasShape(index as u32),
            node: Node::new(Primitive::String.optional(), Part::Shape(index)),
        };
        self.table.columns.iter().enumerate().filter(is_flat_list).map(header).collect()
    }

    /// A column as the row has it, with the parameters that a key leaves out.
    fn row_cell(&self, side: Side, index: usize, numeric_decimals: bool) -> Result<Node> {
        let mut node = self.cell(side, index, numeric_decimals)?;
        node.schema
            .parameters
            .extend(self.spec.columns.get(&index).into_iter().flat_map(|note| note.parameters.clone()));
        Ok(node)
    }

    fn structure(&self, name: String, fields: Fields) -> Result<Node> {
        named_structure(Some(name), fields, self.table)
    }

    fn row_fields(&self, side: Side) -> Result<Fields> {
        let format = &self.spec.format;
        let shown = self
            .table
            .columns
            .iter()
            .enumerate()
            .filter(|(index, column)| !self.spec.is_hidden(*index) && !self.dialect.omits(column, format));
        let field = |(index, column): (usize, &Column)| {
            Ok((names::field(&column.name, format.field_names), self.row_cell(side, index, format.numeric_decimals)?))
        };
        shown.map(field).collect()
    }

    fn row(&self, side: Side) -> Result<Node> {
        self.structure(self.value_name("Value"), self.row_fields(side)?)
    }

    fn key(&self, side: Side) -> Result<Node> {
        if let Some(documents) = self.documents() {
            return self.structure(self.name(None, "Key"), documents.key_fields());
        }
        let format = &self.spec.format;
        let field = |index: &usize| {
            let renamed = self.spec.columns.get(index).and_then(|note| note.key_name.as_ref());
            let name = names::field(renamed.unwrap_or(&self.column(*index)?.name), format.field_names);
            Ok((name, self.cell(side, *index, format.numeric_key_decimals)?))
        };
        self.structure(self.name(None, "Key"), self.table.key.iter().map(field).collect::<Result<_>>()?)
    }

    /// A key with the name and the fields that merges give it.
    fn merged(&self, mut key: Node) -> Node {
        if let (Some(merged), Kind::Struct(schemas), Part::Struct(parts)) =
            (&self.spec.merged_key, &mut key.schema.kind, &mut key.part)
        {
            for (name, value) in &self.spec.key_fields {
                schemas.push((name.clone(), Primitive::String.required()));
                parts.push((name.clone(), Part::Text(value.clone())));
            }
            key.schema.name = Some(self.name(Some(merged), "Key"));
        }
        key
    }

    fn table_event(&self, value: Node) -> Result<Event> {
        if self.table.key.is_empty() {
            return self.event(None, value, self.shape_headers());
        }
        let mut headers = vec![
            Header { name: "__debezium.newkey".to_owned(), when: When::KeyLeft, node: self.key(Side::After)? },
            Header { name: "__debezium.oldkey".to_owned(), when: When::KeyTaken, node: self.key(Side::Before)? },
        ];
        headers.extend(self.shape_headers());
        self.event(Some(self.merged(self.key(Side::Latest)?)), value, headers)
    }

    fn envelope(&self, snapshot: Detail) -> Result<Node> {
        let name = &self.table.name;
        let database = if self.table.database.is_empty() { &name.namespace } else { &self.table.database };
        let table = Part::Text(name.table.clone());
        let source = self.blocks.source(self.connector, snapshot, Part::Text(database.clone()), &table)?;
        if let Some(documents) = self.documents() {
            let mut envelope = documents.envelope(source)?;
            envelope.schema.name = Some(self.value_name("Envelope"));
            return Ok(envelope);
        }
        let captured = |unit| source::instant(Primitive::Int64.optional(), Detail::CapturedAt, unit);
        let mut envelope = Node::structure([
            ("before", self.row(Side::Before)?.when(When::HasBefore)),
            ("after", self.row(Side::After)?.when(When::HasAfter)),
            ("source", source),
            ("transaction", self.blocks.transaction()?),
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
        let envelope = self.envelope(Detail::Snapshot)?;
        let Flattened { value, deleted, headers } = flatten(flat, self.row(Side::Latest)?, &envelope, self.table)?;
        let mut event = Event { deleted, ..self.table_event(value)? };
        event.headers.extend(headers);
        Ok(event)
    }

    fn flat_document(&self, flat: &Flat) -> Result<Event> {
        let documents = self.documents().ok_or_else(|| ArrowError::SchemaError("it has no documents".to_owned()))?;
        let envelope = self.envelope(Detail::Snapshot)?;
        let added = flat.fields.iter().filter_map(|added| find_added(&envelope, added)).collect();
        let name = self.value_name("").trim_end_matches('.').to_owned();
        let key = self.merged(documents.flat_key(flat));
        self.event(Some(key), documents.flat_value(flat, name, added)?, added_headers(flat, &envelope))
    }

    fn outbox(&self, outbox: &OutboxEvent) -> Result<Event> {
        let format = &self.spec.format;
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
            // Debezium puts the route before the last part of the name of `after`.
            let name = match self.table.documents {
                Some(_) => format!("io.debezium.data.{}.Json", outbox.routed_by),
                None => format!("{}{}.Value", self.value_name("Value").trim_end_matches("Value"), outbox.routed_by),
            };
            value = self.structure(name, fields)?;
        }
        let mut event = self.table_event(value)?;
        event.key = Some(self.row_cell(Side::After, outbox.key, format.numeric_key_decimals)?);
        for (name, index) in &outbox.headers {
            event.headers.push(Header { name: name.clone(), when: When::HasRow, node: cell(*index)? });
        }
        Ok(event)
    }

    /// No converter sees a plain record, so its schemas say only that it is bytes.
    fn plain(&self) -> Result<Event> {
        let name = &self.table.name;
        let (Some(plain), [] | [_]) = (&self.table.plain, self.table.key.as_slice()) else {
            return Err(ArrowError::SchemaError(format!("{name} does not say what its plain records hold")).into());
        };
        let bytes = |part| Node::new(Primitive::Bytes.optional(), part);
        let cell = |side, index: usize| self.column(index).map(|_| Part::Cell(side, index, Codec::AsStored));
        let key = self.table.key.first().map(|index| cell(Side::Latest, *index)).transpose()?;
        let mut headers = Vec::new();
        for (name, index) in &plain.headers {
            headers.push(Header { name: name.clone(), when: When::HasRow, node: bytes(cell(Side::Latest, *index)?) });
        }
        plain.value.iter().try_for_each(|index| self.column(*index).map(drop))?;
        self.event(key.map(bytes), bytes(Part::FirstOf(plain.value.as_slice().into())), headers)
    }
}

fn named_structure(name: Option<String>, fields: Fields, table: &TableSchema) -> Result<Node> {
    let mut seen = HashSet::new();
    if let Some((twice, _)) = fields.iter().find(|(field, _)| !seen.insert(field)) {
        return Err(Error::Options(format!(
            "the events of {} would have two fields named `{twice}`: exclude a column, or change `field_names` or the \
             name of the added field",
            table.name
        )));
    }
    let mut node = Node::structure(fields);
    node.schema.name = name;
    Ok(node)
}

pub struct Flattened {
    pub value: Node,
    pub deleted: Option<Node>,
    pub headers: Vec<Header>,
}

pub fn flatten(flat: &Flat, row: Node, envelope: &Node, table: &TableSchema) -> Result<Flattened> {
    let mut fields = row.fields().unwrap_or_default();
    if flat.deletes == Deletes::Rewrite {
        fields.push(("__deleted".to_owned(), Node::detail(Primitive::String.optional(), Detail::Deleted)));
    }
    fields.extend(flat.fields.iter().filter_map(|added| find_added(envelope, added)));
    Ok(Flattened {
        value: named_structure(row.schema.name.clone(), fields, table)?,
        deleted: (flat.deletes == Deletes::NullPayload).then(|| Node::new(row.schema.optional(), Part::Null)),
        headers: added_headers(flat, envelope),
    })
}

fn added_headers(flat: &Flat, envelope: &Node) -> Vec<Header> {
    let shared = if flat.tombstones_share_headers { When::HasRow } else { When::NotTombstone };
    let operations = flat.headers.iter().filter(|added| added.field == "op").map(|added| (added, When::Tombstone));
    let headers = flat.headers.iter().map(|added| (added, shared)).chain(operations);
    let header = |(added, when)| find_added(envelope, added).map(|(name, node)| Header { name, when, node });
    headers.filter_map(header).collect()
}

/// As in Debezium, a field that the envelope does not have is left out.
fn find_added(envelope: &Node, added: &AddedField) -> Option<(String, Node)> {
    let nested = added.parent.as_ref().and_then(|parent| envelope.field(parent)?.field(&added.field));
    let node = nested.or_else(|| envelope.field(&added.field))?;
    Some((added.name.clone(), Node::new(Schema { default: None, ..node.schema.optional() }, node.part)))
}
