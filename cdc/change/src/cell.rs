//! Single rows, apart from any batch. They are what the row store keeps, and what a cascade is worked out on.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, ListArray, StringArray};
use arrow_buffer::Buffer;
use arrow_schema::DataType;

use crate::column::push_item;
use crate::row::{RowBuilder, Rows};
use crate::special::{self, UNAVAILABLE};

/// One value, as the bytes that its column holds for it. Each item of a list has its length before it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Cell {
    #[default]
    Null,
    /// It has a value or a null, but which is not known.
    Unknown,
    Value(Vec<u8>),
    /// With the text that is kept aside for it: see [`special`].
    Special(Option<Vec<u8>>, String),
}

pub type Row = Vec<Cell>;

impl Cell {
    fn of(value: Option<Vec<u8>>, special: Option<&str>) -> Self {
        match (value, special) {
            (_, Some(UNAVAILABLE)) => Self::Unknown,
            (value, Some(text)) => Self::Special(value, text.to_owned()),
            (value, None) => value.map_or(Self::Null, Self::Value),
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Value(bytes) | Self::Special(Some(bytes), _) => Some(bytes),
            Self::Null | Self::Unknown | Self::Special(None, _) => None,
        }
    }

    /// Appends bytes that no other cell gives, whatever follows them.
    pub fn write_identity(&self, out: &mut Vec<u8>) {
        push_item(self.bytes(), out);
        push_item(if let Self::Special(_, text) = self { Some(text.as_bytes()) } else { None }, out);
    }
}

impl RowBuilder {
    /// Takes the one row that it has, if it has one.
    pub fn take_row(&mut self) -> Option<Row> {
        if self.is_empty() {
            return None;
        }
        let cell = |column| Cell::of(self.first_value(column), self.special(0, column));
        let row = (0..self.column_count()).map(cell).collect();
        self.clear();
        Some(row)
    }

    pub fn push_row(&mut self, row: &[Cell]) {
        for (column, cell) in row.iter().enumerate() {
            if let Some(builder) = self.columns().get_mut(column) {
                builder.push_stored(cell.bytes());
            }
            match cell {
                Cell::Unknown => self.note_special(column, UNAVAILABLE),
                Cell::Special(_, text) => self.note_special(column, text),
                Cell::Null | Cell::Value(_) => {}
            }
        }
        self.end_row();
    }
}

/// Gives the rows of a batch one by one.
pub struct RowReader<'a> {
    columns: Vec<(&'a str, Values<'a>)>,
    special: &'a StringArray,
}

struct Values<'a> {
    array: &'a ArrayRef,
    form: Form<'a>,
}

enum Form<'a> {
    Fixed { bytes: Buffer, width: usize },
    Flags(&'a BooleanArray),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
    List(&'a ListArray, Box<Values<'a>>),
}

impl<'a> Values<'a> {
    fn new(array: &'a ArrayRef) -> Self {
        let form = match array.data_type() {
            DataType::Boolean => Form::Flags(array.as_boolean()),
            DataType::Utf8 => Form::Text(array.as_string()),
            DataType::Binary => Form::Bytes(array.as_binary()),
            DataType::List(_) => Form::List(array.as_list(), Box::new(Self::new(array.as_list::<i32>().values()))),
            other => {
                let data = array.to_data();
                let width = other.primitive_width().unwrap_or(0);
                let bytes = data.buffers().first().map(|buffer| buffer.slice(data.offset() * width));
                Form::Fixed { bytes: bytes.unwrap_or_default(), width }
            }
        };
        Self { array, form }
    }

    /// `None` for a null, and for a list.
    fn scalar(&self, row: usize) -> Option<&[u8]> {
        match &self.form {
            _ if self.array.is_null(row) => None,
            Form::Fixed { bytes, width } => bytes.get(row * width..(row + 1) * width),
            Form::Flags(flags) => Some(if flags.value(row) { &[1] } else { &[0] }),
            Form::Text(texts) => Some(texts.value(row).as_bytes()),
            Form::Bytes(values) => Some(values.value(row)),
            Form::List(..) => None,
        }
    }

    fn get(&self, row: usize) -> Option<Vec<u8>> {
        let Form::List(lists, items) = &self.form else { return self.scalar(row).map(<[u8]>::to_vec) };
        let mut bytes = Vec::new();
        for item in lists.value_offsets()[row]..lists.value_offsets()[row + 1] {
            push_item(items.scalar(item as usize), &mut bytes);
        }
        lists.is_valid(row).then_some(bytes)
    }
}

impl<'a> RowReader<'a> {
    pub fn new(rows: &'a Rows) -> Self {
        let names = rows.values.fields().iter().map(|field| field.name().as_str());
        let columns = names.zip(rows.values.columns().iter().map(Values::new)).collect();
        Self { columns, special: rows.special.as_string() }
    }

    pub fn row(&self, row: usize) -> Row {
        let specials = self.special.is_valid(row).then(|| self.special.value(row));
        let cell = |(name, values): &(&str, Values)| {
            Cell::of(values.get(row), specials.and_then(|specials| special::find(specials, name)))
        };
        self.columns.iter().map(cell).collect()
    }

    /// The length of a cell's bytes. Only a list is copied for it.
    #[inline]
    pub fn size_bytes(&self, row: usize, column: usize) -> usize {
        match self.columns.get(column) {
            Some((_, lists @ Values { form: Form::List(..), .. })) => lists.get(row).map_or(0, |bytes| bytes.len()),
            Some((_, values)) => values.scalar(row).map_or(0, <[u8]>::len),
            None => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow_schema::{Field, Fields};

    use super::*;

    #[test]
    fn a_row_is_the_same_from_a_builder_and_from_a_sliced_batch() {
        let types = [DataType::Int32, DataType::Boolean, DataType::Utf8, DataType::new_list(DataType::Int16, true)];
        let fields: Fields = types.into_iter().zip('a'..).map(|(kind, name)| Field::new(name, kind, true)).collect();
        let mut list = Vec::new();
        [Some(&[7, 0][..]), None].into_iter().for_each(|item| push_item(item, &mut list));
        let rows = [
            vec![Cell::Null; 4],
            vec![Cell::Value(vec![1, 2, 3, 4]), Cell::Value(vec![1]), Cell::Unknown, Cell::Value(Vec::new())],
            vec![
                Cell::Special(None, "NaN".to_owned()),
                Cell::Value(vec![0]),
                Cell::Value(b"text".to_vec()),
                Cell::Special(Some(list), "1=NaN".to_owned()),
            ],
        ];
        let mut builder = RowBuilder::with_fields(fields);
        for row in &rows {
            builder.push_row(row);
            assert_eq!(builder.take_row().as_ref(), Some(row));
        }
        assert_eq!(builder.take_row(), None);

        rows.iter().for_each(|row| builder.push_row(row));
        let Rows { values, special } = builder.finish().unwrap();
        let sliced = Rows { values: values.slice(1, 2), special: special.slice(1, 2) };
        let reader = RowReader::new(&sliced);
        assert_eq!([reader.row(0), reader.row(1)], rows[1..]);
        assert_eq!([0, 2, 3].map(|column| reader.size_bytes(1, column)), [0, 4, 10]);
    }
}
