//! A selected row's key as SQL, spelt so that the server compares it as the index orders it.

use std::fmt::Write;

use mysql_async::Value;

use super::Malformed;
use super::input::big_endian;
use crate::mysql::catalog::{ColumnDef, SqlType, quoted};

/// The most values of an `ENUM` or a `SET` that a condition lists.
const MAX_LISTED_VALUES: u64 = 4096;

/// The condition on the rows that follow a key: `a > 1 OR a = 1 AND b > 2`. Unlike a row comparison, both servers
/// turn this into an index range.
pub fn rows_after(columns: &[&ColumnDef], literals: &[String]) -> String {
    let (mut terms, mut equal_so_far) = (Vec::new(), String::new());
    for (column, literal) in columns.iter().zip(literals) {
        let (greater, equal) = comparisons(column, literal);
        terms.push(format!("{equal_so_far}{greater}"));
        equal_so_far += &format!("{equal} AND ");
    }
    terms.join(" OR ")
}

fn comparisons(column: &ColumnDef, literal: &str) -> (String, String) {
    let name = quoted(&column.name);
    let value_count = match &column.sql_type {
        SqlType::Enum { labels } => labels.len() as u64 + 1,
        SqlType::Set { labels } => 2_u64.saturating_pow(labels.len() as u32),
        _ => return (format!("{name} > {literal}"), format!("{name} = {literal}")),
    };
    match literal.parse::<u64>() {
        // On these types `>` reads the index from its start, and a list gives ranges. The list ends with a value that
        // no row has, so that it is never empty.
        Ok(number) if number < value_count && value_count <= MAX_LISTED_VALUES => {
            let later: Vec<_> = (number + 1..=value_count).map(|value| value.to_string()).collect();
            (format!("{name} IN ({})", later.join(", ")), format!("{name} = {literal}"))
        }
        // Without the cast, a SET is compared as a double or with a sign, and rows would be missed.
        _ => (format!("CAST({name} AS UNSIGNED) > {literal}"), format!("CAST({name} AS UNSIGNED) = {literal}")),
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
            let (sign, hours) = (if *negative { "-" } else { "" }, u64::from(*days) * 24 + u64::from(*hours));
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

fn hexadecimal(charset: &str, bytes: &[u8]) -> String {
    let mut literal = format!("_{charset} X'");
    bytes.iter().for_each(|byte| _ = write!(literal, "{byte:02x}"));
    literal + "'"
}
