//! A key, a value or a header as plain text.

use super::batch::Batch;
use super::node::Part;
use super::text::{Style, write_datum, write_struct};

/// Writes nothing, and returns false, for a null.
pub fn write(part: &Part, style: Style, batch: &Batch<'_>, row: usize, out: &mut Vec<u8>) -> bool {
    let is_present = !part.is_null(batch, row);
    if is_present {
        write_part(part, style, false, batch, row, out);
    }
    is_present
}

fn write_part(part: &Part, style: Style, nested: bool, batch: &Batch<'_>, row: usize, out: &mut Vec<u8>) {
    match part {
        Part::When(when, inner) if batch.holds(*when, row) => write_part(inner, style, nested, batch, row, out),
        Part::Struct(fields) => {
            let shown = fields.iter().filter(|(_, field)| style == Style::Header || !field.is_null(batch, row));
            let shown = shown.map(|(name, field)| (name.as_str(), field));
            write_struct(shown, style, out, |field, out| write_part(field, style, true, batch, row, out));
        }
        _ => write_datum(part.datum(batch, row), style, nested, out),
    }
}
