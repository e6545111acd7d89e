//! Hides and renames the fields of documents, by their paths.
//!
//! Invariant: what becomes of a value depends only on the names that lead to it, and an array's items keep their places.
//! So hiding an update and applying it to a hidden document gives the hidden form of the updated one.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use change::document::ID_FIELD;
use change::{Alias, AliasKind, Column, ColumnType, Pattern, TableName};
use parking_lot::Mutex;

use super::column_options::{ColumnOptions, HashRule, KeyMode, Rule, any_matches};
use super::digest;
use crate::document::{DEPTH_MAX, is_array, is_object, items, members, unquoted, write_string};

/// Past this many paths, as in documents that use values as names, they are judged again.
const PATHS_MAX: usize = 16_384;

/// What becomes of the strings under a path.
#[derive(Clone)]
pub(crate) enum Hiding {
    Blank,
    Mask(usize),
    Hash(Arc<HashRule>),
    /// It leaves alone what is no string.
    Truncate(usize),
    /// The same, but what is no string becomes null.
    First(usize),
}

/// What the rules say of one path.
#[derive(Clone, Default)]
pub(crate) struct Verdict {
    /// Whether all under it is shown. If not, it is only there to hold fields that are.
    pub is_included: bool,
    pub hiding: Option<Hiding>,
    pub new_name: Option<Arc<str>>,
}

/// Takes a path, and whether one above it is included. It gives `None` for a field that is left out.
type Judge = dyn Fn(&str, bool) -> Option<Verdict> + Send + Sync;

pub struct FieldRules {
    judge: Box<Judge>,
    /// Whether a mask or a hash leaves alone what is no string.
    keeps_non_text: bool,
    /// Salts the tokens that stand for hidden keys. `None` if keys stay as they are.
    token: Option<HashRule>,
    verdicts: Mutex<HashMap<(String, bool), Option<Verdict>>>,
}

/// A place in a document.
#[derive(Clone, Default)]
pub struct FieldPlace {
    path: Option<String>,
    verdict: Verdict,
}

impl FieldPlace {
    /// The name that its field gets, if that is another.
    pub fn new_name(&self) -> Option<&str> {
        self.verdict.new_name.as_deref()
    }
}

impl PartialEq for FieldRules {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl FieldRules {
    pub(crate) fn new(judge: Box<Judge>, keeps_non_text: bool, secret: Option<&str>) -> Self {
        Self { judge, keeps_non_text, token: secret.map(HashRule::sha256), verdicts: Mutex::default() }
    }

    /// A source's rules for the collection that has had these names, the present one first. `None` if it has no rules.
    pub fn of_source(
        options: &ColumnOptions,
        renames: Vec<(Pattern, String)>,
        names: Vec<TableName>,
        secret: &str,
    ) -> Option<Self> {
        let own = names.first().filter(|_| options.has_rules() || !renames.is_empty())?.clone();
        let include = options.include.clone();
        let hiding = ColumnOptions { include: Vec::new(), ..options.clone() };
        let judge = move |path: &str, is_above_included: bool| {
            let whole: Vec<_> = names.iter().map(|name| format!("{name}.{path}")).collect();
            let is_included = is_above_included
                || include.is_empty()
                || path == ID_FIELD
                || whole.iter().any(|name| any_matches(&include, name));
            let field = path.rsplit('.').next().unwrap_or(path);
            let mut spelt_out = include.iter().flat_map(Pattern::words);
            if !is_included && !spelt_out.any(|word| change::words(field).any(|own| own.eq_ignore_ascii_case(word))) {
                return None;
            }
            let mut column = Column::new(path, ColumnType::Text, "");
            column.lineage.aliases =
                whole.iter().map(|name| Alias { name: name.clone(), kind: AliasKind::Renamed }).collect();
            let hiding = match hiding.rule_of(&own, &column) {
                Some(Rule::Exclude) => return None,
                Some(Rule::Mask(length)) => Some(Hiding::Mask(length)),
                Some(Rule::Hash(rule)) => Some(Hiding::Hash(Arc::new(rule.clone()))),
                Some(Rule::Truncate(length)) => Some(Hiding::Truncate(length)),
                None => None,
            };
            let renamed = renames.iter().find(|(pattern, _)| whole.first().is_some_and(|name| pattern.matches(name)));
            Some(Verdict { is_included, hiding, new_name: renamed.map(|(_, name)| name.as_str().into()) })
        };
        let secret = Some(secret).filter(|_| options.keys != Some(KeyMode::Clear));
        Some(Self::new(Box::new(judge), options.keep_non_text, secret))
    }

    /// The place of a field of the object at `parent`. `None` if nothing of it is shown.
    pub fn field(&self, parent: &FieldPlace, name: &str) -> Option<FieldPlace> {
        if self.blanks_non_text(parent) {
            return None;
        }
        let path = parent.path.as_ref().map_or_else(|| name.to_owned(), |above| format!("{above}.{name}"));
        let asked = (path, parent.verdict.is_included);
        let mut verdicts = self.verdicts.lock();
        if let Some(verdict) = verdicts.get(&asked) {
            return verdict.clone().map(|verdict| FieldPlace { path: Some(asked.0), verdict });
        }
        if verdicts.len() >= PATHS_MAX {
            verdicts.clear();
        }
        let verdict = (self.judge)(&asked.0, asked.1);
        verdicts.insert(asked.clone(), verdict.clone());
        verdict.map(|verdict| FieldPlace { path: Some(asked.0), verdict })
    }

    fn blanks_non_text(&self, place: &FieldPlace) -> bool {
        match place.verdict.hiding {
            Some(Hiding::Blank | Hiding::First(_)) => true,
            Some(Hiding::Mask(_) | Hiding::Hash(_)) => !self.keeps_non_text,
            Some(Hiding::Truncate(_)) | None => false,
        }
    }

    /// Appends what is shown of the value at a place. `comma` is what its spelling has between two parts.
    pub fn write(&self, json: &str, place: &FieldPlace, comma: &str, out: &mut Vec<u8>) {
        self.write_nested(json, place, (comma, 0), out);
    }

    fn write_nested(&self, json: &str, place: &FieldPlace, (comma, depth): (&str, usize), out: &mut Vec<u8>) {
        let start = out.len() + 1;
        let separate =
            |out: &mut Vec<u8>| out.extend(comma.bytes().take(if out.len() > start { comma.len() } else { 0 }));
        match &place.verdict.hiding {
            _ if depth >= DEPTH_MAX => out.extend_from_slice(b"null"),
            _ if is_array(json) => {
                out.push(b'[');
                for item in items(json) {
                    separate(out);
                    self.write_nested(item, place, (comma, depth + 1), out);
                }
                out.push(b']');
            }
            Some(hiding) if json.starts_with('"') && place.verdict.is_included => hiding.write(&unquoted(json), out),
            _ if self.blanks_non_text(place) => out.extend_from_slice(b"null"),
            _ if is_object(json) || place.path.is_none() => {
                out.push(b'{');
                for (name, value) in members(json) {
                    let Some(field) = self.field(place, &unquoted(name)) else { continue };
                    separate(out);
                    match field.new_name() {
                        Some(name) => write_string(name, out),
                        None => out.extend_from_slice(name.as_bytes()),
                    }
                    out.extend_from_slice(b": ");
                    self.write_nested(value, &field, (comma, depth + 1), out);
                }
                out.push(b'}');
            }
            _ => out.extend_from_slice(if place.verdict.is_included { json.as_bytes() } else { b"null" }),
        }
    }

    /// A document's key. If a rule hides any of it, it is a token that tells documents apart and nothing else.
    pub fn key<'a>(&self, json: &'a str) -> Cow<'a, str> {
        let Some(rule) = &self.token else { return json.into() };
        let mut shown = Vec::new();
        self.field(&FieldPlace::default(), ID_FIELD).inspect(|place| self.write(json, place, ",", &mut shown));
        if shown == json.as_bytes() {
            return json.into();
        }
        let mut token = Vec::new();
        digest::write_token(rule, json, &mut token);
        format!("\"{}\"", String::from_utf8_lossy(&token)).into()
    }
}

impl Hiding {
    fn write(&self, text: &str, out: &mut Vec<u8>) {
        match self {
            Self::Blank => out.extend_from_slice(b"null"),
            Self::Mask(length) => write_string(&"*".repeat(*length), out),
            Self::Truncate(length) | Self::First(length) => write_string(digest::prefix(text, *length), out),
            Self::Hash(rule) => {
                out.push(b'"');
                digest::write(rule, text, out);
                out.push(b'"');
            }
        }
    }
}
