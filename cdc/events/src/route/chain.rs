//! What the chain of routes does to a table's changes.
//!
//! Connect runs its transforms on every record. Here they run once, on a [`ChainState`]: the topic, the spec and
//! the kinds of change that are dropped. Only a route that takes the topic from a column makes the chain fork, by value.

use change::{Content, Op, TableSchema};

use super::columns::require_column;
use super::distinct::DistinctNames;
use super::document_transform::FieldForm;
use super::documents::{self, FieldColumns};
use super::options::{Action, Flatten, Merge, OnUpdate, Outbox, Route};
use super::pattern::{Rewrite, TopicPattern};
use super::split::Splitter;
use super::{outbox, plain};
use crate::error::{Error, Result};
use crate::format::FormatOptions;
use crate::format::edit_options::{Edit, EditStep, Predicate, RecordEdit};
use crate::format::spec::{AddedField, Flat, MergedName, RenderSpec, Shape};
use crate::format::{Deletes, names};

/// A route, with its replacements checked.
pub struct Step {
    when: Option<TopicPattern>,
    unless: Option<TopicPattern>,
    transform: Transform,
}

enum Transform {
    Rename(Rewrite),
    Merge {
        topic: Rewrite,
        key_value: Box<Option<Rewrite>>,
        options: Box<Merge>,
    },
    Flatten {
        flat: Flat,
        topic_column: Option<String>,
    },
    Outbox {
        topic: Rewrite,
        options: Box<Outbox>,
    },
    Split(Box<Splitter>),
    /// The reader has done it.
    Rekey,
    Edit(Box<Edit>, Vec<(Predicate, bool)>),
}

#[derive(Clone)]
pub struct ChainState {
    pub topic: String,
    pub spec: RenderSpec,
    pub dropped: Vec<Op>,
    /// Set for an outbox, whose rows are not meant to be updated.
    pub on_update: Option<OnUpdate>,
    /// The column that gives a record's timestamp, in place of the commit time.
    pub timestamp_column: Option<usize>,
    /// The column that the chain waits for the value of.
    pub fork: Option<usize>,
    /// The step that is next, or that forked.
    pub step: usize,
    is_renamed: bool,
    /// The steps that have had an effect.
    pub taken: Vec<usize>,
}

impl Step {
    pub fn new(route: &Route) -> Result<Self> {
        let transform = match &route.action {
            Action::Rename(rename) => Transform::Rename(Rewrite::new(&rename.from, &rename.to)?),
            Action::Merge(merge) => Transform::Merge {
                topic: Rewrite::new(&merge.from, &merge.to)?,
                key_value: Box::new(
                    merge.key_value.as_ref().map(|value| Rewrite::new(&value.from, &value.to)).transpose()?,
                ),
                options: Box::new(merge.clone()),
            },
            Action::Flatten(flatten) => {
                Transform::Flatten { flat: flat(flatten)?, topic_column: flatten.topic_column.clone() }
            }
            Action::Outbox(options) => {
                Transform::Outbox { topic: outbox::topic_rewrite(options)?, options: Box::new(options.clone()) }
            }
            Action::Split(options) => Transform::Split(Box::new(Splitter::new(options)?)),
            Action::Rekey(_) => Transform::Rekey,
            Action::Edit(edit) => Transform::Edit(Box::new(edit.clone()), route.conditions.clone()),
        };
        Ok(Self { when: route.when.clone(), unless: route.unless.clone(), transform })
    }

    /// The fields of documents that it needs as columns.
    pub fn fields(&self, format: &FormatOptions) -> FieldColumns {
        let path = match &self.transform {
            Transform::Outbox { options, .. } => return documents::outbox_fields(options, format),
            Transform::Flatten { topic_column, .. } => topic_column.as_deref(),
            Transform::Split(splitter) => Some(splitter.column.as_str()),
            Transform::Edit(edit, _) => match &**edit {
                Edit::Record(RecordEdit::Topic(field)) => Some(field.trim_start_matches("after.")),
                _ => None,
            },
            Transform::Rename(_) | Transform::Merge { .. } | Transform::Rekey => None,
        };
        Vec::from_iter(path.map(|path| (path.to_owned(), FieldForm::Text)))
    }

    fn applies_to(&self, topic: &str) -> bool {
        self.when.as_ref().is_none_or(|when| when.matches(topic))
            && !self.unless.as_ref().is_some_and(|unless| unless.matches(topic))
    }
}

/// The flattening as it is for a table. A document that is deleted leaves no schema for a null payload.
pub fn flat_for(flat: &Flat, table: &TableSchema) -> Flat {
    let is_valueless = table.documents.is_some() && flat.deletes == Deletes::NullPayload;
    Flat { deletes: if is_valueless { Deletes::Tombstone } else { flat.deletes }, ..flat.clone() }
}

pub fn flat(options: &Flatten) -> Result<Flat> {
    let parse = |entries: &[String], prefix: &Option<String>| {
        entries.iter().map(|entry| added_field(entry.trim(), prefix.as_deref().unwrap_or("__"))).collect::<Result<_>>()
    };
    Ok(Flat {
        deletes: options.deletes,
        keep_tombstones: options.keep_tombstones,
        fields: parse(&options.fields, &options.field_prefix)?,
        headers: parse(&options.headers, &options.header_prefix)?,
        tombstones_share_headers: true,
        arrays_as_documents: options.arrays_as_documents,
        deletes_with_id: options.deletes_with_id,
    })
}

/// Reads `[parent.]field[:name]`.
fn added_field(entry: &str, prefix: &str) -> Result<AddedField> {
    let (path, name) = entry.split_once(':').map_or((entry, None), |(path, name)| (path, Some(name)));
    if path.is_empty() || name.is_some_and(|name| name.is_empty() || name.contains(':')) {
        return Err(Error::Options(format!(
            "`{entry}` does not name a field to add: write it like `op`, `source.ts_ms` or `source.db:database`"
        )));
    }
    let (parent, field) = match path.split_once('.') {
        Some((parent, field)) => (Some(parent), field),
        None if matches!(path, "op" | "ts_ms" | "ts_us" | "ts_ns") => (None, path),
        None if matches!(path, "id" | "total_order" | "data_collection_order") => (Some("transaction"), path),
        None => (Some("source"), path),
    };
    let name = format!("{prefix}{}", name.map_or_else(|| path.replace('.', "_"), str::to_owned));
    Ok(AddedField { name, parent: parent.map(str::to_owned), field: field.to_owned() })
}

impl ChainState {
    pub fn new(spec: RenderSpec, table: &TableSchema) -> Self {
        // A plain delete is its own tombstone, and nothing can stand for a truncate.
        let has_plain_keys = spec.shape == Shape::Plain && !table.key.is_empty();
        Self {
            topic: spec.prefix.clone(),
            spec,
            dropped: if has_plain_keys { vec![Op::Tombstone, Op::Truncate] } else { Vec::new() },
            on_update: None,
            timestamp_column: None,
            fork: None,
            step: 0,
            is_renamed: false,
            taken: Vec::new(),
        }
    }

    /// Runs the steps up to the end or to a fork.
    pub fn advance(mut self, steps: &[Step], table: &TableSchema) -> Result<Self> {
        while let Some(step) = steps.get(self.step) {
            if step.applies_to(&self.topic) {
                let before = (self.topic.clone(), self.spec.clone());
                self.apply(&step.transform, table)?;
                if self.fork.is_some() || (&before.0, &before.1) != (&self.topic, &self.spec) {
                    self.taken.push(self.step);
                }
            }
            if self.fork.is_some() {
                break;
            }
            self.step += 1;
        }
        Ok(self)
    }

    /// The state for the changes that have `value` in the column of the fork.
    pub fn branch(&self, value: Option<&str>, steps: &[Step], table: &TableSchema) -> Result<Self> {
        let mut branch = Self { dropped: Vec::new(), fork: None, ..self.clone() };
        match (steps.get(self.step).map(|step| &step.transform), &mut branch.spec.shape, value) {
            (Some(Transform::Outbox { topic, .. }), Shape::Outbox(event), Some(value)) => {
                if !event.fields.is_empty() {
                    event.routed_by = value.to_owned();
                }
                branch.topic = topic.apply(value).unwrap_or_else(|| value.to_owned());
            }
            (Some(Transform::Outbox { .. }), _, None) => {
                return Err(Error::Options(format!(
                    "a row of the outbox {} has NULL in the column that gives its topic: skip its transaction, and make \
                     the column NOT NULL",
                    table.name
                )));
            }
            (Some(Transform::Split(splitter)), _, value) => {
                if let Some(topic) = value.and_then(|value| splitter.topic(&self.topic, value)) {
                    (branch.topic, branch.is_renamed) = (topic, true);
                }
            }
            (_, _, Some(value)) if !value.trim().is_empty() => branch.topic = value.to_owned(),
            _ => {}
        }
        branch.step += 1;
        let branch = branch.advance(steps, table)?;
        if branch.fork.is_some() {
            let table = &table.name;
            return Err(Error::Options(format!(
                "two routes take the topic of {table} from a column: limit one of them to other topics with `when`"
            )));
        }
        Ok(branch)
    }

    /// The topic of a chain that does not fork. A legal name is one that a route means, shared or not.
    pub fn fixed_topic(&self, distinct: &mut DistinctNames) -> String {
        let legal = names::topic(&self.topic, false);
        if legal == self.topic { legal } else { distinct.name(&self.topic, &legal) }
    }

    /// The topic of a branch, where even a legal name may be what another value's has become.
    pub fn chosen_topic(&self, distinct: &mut DistinctNames) -> String {
        if self.topic == self.spec.prefix {
            return self.topic.clone();
        }
        distinct.name(&self.topic, &names::topic(&self.topic, false))
    }

    /// The `split` at which the chain has forked, if it was one.
    pub fn splitter<'a>(&self, steps: &'a [Step]) -> Option<&'a Splitter> {
        match &steps.get(self.step)?.transform {
            Transform::Split(splitter) => Some(splitter),
            _ => None,
        }
    }

    fn apply(&mut self, transform: &Transform, table: &TableSchema) -> Result<()> {
        let is_envelope = table.content == Content::Rows && self.spec.shape == Shape::Envelope;
        let is_plain = self.spec.shape == Shape::Plain;
        match transform {
            Transform::Flatten { .. } if is_plain => return Err(plain::unfit_route(table, "flatten")),
            Transform::Outbox { .. } if is_plain => return Err(plain::unfit_route(table, "outbox")),
            Transform::Split(_) if is_plain => return Err(plain::unfit_route(table, "split")),
            Transform::Merge { topic, .. } if is_plain && topic.apply(&self.topic).is_some() => {
                return Err(plain::unfit_route(table, "merge"));
            }
            Transform::Edit(..) if is_plain => {
                return Err(plain::unfit_route(table, "key`, `value`, `headers` or `record"));
            }
            Transform::Edit(edit, conditions) => self.edit(edit, conditions, table)?,
            Transform::Merge { topic, .. } if self.has_edited(true) && topic.apply(&self.topic).is_some() => {
                return Err(Error::Options(format!(
                    "`merge` adds to the key of {}: put it before edits of that",
                    table.name
                )));
            }
            Transform::Outbox { .. } if is_envelope && (self.has_edited(true) || self.has_edited(false)) => {
                return Err(Error::Options(format!(
                    "`outbox` reads the columns of {}: put edits after it",
                    table.name
                )));
            }
            Transform::Rename(rewrite) => {
                if let Some(topic) = rewrite.apply(&self.topic) {
                    (self.topic, self.is_renamed) = (topic, true);
                }
            }
            Transform::Merge { topic, key_value, options } => {
                if let Some(topic) = topic.apply(&self.topic).filter(|topic| !topic.is_empty()) {
                    self.merge(topic, Option::as_ref(key_value), options, is_envelope);
                }
            }
            Transform::Flatten { .. }
                if is_envelope && table.documents.is_some() && (self.has_edited(true) || self.has_edited(false)) =>
            {
                return Err(Error::Options(format!(
                    "`flatten` takes the documents of {} apart: put edits after it",
                    table.name
                )));
            }
            Transform::Flatten { flat, topic_column } if is_envelope => {
                self.dropped.push(Op::Truncate);
                self.spec.edits.iter_mut().for_each(|step| step.is_before_flatten = table.documents.is_none());
                self.dropped.extend((flat.deletes == Deletes::Drop).then_some(Op::Delete));
                self.dropped.extend((!flat.keep_tombstones).then_some(Op::Tombstone));
                self.spec.shape =
                    Shape::Flat(Flat { tombstones_share_headers: !self.is_renamed, ..flat_for(flat, table) });
                self.fork = topic_column.as_deref().map(|name| self.topic_column(table, name)).transpose()?;
            }
            Transform::Outbox { options, .. } if is_envelope => {
                self.dropped.extend([Op::Update, Op::Delete, Op::Tombstone, Op::Truncate]);
                self.on_update = Some(options.on_update);
                self.fork = Some(self.topic_column(table, options.topic_column())?);
                self.timestamp_column = outbox::timestamp_column(options, table, &self.spec)?;
                self.spec.shape = Shape::Outbox(outbox::event(options, table, &self.spec)?);
            }
            Transform::Split(splitter) if is_envelope => self.fork = Some(splitter.column(table, &self.spec)?),
            Transform::Split(_) if table.content == Content::Rows => {
                let table = &table.name;
                return Err(Error::Options(format!(
                    "`split` needs the old and the new row of {table}: put it before `flatten`, and not on an outbox"
                )));
            }
            Transform::Split(_) | Transform::Rekey => {}
            Transform::Flatten { flat: Flat { keep_tombstones: true, .. }, .. } => {}
            // Both let through what is not an envelope, unless it has no value.
            Transform::Flatten { .. } | Transform::Outbox { .. } => {
                self.dropped.push(Op::Tombstone);
                if matches!(&self.spec.shape, Shape::Flat(flat) if flat.deletes != Deletes::Rewrite) {
                    self.dropped.push(Op::Delete);
                }
            }
        }
        Ok(())
    }

    /// Whether an edit has changed the key, or else the value.
    fn has_edited(&self, key: bool) -> bool {
        self.spec.edits.iter().any(|step| match step.edit {
            Edit::Key(_) => key,
            Edit::Headers(_) | Edit::Record(RecordEdit::Drop | RecordEdit::ReadsAsCreates) => false,
            Edit::Value(_) | Edit::Record(_) => !key,
        })
    }

    fn edit(&mut self, edit: &Edit, conditions: &[(Predicate, bool)], table: &TableSchema) -> Result<()> {
        match edit {
            Edit::Record(RecordEdit::Topic(_) | RecordEdit::Booleans { .. }) if table.content != Content::Rows => {}
            Edit::Record(RecordEdit::DecodeMessages { .. }) if table.content != Content::Messages => {}
            Edit::Record(RecordEdit::Topic(field)) => match field.as_str() {
                "source.table" => self.topic.clone_from(&table.name.table),
                "source.db" if !table.database.is_empty() => self.topic.clone_from(&table.database),
                "source.db" | "source.schema" => self.topic.clone_from(&table.name.namespace),
                column => self.fork = Some(self.topic_column(table, column.trim_start_matches("after."))?),
            },
            Edit::Record(RecordEdit::Booleans { columns, any_width }) => {
                for (index, column) in table.columns.iter().enumerate() {
                    let name = format!("{}.{}", table.name.table, column.name);
                    if column.type_name.to_ascii_uppercase().starts_with("TINYINT")
                        && (*any_width || column.length == Some(1))
                        && (columns.is_empty() || columns.iter().any(|pattern| pattern.matches(&name)))
                    {
                        self.spec.columns.entry(index).or_default().is_boolean = true;
                    }
                }
            }
            _ => self.spec.edits.push(EditStep {
                edit: edit.clone(),
                conditions: conditions.to_vec(),
                topic: self.topic.clone(),
                is_before_flatten: false,
            }),
        }
        Ok(())
    }

    fn topic_column(&self, table: &TableSchema, name: &str) -> Result<usize> {
        let column = require_column(table, &self.spec, name, "topic_column")?;
        if table.columns[column].kind.data_type() != arrow_schema::DataType::Utf8 {
            let table = &table.name;
            return Err(Error::Options(format!("{table}.{name} is not text: give the route another `topic_column`")));
        }
        Ok(column)
    }

    fn merge(&mut self, topic: String, key_value: Option<&Rewrite>, options: &Merge, is_envelope: bool) {
        if options.unique_keys.unwrap_or(true) {
            let field = options.key_field.as_deref().unwrap_or(Merge::KEY_FIELD);
            let value = key_value.and_then(|rewrite| rewrite.apply(&self.topic)).unwrap_or_else(|| self.topic.clone());
            self.spec.key_fields.push((field.to_owned(), value));
        }
        self.spec.merged_key = Some(MergedName { prefix: topic.clone(), mode: options.schema_names });
        if is_envelope {
            self.spec.merged_value = self.spec.merged_key.clone();
        }
        (self.topic, self.is_renamed) = (topic, true);
    }
}
