//! Conditions on the fields of JSON objects, which come, go and change their types from one row to the next.
//!
//! A field gives the same result whether or not it has a column. What does not fit a comparison is `NULL` in that row.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, StringArray};
use change::document::{DOCUMENT, ID_FIELD, KEY};
use change::{Column, TableSchema, json_line};

use super::comparator::Comparator;
use super::condition::{Condition, JsonField, Set, Subject, Test};
use super::sql::tree::Literal;
use crate::document;
use crate::format::documents::plain_text;
use crate::format::spec::RenderSpec;

/// If the table has JSON objects: the place of the column that has the name's values, and how it has them.
pub(super) fn find_field<'a>(table: &'a TableSchema, name: &str) -> Option<(usize, &'a Column, Option<JsonField>)> {
    let objects = table.plain.as_ref()?.json_column?;
    Some(match table.columns.iter().enumerate().find(|(_, column)| column.name == name) {
        Some((index, column)) => (index, column, (!name.starts_with("__")).then_some(JsonField::Column)),
        None => (objects, table.columns.get(objects)?, Some(JsonField::Within(name.to_owned()))),
    })
}

/// The same for documents. A path under `_id` is read from the key, which a tombstone has too.
pub(super) fn find_in_document<'a>(
    table: &'a TableSchema,
    spec: &RenderSpec,
    path: &str,
) -> Option<(usize, &'a Column, Option<JsonField>)> {
    let (index, path) = match path.split_once('.').unwrap_or((path, "")) {
        (ID_FIELD, inner) => (KEY, inner),
        _ => (DOCUMENT, path),
    };
    let column = table.columns.get(index).filter(|_| spec.is_shown(index))?;
    Some((index, column, Some(JsonField::InDocument(path.to_owned()))))
}

/// The values of a field that has no column.
pub(super) fn extract(objects: &ArrayRef, field: &JsonField) -> Option<ArrayRef> {
    let values = objects.as_string_opt::<i32>()?.iter().map(|object| match field {
        JsonField::Within(path) => json_line::find(object?, path),
        JsonField::InDocument(path) => plain_text(document::find(object?, path)?),
        JsonField::Column => object.map(Into::into),
    });
    Some(Arc::new(values.collect::<StringArray>()))
}

pub(super) fn has_type_for(literal: &Literal) -> bool {
    matches!(literal, Literal::Text(_) | Literal::Number(_) | Literal::Boolean(_))
}

/// Whether the field is one of the literals, each of which reads it as its own type.
pub(super) fn among(field: &Subject, literals: &[&Literal]) -> Condition {
    let mut numbers = Vec::new();
    let mut texts = Vec::new();
    for literal in literals {
        match literal {
            Literal::Number(digits) => numbers.extend(Comparator::Digits.of_text(digits)),
            Literal::Boolean(value) => texts.extend(field.comparator.of_text(&value.to_string())),
            other => texts.extend(field.comparator.of_literal(other)),
        }
    }
    let groups = [(as_number(field), numbers), (field.clone(), texts)];
    let tests = groups.into_iter().filter(|(_, points)| !points.is_empty()).map(|(subject, points)| {
        let test = Test::among(Set::Points(points), &subject.comparator);
        Condition::Test(subject, test)
    });
    Condition::Or(tests.collect())
}

/// Compares as numbers the rows in which both are, and the others as text.
pub(super) fn pair(left: &Subject, right: &Subject, if_less: bool, if_equal: bool) -> Condition {
    let as_numbers = || Condition::Pair { left: as_number(left), right: as_number(right), if_less, if_equal };
    if left.comparator.is_number() || right.comparator.is_number() {
        return as_numbers();
    }
    let as_texts = Condition::Pair { left: left.clone(), right: right.clone(), if_less, if_equal };
    let not = |condition| Condition::Not(Box::new(condition));
    let are_numbers = || Condition::IsTrue(Box::new(Condition::Or(vec![as_numbers(), not(as_numbers())])));
    Condition::Or(vec![
        Condition::And(vec![are_numbers(), as_numbers()]),
        Condition::And(vec![not(are_numbers()), as_texts]),
    ])
}

fn as_number(subject: &Subject) -> Subject {
    let comparator = if subject.comparator.is_number() { subject.comparator.clone() } else { Comparator::Digits };
    Subject { comparator, ..subject.clone() }
}
