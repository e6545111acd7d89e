//! Exact numbers, as servers store a literal into a column.

/// More digits than any column holds, on either side of the point.
const MAX_DIGITS: i64 = 100;

/// `text` rounded half away from zero to `scale` places, in plain digits: `-12.50`.
pub fn to_scale(text: &str, scale: u8) -> Option<String> {
    let text = text.trim();
    let (negative, text) = text.strip_prefix('-').map_or((false, text.trim_start_matches('+')), |rest| (true, rest));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole.as_bytes(), fraction.as_bytes()].concat();
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let point = i64::try_from(whole.len()).ok()? + i64::from(exponent.parse::<i32>().ok()?);
    let digit =
        |place: i64| usize::try_from(place).ok().and_then(|place| digits.get(place)).map_or(b'0', |digit| *digit);
    let end = point + i64::from(scale);
    let mut kept: Vec<u8> = (point - MAX_DIGITS..end).map(digit).collect();
    if digit(end) >= b'5' {
        let last = kept.iter().rposition(|&digit| digit != b'9')?;
        kept[last] += 1;
        kept[last + 1..].fill(b'0');
    }
    let sign = if negative && kept.iter().any(|&digit| digit != b'0') { "-" } else { "" };
    let (whole, fraction) = str::from_utf8(&kept).ok()?.split_at_checked(MAX_DIGITS as usize)?;
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    Some(if fraction.is_empty() { format!("{sign}{whole}") } else { format!("{sign}{whole}.{fraction}") })
}

/// The number that `text` starts with, or zero: MySQL accepts any text as the default of a `DECIMAL`.
pub fn leading(text: &str) -> &str {
    let text = text.trim();
    let mut starts = (1..=text.len().min(MAX_DIGITS as usize)).rev().filter_map(|length| text.get(..length));
    starts.find(|start| start.parse::<f64>().is_ok_and(f64::is_finite)).unwrap_or("0")
}

pub fn to_integer(text: &str) -> Option<i128> {
    to_scale(text, 0)?.parse().ok()
}

/// A literal with an exponent is a double, and the others are exact.
pub fn as_double(literal: &str) -> Option<f64> {
    literal.contains(['e', 'E']).then(|| literal.parse().ok()).flatten()
}

/// What a text column makes of a numeric literal.
pub fn to_text(literal: &str) -> Option<String> {
    match as_double(literal) {
        Some(double) if double == 0.0 || (1e-15..1e15).contains(&double.abs()) => Some(double.to_string()),
        Some(double) => Some(format!("{double:e}")),
        None => to_scale(literal, literal.split_once('.').map_or(0, |(_, fraction)| fraction.len()).try_into().ok()?),
    }
}
