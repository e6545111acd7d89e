//! What becomes of a column of documents, or of their keys.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::ArrowError;
use change::{ColumnBuilder, ColumnType};

use super::field_rules::{FieldPlace, FieldRules};
use crate::document::{self, Value};
use crate::format::documents::{plain_text, write_indented};

#[derive(Clone, PartialEq)]
pub enum DocumentTransform {
    Fields(Arc<FieldRules>),
    Key(Arc<FieldRules>),
    /// In place of the document, the field at this path.
    Field(String, FieldForm),
}

/// How a field is made a column.
#[derive(Clone, Copy, PartialEq)]
pub enum FieldForm {
    Text,
    /// Its JSON, which is served as the value that it stands for.
    Typed,
    /// As text, with an object written out as Debezium's outbox writes it.
    Payload,

    Integer,
    /// From a date, or from milliseconds.
    Instant,
}

impl FieldForm {
    pub fn column_type(self) -> ColumnType {
        match self {
            Self::Text | Self::Payload => ColumnType::Text,
            Self::Typed => ColumnType::Json,
            Self::Integer => ColumnType::Int64,
            Self::Instant => ColumnType::Timestamp { digits: 3 },
        }
    }

    fn push(self, json: &str, column: &mut ColumnBuilder) {
        match (self, Value::of(json)) {
            (_, Value::Null) => column.push_null(),
            (Self::Payload, Value::Object(_)) => column.push_with(|out| write_indented(json, out)),
            (Self::Text | Self::Payload, _) => column.push_text(plain_text(json).as_deref()),
            (Self::Typed, _) => column.push_bytes(json.as_bytes()),
            (Self::Integer, Value::Int32(number)) => column.push(i64::from(number)),
            (Self::Integer, Value::Int64(number)) => column.push(number),
            (Self::Instant, Value::Date(millis) | Value::Int64(millis)) => column.push_option(millis.checked_mul(1000)),
            (Self::Integer | Self::Instant, _) => column.push_null(),
        }
    }
}

impl DocumentTransform {
    pub(super) fn apply(&self, values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let texts =
            values.as_string_opt::<i32>().ok_or_else(|| ArrowError::SchemaError("documents are text".to_owned()))?;
        let kind = if let Self::Field(_, form) = self { form.column_type() } else { ColumnType::Text };
        let mut result = ColumnBuilder::new(kind.data_type());
        for json in texts {
            match (self, json) {
                (_, None) => result.push_null(),
                (Self::Fields(rules), Some(json)) => {
                    result.push_with(|out| rules.write(json, &FieldPlace::default(), ",", out))
                }
                (Self::Key(rules), Some(json)) => result.push_bytes(rules.key(json).as_bytes()),
                (Self::Field(path, form), Some(json)) => {
                    form.push(document::find(json, path).unwrap_or("null"), &mut result)
                }
            }
        }
        result.finish()
    }
}
