//! MySQL's binary JSON, written as the text that `SELECT` gives. Nothing passes through a generic JSON tree, which
//! would lose the difference between `3`, `3.0` and `3.00`.

mod binary;
mod diff;
mod scalar;
#[cfg(test)]
mod tests;
mod text;

use binary::Value;
use diff::Node;
pub use scalar::write_string;
pub use text::MAX_GROWTH;
use text::Printer;

use super::Malformed;
use super::charset::Charset;

/// The server refuses a document that nests deeper than 100.
const MAX_DEPTH: usize = 128;
const TOO_DEEP: Malformed = Malformed("JSON that nests deeper than a server allows");

pub fn write(document: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    write_with_diffs(document, &[], out)
}

/// Writes what `document` becomes under the diffs of a partial update.
pub fn write_with_diffs(document: &[u8], diffs: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut root = Node::Binary(Value::of_document(document));
    root.apply(diffs)?;
    let start = out.len();
    Printer::new(out, document.len() + diffs.len()).node(&root, 0)?;
    if simdutf8::basic::from_utf8(&out[start..]).is_err() {
        let text = out.split_off(start);
        Charset::UTF8.decode(&text, out);
    }
    Ok(())
}
