//! The hexadecimal in these tests is what MySQL 8.4 and MariaDB 10.11 logged, unless a test builds its own.

mod events;
mod fuzz;
mod samples;

use std::error::Error;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, downcast_primitive_array};
use arrow_schema::DataType;
use change::{ChangeBuilder, RowBuilder, TableName};

use super::*;
use crate::catalog::{DefinitionCatalog, SqlDialect, TableDef};
use crate::ddl::{Query, Statement};
use crate::dialect::Flavor;

const INSERT: u8 = 23;

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}

fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A table with its map, both as a server would have them.
#[derive(Clone)]
struct Table {
    flavor: Flavor,
    definition: Arc<TableDef>,
    map: Vec<u8>,
}

#[derive(Debug, PartialEq)]
struct Decoded {
    steps: Vec<Step>,
    before: Vec<Vec<String>>,
    after: Vec<Vec<String>>,
}

impl Table {
    /// `definition` is what follows `CREATE TABLE t`.
    fn new(flavor: Flavor, definition: &str, map: &str) -> Self {
        let dialect = SqlDialect::new(flavor, if flavor == Flavor::Mysql { 90_000 } else { 101_119 });
        let sql = format!("CREATE TABLE a.t {definition} DEFAULT CHARSET utf8mb4");
        let (mut catalog, name) = (DefinitionCatalog::default(), TableName::new("a", "t"));
        for sql in ["CREATE DATABASE a", &sql] {
            let body = [&[0; 14], sql.as_bytes()].concat();
            let query = Query::parse(&body, &dialect).unwrap();
            let Statement::Ddl(ddl) = Statement::parse(&query, &dialect) else { panic!("{sql}") };
            catalog.apply(&ddl, &query, &dialect, &|_| true);
        }
        Self { flavor, definition: catalog.table(&name).unwrap().unwrap().clone(), map: hex(map) }
    }

    fn decoder(&self) -> Result<RowDecoder, Mismatch> {
        let charsets = [(8, "latin1"), (35, "ucs2"), (45, "utf8mb4"), (54, "utf16"), (63, "binary"), (255, "utf8mb4")];
        let charset = |collation| charsets.iter().find(|(id, _)| *id == collation).map(|(_, name)| *name);
        RowDecoder::new(&self.definition, &TableMap::parse(&self.map, self.flavor)?, charset)
    }

    fn decode(&self, event_type: u8, body: &[u8]) -> Result<Decoded, Box<dyn Error>> {
        let (decoder, mut scratch) = (self.decoder()?, Vec::new());
        let mut cursor = decoder.rows(&RowsEvent::parse(event_type, body, &mut scratch)?)?;
        let schema = self.definition.table_schema(self.flavor, "shop", &TableName::new("app", "t"));
        let mut builder = ChangeBuilder::new(&schema, false).unwrap();
        let steps = std::iter::from_fn(|| cursor.next(&mut builder).transpose()).collect::<Result<_, _>>()?;
        Ok(Decoded { steps, before: shown(&mut builder.before), after: shown(&mut builder.after) })
    }
}

/// Each value in its stored units, bytes as hexadecimal, and last in a row its special values, if any.
fn shown(builder: &mut RowBuilder) -> Vec<Vec<String>> {
    let rows = builder.finish().expect("whole rows of the columns' types");
    let row = |row| {
        let special = rows.special.is_valid(row).then_some(&rows.special);
        rows.values.columns().iter().chain(special).map(|column| cell(column, row)).collect()
    };
    (0..rows.len()).map(row).collect()
}

fn cell(column: &dyn Array, row: usize) -> String {
    if column.is_null(row) {
        return "NULL".to_owned();
    }
    downcast_primitive_array!(
        column => format!("{:?}", column.value(row)),
        DataType::Utf8 => column.as_string::<i32>().value(row).to_owned(),
        _ => to_hex(column.as_binary::<i32>().value(row)),
    )
}
