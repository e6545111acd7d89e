//! Cuts an object or an array into the texts of its parts.

/// The names and the values of an object in turn, or the items of an array.
#[derive(Clone)]
pub struct Spans<'a>(&'a str);

/// Each field's name, with its quotes, and its value.
pub fn members(object: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
    let mut spans = Spans(object.strip_prefix('{').unwrap_or_default());
    std::iter::from_fn(move || spans.next().zip(spans.next()))
}

pub fn items(array: &str) -> Spans<'_> {
    Spans(array.strip_prefix('[').unwrap_or_default())
}

impl<'a> Iterator for Spans<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let start = self.0.bytes().position(|byte| !matches!(byte, b',' | b':' | b' '))?;
        let rest = self.0.get(start..)?;
        let (span, after) = rest.split_at_checked(length_of_value(rest.as_bytes())?)?;
        self.0 = after;
        Some(span)
    }
}

fn length_of_value(bytes: &[u8]) -> Option<usize> {
    match bytes.first()? {
        b'"' => end_of_string(bytes, 0),
        b'{' | b'[' => {
            let mut depth = 0_usize;
            let mut at = 0;
            loop {
                match bytes.get(at)? {
                    b'"' => at = end_of_string(bytes, at)? - 1,
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' if depth == 1 => return Some(at + 1),
                    b'}' | b']' => depth -= 1,
                    _ => {}
                }
                at += 1;
            }
        }
        b'}' | b']' => None,
        _ => bytes.iter().position(|byte| matches!(byte, b',' | b'}' | b']')),
    }
}

/// Where the string that opens at `start` has ended.
fn end_of_string(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

#[test]
fn brackets_and_quotes_inside_strings_end_nothing() {
    let object = r#"{"a\"}": "]\\","b": [1,{"c": "["}],"": null, "d": -1.0E+7}"#;
    let expected =
        [(r#""a\"}""#, r#""]\\""#), (r#""b""#, r#"[1,{"c": "["}]"#), (r#""""#, "null"), (r#""d""#, "-1.0E+7")];
    assert_eq!(Vec::from_iter(members(object)), expected);
    assert_eq!(Vec::from_iter(items(expected[1].1)), ["1", r#"{"c": "["}"#]);
    for end in 0..object.len() {
        assert!(members(&object[..end]).all(|member| expected.contains(&member)));
    }
}
