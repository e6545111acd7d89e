//! Edits of a key's or a value's fields.

use super::record::Record;
use crate::error::{Error, Result};
use crate::format::batch::When;
use crate::format::compute::{self, DatePattern, Function, TimeConversion};
use crate::format::edit_options::{CastType, EditStep, FieldEdit, Inserted, Precision, TimeForm, Transfer};
use crate::format::node::{Fields, Node, Part, Unpacking};
use crate::format::schema::{CONNECT, Kind, Primitive, Schema};
use crate::format::structured::Reshaping;

fn unfit<T>(why: String) -> Result<T> {
    Err(Error::Options(why))
}

fn fields_of(node: &Node) -> Result<Fields> {
    let why = match node.part {
        Part::Document(_) => {
            "a document's fields can be included, excluded, renamed, inserted, unnested and extracted, and no more; hide \
             them with `columns`"
        }
        _ => "it edits fields of something that is no struct",
    };
    node.fields().map_or_else(|| unfit(why.to_owned()), Ok)
}

/// A name with dots is a path, unless a field has it whole.
pub(super) fn at_path(node: &Node, path: &str) -> Option<Node> {
    node.field(path).or_else(|| path.split_once('.').and_then(|(first, rest)| at_path(&node.field(first)?, rest)))
}

fn require(node: &Node, path: &str) -> Result<Node> {
    at_path(node, path).map_or_else(|| unfit(format!("it has no field `{path}`; limit the route with `when`")), Ok)
}

fn with_fields(node: &Node, fields: Fields) -> Result<Node> {
    let is_repeated = |(place, (name, _)): &(usize, &(String, Node))| fields[..*place].iter().any(|it| it.0 == *name);
    match fields.iter().enumerate().find(is_repeated) {
        Some((_, (name, _))) => unfit(format!("it would have two fields named `{name}`")),
        None => Ok(node.with_fields(fields)),
    }
}

/// Changes the fields for which `change` gives something.
fn map_fields(node: &Node, mut change: impl FnMut(&str, &Node) -> Option<Result<Node>>) -> Result<Node> {
    let mut fields = fields_of(node)?;
    for (name, field) in &mut fields {
        if let Some(changed) = change(name, field) {
            *field = changed?;
        }
    }
    Ok(node.with_fields(fields))
}

/// Most of Connect's transforms make a struct that is not optional.
fn required(mut node: Node) -> Node {
    node.schema.optional = false;
    node
}

impl Record {
    /// `None` if it stays as it is. As in Connect, few edits change the schema of a null.
    pub(super) fn edit_field(&mut self, node: Option<Node>, edit: &FieldEdit, step: &EditStep) -> Result<Option<Node>> {
        let Some(node) = node else { return Ok(None) };
        if let Part::Document(document) = &node.part
            && let Some(step) = unpacking(edit, &step.topic)?
        {
            return Ok(Some(Node::new(node.schema, document.then(step))));
        }
        Ok(Some(match edit {
            FieldEdit::Extract(path) => require(&node, path)?,
            FieldEdit::Hoist(name) => Node::structure([(name, node)]),
            FieldEdit::Timestamp { field: Some(name), to, format, precision } => {
                map_fields(&node, |own, field| (own == name).then(|| timestamp(field, *to, format, *precision)))?
            }
            _ if self.class.is_null(&node.part) => return Ok(None),
            FieldEdit::Timestamp { field: None, to, format, precision } => timestamp(&node, *to, format, *precision)?,
            FieldEdit::Include(names) | FieldEdit::Exclude(names) => {
                let mut fields = fields_of(&node)?;
                fields.retain(|(name, _)| names.contains(name) == matches!(edit, FieldEdit::Include(_)));
                required(node.with_fields(fields))
            }
            FieldEdit::Rename(names) => {
                let renamed = |(old, field): (String, Node)| (names.get(&old).cloned().unwrap_or(old), field);
                required(with_fields(&node, fields_of(&node)?.into_iter().map(renamed).collect())?)
            }
            FieldEdit::Insert { field, value, from, required: is_required } => {
                let inserted = insertion(value.as_deref(), *from, *is_required, &step.topic)?;
                required(with_fields(&node, [fields_of(&node)?, vec![(field.clone(), inserted)]].concat())?)
            }
            FieldEdit::Unnest(delimiter) => {
                let mut leaves = Vec::new();
                unnest(fields_of(&node)?, ("", node.schema.optional), delimiter, &mut leaves);
                required(with_fields(&node, leaves)?)
            }
            FieldEdit::Cast(types) => map_fields(&node, |name, field| Some(cast(field, *types.get(name)?)))?,
            FieldEdit::CastWhole(to) => cast(&node, *to)?,
            FieldEdit::Mask { fields, replacement } => map_fields(&node, |name, field| {
                fields.iter().any(|masked| masked == name).then(|| mask(field, replacement.as_deref()))
            })?,
            FieldEdit::Schema { name, version } => {
                let Schema { name: old_name, version: old_version, .. } = node.schema.clone();
                let (name, version) = (name.clone().or(old_name), version.map(i64::from).or(old_version));
                Node::new(Schema { name, version, ..node.schema }, node.part)
            }
            FieldEdit::FromHeaders(transfer) => self.move_from_headers(node, transfer)?,
            FieldEdit::ToHeaders(transfer) => self.move_to_headers(node, transfer)?,
            FieldEdit::FromValue(paths) => chosen(&node, paths)?,
        }))
    }

    fn move_from_headers(&mut self, mut node: Node, Transfer { names, moves }: &Transfer) -> Result<Node> {
        for (name, path) in names {
            if let Some(header) = self.headers.iter().rfind(|header| header.name == *name) {
                node = put(&node, path, header.node.clone())?;
            }
        }
        self.headers.retain(|header| !moves || !names.contains_key(&header.name));
        Ok(node)
    }

    fn move_to_headers(&mut self, node: Node, Transfer { names, moves }: &Transfer) -> Result<Node> {
        for (field, header) in names {
            self.add_header(header, require(&node, field)?);
        }
        if !moves {
            return Ok(node);
        }
        let mut fields = fields_of(&node)?;
        fields.retain(|(name, _)| !names.contains_key(name));
        Ok(required(node.with_fields(fields)))
    }
}

/// What an edit is for a document, if it is one that needs no knowledge of the fields.
fn unpacking(edit: &FieldEdit, topic: &str) -> Result<Option<Unpacking>> {
    Ok(Some(Unpacking::Reshape(match edit {
        FieldEdit::Include(names) => Reshaping::Include(names.clone()),
        FieldEdit::Exclude(names) => Reshaping::Exclude(names.clone()),
        FieldEdit::Rename(names) => Reshaping::Rename(names.clone()),
        FieldEdit::Unnest(delimiter) => Reshaping::Unnest(delimiter.clone()),
        FieldEdit::Insert { field, value, from, required } => {
            let node = insertion(value.as_deref(), *from, *required, topic)?;
            return Ok(Some(Unpacking::Put { name: field.clone(), node, when: When::Always, replaces: true }));
        }
        _ => return Ok(None),
    })))
}

/// A struct of some fields, each under the last part of its path.
pub(super) fn chosen(node: &Node, paths: &[String]) -> Result<Node> {
    let fields = paths.iter().map(|path| Ok((path.rsplit('.').next().unwrap_or(path), require(node, path)?)));
    Ok(Node::structure(fields.collect::<Result<Vec<_>>>()?))
}

/// Adds a field at a path.
fn put(node: &Node, path: &str, new: Node) -> Result<Node> {
    match path.split_once('.') {
        Some((first, rest)) => map_fields(node, |name, field| (name == first).then(|| put(field, rest, new.clone()))),
        None => with_fields(node, [fields_of(node)?, vec![(path.to_owned(), new)]].concat()),
    }
}

fn insertion(value: Option<&str>, from: Option<Inserted>, is_required: bool, topic: &str) -> Result<Node> {
    let text = |text: &str| Node::new(Primitive::String.required(), Part::Text(text.to_owned()));
    let mut node = match (value, from) {
        (Some(value), None) => text(value),
        (None, Some(Inserted::Topic)) => text(topic),
        (None, Some(Inserted::Partition)) => Node::new(Primitive::Int32.required(), Part::Null),
        (None, Some(Inserted::Timestamp)) => Node::new(time_schema(TimeForm::Timestamp), Part::Null),
        _ => return unfit("`insert` takes either `value` or `from`".to_owned()),
    };
    node.schema.optional = !is_required || matches!(node.part, Part::Null);
    Ok(node)
}

fn unnest(fields: Fields, (prefix, is_optional): (&str, bool), delimiter: &str, leaves: &mut Fields) {
    for (name, mut field) in fields {
        let name = format!("{prefix}{name}");
        field.schema.optional |= is_optional;
        match field.fields() {
            Some(inner) => unnest(inner, (&format!("{name}{delimiter}"), field.schema.optional), delimiter, leaves),
            None => leaves.push((name, field)),
        }
    }
}

/// A node of another type, whose default goes through the same function.
fn converted(node: &Node, schema: Schema, function: Function) -> Node {
    let default = node.schema.default.as_deref().and_then(|json| compute::of_constant(&function, json));
    let schema = Schema { optional: node.schema.optional, default, ..schema };
    Node::new(schema, Part::computed(function, [node.part.clone()]))
}

fn cast(node: &Node, to: CastType) -> Result<Node> {
    let primitive = match to {
        CastType::Int8 => Primitive::Int8,
        CastType::Int16 => Primitive::Int16,
        CastType::Int32 => Primitive::Int32,
        CastType::Int64 => Primitive::Int64,
        CastType::Float32 => Primitive::Float,
        CastType::Float64 => Primitive::Double,
        CastType::Boolean => Primitive::Boolean,
        CastType::String => Primitive::String,
    };
    match node.schema.kind {
        Kind::Primitive(_) => Ok(converted(node, primitive.required(), Function::Cast(to))),
        _ => unfit("a struct, a list or a map cannot be cast".to_owned()),
    }
}

fn mask(node: &Node, replacement: Option<&str>) -> Result<Node> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let is_decimal = node.schema.is_connects("Decimal");
    let json = match (&node.schema.kind, replacement) {
        (Kind::Primitive(Primitive::String), text) => quoted(text.unwrap_or_default()),
        (Kind::Primitive(Primitive::Bytes), None) => quoted(if is_decimal { "AA==" } else { "" }),
        (Kind::Primitive(Primitive::Boolean), None) => "false".to_owned(),
        (Kind::Primitive(Primitive::Float | Primitive::Double), text) => {
            let number = text.unwrap_or("0").parse::<f64>().ok().filter(|number| number.is_finite());
            number.map_or_else(|| unfit("a mask's replacement is no number".to_owned()), |it| Ok(format!("{it:?}")))?
        }
        (Kind::Primitive(Primitive::Int8 | Primitive::Int16 | Primitive::Int32 | Primitive::Int64), text) => {
            let number = text.unwrap_or("0").parse::<i64>();
            number
                .map_or_else(|_| unfit("a mask's replacement is no whole number".to_owned()), |it| Ok(it.to_string()))?
        }
        (Kind::Array(_), None) => "[]".to_owned(),
        (Kind::Map(_), None) => "{}".to_owned(),
        _ => return unfit("a struct cannot be masked, and only text and numbers take a replacement".to_owned()),
    };
    Ok(Node::new(node.schema.clone(), Part::computed(Function::Mask(json), [node.part.clone()])))
}

fn time_schema(form: TimeForm) -> Schema {
    match form {
        TimeForm::String => Primitive::String.required(),
        TimeForm::Unix => Primitive::Int64.required(),
        TimeForm::Date => Primitive::Int32.required().named(format!("{CONNECT}Date")),
        TimeForm::Time => Primitive::Int32.required().named(format!("{CONNECT}Time")),
        TimeForm::Timestamp => Primitive::Int64.required().named(format!("{CONNECT}Timestamp")),
    }
}

fn timestamp(node: &Node, to: TimeForm, format: &Option<String>, precision: Precision) -> Result<Node> {
    let from = match node.schema.kind {
        _ if node.schema.is_connects("Date") => TimeForm::Date,
        _ if node.schema.is_connects("Time") => TimeForm::Time,
        _ if node.schema.is_connects("Timestamp") => TimeForm::Timestamp,
        Kind::Primitive(Primitive::String) => TimeForm::String,
        Kind::Primitive(Primitive::Int64) => TimeForm::Unix,
        _ => return unfit("`timestamp` reads text, a 64-bit number or one of Connect's times".to_owned()),
    };
    if format.is_none() && [from, to].contains(&TimeForm::String) {
        return unfit("`timestamp` needs a `format` to read or write text".to_owned());
    }
    let pattern = DatePattern::parse(format.as_deref().unwrap_or_default()).map_err(Error::Options)?;
    let mut node = converted(node, time_schema(to), Function::Time(TimeConversion { from, to, pattern, precision }));
    node.schema.default = None;
    Ok(node)
}
