//! Evaluates a condition on one image of a batch, a column at a time.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, downcast_integer_array, downcast_temporal_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, DataType, TimeUnit};
use change::{UNAVAILABLE, layout, special};

use super::comparator::{Comparator, Value, float_rank};
use super::condition::{Condition, JsonField, Set, Stored, Subject, Test};
use super::json;
use crate::format::cells::Cells;
use crate::format::datum::Datum;

type Result<T> = std::result::Result<T, ArrowError>;

/// Where a condition is true and where it is false. Elsewhere it is `NULL`.
pub(super) struct Truth {
    pub yes: BooleanBuffer,
    pub no: BooleanBuffer,
}

/// The `before` or the `after` of a batch. Only the columns that a condition names need be there.
pub(super) struct Image<'a> {
    pub batch: &'a RecordBatch,
    pub side: &'static str,
}

/// One subject's values.
struct Values<'a> {
    array: ArrayRef,
    subject: &'a Subject,
    /// `None` if no row has a special value.
    special: Option<&'a StringArray>,
}

impl<'a> Image<'a> {
    pub fn evaluate(&self, condition: &'a Condition) -> Result<Truth> {
        Ok(match condition {
            Condition::And(terms) => self.all(terms, |truth| truth)?,
            Condition::Or(terms) => self.all(terms, Truth::negated)?.negated(),
            Condition::Not(inner) => self.evaluate(inner)?.negated(),
            Condition::IsTrue(inner) => Truth::of(self.evaluate(inner)?.yes, None),
            Condition::Constant(value) => Truth::constant(*value, self.batch.num_rows()),
            Condition::IsNull(subject) => self.values(subject)?.is_null(),
            Condition::Test(subject, test) => self.values(subject)?.test(test)?,
            Condition::Pair { left, right, if_less, if_equal } => {
                let left = self.values(left)?;
                let right = self.values(right)?;
                let left = left.reader()?;
                let right = right.reader()?;
                Truth::by_row(self.batch.num_rows(), |row| {
                    let (left, right) = alike(left(row)?, right(row)?);
                    Some(*if_less && left < right || *if_equal && left == right)
                })
            }
        })
    }

    fn all(&self, terms: &'a [Condition], adapt: fn(Truth) -> Truth) -> Result<Truth> {
        let mut all = Truth::constant(Some(true), self.batch.num_rows());
        for term in terms {
            let Truth { yes, no } = adapt(self.evaluate(term)?);
            all = Truth { yes: &all.yes & &yes, no: &all.no | &no };
        }
        Ok(all)
    }

    fn values(&self, subject: &'a Subject) -> Result<Values<'a>> {
        let Some(name) = &subject.column else {
            return Ok(Values { array: layout::column(self.batch, layout::OP)?.clone(), subject, special: None });
        };
        let field = |parent, name: &str| {
            let found = layout::column(self.batch, parent)?.as_struct_opt().and_then(|all| all.column_by_name(name));
            found.ok_or_else(|| ArrowError::SchemaError(format!("the batch has no `{parent}.{name}`")))
        };
        let special = field(layout::SPECIAL, self.side)?.as_string_opt().filter(|all| all.null_count() < all.len());
        let column = field(self.side, name)?;
        let array = match &subject.json {
            Some(field @ (JsonField::Within(_) | JsonField::InDocument(_))) => json::extract(column, field)
                .ok_or_else(|| ArrowError::SchemaError(format!("`{name}` does not hold JSON")))?,
            Some(JsonField::Column) | None => column.clone(),
        };
        Ok(Values { array, subject, special })
    }
}

/// An exact number beside a float is rounded to one, as in SQL.
fn alike(left: Value, right: Value) -> (Value, Value) {
    match (left, right) {
        (Value::Number(left), right @ Value::Float(_)) => (Value::Float(float_rank(left.to_float())), right),
        (left @ Value::Float(_), Value::Number(right)) => (left, Value::Float(float_rank(right.to_float()))),
        same => same,
    }
}

impl Values<'_> {
    /// The text of a value that is null only because its type cannot hold it.
    fn special(&self, row: usize) -> Option<&str> {
        let all = self.special.filter(|all| all.is_valid(row) && self.array.is_null(row))?;
        special::find(all.value(row), self.subject.column.as_ref()?)
    }

    fn is_null(&self) -> Truth {
        if self.special.is_some() {
            let is_null = |row| self.array.is_null(row) && self.special(row).is_none();
            return Truth::of(BooleanBuffer::collect_bool(self.array.len(), is_null), None);
        }
        let present = self.array.nulls().map(|nulls| nulls.inner().clone());
        Truth::of(present.unwrap_or_else(|| BooleanBuffer::new_set(self.array.len())), None).negated()
    }

    fn reader(&self) -> Result<impl Fn(usize) -> Option<Value>> {
        let cells = Cells::bind(&self.array)?;
        let comparator = &self.subject.comparator;
        Ok(move |row| match cells.get(row) {
            Datum::Null => comparator.of_text(self.special(row).filter(|text| *text != UNAVAILABLE)?),
            cell => comparator.of_cell(cell),
        })
    }

    fn test(&self, test: &Test) -> Result<Truth> {
        let array = &self.array;
        let rows = self.array.len();
        let passes = match test {
            Test::Like(like) => {
                let texts = array.as_string_opt::<i32>().zip(self.subject.comparator.as_text());
                let (texts, collation) = texts.ok_or_else(|| ArrowError::SchemaError("LIKE needs text".to_owned()))?;
                let mut folded = String::new();
                BooleanBuffer::collect_bool(rows, |row| like.matches(collation.folded(texts.value(row), &mut folded)))
            }
            Test::Among(set, stored) => {
                let is_ordinary = self.special.is_none() || (0..rows).all(|row| self.special(row).is_none());
                match stored
                    .as_ref()
                    .filter(|_| is_ordinary)
                    .and_then(|stored| among(array, stored, &self.subject.comparator))
                {
                    Some(passes) => passes,
                    None => {
                        let value = self.reader()?;
                        return Ok(Truth::by_row(rows, |row| Some(set.contains(&value(row)?))));
                    }
                }
            }
        };
        Ok(Truth::of(passes, array.nulls().map(|nulls| nulls.inner())))
    }
}

/// Tests the stored values themselves, or gives `None` for a type that has no such shortcut.
fn among(array: &ArrayRef, stored: &Stored, comparator: &Comparator) -> Option<BooleanBuffer> {
    fn each<T: Copy, V: Ord>(values: &[T], set: &Set<V>, widen: impl Fn(T) -> V) -> Option<BooleanBuffer> {
        Some(BooleanBuffer::collect_bool(values.len(), |row| set.contains(&widen(values[row]))))
    }
    let by_row = |passes: &dyn Fn(usize) -> bool| Some(BooleanBuffer::collect_bool(array.len(), passes));
    match (stored, array.data_type()) {
        (Stored::Bytes(set), DataType::Utf8) => {
            let texts = array.as_string::<i32>();
            let mut key = Vec::new();
            let Some(collation) = comparator.as_text().filter(|collation| !collation.is_plain()) else {
                return by_row(&|row| set.contains(texts.value(row).as_bytes()));
            };
            Some(BooleanBuffer::collect_bool(texts.len(), |row| {
                key.clear();
                collation.write_key(texts.value(row), &mut key);
                set.contains(key.as_slice())
            }))
        }
        (Stored::Bytes(set), DataType::Binary) => {
            let bytes = array.as_binary::<i32>();
            by_row(&|row| set.contains(bytes.value(row)))
        }
        (Stored::Floats(set), DataType::Float32) => {
            each(array.as_primitive::<Float32Type>().values(), set, |value| float_rank(value.into()))
        }
        (Stored::Floats(set), DataType::Float64) => each(array.as_primitive::<Float64Type>().values(), set, float_rank),
        (Stored::Integers(set), DataType::Boolean) => {
            let flags = array.as_boolean();
            by_row(&|row| set.contains(&i128::from(flags.value(row))))
        }
        (Stored::Integers(set), DataType::Decimal128(..)) => {
            each(array.as_primitive::<Decimal128Type>().values(), set, std::convert::identity)
        }
        (
            Stored::Integers(set),
            DataType::Date32 | DataType::Timestamp(..) | DataType::Time64(TimeUnit::Microsecond),
        ) => {
            downcast_temporal_array!(array => each(array.values(), set, i128::from), _ => None)
        }
        (Stored::Integers(set), _) => {
            downcast_integer_array!(array => each(array.values(), set, i128::from), _ => None)
        }
        _ => None,
    }
}

impl Truth {
    fn of(passes: BooleanBuffer, known: Option<&BooleanBuffer>) -> Self {
        match known {
            Some(known) => {
                let yes = &passes & known;
                Self { no: &yes ^ known, yes }
            }
            None => Self { no: !&passes, yes: passes },
        }
    }

    fn constant(value: Option<bool>, rows: usize) -> Self {
        let all = |is_set| if is_set { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) };
        Self { yes: all(value == Some(true)), no: all(value == Some(false)) }
    }

    fn by_row(rows: usize, truth: impl Fn(usize) -> Option<bool>) -> Self {
        let all: Vec<_> = (0..rows).map(truth).collect();
        let those = |wanted| all.iter().map(|each| *each == Some(wanted)).collect();
        Self { yes: those(true), no: those(false) }
    }

    fn negated(self) -> Self {
        Self { yes: self.no, no: self.yes }
    }
}
