//! JSON scalars, spelt as the server spells them.

use std::io::Write;
use std::iter::repeat_n;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::binary::{self, Value, sized_bytes};
use crate::values::Malformed;
use crate::values::decimal::Decimal;
use crate::values::input::{Input, little_endian, signed_little_endian};
use crate::values::temporal::{Civil, MAX_FRACTION_DIGITS};

/// The column types that an opaque value may have, and that are not shown as base64.
const TIMESTAMP: u8 = 7;
const DATE: u8 = 10;
const TIME: u8 = 11;
const DATETIME: u8 = 12;
const DECIMAL: u8 = 246;

pub fn write(Value { tag, mut data }: Value, out: &mut Vec<u8>) -> Result<(), Malformed> {
    match tag {
        binary::LITERAL => {
            let word = ["null", "true", "false"].get(usize::from(data.byte()?));
            out.extend_from_slice(word.ok_or(Malformed("an unknown JSON literal"))?.as_bytes());
        }
        binary::INT16 => write_integer(signed_little_endian(data.take(2)?), out),
        binary::INT32 => write_integer(signed_little_endian(data.take(4)?), out),
        binary::INT64 => write_integer(signed_little_endian(data.take(8)?), out),
        binary::UINT16 => write_integer(little_endian(data.take(2)?), out),
        binary::UINT32 => write_integer(little_endian(data.take(4)?), out),
        binary::UINT64 => write_integer(little_endian(data.take(8)?), out),
        binary::DOUBLE => write_double(f64::from_bits(little_endian(data.take(8)?)), out)?,
        binary::STRING => write_string(sized_bytes(&mut data)?, out),
        binary::OPAQUE => write_opaque(data.byte()?, Input(sized_bytes(&mut data)?), out)?,
        _ => return Err(Malformed("an unknown type of JSON value")),
    }
    Ok(())
}

fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub fn write_string(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    while let Some(plain) = text.iter().position(|byte| matches!(byte, ..0x20 | b'"' | b'\\')) {
        out.extend_from_slice(&text[..plain]);
        match text[plain] {
            8 => out.extend_from_slice(b"\\b"),
            12 => out.extend_from_slice(b"\\f"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            control @ ..0x20 => drop(write!(out, "\\u{control:04x}")),
            other => out.extend_from_slice(&[b'\\', other]),
        }
        text = &text[plain + 1..];
    }
    out.extend_from_slice(text);
    out.push(b'"');
}

/// The shortest digits that read back exactly. They get an exponent only if the point would be more than 15 places
/// away from the first digit and not between two of them.
fn write_double(number: f64, out: &mut Vec<u8>) -> Result<(), Malformed> {
    const MAX_PLACES: isize = 15;
    if !number.is_finite() {
        return Err(Malformed("a JSON number that is not finite"));
    }
    if number.is_sign_negative() {
        out.push(b'-');
    }
    let start = out.len();
    let point = write_digits(number.abs(), out);
    let count = (out.len() - start).cast_signed();
    if 0 < point && point < count {
        out.insert(start + point.unsigned_abs(), b'.');
    } else if (1..=MAX_PLACES).contains(&point) {
        out.extend(repeat_n(b'0', point.abs_diff(count)).chain(*b".0"));
    } else if (1 - MAX_PLACES..=0).contains(&point) {
        out.splice(start..start, (*b"0.").into_iter().chain(repeat_n(b'0', point.unsigned_abs())));
    } else {
        if count > 1 {
            out.insert(start + 1, b'.');
        }
        out.push(b'e');
        write_integer(point - 1, out);
    }
    Ok(())
}

/// Writes the significant digits, and returns how many of them come before the point.
fn write_digits(magnitude: f64, out: &mut Vec<u8>) -> isize {
    if magnitude == 0.0 {
        out.push(b'0');
        return 1;
    }
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format_finite(magnitude);
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let digits = |text: &'_ str| text.bytes().filter(u8::is_ascii_digit).count().cast_signed();
    let leading_zeros = digits(mantissa) - digits(mantissa.trim_start_matches(['0', '.']));
    out.extend(mantissa.trim_matches(['0', '.']).bytes().filter(u8::is_ascii_digit));
    mantissa.find('.').unwrap_or(mantissa.len()).cast_signed() - leading_zeros + exponent.parse().unwrap_or(0)
}

fn write_opaque(column_type: u8, mut data: Input, out: &mut Vec<u8>) -> Result<(), Malformed> {
    if column_type == DECIMAL {
        return Decimal::new(data.byte()?, data.byte()?)?.write_text(data.0, out);
    }
    out.push(b'"');
    match column_type {
        TIMESTAMP | DATE | TIME | DATETIME => write_temporal(column_type, signed_little_endian(data.take(8)?), out),
        _ => write_base64(column_type, data.0, out),
    }
    out.push(b'"');
    Ok(())
}

fn write_temporal(column_type: u8, packed: i64, out: &mut Vec<u8>) {
    let bits = packed.unsigned_abs() >> 24;
    let micros = packed.unsigned_abs() & 0xff_ffff;
    match column_type {
        DATE => Civil::from_bit_fields(bits, micros).write_date(out),
        TIME => {
            out.extend((packed < 0).then_some(b'-'));
            Civil::from_places(bits, [64, 64, 1024, 1, 1], micros).write_clock(MAX_FRACTION_DIGITS, out);
        }
        _ => Civil::from_bit_fields(bits, micros).write_datetime(MAX_FRACTION_DIGITS, out),
    }
}

fn write_base64(column_type: u8, bytes: &[u8], out: &mut Vec<u8>) {
    const LINE_CHARS: usize = 76;
    let _ = write!(out, "base64:type{column_type}:");
    for (index, chunk) in bytes.chunks(LINE_CHARS / 4 * 3).enumerate() {
        if index > 0 {
            out.extend_from_slice(b"\\n");
        }
        let mut line = [0; LINE_CHARS];
        let length = STANDARD.encode_slice(chunk, &mut line).unwrap_or(0);
        out.extend_from_slice(&line[..length]);
    }
}
