//! Debezium's edits, which know its envelope. They leave any other value alone.

use change::{Content, Op};

use super::fields::at_path;
use super::record::{Context, Record};
use crate::error::{Error, Result};
use crate::format::compute::{DatePattern, Function, TimeConversion, Zoned, find_zone};
use crate::format::dialect;
use crate::format::edit_options::{CastType, Precision, RecordEdit, TimeForm};
use crate::format::node::{Fields, Node, Part};
use crate::format::options::JsonNulls;
use crate::format::schema::{Kind, Primitive, Schema};

const MESSAGE_CONTENT: usize = 1;

fn text(text: impl Into<String>) -> Node {
    Node::new(Primitive::String.required(), Part::Text(text.into()))
}

fn replaced(envelope: &Node, mut change: impl FnMut(&str, Node) -> Node) -> Node {
    let fields = envelope.fields().unwrap_or_default();
    envelope.with_fields(fields.into_iter().map(|(name, field)| (name.clone(), change(&name, field))).collect())
}

impl Record {
    fn envelope(&self) -> Option<&Node> {
        self.present_value().filter(|value| value.schema.name.as_ref().is_some_and(|name| name.ends_with(".Envelope")))
    }

    pub(super) fn list_changes(&mut self, header: &str, lists_changed: bool) {
        let Some(envelope) = self.envelope() else { return };
        let [before, after] = ["before", "after"].map(|side| envelope.field(side));
        let rows = before.zip(after).filter(|_| self.class.op == Op::Update);
        let mut names = Vec::new();
        let mut inputs = Vec::from_iter(rows.as_ref().map(|(before, _)| before.part.clone()));
        if let Some((before, after)) = &rows {
            for (name, new) in after.fields().unwrap_or_default() {
                inputs.extend([before.field(&name).map_or(Part::Null, |old| old.part), new.part]);
                names.push(name);
            }
        }
        let schema = Schema { name: Some(header.to_owned()), ..Primitive::String.optional().array().optional() };
        self.add_header(header, Node::new(schema, Part::computed(Function::Changes { names, lists_changed }, inputs)));
    }

    pub(super) fn edit_envelope(&mut self, edit: &RecordEdit, topic: &str, context: &Context<'_>) -> Result<()> {
        if let (RecordEdit::DecodeMessages { keep_nulls }, Some(value)) = (edit, &self.value)
            && context.table.content == Content::Messages
        {
            (self.key, self.value) = (None, Some(decoded(value, *keep_nulls)));
        }
        if let (RecordEdit::TimeZone { zone, include, exclude }, Some(value)) = (edit, self.present_value()) {
            let zone = find_zone(zone).map_err(Error::Options)?;
            let names = |rules: &[String], field: &str| names(rules, &context.table.name.table, topic, field);
            let moved = |name: &str, field: Node| match Zoned::of(&field.schema) {
                Some(form) if (include.is_empty() || names(include, name)) && !names(exclude, name) => {
                    Node::new(field.schema, Part::computed(Function::Zone(zone.clone(), form), [field.part]))
                }
                _ => field,
            };
            let in_rows = |side: &str, row: Node| {
                if matches!(side, "before" | "after") && row.fields().is_some() { replaced(&row, moved) } else { row }
            };
            self.value = Some(if self.envelope().is_some() { replaced(value, in_rows) } else { value.clone() });
        }
        let Some(envelope) = self.envelope() else { return Ok(()) };
        match edit {
            RecordEdit::ReadsAsCreates if self.class.op == Op::Read => {
                self.value = Some(replaced(envelope, |name, field| if name == "op" { text("c") } else { field }));
            }
            RecordEdit::Partition { fields, count, murmur } => {
                let side = if self.class.is_deleted() { "before" } else { "after" };
                let found = fields.iter().filter_map(|path| match path.strip_prefix("change.") {
                    Some(column) => at_path(&envelope.field(side)?, column),
                    None => at_path(envelope, path),
                });
                let (schemas, parts): (Vec<_>, Vec<_>) = found.map(|node| (node.schema, node.part)).unzip();
                let kinds = schemas.iter().map(|schema| match schema.kind {
                    Kind::Primitive(primitive) if primitive != Primitive::Bytes => Ok(primitive),
                    _ => Err(Error::Options("a partition is chosen by text, numbers and booleans".to_owned())),
                });
                let function =
                    Function::Partition { kinds: kinds.collect::<Result<_>>()?, count: *count, murmur: *murmur };
                self.partition = Some(Part::computed(function, parts));
            }
            RecordEdit::CloudEvents { schema } => {
                let id_fields = dialect::of(context.table.engine)?.source_block().id_fields;
                self.value = cloud_event(envelope, id_fields, *schema);
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether a rule of `TimezoneConverter` names the field.
fn names(rules: &[String], table: &str, topic: &str, field: &str) -> bool {
    rules.iter().any(|rule| {
        let (is_meant, rest): (&dyn Fn(&str) -> bool, _) = match rule.split_once(':') {
            Some(("source", rest)) => (&|name| name == table, rest),
            Some(("topic", rest)) => (&|name| name == topic, rest),
            _ => (&|name| name == table || name == topic, rule.as_str()),
        };
        match rest.split_once(':') {
            Some((name, path)) => is_meant(name) && path.rsplit('.').next() == Some(field),
            None => is_meant(rest),
        }
    })
}

fn decoded(message: &Node, keeps_nulls: bool) -> Node {
    let mut fields =
        replaced(message, |name, field| if name == "op" { text("c") } else { field }).fields().unwrap_or_default();
    fields.retain(|(name, _)| name != "message");
    let nulls = if keeps_nulls { JsonNulls::OptionalBytes } else { JsonNulls::Ignore };
    fields.push(("after".to_owned(), Node::new(Primitive::Bytes.optional(), Part::Expanded(MESSAGE_CONTENT, nulls))));
    let mut value = Node::structure(fields);
    value.schema.name = message.schema.name.as_ref().map(|name| format!("{name}.Envelope"));
    value
}

fn cloud_event(envelope: &Node, id_fields: &[&str], has_schema: bool) -> Option<Node> {
    let source = envelope.field("source")?;
    let constant =
        |name| source.field(name).and_then(|it| if let Part::Text(text) = it.part { Some(text) } else { None });
    let (connector, name) = (constant("connector")?, constant("name")?);
    let string = |function, parts| Node::new(Primitive::String.optional(), Part::computed(function, parts));
    let id = ["name"].iter().chain(id_fields).filter_map(|name| Some((name, source.field(name)?.part))).enumerate();
    let id =
        id.flat_map(|(place, (name, part))| [Part::Text(format!("{}{name}:", if place > 0 { ";" } else { "" })), part]);
    let pattern = DatePattern::parse("yyyy-MM-dd'T'HH:mm:ss.SSS'Z'").ok()?;
    let time =
        TimeConversion { from: TimeForm::Unix, to: TimeForm::String, pattern, precision: Precision::Milliseconds };
    let mut fields: Fields = [
        ("id", string(Function::Join, id.collect::<Vec<_>>())),
        ("source", text(format!("/debezium/{connector}/{name}"))),
        ("specversion", text("1.0")),
        ("type", text(format!("io.debezium.connector.{connector}.DataChangeEvent"))),
        ("time", string(Function::Time(time), vec![source.field("ts_ms")?.part])),
        ("datacontenttype", text("application/json")),
        ("iodebeziumop", envelope.field("op")?),
    ]
    .map(|(name, node)| (name.to_owned(), node))
    .into();
    for (block, prefix) in [("source", "iodebezium"), ("transaction", "iodebeziumtx")] {
        for (name, field) in envelope.field(block)?.fields()? {
            let name: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
            // A CloudEvent's numbers have 32 bits.
            let field = match field.schema.kind {
                Kind::Primitive(Primitive::Int64) => string(Function::Cast(CastType::String), vec![field.part]),
                _ => field,
            };
            fields.push((format!("{prefix}{}", name.to_ascii_lowercase()), field));
        }
    }
    let mut data = Node::structure([("before", envelope.field("before")?), ("after", envelope.field("after")?)]);
    data.schema.name = Some(format!("io.debezium.connector.{connector}.Data"));
    if has_schema {
        let mut json = Vec::new();
        data.schema.write(&mut json);
        let schema = Part::computed(Function::Or(String::from_utf8(json).ok()?), [Part::Null]);
        data = Node::structure([("schema", Node::new(Primitive::String.required(), schema)), ("payload", data)]);
    }
    fields.push(("data".to_owned(), data));
    Some(Node::structure(fields))
}
