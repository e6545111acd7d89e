//! What a user can say about the columns that are stored. The field names are the keys of the configuration file.

use std::fmt;

use change::{Column, Kinship, Pattern, TableName};
use serde::{Deserialize, Serialize};

use crate::format::is_default;

/// Every pattern is matched against `database.table.column`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ColumnOptions {
    /// `column.include.list`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<Pattern>,
    /// `column.exclude.list`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<Pattern>,
    /// `column.mask.with.<length>.chars`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mask: Vec<LengthRule>,
    /// `column.mask.hash[.v2].<algorithm>.with.salt.<salt>`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hash: Vec<HashRule>,
    /// `column.truncate.to.<length>.chars`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub truncate: Vec<LengthRule>,
    /// Debezium masks and hashes only text, and lets other columns through: an import sets this. Otherwise such a
    /// column becomes null.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_non_text: bool,
    /// Columns that only rules for their own name apply to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub show: Vec<Pattern>,
    /// Without it, hidden columns are hidden in keys too, but keys that a topic has in clear do not change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<KeyMode>,
}

/// What a key has of a column that a rule hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyMode {
    Hidden,
    /// Its true value, as in Debezium.
    Clear,
}

/// The rule that applies to a column.
#[derive(Clone, Copy)]
pub enum Rule<'a> {
    Exclude,
    Mask(usize),
    Hash(&'a HashRule),
    Truncate(usize),
}

impl ColumnOptions {
    pub fn has_rules(&self) -> bool {
        !self.include.is_empty() || self.hiding().next().is_some()
    }

    /// The patterns of all rules but `include`.
    pub fn hiding(&self) -> impl Iterator<Item = &Pattern> {
        let lengths = self.mask.iter().chain(&self.truncate).flat_map(|rule| &rule.columns);
        self.exclude.iter().chain(self.hash.iter().flat_map(|rule| &rule.columns)).chain(lengths)
    }

    /// Of several rules, for its name or for its aliases, the one that hides most.
    pub fn rule_of(&self, table: &TableName, column: &Column) -> Option<Rule<'_>> {
        let (own, aliases) = (format!("{table}.{}", column.name), &column.heritage.aliases);
        let inherited = if any_matches(&self.show, &own) { &[][..] } else { aliases };
        let applies = |patterns: &[Pattern]| {
            any_matches(patterns, &own) || inherited.iter().any(|alias| any_matches(patterns, &alias.name))
        };
        let mut former = aliases.iter().filter(|alias| alias.kinship == Kinship::Renamed);
        let is_included = self.include.is_empty()
            || any_matches(&self.include, &own)
            || former.any(|alias| any_matches(&self.include, &alias.name));
        if !is_included || applies(&self.exclude) {
            return Some(Rule::Exclude);
        }
        let length =
            |rules: &[LengthRule]| rules.iter().find(|rule| applies(&rule.columns)).map(|it| it.length as usize);
        (length(&self.mask).map(Rule::Mask))
            .or_else(|| self.hash.iter().find(|rule| applies(&rule.columns)).map(Rule::Hash))
            .or_else(|| length(&self.truncate).map(Rule::Truncate))
    }
}

pub fn any_matches(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LengthRule {
    pub columns: Vec<Pattern>,
    pub length: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HashRule {
    pub columns: Vec<Pattern>,
    #[serde(default)]
    pub algorithm: HashAlgorithm,
    pub salt: String,
    #[serde(default)]
    pub version: HashVersion,
}

impl HashRule {
    pub(crate) fn sha256(salt: &str) -> Self {
        Self { columns: Vec::new(), algorithm: HashAlgorithm::Sha256, salt: salt.to_owned(), version: HashVersion::V2 }
    }
}

impl fmt::Debug for HashRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HashRule").field("columns", &self.columns).finish_non_exhaustive()
    }
}

/// Named as by Java's `MessageDigest`, in either letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashAlgorithm {
    #[serde(rename = "MD5", alias = "md5")]
    Md5,
    #[serde(rename = "SHA-1", alias = "sha-1", alias = "SHA1", alias = "SHA")]
    Sha1,
    #[serde(rename = "SHA-224", alias = "sha-224", alias = "SHA224")]
    Sha224,
    #[default]
    #[serde(rename = "SHA-256", alias = "sha-256", alias = "SHA256")]
    Sha256,
    #[serde(rename = "SHA-384", alias = "sha-384", alias = "SHA384")]
    Sha384,
    #[serde(rename = "SHA-512", alias = "sha-512", alias = "SHA512")]
    Sha512,
    #[serde(rename = "SHA-512/224", alias = "sha-512/224")]
    Sha512To224,
    #[serde(rename = "SHA-512/256", alias = "sha-512/256")]
    Sha512To256,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HashVersion {
    /// `column.mask.hash.<algorithm>`: hashes the text as Java serializes it.
    V1,
    /// `column.mask.hash.v2.<algorithm>`: hashes its UTF-8.
    #[default]
    V2,
}
