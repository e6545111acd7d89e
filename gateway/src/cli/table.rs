//! The answers of routes, as text in a terminal.

use serde_json::Value;

use super::say;

/// Prints rows under their headings, in columns. A heading that ends in a space marks a column of numbers.
pub(super) fn print<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let rows: Vec<_> = [headings.map(|heading| heading.trim_end().to_owned())].into_iter().chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    for row in &rows {
        let cells = row.iter().zip(widths).zip(headings).map(|((cell, width), heading)| {
            let padding = " ".repeat(width - cell.chars().count());
            if heading.ends_with(' ') { padding + cell } else { format!("{cell}{padding}") }
        });
        say(cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        // Names come from databases and clients, and must not steer the terminal.
        Value::String(text) => text.replace(char::is_control, "\u{fffd}"),
        other => other.to_string(),
    }
}

pub(super) fn bytes(value: &Value) -> String {
    value.as_u64().map_or_else(|| text(&Value::Null), |bytes| bytesize::ByteSize(bytes).to_string())
}
