//! Excludes, masks, hashes and truncates columns.
//!
//! What a rule hides is in no part of the result: not in the rows, the `special` column, the schema's defaults or the
//! statement in `source.query`. The one exception is Debezium's: the key is made of true values, so a key column that
//! a rule matches is kept, hidden from the value.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray, new_null_array};
use arrow_schema::{ArrowError, DataType, Fields, SchemaRef};

use super::{ColumnOptions, HashRule, Result, digest};
use crate::change::{Column, ColumnBuilder, ColumnType, Rows, TableSchema, UNAVAILABLE, key_hashes, layout};
use crate::format::SourceTypes;
use crate::format::stamp::{ColumnNote, malformed};
use crate::source::Pattern;

/// A mask is stored in every row, so its length is bounded.
pub const MAX_MASK_CHARS: u32 = 4096;
/// 128 bits, in hexadecimal.
const TOKEN_CHARS: usize = 32;

#[derive(Clone, PartialEq)]
pub enum Treatment {
    Keep,
    Blank,
    Mask(usize),
    /// The hash is cut to the column's length.
    Hash(HashRule, usize),
    Truncate(usize),
    /// In place of the column, a hash of these others.
    Token(HashRule, Vec<usize>),
}

/// One column of the result.
struct Output {
    input: usize,
    treatment: Treatment,
}

pub struct Redaction {
    /// The definition that is stored.
    pub table: TableSchema,
    pub notes: BTreeMap<usize, ColumnNote>,
    pub schema: SchemaRef,
    outputs: Vec<Output>,
}

fn any_matches(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

/// What the options say about one column; `None` if it is excluded. Of several rules, the one that hides most applies.
fn judge(options: &ColumnOptions, name: &str, column: &Column) -> Option<(Treatment, Vec<(String, String)>)> {
    if any_matches(&options.exclude, name) || !(options.include.is_empty() || any_matches(&options.include, name)) {
        return None;
    }
    let declared = column.length.filter(|length| *length > 0).map_or(usize::MAX, |length| length as usize);
    let mask = options.mask.iter().find(|rule| any_matches(&rule.columns, name));
    let hash = options.hash.iter().find(|rule| any_matches(&rule.columns, name));
    let hiding = mask.map(|rule| Treatment::Mask(rule.length as usize));
    if let Some(hiding) = hiding.or(hash.map(|rule| Treatment::Hash(rule.clone(), declared))) {
        let treatment = match column.kind {
            ColumnType::Text | ColumnType::Enum { .. } | ColumnType::Set { .. } => hiding,
            _ if options.keep_non_text => {
                tracing::warn!(
                    "{name} is not text, so with `keep_non_text` its mask has no effect: exclude it instead"
                );
                Treatment::Keep
            }
            _ => Treatment::Blank,
        };
        return Some((treatment, vec![("masked".to_owned(), "true".to_owned())]));
    }
    let truncation = options.truncate.iter().find(|rule| any_matches(&rule.columns, name));
    Some(match truncation.map(|rule| rule.length as usize).filter(|length| *length < declared) {
        None => (Treatment::Keep, Vec::new()),
        Some(length) => {
            // Other types that are stored as text are read again when they are rendered.
            let can_be_cut = matches!(
                column.kind,
                ColumnType::Binary
                    | ColumnType::Text
                    | ColumnType::Json
                    | ColumnType::Enum { .. }
                    | ColumnType::Set { .. }
                    | ColumnType::Xml
                    | ColumnType::Other
            );
            let treatment = if can_be_cut { Treatment::Truncate(length) } else { Treatment::Keep };
            (treatment, vec![("truncateLength".to_owned(), length.to_string())])
        }
    })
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
    /// `None` if the options say nothing about the table.
    pub fn new(source: &TableSchema, options: &ColumnOptions, types: &SourceTypes) -> Result<Option<Self>> {
        let mut this = Self::empty(source)?;
        for (input, column) in source.columns.iter().enumerate() {
            let verdict = judge(options, &format!("{}.{}", source.name, column.name), column);
            let mut kept = None;
            if let Some((treatment, mut parameters)) = verdict {
                if parameters.is_empty() {
                    parameters = source_type_parameters(types, source, column);
                }
                kept = Some(this.outputs.len()).filter(|_| treatment == Treatment::Keep);
                this.push(input, column.clone(), treatment, ColumnNote { parameters, ..ColumnNote::default() });
            }
            for place in (0..source.key.len()).filter(|place| source.key[*place] == input) {
                this.table.key[place] = kept.unwrap_or_else(|| this.push_key(source, input));
            }
        }
        this.finish(source)?;
        Ok((this.table != *source || !this.notes.is_empty()).then_some(this))
    }

    /// One that keeps nothing yet: [`Redaction::push`] its columns, then [`Redaction::finish`] it.
    pub fn empty(source: &TableSchema) -> Result<Self> {
        let table = TableSchema { columns: Vec::new(), ..source.clone() };
        Ok(Self { schema: layout::batch_schema(&table)?, table, notes: BTreeMap::new(), outputs: Vec::new() })
    }

    pub fn finish(&mut self, source: &TableSchema) -> Result<()> {
        if let (Some(first), true) = (source.columns.first(), self.outputs.is_empty()) {
            // Parquet cannot hold a struct without fields.
            self.push(0, first.clone(), Treatment::Blank, ColumnNote { hidden: true, ..ColumnNote::default() });
        }
        self.schema = layout::batch_schema(&self.table)?;
        Ok(())
    }

    pub fn push(&mut self, input: usize, mut column: Column, treatment: Treatment, note: ColumnNote) {
        if treatment.hides() {
            column.default = None;
            column.nullable |= treatment == Treatment::Blank;
        }
        if note != ColumnNote::default() {
            self.notes.insert(self.outputs.len(), note);
        }
        self.table.columns.push(column);
        self.outputs.push(Output { input, treatment });
    }

    /// Adds a column for the key alone, under a free name if the value has a treated one, and returns its index.
    fn push_key(&mut self, source: &TableSchema, input: usize) -> usize {
        let (mut column, mut key_name) = (source.columns[input].clone(), None);
        if self.outputs.last().is_some_and(|last| last.input == input) {
            key_name = Some(column.name.clone());
            while source.columns.iter().chain(&self.table.columns).any(|other| other.name == column.name) {
                column.name.push_str("__key");
            }
        }
        self.push(input, column, Treatment::Keep, ColumnNote { hidden: true, key_name, parameters: Vec::new() });
        self.outputs.len() - 1
    }

    /// The batch's columns, for [`Redaction::schema`].
    pub fn apply(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let (before, after) = (layout::rows(batch, layout::BEFORE)?, layout::rows(batch, layout::AFTER)?);
        let hides = before.values.num_columns() != self.outputs.len()
            || self.outputs.iter().any(|output| output.treatment.hides())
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
                (layout::SOURCE, _) if hides => without_query(layout::column(batch, layout::SOURCE)?)?,
                (name, _) => layout::column(batch, name)?.clone(),
            })
        };
        self.schema.fields().iter().map(column).collect()
    }

    fn image(&self, rows: &Rows, fields: &Fields) -> Result<ArrayRef> {
        let columns = self.outputs.iter().map(|output| output.treatment.apply(rows, output.input));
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
            let kept: BTreeMap<_, _> = (self.outputs.iter().zip(&self.table.columns))
                .filter_map(|(output, column)| {
                    let text = all.get(rows.values.fields().get(output.input)?.name())?;
                    let is_kept = match output.treatment {
                        Treatment::Keep => true,
                        Treatment::Hash(..) | Treatment::Truncate(_) => text == UNAVAILABLE,
                        Treatment::Blank | Treatment::Mask(_) | Treatment::Token(..) => false,
                    };
                    is_kept.then_some((&column.name, text))
                })
                .collect();
            match kept.is_empty() {
                true => result.push_null(),
                false => result.push_with(|out| serde_json::to_writer(out, &kept)).map_err(malformed)?,
            }
        }
        Ok(result.finish()?)
    }
}

pub fn without_query(source: &ArrayRef) -> Result<ArrayRef> {
    let Some(source) = source.as_struct_opt() else { return Ok(source.clone()) };
    let columns = source.fields().iter().zip(source.columns()).map(|(field, column)| match field.name().as_str() {
        "query" => new_null_array(field.data_type(), column.len()),
        _ => column.clone(),
    });
    Ok(Arc::new(StructArray::try_new(source.fields().clone(), columns.collect(), None)?))
}

impl Treatment {
    fn hides(&self) -> bool {
        matches!(self, Self::Blank | Self::Mask(_) | Self::Hash(..))
    }

    fn apply(&self, image: &Rows, input: usize) -> std::result::Result<ArrayRef, ArrowError> {
        let rows = &image.values;
        let missing = || ArrowError::SchemaError(format!("the rows have no column {input}"));
        let values = rows.columns().get(input).ok_or_else(missing)?;
        match self {
            Self::Keep => return Ok(values.clone()),
            Self::Blank => return Ok(new_null_array(values.data_type(), values.len())),
            Self::Token(rule, columns) => return tokens(image, columns, rule),
            Self::Mask(_) | Self::Hash(..) | Self::Truncate(_) => {}
        }
        let mut result = ColumnBuilder::new(values.data_type().clone());
        let (texts, binaries) = (values.as_string_opt::<i32>(), values.as_binary_opt::<i32>());
        for row in 0..values.len() {
            match (self, texts, binaries) {
                // A mask also hides whether the value is null.
                (Self::Mask(length), ..) if rows.is_valid(row) => {
                    result.push_with(|out| out.resize(out.len() + length, b'*'))
                }
                _ if values.is_null(row) => result.push_null(),
                (Self::Hash(rule, length), Some(texts), _) => result.push_with(|out| {
                    let end = out.len().saturating_add(*length);
                    digest::write(rule, texts.value(row), out);
                    out.truncate(end);
                }),
                (Self::Truncate(length), Some(texts), _) => {
                    result.push_bytes(prefix(texts.value(row), *length).as_bytes())
                }
                (Self::Truncate(length), _, Some(binaries)) => {
                    let bytes = binaries.value(row);
                    result.push_bytes(bytes.get(..*length).unwrap_or(bytes));
                }
                _ => result.push_null(),
            }
        }
        result.finish()
    }
}

fn tokens(rows: &Rows, columns: &[usize], rule: &HashRule) -> std::result::Result<ArrayRef, ArrowError> {
    let mut result = ColumnBuilder::new(DataType::Utf8);
    for (row, hash) in key_hashes(rows, columns).into_iter().enumerate() {
        if rows.values.is_null(row) {
            result.push_null();
            continue;
        }
        result.push_with(|out| {
            let end = out.len() + TOKEN_CHARS;
            digest::write(rule, itoa::Buffer::new().format(hash), out);
            out.truncate(end);
        });
    }
    result.finish()
}

/// At most `length` of Java's characters, of which an emoji is two. Half of one is never kept.
fn prefix(text: &str, length: usize) -> &str {
    let mut units = 0;
    let past = text.char_indices().find(|(_, character)| {
        units += character.len_utf16();
        units > length
    });
    past.map_or(text, |(end, _)| &text[..end])
}
