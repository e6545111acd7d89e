//! Edits: Connect's and Debezium's transforms of keys, values and headers, as changes to a record's trees.
//!
//! Connect runs a transform on every record. Whether a record is a tombstone, and which headers it has, follows from
//! its [`Class`], so here the edits run once for each class. What is left for each row is in `compute`.

mod envelope;
mod fields;
mod record;

use change::{Content, Op};

pub use self::record::{Class, Context, Record};
use super::edit_options::{Edit, EditStep, FieldEdit, HeaderEdit, Predicate, RecordEdit};
use super::event::flatten;
use super::node::{Node, Part};
use super::schema::Primitive;
use super::spec::Flat;
use crate::error::{Error, Result};

impl Record {
    pub fn edited(mut self, context: &Context<'_>) -> Result<Self> {
        let mut old_row = self.class.is_deleted().then(|| self.as_insert(context));
        let mut to_flatten = context.spec.late_flattening();
        for step in &context.spec.edits {
            if let Some(flat) = to_flatten.take_if(|_| !step.is_before_flatten) {
                self.flatten(flat, context)?;
                old_row.iter_mut().try_for_each(|old_row| old_row.flatten(flat, context))?;
            }
            let old_value = old_row.as_ref().and_then(|old_row| old_row.value.as_ref());
            self.run(step, old_value, context)?;
            old_row.iter_mut().try_for_each(|old_row| old_row.run(step, None, context))?;
        }
        to_flatten.map_or(Ok(()), |flat| self.flatten(flat, context))?;
        Ok(self)
    }

    /// A delete's record as it would be if it inserted the old row.
    fn as_insert(&self, context: &Context<'_>) -> Self {
        let envelope = context.envelope;
        let value = match envelope.field("before").zip(envelope.fields()).filter(|_| context.has_envelope()) {
            Some((before, mut fields)) => {
                fields.iter_mut().filter(|(name, _)| name == "after").for_each(|(_, it)| *it = before.clone().always());
                envelope.with_fields(fields)
            }
            None => envelope.clone(),
        };
        let class = Class { op: Op::Create, is_key_change: false };
        Self {
            class,
            key: self.key.clone(),
            value: Some(value),
            headers: Vec::new(),
            partition: None,
            is_dropped: false,
        }
    }

    fn run(&mut self, step: &EditStep, old_value: Option<&Node>, context: &Context<'_>) -> Result<()> {
        if self.is_dropped || !step.conditions.iter().all(|(predicate, wanted)| self.holds(predicate) == *wanted) {
            return Ok(());
        }
        match self.apply(step, old_value, context) {
            // Connect would stop at a heartbeat that lacks a table's field.
            Err(Error::Options(_)) if context.table.content != Content::Rows => Ok(()),
            Err(Error::Options(why)) => {
                Err(Error::Options(format!("a route does not fit {}: {why}", context.table.name)))
            }
            outcome => outcome,
        }
    }

    fn holds(&self, predicate: &Predicate) -> bool {
        match predicate {
            Predicate::Tombstone => self.present_value().is_none(),
            Predicate::Header(name) => self.headers.iter().any(|header| header.name == *name),
        }
    }

    fn apply(&mut self, step: &EditStep, old_value: Option<&Node>, context: &Context<'_>) -> Result<()> {
        match &step.edit {
            // Connect stops at a record without a value. Here a delete has the key that its old row would give.
            Edit::Key(FieldEdit::FromValue(paths)) => {
                let value = old_value.or(self.present_value()).filter(|_| self.class.op != Op::Truncate);
                self.key = value.map(|value| fields::chosen(value, paths)).transpose()?;
            }
            Edit::Key(edit) => {
                if let Some(key) = self.edit_field(self.key.clone(), edit, step)? {
                    self.key = Some(key);
                }
            }
            Edit::Value(edit) => {
                if let Some(value) = self.edit_field(self.value.clone(), edit, step)? {
                    self.value = Some(value);
                }
            }
            Edit::Headers(HeaderEdit::Add(headers)) => {
                for (name, text) in headers {
                    self.add_header(name, Node::new(Primitive::String.required(), Part::Text(text.clone())));
                }
            }
            Edit::Headers(HeaderEdit::Drop(names)) => self.headers.retain(|header| !names.contains(&header.name)),
            Edit::Headers(HeaderEdit::Changed(name)) => self.list_changes(name, true),
            Edit::Headers(HeaderEdit::Unchanged(name)) => self.list_changes(name, false),
            Edit::Record(RecordEdit::Drop) => self.is_dropped = true,
            Edit::Record(edit) => self.edit_envelope(edit, &step.topic, context)?,
        }
        Ok(())
    }

    fn flatten(&mut self, flat: &Flat, context: &Context<'_>) -> Result<()> {
        let envelope = self.value.as_ref().unwrap_or(context.envelope);
        let side = if self.class.is_deleted() { "before" } else { "after" };
        let row = envelope.field(side).ok_or_else(|| {
            Error::Options(format!(
                "`flatten` needs the envelope of {}, which an earlier route takes apart",
                context.table.name
            ))
        })?;
        let flattened = flatten(flat, row.always(), envelope, context.table)?;
        self.headers.extend(flattened.headers.into_iter().filter(|header| self.class.may_hold(header.when)));
        self.value = match flattened.deleted {
            _ if self.value.is_none() || self.class.is_deleted() && flat.deletes == super::Deletes::Tombstone => None,
            Some(deleted) if self.class.is_deleted() => Some(deleted),
            _ => Some(flattened.value),
        };
        Ok(())
    }
}
