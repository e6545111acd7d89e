//! The trees of the events of documents, whose envelope has them as text.

use change::TableSchema;
use change::document::{DOCUMENT, ID_FIELD, KEY, REMOVED_FIELDS, TRUNCATED_ARRAYS, UPDATED_FIELDS};

use super::batch::{Detail, Side, When};
use super::codec::{Codec, Unit};
use super::dialect::DocumentSchemas;
use super::node::{Fields, Node, Part, Unpacked, Unpacking};
use super::options::Deletes;
use super::schema::{Primitive, Schema};
use super::source::{self, Blocks};
use super::spec::{Flat, RenderSpec};
use super::structured::Conventions;
use crate::error::Result;

/// The field of a key.
const KEY_FIELD: &str = "id";

pub struct DocumentTrees<'a> {
    pub table: &'a TableSchema,
    pub spec: &'a RenderSpec,
    pub blocks: &'a Blocks<'a>,
    pub names: DocumentSchemas,
}

fn text(side: Side, column: usize) -> Part {
    Part::Cell(side, column, Codec::AsStored)
}

fn json_text() -> Schema {
    Primitive::String.optional().named("io.debezium.data.Json")
}

impl DocumentTrees<'_> {
    fn shows_before(&self) -> bool {
        self.table.documents.as_ref().is_some_and(|documents| documents.shows_before)
    }

    pub fn key_fields(&self) -> Fields {
        vec![(KEY_FIELD.to_owned(), Node::new(Primitive::String.required(), text(Side::Latest, KEY)))]
    }

    pub fn envelope(&self, source: Node) -> Result<Node> {
        let before = if self.shows_before() { text(Side::Before, DOCUMENT).when(When::HasBefore) } else { Part::Null };
        Ok(Node::structure([
            ("before", Node::new(json_text(), before)),
            ("after", Node::new(json_text(), text(Side::After, DOCUMENT))),
            ("updateDescription", self.update_description()?),
            ("source", source),
            ("op", Node::detail(Primitive::String.optional(), Detail::Op)),
            ("ts_ms", source::instant(Primitive::Int64.optional(), Detail::CapturedAt, Unit::Millis)),
            ("transaction", self.blocks.transaction()?),
        ]))
    }

    fn update_description(&self) -> Result<Node> {
        let field = |schema, name, codec| {
            self.blocks.column(name).map(|column| Node::new(schema, Part::Detail(Detail::Source(column), codec)))
        };
        let truncated =
            Schema::structure([("field", Primitive::String.required()), ("size", Primitive::Int32.required())]);
        let truncated = truncated.named(self.names.truncated_array).array().optional();
        let description = Node::structure([
            ("removedFields", field(Primitive::String.required().array().optional(), REMOVED_FIELDS, Codec::Json)?),
            ("updatedFields", field(json_text(), UPDATED_FIELDS, Codec::AsStored)?),
            ("truncatedArrays", field(truncated, TRUNCATED_ARRAYS, Codec::Json)?),
        ]);
        Ok(description.named(self.names.update_description).when(self.is_described()?))
    }

    fn is_described(&self) -> Result<When> {
        self.blocks.column(UPDATED_FIELDS).map(When::Described)
    }

    fn unpacked(&self, inputs: Vec<Part>, name: String, flat: Option<&Flat>, steps: Vec<Unpacking>) -> Part {
        let conventions = Conventions {
            field_names: self.spec.format.field_names,
            arrays_as_documents: flat.is_some_and(|flat| flat.arrays_as_documents),
            regex_schema: self.names.regex,
        };
        Part::Document(Box::new(Unpacked { inputs, name, conventions, steps }))
    }

    /// A column of JSON texts, as the values that they stand for.
    pub fn value_of(&self, side: Side, column: usize, name: String, flat: Option<&Flat>) -> Node {
        Node::new(Primitive::String.optional(), self.unpacked(vec![text(side, column)], name, flat, Vec::new()))
    }

    fn id(&self, flat: &Flat) -> Node {
        // Debezium names it after a key that has no name.
        self.value_of(Side::Latest, KEY, format!("null.{KEY_FIELD}"), Some(flat))
    }

    pub fn flat_key(&self, flat: &Flat) -> Node {
        Node::structure([(KEY_FIELD, self.id(flat))])
    }

    /// The document's fields, and then those that are `added`. An update whose document is not known has the fields that
    /// it set.
    pub fn flat_value(&self, flat: &Flat, name: String, added: Fields) -> Result<Node> {
        let put =
            |name: &str, node, replaces| Unpacking::Put { name: name.to_owned(), node, when: When::Always, replaces };
        let document = text(Side::Latest, DOCUMENT);
        let updated = Part::Detail(Detail::Source(self.blocks.column(UPDATED_FIELDS)?), Codec::AsStored);
        let inputs = vec![
            if self.shows_before() { document } else { document.when(When::HasAfter) },
            updated.when(self.is_described()?),
            Part::Text("{}".to_owned()),
        ];
        let id = self.id(flat);
        let mut steps =
            vec![Unpacking::Put { name: ID_FIELD.to_owned(), node: id.clone(), when: When::HasAfter, replaces: false }];
        if flat.deletes == Deletes::Rewrite {
            steps.push(put("__deleted", Node::detail(Primitive::Boolean.optional(), Detail::IsDeleted), true));
            steps.extend(flat.deletes_with_id.then(|| put(ID_FIELD, id, false)));
        }
        steps.extend(added.into_iter().map(|(name, node)| put(&name, node, true)));
        let schema = Schema { name: Some(name.clone()), ..Schema::structure(Vec::<(String, _)>::new()) };
        Ok(Node::new(schema, self.unpacked(inputs, name, Some(flat), steps)))
    }
}
