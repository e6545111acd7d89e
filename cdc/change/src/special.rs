//! Values that their column's type cannot hold. A row has them aside, as a JSON object from column names to text.
//!
//! The text of a list names its special items by their index from zero, as `0=NaN,3=Infinity`. That of an array of
//! several dimensions ends with their sizes, as `shape=2x3`.

/// The special value of a column that the log leaves out, such as a large value that did not change.
pub const UNAVAILABLE: &str = "unavailable";

/// Marks a value that a rule has hashed already. It lasts from the row store to the router, and is never served.
pub const HASHED: &str = "hashed";

/// Comes before the sizes of an array's dimensions.
pub const SHAPE: &str = "shape=";

/// The sizes in a list's text, as `2x3`, if it has several dimensions.
pub fn shape(text: &str) -> Option<&str> {
    text.rsplit(',').next()?.strip_prefix(SHAPE)
}

/// No column has this name. An old row is [`UNAVAILABLE`] under it if only its key is known.
pub const ALL_BUT_KEY: &str = "";

/// The object, made to say that only the row's key is known.
pub fn with_only_key(object: Option<&str>) -> String {
    let rest = object.and_then(|object| object.strip_prefix('{')).map_or("}".to_owned(), |rest| format!(",{rest}"));
    format!("{{\"{ALL_BUT_KEY}\":\"{UNAVAILABLE}\"{rest}")
}

/// The text of one column. It never needs escaping, though a name may.
pub fn find<'a>(object: &'a str, column: &str) -> Option<&'a str> {
    let mut rest = object;
    loop {
        let name = quoted(&mut rest)?;
        let text = quoted(&mut rest)?;
        let is_wanted = match name.contains('\\') {
            true => serde_json::from_str::<String>(name).is_ok_and(|name| name == column),
            false => name.get(1..name.len() - 1) == Some(column),
        };
        if is_wanted {
            return text.get(1..text.len() - 1);
        }
    }
}

/// The object with only these columns, or `None` if it has none of them.
pub fn only(object: &str, columns: &[&str]) -> Option<String> {
    self::object(columns.iter().filter_map(|column| Some((*column, find(object, column)?))))
}

/// The object of these columns and texts, or `None` if there are none.
pub fn object<'a>(texts: impl Iterator<Item = (&'a str, &'a str)>) -> Option<String> {
    let texts: std::collections::BTreeMap<_, _> = texts.collect();
    if texts.is_empty() { None } else { serde_json::to_string(&texts).ok() }
}

/// Takes a separator and the JSON string after it, and returns the string with its quotes.
fn quoted<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let text = rest.get(1..).filter(|text| text.starts_with('"'))?;
    let mut end = 1;
    while *text.as_bytes().get(end)? != b'"' {
        end += if text.as_bytes()[end] == b'\\' { 2 } else { 1 };
    }
    let (string, after) = text.split_at_checked(end + 1)?;
    *rest = after;
    Some(string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_found_whatever_its_name_and_its_neighbours() {
        let object = r#"{"a\",\"b\\":"NaN","é":"","b":"infinity"}"#;
        let found = ["a\",\"b\\", "é", "b", "a", "NaN"].map(|column| find(object, column));
        assert_eq!(found, [Some("NaN"), Some(""), Some("infinity"), None, None]);
    }
}
