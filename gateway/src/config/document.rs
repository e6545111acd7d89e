//! The live sections of a configuration, in the form that the bucket keeps.
//!
//! Invariant: a document holds no secret, nor anything derived from one. References stay unexpanded, and a secret
//! that was written out becomes `${withheld:ID}`, which only a node that has seen the secret can resolve. Which values
//! are secret follows from their types: see `secrecy`.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use change::Secret;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::secrecy::Secrecy;
use super::variables::{self, WITHHELD};
use super::yaml::{Node, Scalar, Value};

/// The sections that change without a restart.
pub(super) const LIVE_KEYS: [&str; 4] = ["sources", "views", "sinks", "users"];
const ESCAPED_IN_IDS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
/// Stands for a reference, where only the literal text of a value matters.
const REFERENCE: &str = "\0";

/// The secrets that were written out, by id.
pub type Withheld = BTreeMap<String, Secret>;

/// YAML with the live sections only.
pub struct Document {
    pub text: String,
    pub withheld: Withheld,
}

/// Gives a secret's id, from the place where it was written.
pub type SecretIds<'a> = &'a dyn Fn(&str, &Secret) -> String;

struct Printer<'a> {
    document: Document,
    ids: SecretIds<'a>,
    path: Vec<String>,
}

impl Document {
    pub(super) fn of(root: &Node, ids: SecretIds<'_>) -> Self {
        let document = Self { text: String::new(), withheld: Withheld::new() };
        let mut printer = Printer { document, ids, path: Vec::new() };
        for key in LIVE_KEYS {
            if let Some(section) = root.get(key).filter(|section| !section.entries().is_empty()) {
                printer.entry(key, section);
            }
        }
        printer.document
    }

    /// The ids of the secrets that a document's text refers to.
    pub fn secret_ids_in(text: &str) -> HashSet<&str> {
        text.split(WITHHELD).skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)).collect()
    }
}

impl Printer<'_> {
    fn entry(&mut self, key: &str, node: &Node) {
        let label = if is_word(key) { key.to_owned() } else { quoted(key) };
        self.child(&format!("{label}:"), key, node);
    }

    fn child(&mut self, label: &str, step: &str, node: &Node) {
        let _ = write!(self.document.text, "{:1$}{label}", "", 2 * self.path.len());
        self.path.push(step.to_owned());
        let rest = match &node.value {
            Value::Scalar(scalar) => format!(" {}\n", self.scalar(scalar)),
            Value::List(items) if items.is_empty() => " []\n".to_owned(),
            Value::Map(entries) if entries.is_empty() => " {}\n".to_owned(),
            Value::Empty | Value::List(_) | Value::Map(_) => "\n".to_owned(),
        };
        self.document.text.push_str(&rest);
        if let Value::List(items) = &node.value {
            items.iter().enumerate().for_each(|(index, item)| self.child("-", &index.to_string(), item));
        }
        node.entries().iter().for_each(|(key, value)| self.entry(key, value));
        self.path.pop();
    }

    fn scalar(&mut self, scalar: &Scalar) -> String {
        let template = scalar.template.as_deref().unwrap_or(&scalar.text);
        let literal = variables::literal_text(template, REFERENCE);
        let is_written_out = |text: &str| !text.replace(REFERENCE, "").is_empty();
        let safe = match scalar.secrecy.get() {
            Secrecy::Url if has_token(&literal) => Some(self.withhold(&scalar.text)),
            Secrecy::Url if split_password(&literal).is_some_and(|(_, password, _)| is_written_out(password)) => {
                Some(self.url(scalar))
            }
            Secrecy::Whole if is_written_out(&literal) => Some(self.withhold(&scalar.text)),
            Secrecy::Plain | Secrecy::Url | Secrecy::Whole => None,
        };
        match safe {
            Some(safe) => quoted(&safe),
            None if !scalar.is_quoted && is_word(template) => template.to_owned(),
            None => quoted(template),
        }
    }

    /// A URL that has references too is withheld whole. So is a path, whose text a reference would not give back.
    fn url(&mut self, scalar: &Scalar) -> String {
        match split_password(&scalar.text).filter(|_| scalar.template.is_none() && !is_path(&scalar.text)) {
            Some((before, password, after)) => {
                self.path.push("password".to_owned());
                let reference = self.withhold(&percent_decode_str(password).decode_utf8_lossy());
                self.path.pop();
                format!("{before}{reference}{after}")
            }
            None => self.withhold(&scalar.text),
        }
    }

    fn withhold(&mut self, secret: &str) -> String {
        let steps = self.path.iter().map(|step| utf8_percent_encode(step, ESCAPED_IN_IDS).to_string());
        let secret = Secret::new(secret);
        let id = (self.ids)(&steps.collect::<Vec<_>>().join("."), &secret);
        let reference = format!("${{{WITHHELD}{id}}}");
        self.document.withheld.insert(id, secret);
        reference
    }
}

/// A URL before its password, the password, and the rest. The scheme may be hidden in a reference.
fn split_password(url: &str) -> Option<(&str, &str, &str)> {
    // With an `@` it may be a login after a slash too many.
    if is_path(url) && !url.contains('@') {
        return None;
    }
    let (credentials, rest) = url.split_at_checked(url.rfind('@').unwrap_or(url.len()))?;
    let user = credentials.find("://").map_or(0, |scheme| scheme + "://".len());
    let (before, password) = credentials.split_at_checked(user + credentials.get(user..)?.find(':')? + 1)?;
    let is_port = || password.split([',', '/', '?']).next().is_some_and(|port| port.parse::<u16>().is_ok());
    Some((before, password, rest)).filter(|_| !rest.is_empty() || !is_port())
}

/// Whether it is a webhook's URL with something written out that may be what lets a caller in: a value in its query, or
/// a long part of its path.
fn has_token(url: &str) -> bool {
    const TOKEN_MIN_BYTES: usize = 12;
    let Some((_, rest)) =
        url.split_once("://").filter(|(scheme, _)| scheme.trim().to_ascii_lowercase().starts_with("http"))
    else {
        return false;
    };
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_written_out = |pair: &str| !pair.rsplit('=').next().unwrap_or_default().replace(REFERENCE, "").is_empty();
    query.split('&').any(is_written_out) || path.split('/').skip(1).any(|part| part.len() >= TOKEN_MIN_BYTES)
}

/// Whether a URL has no host.
fn is_path(url: &str) -> bool {
    url.split_once(':').is_some_and(|(_, rest)| rest.starts_with("///"))
}

/// Whether YAML reads the text back as it is, without quotes.
fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(super::is_name_char)
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') => {
                let _ = write!(quoted, "\\u{:04x}", u32::from(c));
            }
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
