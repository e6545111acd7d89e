//! The token from which a change stream goes on after an event.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bson::raw::cstr;
use bson::spec::BinarySubtype;
use bson::{Binary, RawDocumentBuf, rawdoc};

use crate::cluster_time::ClusterTime;
use crate::elements::{Malformed, Value};

#[derive(Clone, Copy, Default)]
pub struct Token<'a> {
    data: &'a str,
    /// Tells the types of the numbers in the document's key, which `data` does not.
    type_bits: &'a [u8],
}

impl<'a> Token<'a> {
    pub fn read(token: Value<'a>) -> Result<Self, Malformed> {
        let data = token.get("_data").and_then(Value::text).ok_or(Malformed)?;
        Ok(Self { data, type_bits: token.get("_typeBits").and_then(Value::binary).unwrap_or_default() })
    }

    pub fn time(self) -> Result<ClusterTime, Malformed> {
        ClusterTime::of_token(self.data).ok_or(Malformed)
    }

    /// Returns whether `text` was that of another token.
    pub fn store_in(self, text: &mut String) -> bool {
        let is_new = text.split(' ').next() != Some(self.data);
        self.data.clone_into(text);
        if !self.type_bits.is_empty() {
            text.push(' ');
            STANDARD.encode_string(self.type_bits, text);
        }
        is_new
    }
}

/// A stored token, as the server takes it.
pub fn document_of(text: &str) -> RawDocumentBuf {
    let (data, type_bits) = text.split_once(' ').unwrap_or((text, ""));
    let mut token = rawdoc! {"_data": data};
    if let Some(bytes) = STANDARD.decode(type_bits).ok().filter(|bytes| !bytes.is_empty()) {
        token.append(cstr!("_typeBits"), Binary { subtype: BinarySubtype::Generic, bytes });
    }
    token
}
