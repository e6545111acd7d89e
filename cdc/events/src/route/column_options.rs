//! What a user can say about the columns that are stored. The field names are the keys of the configuration file.

use change::schema::with_aliases;
use change::{AliasKind, Column, Pattern, Secret, TableName};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::format::is_default;

/// Every pattern is matched against `database.table.column`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ColumnOptions {
    /// Patterns of `database.table.column` to keep. Debezium: `column.include.list`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<Pattern>,
    /// Patterns of `database.table.column` to drop. Debezium: `column.exclude.list`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<Pattern>,
    /// Text becomes asterisks. Debezium: `column.mask.with.<length>.chars`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "mask_rules")]
    pub mask: Vec<LengthRule>,
    /// Text becomes its salted hash. Debezium: `column.mask.hash[.v2].<algorithm>.with.salt.<salt>`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hash: Vec<HashRule>,
    /// Longer values are cut. Debezium: `column.truncate.to.<length>.chars`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub truncate: Vec<LengthRule>,
    /// A masked or hashed column that is not text passes unchanged, as in Debezium. Otherwise it becomes null.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_non_text: bool,
    /// Columns that take no rule from a former name, an original or a namesake.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub show: Vec<Pattern>,
    /// What a key has of a hidden column. Unless set, it is hidden, but keys that a topic has in clear do not change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<KeyMode>,
}

/// What a key has of a column that a rule hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// The most asterisks that a rule of `mask` may ask for.
    pub const MASK_MAX_CHARS: u32 = 65_535;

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
        let (own, aliases) = (format!("{table}.{}", column.name), &column.lineage.aliases);
        let inherited = if any_matches(&self.show, &own) { &[][..] } else { aliases };
        let applies = |patterns: &[Pattern]| {
            any_matches(patterns, &own) || inherited.iter().any(|alias| any_matches(patterns, &alias.name))
        };
        let mut former = aliases.iter().filter(|alias| alias.kind == AliasKind::Renamed);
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

fn mask_rules(generator: &mut SchemaGenerator) -> Schema {
    let mut rule = LengthRule::json_schema(generator);
    if let Some(Value::Object(length)) = rule.pointer_mut("/properties/length") {
        length.insert("maximum".into(), ColumnOptions::MASK_MAX_CHARS.into());
    }
    json_schema!({"type": "array", "items": rule})
}

pub fn any_matches(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LengthRule {
    /// Patterns of `database.table.column`.
    pub columns: Vec<Pattern>,
    /// In characters.
    pub length: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HashRule {
    /// Patterns of `database.table.column`.
    pub columns: Vec<Pattern>,
    /// Default: SHA-256.
    #[serde(default)]
    pub algorithm: HashAlgorithm,
    /// A secret: give it by reference.
    #[serde(serialize_with = "into_fingerprint")]
    pub salt: Secret,
    /// v2, the default, hashes UTF-8; v1 Java's serialized form.
    #[serde(default)]
    pub version: HashVersion,
}

impl HashRule {
    pub(crate) fn sha256(salt: &str) -> Self {
        Self {
            columns: Vec::new(),
            algorithm: HashAlgorithm::Sha256,
            salt: Secret::new(salt),
            version: HashVersion::V2,
        }
    }
}

/// The options are serialized only to be hashed into a source's fingerprint, which must change with a salt.
fn into_fingerprint<S: Serializer>(salt: &Secret, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(salt.reveal())
}

/// Named as by Java's `MessageDigest`, in either letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = with_aliases::<Self>)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HashVersion {
    /// `column.mask.hash.<algorithm>`: hashes the text as Java serializes it.
    V1,
    /// `column.mask.hash.v2.<algorithm>`: hashes its UTF-8.
    #[default]
    V2,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_salt_is_part_of_the_fingerprint_and_is_never_printed() {
        let text = r#"{"columns":["a"],"algorithm":"MD5","salt":"hunter2","version":"v2"}"#;
        let rule: HashRule = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&rule).unwrap(), text);
        assert!(!format!("{rule:?}").contains("hunter2"));
    }
}
