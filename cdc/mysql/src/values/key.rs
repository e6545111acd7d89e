//! A selected row's key as SQL, spelt so that the server compares it as the index orders it.

use std::fmt::Write;
use std::ops::Range;

use mysql_async::Value;
use serde::Serialize;

use super::Malformed;
use super::input::big_endian;
use crate::catalog::{ColumnDef, SqlType, TableDef, quoted};

/// The most values of an `ENUM` or a `SET` that a condition lists.
const MAX_LISTED_VALUES: u64 = 4096;

/// The order of the index by which a table is read in chunks. Each chunk is one range of it, so that the server
/// neither sorts nor passes over the rows of earlier chunks.
#[derive(Serialize)]
pub struct KeyOrder<'a> {
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
struct Part<'a> {
    column: &'a ColumnDef,
    descending: bool,
}

impl<'a> KeyOrder<'a> {
    /// It has no parts for a table without a [`TableDef::scan_key`].
    pub fn of(table: &'a TableDef) -> Self {
        let (name, key) = table.scan_key().unwrap_or_default();
        let declared = || table.indexes.iter().filter(|index| index.name == name).flat_map(|index| &index.parts);
        let part = |column: &'a ColumnDef| {
            let descending = declared().any(|part| part.descending && part.column.as_ref() == Some(&column.name));
            Part { column, descending }
        };
        Self { parts: key.iter().filter_map(|index| table.columns.get(*index)).map(part).collect() }
    }

    /// The condition on the rows that follow a key: `a > 1 OR a = 1 AND b > 2`. Unlike a row comparison, both servers
    /// turn this into an index range. With no `literals` there is none.
    pub fn rows_after(&self, literals: &[String]) -> Option<String> {
        let mut terms = Vec::new();
        let mut equal_so_far = String::new();
        for (part, literal) in self.parts.iter().zip(literals) {
            terms.push(format!("{equal_so_far}{}", part.beyond(literal)));
            equal_so_far += &format!("{} = {literal} AND ", part.operand());
        }
        (!terms.is_empty()).then(|| terms.join(" OR "))
    }

    /// The condition on the row that has a key.
    pub fn row_at(&self, literals: &[String]) -> String {
        let terms = self.parts.iter().zip(literals).map(|(part, literal)| format!("{} = {literal}", part.operand()));
        terms.collect::<Vec<_>>().join(" AND ")
    }

    /// The `ORDER BY` list for those rows. It leaves out a leading `ENUM` or `SET` that can no longer change, because
    /// the servers would sort by it instead of following the index.
    pub fn order_by(&self, literals: &[String]) -> String {
        let is_final =
            |(part, literal): &(&Part, &String)| part.later_values(literal).is_some_and(|later| later.is_empty());
        let fixed = self.parts.iter().zip(literals).take_while(is_final).count();
        let items = self.parts.iter().skip(fixed.min(self.parts.len().saturating_sub(1)));
        let item = |part: &Part| quoted(&part.column.name) + if part.descending { " DESC" } else { "" };
        items.map(item).collect::<Vec<_>>().join(", ")
    }
}

impl Part<'_> {
    /// How many values an `ENUM` or a `SET` has, the empty one included.
    fn value_count(&self) -> Option<u64> {
        match &self.column.sql_type {
            SqlType::Enum { labels } => Some(labels.len() as u64 + 1),
            SqlType::Set { labels } => Some(2_u64.saturating_pow(labels.len() as u32)),
            _ => None,
        }
    }

    /// On an `ENUM` or a `SET`, only a list gives index ranges.
    fn later_values(&self, literal: &str) -> Option<Range<u64>> {
        let count = self.value_count().filter(|count| *count <= MAX_LISTED_VALUES)?;
        let number = literal.parse::<u64>().ok()?.min(count);
        Some(if self.descending { 0..number } else { number + 1..count })
    }

    fn operand(&self) -> String {
        let name = quoted(&self.column.name);
        // Without the cast, a wide SET is compared as a double or with a sign, and rows would be missed.
        if self.value_count() > Some(MAX_LISTED_VALUES) { format!("CAST({name} AS UNSIGNED)") } else { name }
    }

    fn beyond(&self, literal: &str) -> String {
        let operand = self.operand();
        match self.later_values(literal) {
            Some(later) if later.is_empty() => "FALSE".to_owned(),
            Some(later) => {
                format!("{operand} IN ({})", later.map(|value| value.to_string()).collect::<Vec<_>>().join(", "))
            }
            None => format!("{operand} {} {literal}", if self.descending { '<' } else { '>' }),
        }
    }
}

/// Text and bytes are spelt in hexadecimal, so a literal holds nothing that needs quoting.
pub fn literal(column: &ColumnDef, value: &Value) -> Result<String, Malformed> {
    Ok(match value {
        Value::NULL => return Err(Malformed("NULL in a key")),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        // The server widens a FLOAT to compare it, and the exponent keeps the literal from being read as a decimal.
        Value::Float(number) => format!("{:e}", f64::from(*number)),
        Value::Double(number) => format!("{number:e}"),
        Value::Date(year, month, day, ..) if column.sql_type == SqlType::Date => {
            format!("'{year:04}-{month:02}-{day:02}'")
        }
        Value::Date(year, month, day, hour, minute, second, micros) => {
            format!("'{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}'")
        }
        Value::Time(negative, days, hours, minutes, seconds, micros) => {
            let sign = if *negative { "-" } else { "" };
            let hours = u64::from(*days) * 24 + u64::from(*hours);
            format!("TIME'{sign}{hours:02}:{minutes:02}:{seconds:02}.{micros:06}'")
        }
        Value::Bytes(bytes) => of_bytes(column, bytes)?,
    })
}

fn of_bytes(column: &ColumnDef, bytes: &[u8]) -> Result<String, Malformed> {
    Ok(match (&column.sql_type, &column.charset) {
        (SqlType::Bit { .. }, _) => big_endian(bytes).to_string(),
        (SqlType::Decimal { .. }, _) => plain(bytes)?.to_owned(),
        (SqlType::Uuid | SqlType::Inet4 | SqlType::Inet6, _) => format!("'{}'", plain(bytes)?),
        // In the column's own character set nothing is converted, and the column's collation decides.
        (_, Some(charset)) => hexadecimal(charset, bytes),
        (_, None) => hexadecimal("binary", bytes),
    })
}

fn plain(bytes: &[u8]) -> Result<&str, Malformed> {
    let is_plain = |text: &&str| text.bytes().all(|byte| byte.is_ascii_hexdigit() || b".:-".contains(&byte));
    str::from_utf8(bytes).ok().filter(is_plain).ok_or(Malformed("a key that is not a number or an address"))
}

pub(crate) fn hexadecimal(charset: &str, bytes: &[u8]) -> String {
    let mut literal = format!("_{charset} X'");
    bytes.iter().for_each(|byte| _ = write!(literal, "{byte:02x}"));
    literal + "'"
}
