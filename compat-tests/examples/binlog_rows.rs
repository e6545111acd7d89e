//! Prints each row change of a binlog file as a line of JSON, as the `mysql_cdc` crate decodes it.
//!
//! The crate shares no code with logweir, so the tests use it as a second opinion. It knows no table definitions:
//! integers have no sign, and `ENUM` and `SET` are numbers.

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;

use mysql_cdc::binlog_reader::BinlogReader;
use mysql_cdc::events::binlog_event::BinlogEvent;
use mysql_cdc::events::row_events::mysql_value::MySqlValue;
use mysql_cdc::events::row_events::row_data::RowData;
use serde_json::{Value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: binlog_rows BINLOG_FILE")?;
    let mut tables = HashMap::new();
    for event in BinlogReader::new(File::open(path)?).map_err(|error| format!("{error:?}"))? {
        let (_, event) = event.map_err(|error| format!("{error:?}"))?;
        let (table_id, changes): (_, Vec<_>) = match &event {
            BinlogEvent::TableMapEvent(map) => {
                tables.insert(map.table_id, map.table_name.clone());
                continue;
            }
            BinlogEvent::WriteRowsEvent(event) => {
                (event.table_id, event.rows.iter().map(|row| (None, Some(row))).collect())
            }
            BinlogEvent::UpdateRowsEvent(event) => (
                event.table_id,
                event.rows.iter().map(|row| (Some(&row.before_update), Some(&row.after_update))).collect(),
            ),
            BinlogEvent::DeleteRowsEvent(event) => {
                (event.table_id, event.rows.iter().map(|row| (Some(row), None)).collect())
            }
            _ => continue,
        };
        for (before, after) in changes {
            println!(
                "{}",
                json!({"table": tables.get(&table_id), "before": before.map(image), "after": after.map(image)})
            );
        }
    }
    Ok(())
}

fn image(row: &RowData) -> Value {
    row.cells.iter().map(|cell| cell.as_ref().map(value)).collect()
}

fn value(cell: &MySqlValue) -> Value {
    match cell {
        MySqlValue::TinyInt(number) => json!(number),
        MySqlValue::SmallInt(number) | MySqlValue::Year(number) => json!(number),
        MySqlValue::MediumInt(number) | MySqlValue::Int(number) | MySqlValue::Enum(number) => json!(number),
        MySqlValue::BigInt(number) | MySqlValue::Set(number) | MySqlValue::Timestamp(number) => json!(number),
        MySqlValue::Float(number) => json!(f64::from(*number)),
        MySqlValue::Double(number) => json!(number),
        MySqlValue::Decimal(text) | MySqlValue::String(text) => json!(text),
        MySqlValue::Bit(bits) => json!(bits),
        MySqlValue::Blob(bytes) => json!(bytes),
        MySqlValue::Date(date) => json!([date.year, date.month, date.day]),
        MySqlValue::Time(time) => json!([time.hour, time.minute, time.second, time.millis]),
        MySqlValue::DateTime(at) => json!([at.year, at.month, at.day, at.hour, at.minute, at.second, at.millis * 1000]),
    }
}
