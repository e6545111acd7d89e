//! What becomes of one column's values.

use std::fmt::Write;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StructArray, new_null_array};
use arrow_schema::{ArrowError, DataType};
use change::special::{self, HASHED};
use change::{Cell, Column, ColumnBuilder, ColumnType, DefaultValue, Rows, TableSchema, UNAVAILABLE, key_hashes};

use super::column_options::{ColumnOptions, HashRule, KeyMode, Rule};
use super::digest;
use super::document_transform::DocumentTransform;

#[derive(Clone, PartialEq)]
pub enum ColumnTransform {
    Keep,
    Blank,
    Mask(usize),
    /// The hash is cut to the column's length.
    Hash(HashRule, usize),
    Truncate(usize),
    /// In place of the column, a hash of these others.
    Token(HashRule, Vec<usize>),
    /// A value that is cut gets a token of the whole after it, so that keys stay distinct.
    TruncateKey(usize, HashRule),
    Document(DocumentTransform),
}

impl ColumnTransform {
    /// What a column becomes in the value.
    pub(super) fn of(rule: Option<Rule>, column: &Column, keep_non_text: bool) -> Self {
        use ColumnType::{Binary, Enum, Json, Other, Set, Text, Xml};
        let declared = column.length.filter(|length| *length > 0).map_or(usize::MAX, |length| length as usize);
        match (rule, &column.kind) {
            (Some(Rule::Exclude), _) => Self::Blank,
            (Some(Rule::Mask(length)), Text | Enum { .. } | Set { .. }) => Self::Mask(length),
            (Some(Rule::Hash(rule)), Text | Enum { .. } | Set { .. }) => Self::Hash(rule.clone(), declared),
            (Some(Rule::Mask(_) | Rule::Hash(_)), _) if !keep_non_text => Self::Blank,
            // Other types that are stored as text are read again when they are rendered.
            (Some(Rule::Truncate(length)), Binary | Text | Json | Enum { .. } | Set { .. } | Xml | Other)
                if length < declared =>
            {
                Self::Truncate(length)
            }
            _ => Self::Keep,
        }
    }

    /// What the options make of a column in the value.
    pub fn of_value(options: &ColumnOptions, table: &TableSchema, column: &Column) -> Self {
        // The reader of documents hides their fields.
        let rule = options.rule_of(&table.name, column).filter(|_| table.documents.is_none());
        Self::of(rule, column, options.keep_non_text)
    }

    /// Whether its result does not depend on the value.
    pub fn ignores_value(&self) -> bool {
        matches!(self, Self::Blank | Self::Mask(_))
    }

    /// A cell that shows no more than this transform's result, and from which the transform gives that result.
    pub fn conceal(&self, cell: &Cell, is_text: bool) -> Cell {
        let text = |bytes| str::from_utf8(bytes).unwrap_or_default();
        match (self, cell) {
            (Self::Hash(rule, length), Cell::Value(bytes)) => {
                let mut hash = Vec::new();
                digest::write(rule, text(bytes), &mut hash);
                hash.truncate(*length);
                Cell::Special(Some(hash), HASHED.to_owned())
            }
            (Self::Truncate(length), Cell::Value(bytes)) if is_text => {
                Cell::Value(digest::prefix(text(bytes), *length).into())
            }
            (Self::Truncate(length), Cell::Value(bytes)) => Cell::Value(bytes.iter().take(*length).copied().collect()),
            (Self::Keep | Self::Hash(..) | Self::Truncate(_), _) => cell.clone(),
            (Self::Blank | Self::Mask(_) | Self::Token(..) | Self::TruncateKey(..) | Self::Document(_), _) => {
                Cell::Null
            }
        }
    }

    /// What a column of the key becomes there. `secret` salts the tokens.
    pub fn of_key(options: &ColumnOptions, table: &TableSchema, column: &Column, secret: &str) -> Self {
        if options.keys == Some(KeyMode::Clear) || column.lineage.keeps_clear_key {
            return Self::Keep;
        }
        // Not the table's name: a key must stay the same for as long as its topic does.
        let mut salt = format!("{secret} {}", table.source);
        for part in table.key.iter().filter_map(|index| table.columns.get(*index)) {
            let _ = write!(salt, " {}", part.name);
        }
        match Self::of_value(options, table, column) {
            Self::Keep => Self::Keep,
            // The value's own hash, so that tables can still be joined. Cut short, it would not keep rows apart.
            Self::Hash(rule, _) => Self::Hash(rule, usize::MAX),
            Self::Truncate(length) => Self::TruncateKey(length, HashRule::sha256(&salt)),
            // Of the whole key, so that it does not tell which rows have the same value in one column.
            _ => Self::Token(HashRule::sha256(&salt), table.key.clone()),
        }
    }

    /// Equal for two transforms that make the same keys, and empty for true values. It holds no salt.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::Keep => String::new(),
            Self::Hash(rule, _) => {
                let mut sample = Vec::new();
                digest::write_token(rule, "fingerprint", &mut sample);
                format!("hash {}", String::from_utf8_lossy(&sample))
            }
            Self::Truncate(length) | Self::TruncateKey(length, _) => format!("first {length}"),
            Self::Blank | Self::Mask(_) | Self::Token(..) | Self::Document(_) => "token".to_owned(),
        }
    }

    /// Transforms a column's default and its labels, which are values of it too.
    pub(super) fn describe(&self, column: &mut Column) {
        match (self, &mut column.kind, &mut column.default) {
            (Self::Keep | Self::Document(_), ..) => {}
            (Self::Truncate(length) | Self::TruncateKey(length, _), kind, default) => {
                let cut = |text: &mut String| text.truncate(digest::prefix(text, *length).len());
                if let ColumnType::Enum { labels } | ColumnType::Set { labels } = kind {
                    labels.iter_mut().for_each(cut);
                }
                match default {
                    Some(DefaultValue::Text(text)) => cut(text),
                    Some(DefaultValue::Bytes(bytes)) => bytes.truncate(*length),
                    _ => {}
                }
            }
            (Self::Blank | Self::Mask(_) | Self::Hash(..) | Self::Token(..), ..) => {
                column.nullable |= *self == Self::Blank;
                column.conceal();
            }
        }
    }

    /// Whether a special value's text stays. One that says that the value did not change gives nothing away.
    pub(super) fn keeps_special(&self, text: &str) -> bool {
        match self {
            Self::Keep => true,
            Self::Hash(..) | Self::Truncate(_) | Self::TruncateKey(..) | Self::Document(_) => text == UNAVAILABLE,
            Self::Blank | Self::Mask(_) | Self::Token(..) => false,
        }
    }

    pub(super) fn apply(&self, image: &Rows, input: usize) -> Result<ArrayRef, ArrowError> {
        let rows = &image.values;
        let missing = || ArrowError::SchemaError(format!("the rows have no column {input}"));
        let values = rows.columns().get(input).ok_or_else(missing)?;
        match self {
            Self::Keep => Ok(values.clone()),
            Self::Blank => Ok(new_null_array(values.data_type(), values.len())),
            Self::Mask(length) => masks(rows, values, *length),
            Self::Hash(rule, length) => {
                let specials = image.special.as_string::<i32>();
                let name = rows.fields().get(input).ok_or_else(missing)?.name();
                let is_hashed =
                    |row| specials.is_valid(row) && special::find(specials.value(row), name) == Some(HASHED);
                hashes(values, rule, *length, is_hashed)
            }
            Self::Truncate(length) => truncated(values, *length, |_, _| {}),
            Self::TruncateKey(length, rule) => {
                let hashes = key_hashes(image, &[input]);
                truncated(values, *length, |row, out| {
                    digest::write_token(rule, itoa::Buffer::new().format(hashes[row]), out)
                })
            }
            Self::Token(rule, columns) => tokens(image, columns, rule),
            Self::Document(transform) => transform.apply(values),
        }
    }
}

/// A mask also hides whether the value is null.
fn masks(rows: &StructArray, values: &ArrayRef, length: usize) -> Result<ArrayRef, ArrowError> {
    let mut result = ColumnBuilder::new(values.data_type().clone());
    for row in 0..values.len() {
        match rows.is_valid(row) {
            true => result.push_with(|out| out.resize(out.len() + length, b'*')),
            false => result.push_null(),
        }
    }
    result.finish()
}

fn hashes(
    values: &ArrayRef,
    rule: &HashRule,
    length: usize,
    is_hashed: impl Fn(usize) -> bool,
) -> Result<ArrayRef, ArrowError> {
    let Some(texts) = values.as_string_opt::<i32>() else {
        return Ok(new_null_array(values.data_type(), values.len()));
    };
    let mut result = ColumnBuilder::new(DataType::Utf8);
    for (row, text) in texts.iter().enumerate() {
        match text {
            Some(hash) if is_hashed(row) => result.push_bytes(hash.as_bytes()),
            Some(text) => result.push_with(|out| {
                let end = out.len().saturating_add(length);
                digest::write(rule, text, out);
                out.truncate(end);
            }),
            None => result.push_null(),
        }
    }
    result.finish()
}

/// `mark_cut` appends to each value that was cut.
fn truncated(values: &ArrayRef, length: usize, mark_cut: impl Fn(usize, &mut Vec<u8>)) -> Result<ArrayRef, ArrowError> {
    let texts = values.as_string_opt::<i32>();
    let binaries = values.as_binary_opt::<i32>();
    let mut result = ColumnBuilder::new(values.data_type().clone());
    for row in 0..values.len() {
        let (start, whole) = match (texts, binaries) {
            (Some(all), _) if all.is_valid(row) => {
                (digest::prefix(all.value(row), length).as_bytes(), all.value(row).len())
            }
            (_, Some(all)) if all.is_valid(row) => {
                let bytes = all.value(row);
                (bytes.get(..length).unwrap_or(bytes), bytes.len())
            }
            _ => {
                result.push_null();
                continue;
            }
        };
        result.push_with(|out| {
            out.extend_from_slice(start);
            if start.len() < whole {
                mark_cut(row, out);
            }
        });
    }
    result.finish()
}

fn tokens(rows: &Rows, columns: &[usize], rule: &HashRule) -> Result<ArrayRef, ArrowError> {
    let mut result = ColumnBuilder::new(DataType::Utf8);
    for (row, hash) in key_hashes(rows, columns).into_iter().enumerate() {
        match rows.values.is_null(row) {
            true => result.push_null(),
            false => result.push_with(|out| digest::write_token(rule, itoa::Buffer::new().format(hash), out)),
        }
    }
    result.finish()
}
