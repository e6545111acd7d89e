//! Which columns a view shows, and how.
//!
//! What it hides is in no part of its batches. That includes the key: unless all its columns are shown as they are, the
//! key is a token that tells rows apart and nothing else.

use arrow_schema::DataType;
use change::{Column, ColumnType, Content, TableSchema};

use super::fields;
use super::options::{Mask, REDACTED_CHARS, ViewOptions, is_same_name};
use crate::error::{Error, Result};
use crate::filter::columns::{absent, find_column};
use crate::format::spec::{ColumnNote, RenderSpec, Shape};
use crate::route::{ColumnTransform, HashRule, Redaction};

const TOKEN_FIELD: &str = "__key";

pub(super) struct Projection {
    pub redaction: Redaction,
    /// The first thing in the options that the table does not have. Nothing hidden shows because of it.
    pub mismatch: Option<String>,
}

impl Projection {
    /// `None` if the view shows all that its base does. `secret` salts the tokens.
    pub fn new(options: &ViewOptions, table: &TableSchema, spec: &RenderSpec, secret: &str) -> Result<Option<Self>> {
        if options.columns.is_none() && options.masks.is_empty() {
            return Ok(None);
        }
        if table.content != Content::Rows || matches!(spec.shape, Shape::Outbox(_)) {
            return Err(Error::Options(
                "the base's records are not a table's rows, so `columns` and `masks` do not apply: remove them"
                    .to_owned(),
            ));
        }
        if table.documents.is_some() {
            return Ok(Some(Self { redaction: fields::redaction(options, table, spec, secret)?, mismatch: None }));
        }
        let mut this = Self { redaction: Redaction::empty(table)?, mismatch: None };
        let masks = this.masks(options, table, spec)?;
        let mut kept = Vec::new();
        for input in this.shown(options, table, spec) {
            let (Some(column), note) = (table.columns.get(input), spec.columns.get(&input)) else { continue };
            let name = note.and_then(|note| note.key_name.as_ref()).unwrap_or(&column.name);
            match masks.iter().find(|(masked, _)| masked == name) {
                Some(_) if spec.is_hidden(input) => {}
                Some((_, mask)) => this.push_masked(input, column, mask),
                None => {
                    kept.push((input, this.redaction.table.columns.len()));
                    this.redaction.push(
                        input,
                        column.clone(),
                        ColumnTransform::Keep,
                        note.cloned().unwrap_or_default(),
                    );
                }
            }
        }
        let key = table.key.iter().map(|part| kept.iter().find(|(input, _)| input == part).map(|(_, output)| *output));
        this.redaction.table.key = key.collect::<Option<_>>().unwrap_or_else(|| vec![this.push_token(table, secret)]);
        this.redaction.finish(table)?;
        Ok(Some(this))
    }

    /// The indexes of the columns, in the order of the result.
    fn shown(&mut self, options: &ViewOptions, table: &TableSchema, spec: &RenderSpec) -> Vec<usize> {
        let Some(names) = &options.columns else { return (0..table.columns.len()).collect() };
        let mut shown = Vec::new();
        for name in names {
            match find_column(table, spec, name) {
                Some((index, _)) if !shown.contains(&index) => shown.push(index),
                Some(_) => self.note(format!("`columns` has `{name}` twice")),
                None => self.note(format!("`columns`: {}", absent(table, spec, name))),
            }
        }
        shown
    }

    /// Each mask with the true name of its column. It also covers the column under a later name, or an earlier one.
    fn masks<'a>(
        &mut self,
        options: &'a ViewOptions,
        table: &TableSchema,
        spec: &RenderSpec,
    ) -> Result<Vec<(String, &'a Mask)>> {
        let mut masks = Vec::new();
        let mut followed = Vec::new();
        for (name, mask) in &options.masks {
            let earlier = options.former_names.iter().filter(|(_, masked)| masked == name).map(|(former, _)| former);
            let is_it = |column: &&Column| {
                column.former_names.iter().any(|former| is_same_name(former, name))
                    || earlier.clone().any(|former| *former == column.name)
            };
            let renamed: Vec<_> =
                table.columns.iter().filter(is_it).map(|column| (column.name.clone(), mask)).collect();
            followed.extend(renamed.iter().cloned());
            match find_column(table, spec, name) {
                Some((_, column)) => masks.push((column.name.clone(), mask)),
                None if !renamed.is_empty() => {}
                None if options.columns.is_some() => self.note(format!("`masks`: {}", absent(table, spec, name))),
                None => {
                    return Err(Error::Options(format!(
                        "`masks`: {}. If it had another name at some time, its values would show: correct the name, \
                         or list what the view may show under `columns`",
                        absent(table, spec, name)
                    )));
                }
            }
        }
        masks.extend(followed);
        Ok(masks)
    }

    fn note(&mut self, mismatch: String) {
        self.mismatch.get_or_insert(mismatch);
    }

    fn push_masked(&mut self, input: usize, column: &Column, mask: &Mask) {
        let is_text = column.kind.data_type() == DataType::Utf8 && !matches!(column.kind, ColumnType::Numeric { .. });
        let transform = match mask {
            Mask::Redact if is_text => ColumnTransform::Mask(REDACTED_CHARS),
            Mask::Hash { salt } if is_text => ColumnTransform::Hash(HashRule::sha256(salt.reveal()), usize::MAX),
            Mask::First(length) if is_text || column.kind == ColumnType::Binary => {
                ColumnTransform::Truncate(*length as usize)
            }
            Mask::Redact | Mask::Blank => ColumnTransform::Blank,
            Mask::Hash { .. } | Mask::First(_) => {
                self.note(format!("`masks`: `{}` is not text, so give it `blank`, or leave it out", column.name));
                ColumnTransform::Blank
            }
        };
        let mut column = column.clone();
        column.conceal();
        if is_text {
            column.kind = ColumnType::Text;
        }
        self.redaction.push(input, column, transform, ColumnNote::masked());
    }

    /// Adds the column that stands for the key, and returns its index.
    fn push_token(&mut self, table: &TableSchema, secret: &str) -> usize {
        let columns = &self.redaction.table.columns;
        let mut name = TOKEN_FIELD.to_owned();
        while columns.iter().any(|column| column.name == name) {
            name.push('_');
        }
        let index = columns.len();
        let column = Column { nullable: false, ..Column::new(name, ColumnType::Text, "VARCHAR") };
        let note = ColumnNote { hidden: true, key_name: Some(TOKEN_FIELD.to_owned()), ..ColumnNote::default() };
        self.redaction.push(0, column, ColumnTransform::Token(HashRule::sha256(secret), table.key.clone()), note);
        index
    }
}
