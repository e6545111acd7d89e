//! Values as plain text: Connect's `SimpleHeaderConverter` for headers, and its `StringConverter`.

use change::clock::DAY_US;

use super::calendar::{self, Fraction};
use super::datum::{Composed, Datum, Formatted};
use super::{cells, json, number};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// A struct is `{"id":1,"name":"a"}`, which is not always JSON.
    Header,
    /// A struct is `Struct{id=1,name=a}`, without its null fields.
    Java,
}

/// A part of a plain record: text and bytes as they are. Writes nothing, and returns false, for a null.
#[inline]
pub fn write_plain(datum: Datum<'_>, out: &mut Vec<u8>) -> bool {
    match datum {
        Datum::Null => return false,
        Datum::Text(text) => out.extend_from_slice(text.as_bytes()),
        Datum::Bytes(bytes) => out.extend_from_slice(bytes),
        other => write_datum(other, Style::Header, false, out),
    }
    true
}

/// As a header has it.
pub fn write_top(datum: Datum<'_>, out: &mut Vec<u8>) {
    write_datum(datum, Style::Header, false, out);
}

pub fn write_struct<'a, T>(
    fields: impl Iterator<Item = (&'a str, T)>,
    style: Style,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.extend_from_slice(if style == Style::Java { b"Struct{" } else { b"{" });
    json::separated(fields, out, |(name, value), out| {
        write_datum(Datum::Text(name), style, true, out);
        out.push(if style == Style::Java { b'=' } else { b':' });
        write(value, out);
    });
    out.push(b'}');
}

pub fn write_datum(datum: Datum<'_>, style: Style, nested: bool, out: &mut Vec<u8>) {
    let quoted = nested && style == Style::Header;
    match datum {
        Datum::Text(text) => json::quoted_if(quoted, out, |out| {
            for byte in text.bytes() {
                out.extend((quoted && matches!(byte, b'"' | b'\\')).then_some(b'\\'));
                out.push(byte);
            }
        }),
        Datum::Formatted(text) => json::quoted_if(quoted, out, |out| text.write(out)),
        Datum::Bytes(bytes) => write_datum(Datum::Formatted(Formatted::Base64(bytes)), style, nested, out),
        Datum::Bits { value, bytes } => {
            let all = value.to_le_bytes();
            write_datum(Datum::Bytes(all.get(..usize::from(bytes)).unwrap_or(&all)), style, nested, out);
        }
        Datum::Decimal { unscaled, scale, .. } => number::decimal(unscaled, scale, out),
        Datum::Days(days) => calendar::date(days, out),
        Datum::TimeMs(millis) => calendar::time(millis.saturating_mul(1000), Fraction::Digits(3), out),
        Datum::TimestampMs(millis) => match millis.saturating_mul(1000) {
            midnight if midnight % DAY_US == 0 => calendar::date(midnight / DAY_US, out),
            micros => calendar::timestamp(micros, Fraction::Digits(3), out),
        },
        Datum::Geometry(geometry) => {
            let shown = geometry.fields().filter(|(_, field)| style == Style::Header || !field.is_null());
            write_struct(shown, style, out, |field, out| write_datum(field, style, true, out));
        }
        Datum::List(list) => json::array(cells::items(list), out, |item, out| write_datum(item, style, true, out)),
        Datum::Composed(Composed::Decimal { digits, .. }) => out.extend_from_slice(digits.as_bytes()),
        Datum::NumberPair(first, second) if !quoted => json::number_pair(first, second, b"\"", out),
        as_in_json => json::write(as_in_json, out),
    }
}
