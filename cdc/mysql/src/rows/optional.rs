//! The optional metadata at the end of a table map, which `binlog_row_metadata` controls.
//!
//! Each list covers only the columns of some types, and does not say which. The two servers count differently.

use super::logged_type::LoggedType;
use super::table_map::LoggedColumn;
use crate::dialect::Flavor;
use crate::values::Malformed;
use crate::values::input::Input;

const SIGNEDNESS: u8 = 1;
const DEFAULT_CHARSET: u8 = 2;
const COLUMN_CHARSET: u8 = 3;
const COLUMN_NAME: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;
const GEOMETRY_TYPE: u8 = 7;
const PRIMARY_KEY: u8 = 8;
const PRIMARY_KEY_WITH_PREFIXES: u8 = 9;
const LABEL_DEFAULT_CHARSET: u8 = 10;
const LABEL_COLUMN_CHARSET: u8 = 11;
const VECTOR_DIMENSIONS: u8 = 13;

const MISCOUNTED: Malformed = Malformed("optional metadata that does not fit the table's columns");

/// What the map says of one column. Each part is `None` where it says nothing.
#[derive(Default)]
pub struct Details<'a> {
    pub name: Option<&'a [u8]>,
    pub unsigned: Option<bool>,
    pub collation: Option<usize>,
    /// In the column's character set.
    pub labels: Option<Vec<&'a [u8]>>,
    pub in_primary_key: Option<bool>,
    pub shape: Option<usize>,
    pub dimensions: Option<usize>,
}

pub fn read<'a>(mut input: Input<'a>, flavor: Flavor, columns: &mut [LoggedColumn<'a>]) -> Result<(), Malformed> {
    while !input.is_empty() {
        let kind = input.byte()?;
        let list = Input(input.packed_bytes()?);
        let counted: Vec<_> = columns.iter_mut().filter(|column| counts(kind, flavor, column.logged_type)).collect();
        match kind {
            SIGNEDNESS => read_signedness(list.0, flavor, counted),
            DEFAULT_CHARSET | LABEL_DEFAULT_CHARSET => read_default_collation(list, counted)?,
            COLUMN_CHARSET | LABEL_COLUMN_CHARSET => assign(list.all(Input::packed)?, counted, |to| &mut to.collation)?,
            COLUMN_NAME => assign(list.all(Input::packed_bytes)?, counted, |to| &mut to.name)?,
            SET_LABELS | ENUM_LABELS => assign(list.all(read_labels)?, counted, |to| &mut to.labels)?,
            GEOMETRY_TYPE => assign(list.all(Input::packed)?, counted, |to| &mut to.shape)?,
            VECTOR_DIMENSIONS => assign(list.all(Input::packed)?, counted, |to| &mut to.dimensions)?,
            PRIMARY_KEY | PRIMARY_KEY_WITH_PREFIXES => read_primary_key(list, kind != PRIMARY_KEY, counted)?,
            // The others, such as visibility, do not change an event.
            _ => {}
        }
    }
    Ok(())
}

/// Whether the list of this kind has an entry for a column of this type.
fn counts(kind: u8, flavor: Flavor, logged_type: LoggedType) -> bool {
    use LoggedType::*;
    match (kind, logged_type) {
        (DEFAULT_CHARSET | COLUMN_CHARSET, Geometry { .. }) => flavor == Flavor::Mariadb,
        (COLUMN_NAME | PRIMARY_KEY | PRIMARY_KEY_WITH_PREFIXES, _)
        | (SIGNEDNESS, Integer { .. } | Decimal { .. } | Float | Double | Year)
        | (DEFAULT_CHARSET | COLUMN_CHARSET, Char { .. } | VarChar { .. } | Blob { .. } | Vector { .. })
        | (LABEL_DEFAULT_CHARSET | LABEL_COLUMN_CHARSET, Enum { .. } | Set { .. })
        | (SET_LABELS, Set { .. })
        | (ENUM_LABELS, Enum { .. })
        | (GEOMETRY_TYPE, Geometry { .. })
        | (VECTOR_DIMENSIONS, Vector { .. }) => true,
        _ => false,
    }
}

fn assign<'a, T>(
    values: Vec<T>,
    counted: Vec<&mut LoggedColumn<'a>>,
    part: impl for<'d> Fn(&'d mut Details<'a>) -> &'d mut Option<T>,
) -> Result<(), Malformed> {
    if values.len() != counted.len() {
        return Err(MISCOUNTED);
    }
    counted.into_iter().zip(values).for_each(|(column, value)| *part(&mut column.details) = Some(value));
    Ok(())
}

/// One bit a column, from the high bit. Early releases of MySQL 8.0 gave `YEAR` none, so after a `YEAR` of MySQL's the
/// sign is known only where both ways of counting agree.
fn read_signedness(bits: &[u8], flavor: Flavor, counted: Vec<&mut LoggedColumn>) {
    let is_set = |index: usize| bits.get(index / 8).map(|byte| byte << (index % 8) >= 0x80);
    let mut years = 0;
    for (index, column) in counted.into_iter().enumerate() {
        column.details.unsigned = is_set(index).filter(|unsigned| is_set(index - years) == Some(*unsigned));
        years += usize::from(flavor == Flavor::Mysql && column.logged_type == LoggedType::Year);
    }
}

/// The commonest collation, then each exception after its column's place in the list.
fn read_default_collation(mut list: Input, mut counted: Vec<&mut LoggedColumn>) -> Result<(), Malformed> {
    let default = list.packed()?;
    counted.iter_mut().for_each(|column| column.details.collation = Some(default));
    while !list.is_empty() {
        let place = list.packed()?;
        counted.get_mut(place).ok_or(MISCOUNTED)?.details.collation = Some(list.packed()?);
    }
    Ok(())
}

fn read_primary_key(mut list: Input, has_prefixes: bool, mut columns: Vec<&mut LoggedColumn>) -> Result<(), Malformed> {
    columns.iter_mut().for_each(|column| column.details.in_primary_key = Some(false));
    while !list.is_empty() {
        columns.get_mut(list.packed()?).ok_or(MISCOUNTED)?.details.in_primary_key = Some(true);
        if has_prefixes {
            list.packed()?;
        }
    }
    Ok(())
}

fn read_labels<'a>(list: &mut Input<'a>) -> Result<Vec<&'a [u8]>, Malformed> {
    (0..list.packed()?).map(|_| list.packed_bytes()).collect()
}
