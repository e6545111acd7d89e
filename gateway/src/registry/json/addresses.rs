//! Finds what a `$ref` names, in the schema and in its references. Nothing is ever fetched.

use std::collections::HashMap;
use std::rc::Rc;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

/// What addresses are relative to in a schema without an `$id`.
const BASE: &str = "schema:///";
const ADDRESS_MAX_BYTES: usize = 2048;
const ADDRESSES_MAX: usize = 100_000;

static ANYTHING: Value = Value::Bool(true);

#[derive(Default)]
pub struct Addresses<'a> {
    /// By `$id`, anchor or the reference's name.
    schemas: HashMap<String, &'a Value>,
    /// What each schema's `$ref` is relative to.
    bases: HashMap<*const Value, Rc<Url>>,
}

impl<'a> Addresses<'a> {
    pub fn new(root: &'a Value, referred: &'a [(&str, Value)]) -> Result<Self, String> {
        let mut addresses = Self::default();
        let base = Url::parse(BASE).map_err(|error| error.to_string())?;
        let own_base = id_of(root).and_then(|id| join(&base, id)).unwrap_or_else(|| base.clone());
        for (name, document) in referred {
            let address = join(&own_base, name).or_else(|| join(&base, name)).unwrap_or_else(|| base.clone());
            addresses.schemas.extend([((*name).to_owned(), document), (address.to_string(), document)]);
            addresses.index(document, &Rc::new(address))?;
        }
        addresses.schemas.insert(base.to_string(), root);
        addresses.index(root, &Rc::new(base))?;
        Ok(addresses)
    }

    /// The JSON parser has bounded the depth.
    fn index(&mut self, json: &'a Value, base: &Rc<Url>) -> Result<(), String> {
        if self.schemas.len() > ADDRESSES_MAX {
            return Err(format!("it has more than {ADDRESSES_MAX} ids and anchors"));
        }
        let own = id_of(json).and_then(|id| join(base, id)).map(Rc::new);
        let base = own.as_ref().unwrap_or(base);
        let anchor = json["$anchor"].as_str().and_then(|anchor| join(base, &format!("#{anchor}")));
        self.schemas.extend(own.as_deref().into_iter().chain(&anchor).map(|address| (address.to_string(), json)));
        if json["$ref"].is_string() {
            self.bases.insert(json, base.clone());
        }
        match json {
            Value::Array(items) => items.iter().try_for_each(|item| self.index(item, base)),
            Value::Object(members) => members.values().try_for_each(|member| self.index(member, base)),
            _ => Ok(()),
        }
    }

    /// `address` is the `$ref` of `from`.
    pub fn find(&self, from: &Value, address: &str) -> Result<&'a Value, String> {
        let (name, fragment) = address.split_once('#').unwrap_or((address, ""));
        let base = self.bases.get(&std::ptr::from_ref(from));
        let known = |address: &str| self.schemas.get(join(base?, address)?.as_str()).copied();
        let document = known(if name.is_empty() { "#" } else { name }).or_else(|| self.schemas.get(name).copied());
        let pointed = document.and_then(|document| document.pointer(&percent_decode_str(fragment).decode_utf8_lossy()));
        let is_draft = name.starts_with("http://json-schema.org/") || name.starts_with("https://json-schema.org/");
        pointed.or_else(|| known(address)).or(is_draft.then_some(&ANYTHING)).ok_or_else(|| match document {
            Some(_) => format!("the `$ref` \"{address}\" points at nothing"),
            None => format!(
                "the `$ref` \"{address}\" is not fetched: register that schema, and add a reference named \"{name}\""
            ),
        })
    }
}

/// Draft 4 has `id`.
fn id_of(json: &Value) -> Option<&str> {
    json["$id"].as_str().or(json["id"].as_str())
}

/// Without an empty fragment.
fn join(base: &Url, address: &str) -> Option<Url> {
    let mut joined = base.join(address).ok().filter(|joined| joined.as_str().len() <= ADDRESS_MAX_BYTES)?;
    if joined.fragment() == Some("") {
        joined.set_fragment(None);
    }
    Some(joined)
}
