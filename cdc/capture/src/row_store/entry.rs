//! What the row store keeps under one key, as bytes. This is part of the stored format.
//!
//! An entry is one or more rows. A row is: whether it is doubted, its copies, its mark, its table's last stamp when it was
//! written, a count of links and 16 bytes for each, and a count of cells. A cell is its column's stamp, its kind, and
//! what that kind has. Numbers are LEB128, and bytes follow their length. A null is left out.

use change::{Cell, Row};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredRow {
    pub cells: Row,
    /// Hashes by which it can be found, as those of its foreign keys' values.
    pub links: Vec<u128>,
    /// How many more rows are just like it, in a table without a key.
    pub copies: u64,
    /// For the connector's own use.
    pub mark: u64,
    /// Whether the table may no longer have had it, so that what follows from it must be checked.
    pub is_doubted: bool,
}

impl StoredRow {
    pub fn new(cells: Row, links: Vec<u128>) -> Self {
        Self { cells, links, ..Self::default() }
    }
}

const VALUE: u8 = 0;
const UNKNOWN: u8 = 1;
const SPECIAL: u8 = 2;
const SPECIAL_VALUE: u8 = 3;

fn write_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_number(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// `cells` has those of the row that are kept, each with its stamp.
pub(super) fn write<'a>(
    row: &StoredRow,
    last_stamp: u32,
    cells: impl Iterator<Item = (u32, &'a Cell)> + Clone,
    out: &mut Vec<u8>,
) {
    for number in [row.is_doubted.into(), row.copies, row.mark, last_stamp.into(), row.links.len() as u64] {
        write_number(number, out);
    }
    row.links.iter().for_each(|link| out.extend_from_slice(&link.to_le_bytes()));
    let cells = cells.filter(|(_, cell)| **cell != Cell::Null);
    write_number(cells.clone().count() as u64, out);
    for (stamp, cell) in cells {
        write_number(stamp.into(), out);
        out.push(match cell {
            Cell::Value(_) => VALUE,
            Cell::Null | Cell::Unknown => UNKNOWN,
            Cell::Special(None, _) => SPECIAL,
            Cell::Special(Some(_), _) => SPECIAL_VALUE,
        });
        cell.bytes().inspect(|bytes| write_bytes(bytes, out));
        if let Cell::Special(_, text) = cell {
            write_bytes(text.as_bytes(), out);
        }
    }
}

/// Each method gives `None` if the bytes are damaged.
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    fn text(&mut self) -> Option<String> {
        Some(str::from_utf8(self.bytes()?).ok()?.to_owned())
    }

    /// A row up to its cells, and the stamp that was the last when it was written.
    pub fn head(&mut self) -> Option<(StoredRow, u32)> {
        let is_doubted = self.number()? != 0;
        let copies = self.number()?;
        let mark = self.number()?;
        let last_stamp = self.number()?.try_into().ok()?;
        let link_bytes = usize::try_from(self.number()?).ok()?.checked_mul(size_of::<u128>())?;
        let links = self.0.split_off(..link_bytes)?.as_chunks().0.iter().map(|link| u128::from_le_bytes(*link));
        Some((StoredRow { cells: Vec::new(), links: links.collect(), copies, mark, is_doubted }, last_stamp))
    }

    /// The cells that follow a head, each with its stamp.
    pub fn cells(&mut self, mut visit: impl FnMut(u32, Cell)) -> Option<()> {
        for _ in 0..self.number()? {
            let stamp = self.number()?.try_into().ok()?;
            let cell = match *self.0.split_off_first()? {
                VALUE => Cell::Value(self.bytes()?.to_vec()),
                UNKNOWN => Cell::Unknown,
                SPECIAL => Cell::Special(None, self.text()?),
                SPECIAL_VALUE => Cell::Special(Some(self.bytes()?.to_vec()), self.text()?),
                _ => return None,
            };
            visit(stamp, cell);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_the_bytes_of_the_format_and_no_part_of_them_reads_as_a_row() {
        let cells = [Cell::Value(vec![7]), Cell::Null, Cell::Unknown, Cell::Special(Some(vec![8]), "x".to_owned())];
        let head = StoredRow { links: vec![5], copies: 300, mark: 2, is_doubted: true, cells: Vec::new() };
        let mut bytes = Vec::new();
        write(&head, 4, (1..).zip(&cells), &mut bytes);
        let link = 5_u128.to_le_bytes();
        assert_eq!(bytes, [&[1, 0xac, 2, 2, 4, 1][..], &link, &[3, 1, 0, 1, 7, 3, 1, 4, 3, 1, 8, 1, b'x']].concat());

        let read = |bytes| {
            let mut input = Input(bytes);
            let head = input.head()?;
            let mut cells = Vec::new();
            input.cells(|stamp, cell| cells.push((stamp, cell))).map(|()| (head, cells))
        };
        let [value, _, unknown, special] = cells;
        assert_eq!(read(&bytes), Some(((head, 4), vec![(1, value), (3, unknown), (4, special)])));
        assert!((0..bytes.len()).all(|length| read(&bytes[..length]).is_none()));
    }
}
