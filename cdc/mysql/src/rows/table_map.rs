//! The event that names a table and its column types before its rows.

use change::TableName;

use super::event::{FLAGS_BYTES, TABLE_ID_BYTES};
use super::logged_type::LoggedType;
use super::optional::{self, Details};
use super::{DecodeError, table_id};
use crate::dialect::Flavor;
use crate::values::Malformed;
use crate::values::charset::Charset;
use crate::values::input::{Input, bit};

/// Both servers allow 4,096, and MariaDB adds hidden ones.
const MAX_COLUMNS: usize = 8192;

/// Its columns are read only for a decoder, so that a type that logweir does not know matters only in a captured table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableMap {
    pub table_id: u64,
    pub name: TableName,
    flavor: Flavor,
    columns: Vec<u8>,
}

pub(super) struct LoggedColumn<'a> {
    pub logged_type: LoggedType,
    pub nullable: bool,
    pub details: Details<'a>,
}

impl TableMap {
    /// `body` is the event without its header and checksum.
    pub fn parse(body: &[u8], flavor: Flavor) -> Result<Self, DecodeError> {
        let mut input = Input(body);
        input.take(TABLE_ID_BYTES + FLAGS_BYTES)?;
        let name = TableName { namespace: terminated_name(&mut input)?, table: terminated_name(&mut input)? };
        Ok(Self { table_id: table_id(body)?, name, flavor, columns: input.0.to_vec() })
    }

    pub(super) fn columns(&self) -> Result<Vec<LoggedColumn<'_>>, Malformed> {
        let mut input = Input(&self.columns);
        let codes = input.packed_bytes()?;
        if !(1..=MAX_COLUMNS).contains(&codes.len()) {
            return Err(Malformed("more or fewer columns than a table can have"));
        }
        let mut metadata = Input(input.packed_bytes()?);
        let nullable = input.take(codes.len().div_ceil(8))?;
        let column = |(index, code): (usize, &u8)| {
            let logged_type = LoggedType::read(*code, &mut metadata)?;
            Ok(LoggedColumn { logged_type, nullable: bit(nullable, index), details: Details::default() })
        };
        let mut columns = codes.iter().enumerate().map(column).collect::<Result<Vec<_>, _>>()?;
        optional::read(input, self.flavor, &mut columns)?;
        Ok(columns)
    }
}

fn terminated_name(input: &mut Input) -> Result<String, Malformed> {
    let name = Charset::UTF8.text(input.prefixed(1)?);
    input.byte()?;
    Ok(name)
}
