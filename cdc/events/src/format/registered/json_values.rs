//! Rare and nested values reach an encoder by way of their Connect JSON, so that their structure is spelt in one place.

use std::collections::{BTreeMap, HashMap};

use arrow_buffer::i256;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::value::{RawValue, to_raw_value};

use crate::format::datum::Datum;
use crate::format::{json, number};

pub fn spelt(datum: Datum<'_>) -> String {
    let mut text = Vec::new();
    json::write(datum, &mut text);
    String::from_utf8(text).unwrap_or_default()
}

/// The value of a `bytes` type: base64, or a decimal as a number.
pub fn bytes_of(json: &str) -> Vec<u8> {
    match serde_json::from_str::<String>(json) {
        Ok(text) => STANDARD.decode(text).unwrap_or_default(),
        Err(_) => i256::from_string(&json.replace('.', ""))
            .map(|unscaled| number::shortest(&unscaled.to_be_bytes()).to_vec())
            .unwrap_or_default(),
    }
}

pub fn items(list: &str) -> Vec<&RawValue> {
    serde_json::from_str(list).unwrap_or_default()
}

pub fn members(object: &str) -> HashMap<String, &RawValue> {
    serde_json::from_str(object).unwrap_or_default()
}

/// A map is an object or, if its keys are not strings, a list of pairs.
pub fn entries(map: &str) -> Vec<(Box<RawValue>, &RawValue)> {
    match serde_json::from_str::<BTreeMap<String, &RawValue>>(map) {
        Ok(object) => object.into_iter().filter_map(|(key, value)| Some((to_raw_value(&key).ok()?, value))).collect(),
        Err(_) => serde_json::from_str(map).unwrap_or_default(),
    }
}
