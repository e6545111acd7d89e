//! Excludes, masks, hashes and truncates columns.
//!
//! What a rule hides is in no part of the result: not in the rows, the key, the `special` column, the schema's defaults
//! and labels, or the statement in `source.query`. A key column that a rule matches has a second column for the key.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray, new_null_array};
use arrow_schema::{DataType, Fields, SchemaRef};
use change::{Column, ColumnBuilder, ColumnLineage, ColumnType, Rows, STATEMENT_FIELD, TableSchema, layout, special};

use super::column_options::{ColumnOptions, Rule, any_matches};
use super::column_transform::ColumnTransform;
use crate::error::{Result, malformed};
use crate::format::SourceTypes;
use crate::format::spec::{ColumnNote, RenderSpec};

/// A mask is stored in every row, so its length is bounded.
pub const MAX_MASK_CHARS: u32 = 4096;

/// One column of the result.
struct Output {
    input: usize,
    transform: ColumnTransform,
}

pub struct Redaction {
    /// The definition that is stored.
    pub table: TableSchema,
    pub notes: BTreeMap<usize, ColumnNote>,
    pub schema: SchemaRef,
    outputs: Vec<Output>,
}

/// What Debezium adds to the schema of a column under a rule.
fn rule_parameters(rule: Option<Rule>, column: &Column) -> Vec<(String, String)> {
    match rule {
        Some(Rule::Mask(_) | Rule::Hash(_)) => ColumnNote::masked().parameters,
        Some(Rule::Truncate(length)) if column.length.is_none_or(|own| own == 0 || length < own as usize) => {
            vec![("truncateLength".to_owned(), length.to_string())]
        }
        Some(Rule::Truncate(_) | Rule::Exclude) | None => Vec::new(),
    }
}

fn source_type_parameters(wanted: &SourceTypes, table: &TableSchema, column: &Column) -> Vec<(String, String)> {
    let matches = |patterns, last: &str| any_matches(patterns, &format!("{}.{last}", table.name));
    if !matches(&wanted.columns, &column.name) && !matches(&wanted.types, &column.type_name) {
        return Vec::new();
    }
    let parameters = [
        ("type", Some(column.type_name.clone())),
        ("length", column.length.map(|length| length.to_string())),
        ("scale", column.scale.map(|scale| scale.to_string())),
        ("name", Some(column.name.clone())),
    ];
    parameters
        .into_iter()
        .filter_map(|(name, value)| Some((format!("__debezium.source.column.{name}"), value?)))
        .collect()
}

impl Redaction {
    /// `None` if the options say nothing about the table. `secret` salts the tokens in keys.
    pub fn new(
        source: &TableSchema,
        options: &ColumnOptions,
        types: &SourceTypes,
        secret: &str,
    ) -> Result<Option<Self>> {
        let mut this = Self::empty(source)?;
        for (input, column) in source.columns.iter().enumerate() {
            let rule = options.rule_of(&source.name, column);
            let kept = this.push_value(source, input, rule, options, types);
            for place in (0..source.key.len()).filter(|place| source.key[*place] == input) {
                this.table.key[place] = kept.unwrap_or_else(|| {
                    this.push_key(source, input, ColumnTransform::of_key(options, source, column, secret))
                });
            }
        }
        this.finish(source)?;
        Ok((this.table != *source || !this.notes.is_empty()).then_some(this))
    }

    /// For records that were stored under earlier rules, and go into new ones: hides what the rules now hide of
    /// `current`, their table as it is. The columns keep their places, and the key stays as the topic has it.
    pub fn of_stored(
        stored: &TableSchema,
        spec: &RenderSpec,
        current: &TableSchema,
        options: &ColumnOptions,
    ) -> Result<Option<Self>> {
        let mut this = Self::empty(stored)?;
        let mut hides_more = false;
        for (input, column) in stored.columns.iter().enumerate() {
            let mut note = spec.columns.get(&input).cloned().unwrap_or_default();
            let now = current.place_of(stored, column).and_then(|place| current.columns.get(place));
            let rule =
                now.map_or_else(|| options.rule_of(&stored.name, column), |now| options.rule_of(&current.name, now));
            let mut transform = ColumnTransform::of(rule, column, options.keep_non_text);
            let is_done = note.is_masked() && !matches!(rule, Some(Rule::Exclude))
                || !note.parameters.is_empty() && note.parameters == rule_parameters(rule, column);
            if note.hidden || is_done || stored.key.contains(&input) {
                transform = ColumnTransform::Keep;
            }
            if transform != ColumnTransform::Keep {
                hides_more = true;
                (note.hidden, note.parameters) = (matches!(rule, Some(Rule::Exclude)), rule_parameters(rule, column));
            }
            this.push(input, column.clone(), transform, note);
        }
        this.finish(stored)?;
        Ok(hides_more.then_some(this))
    }

    /// One that keeps nothing yet: [`Redaction::push`] its columns, then [`Redaction::finish`] it.
    pub fn empty(source: &TableSchema) -> Result<Self> {
        let table = TableSchema { columns: Vec::new(), ..source.clone() };
        Ok(Self { schema: layout::batch_schema(&table)?, table, notes: BTreeMap::new(), outputs: Vec::new() })
    }

    pub fn finish(&mut self, source: &TableSchema) -> Result<()> {
        if let (Some(first), true) = (source.columns.first(), self.outputs.is_empty()) {
            // Parquet cannot hold a struct without fields.
            self.push(0, first.clone(), ColumnTransform::Blank, ColumnNote { hidden: true, ..ColumnNote::default() });
        }
        self.schema = layout::batch_schema(&self.table)?;
        Ok(())
    }

    pub fn push(&mut self, input: usize, mut column: Column, transform: ColumnTransform, note: ColumnNote) {
        transform.describe(&mut column);
        column.lineage = ColumnLineage::default();
        if note != ColumnNote::default() {
            self.notes.insert(self.outputs.len(), note);
        }
        self.table.columns.push(column);
        self.outputs.push(Output { input, transform });
    }

    /// Adds a column of the value, unless it is excluded. Returns its index if it is kept as it is.
    fn push_value(
        &mut self,
        source: &TableSchema,
        input: usize,
        rule: Option<Rule>,
        options: &ColumnOptions,
        types: &SourceTypes,
    ) -> Option<usize> {
        let column = source.columns.get(input).filter(|_| !matches!(rule, Some(Rule::Exclude)))?;
        let transform = ColumnTransform::of(rule, column, options.keep_non_text);
        let is_kept = transform == ColumnTransform::Keep;
        if is_kept && matches!(rule, Some(Rule::Mask(_) | Rule::Hash(_))) {
            let name = format!("{}.{}", source.name, column.name);
            tracing::warn!("{name} is not text, so with `keep_non_text` its mask has no effect: exclude it instead");
        }
        let mut parameters = rule_parameters(rule, column);
        if parameters.is_empty() {
            parameters = source_type_parameters(types, source, column);
        }
        let index = self.outputs.len();
        self.push(input, column.clone(), transform, ColumnNote { parameters, ..ColumnNote::default() });
        is_kept.then_some(index)
    }

    /// Adds a column for the key alone, under a free name if the value has a transformed one, and returns its index.
    fn push_key(&mut self, source: &TableSchema, input: usize, transform: ColumnTransform) -> usize {
        let mut column = source.columns[input].clone();
        let mut key_name = None;
        if matches!(transform, ColumnTransform::Token(..)) {
            let Column { name, id, former_names, .. } = column;
            column = Column { id, former_names, nullable: false, ..Column::new(name, ColumnType::Text, "VARCHAR") };
        }
        if self.outputs.last().is_some_and(|last| last.input == input) {
            key_name = Some(column.name.clone());
            while source.columns.iter().chain(&self.table.columns).any(|other| other.name == column.name) {
                column.name.push_str("__key");
            }
        }
        self.push(input, column, transform, ColumnNote { hidden: true, key_name, ..ColumnNote::default() });
        self.outputs.len() - 1
    }

    /// The batch's columns, for [`Redaction::schema`].
    pub fn apply(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let before = layout::rows(batch, layout::BEFORE)?;
        let after = layout::rows(batch, layout::AFTER)?;
        let hides = before.values.num_columns() != self.outputs.len()
            || self.outputs.iter().any(|output| output.transform != ColumnTransform::Keep)
            || self.notes.values().any(|note| note.hidden);
        let column = |field: &arrow_schema::FieldRef| -> Result<ArrayRef> {
            Ok(match (field.name().as_str(), field.data_type()) {
                (layout::BEFORE, DataType::Struct(fields)) => self.image(&before, fields)?,
                (layout::AFTER, DataType::Struct(fields)) => self.image(&after, fields)?,
                (layout::SPECIAL, DataType::Struct(fields)) => Arc::new(StructArray::try_new(
                    fields.clone(),
                    vec![self.special(&before)?, self.special(&after)?],
                    None,
                )?),
                (layout::SOURCE, _) if hides => {
                    without_source_fields(layout::column(batch, layout::SOURCE)?, &[STATEMENT_FIELD])?
                }
                (name, _) => layout::column(batch, name)?.clone(),
            })
        };
        self.schema.fields().iter().map(column).collect()
    }

    fn image(&self, rows: &Rows, fields: &Fields) -> Result<ArrayRef> {
        let columns = self.outputs.iter().map(|output| output.transform.apply(rows, output.input));
        let columns = columns.collect::<std::result::Result<_, _>>()?;
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns, rows.values.nulls().cloned())?))
    }

    /// Keeps the special values of the columns that are kept. A value that did not change stays marked so, and not null.
    fn special(&self, rows: &Rows) -> Result<ArrayRef> {
        if rows.special.null_count() == rows.len() {
            return Ok(rows.special.clone());
        }
        let mut result = ColumnBuilder::new(DataType::Utf8);
        for text in rows.special.as_string::<i32>() {
            let all: BTreeMap<String, String> = serde_json::from_str(text.unwrap_or("{}")).map_err(malformed)?;
            let mut kept = BTreeMap::new();
            for (output, column) in self.outputs.iter().zip(&self.table.columns) {
                let special = rows.values.fields().get(output.input).and_then(|field| all.get(field.name()));
                let special = special.filter(|text| output.transform.keeps_special(text));
                kept.extend(special.map(|text| (column.name.as_str(), text)));
            }
            kept.extend(all.get(special::ALL_BUT_KEY).map(|text| (special::ALL_BUT_KEY, text)));
            match kept.is_empty() {
                true => result.push_null(),
                false => result.push_with(|out| serde_json::to_writer(out, &kept)).map_err(malformed)?,
            }
        }
        Ok(result.finish()?)
    }
}

pub fn without_source_fields(source: &ArrayRef, names: &[&str]) -> Result<ArrayRef> {
    let Some(source) = source.as_struct_opt() else { return Ok(source.clone()) };
    let columns = source.fields().iter().zip(source.columns()).map(|(field, column)| match field.name().as_str() {
        name if names.contains(&name) => new_null_array(field.data_type(), column.len()),
        _ => column.clone(),
    });
    Ok(Arc::new(StructArray::try_new(source.fields().clone(), columns.collect(), None)?))
}
