//! The values that edits work out for each row.

mod cast;
mod date_pattern;
mod hash;
mod time;
mod values;

use std::collections::HashMap;

use bumpalo::Bump;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;

pub use self::date_pattern::DatePattern;
pub use self::time::{TimeConversion, Zoned, find_zone};
use self::values::{from_json, plain, spelled, to_json};
use super::batch::Batch;
use super::datum::Datum;
use super::edit_options::CastType;
use super::schema::Primitive;
use super::{json, text};

#[derive(Clone, Debug)]
pub enum Function {
    Cast(CastType),
    Time(TimeConversion),
    Zone(TimeZone, Zoned),
    /// This JSON in place of a value that is not null.
    Mask(String),
    /// This JSON in place of a null.
    Or(String),
    /// A field of a column that is a struct, such as a point's `x`.
    Member(String),
    IsPositive,
    /// The texts of all inputs.
    Join,
    /// The inputs are the old row, and then each field's old and new value.
    Changes {
        names: Vec<String>,
        lists_changed: bool,
    },
    Partition {
        kinds: Vec<Primitive>,
        count: u32,
        murmur: bool,
    },
}

impl Function {
    pub fn apply<'a>(
        &'a self,
        mut inputs: impl Iterator<Item = Datum<'a>>,
        batch: &'a Batch<'a>,
        row: usize,
    ) -> Datum<'a> {
        match self {
            Self::Join => Datum::Text(spelled(&batch.scratch, |out| inputs.for_each(|it| text::write_top(it, out)))),
            Self::Changes { names, lists_changed } => {
                let mut values = inputs.map(to_json);
                let listed = names.iter().filter(|_| (values.next() != values.next()) == *lists_changed);
                Datum::Json(spelled(&batch.scratch, |out| {
                    json::array(listed, out, |name, out| json::string(name, out))
                }))
            }
            Self::Partition { kinds, count, murmur } => hash::partition(kinds.iter().zip(inputs), *count, *murmur),
            Self::Zone(zone, form) => {
                form.moved(inputs.next().unwrap_or(Datum::Null), zone, batch.committed_at_us(row), &batch.scratch)
            }
            _ => self.of_one(inputs.next().unwrap_or(Datum::Null), &batch.scratch),
        }
    }

    /// Whether some values cannot be converted, at which Connect's task would stop.
    pub fn can_fail(&self) -> bool {
        match self {
            Self::Cast(to) => !matches!(to, CastType::String | CastType::Boolean),
            Self::Time(_) => true,
            _ => false,
        }
    }

    fn of_one<'a>(&'a self, input: Datum<'a>, scratch: &'a Bump) -> Datum<'a> {
        match (self, input) {
            (Self::Or(json), Datum::Null) => from_json(json, scratch),
            (_, Datum::Null) => Datum::Null,
            (Self::Mask(json), _) => from_json(json, scratch),
            (Self::Cast(to), _) => cast::cast(plain(input, scratch), *to, scratch),
            (Self::Time(conversion), _) => conversion.apply(plain(input, scratch), scratch).unwrap_or(Datum::Null),
            (Self::IsPositive, Datum::Integer(number)) => Datum::Boolean(number > 0),
            (Self::IsPositive, Datum::Unsigned(number)) => Datum::Boolean(number > 0),
            (Self::Member(name), _) => {
                let object = spelled(scratch, |out| json::write(input, out));
                let members: HashMap<&str, &RawValue> = serde_json::from_str(object).unwrap_or_default();
                members.get(name.as_str()).map_or(Datum::Null, |member| from_json(member.get(), scratch))
            }
            _ => input,
        }
    }
}

/// The function of a schema's default. Both are JSON.
pub fn of_constant(function: &Function, json: &[u8]) -> Option<Vec<u8>> {
    let scratch = Bump::new();
    let result = function.of_one(from_json(str::from_utf8(json).ok()?, &scratch), &scratch);
    (!result.is_null()).then(|| to_json(result))
}
