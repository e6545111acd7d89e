//! Passwords, salts and tokens.
//!
//! Neither type here can be printed or serialized. Each tells the deserializer its name, which is how the gateway knows
//! what to withhold from the configuration that it stores: a key of such a type needs no entry in any list.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

/// Text that is never printed or stored.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename = "logweir::Secret")]
#[schemars(rename = "Secret")]
pub struct Secret(String);

impl Secret {
    /// What `Deserializer::deserialize_newtype_struct` is given for this type.
    pub const SERDE_NAME: &str = "logweir::Secret";

    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// For a flag: clap repeats a value that it refuses, and this refuses none.
impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

/// The text of a URL that may hold a password. It is stored without that password.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename = "logweir::SecretUrl")]
#[schemars(rename = "SecretUrl")]
pub struct SecretUrl(#[serde(deserialize_with = "whole")] Secret);

impl SecretUrl {
    /// What `Deserializer::deserialize_newtype_struct` is given for this type.
    pub const SERDE_NAME: &str = "logweir::SecretUrl";

    pub fn reveal(&self) -> &str {
        self.0.reveal()
    }
}

/// As plain text, since only a part of it is secret.
fn whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Secret, D::Error> {
    String::deserialize(deserializer).map(Secret)
}
