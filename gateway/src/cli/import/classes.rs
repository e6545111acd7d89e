//! What the import can do with a property, and how a value is carried over.

use change::Pattern;
use serde_json::{Map, Value};

use super::connector::{Connector, MAX_REMARKS, Property, shown};
use super::references::literal;
use crate::config::{nearest, quotable};

pub(super) type Table = [(&'static str, Class)];
/// From Debezium's word to ours. Ours is empty where it is the default.
pub(super) type Words = [(&'static str, &'static str)];

#[derive(Clone, Copy)]
pub(super) enum Class {
    /// Carried over to this key, whose path is written with dots.
    Carried(&'static str, Kind),
    /// Carried over together with other properties, by code that takes it before the table is applied.
    Combined,
    /// An older name of this property.
    Renamed(&'static str),
    /// No longer applies, for this reason.
    Obsolete(&'static str),
    /// Would change the events, and is refused unless it has one of these values: the default, and any like it.
    Unsupported(&'static [&'static str]),
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    /// Text that means something when it is empty.
    Prefix,
    /// A regular expression's replacement, whose `${name}` is a group.
    Replacement,
    /// With our default, which is left out.
    Flag(bool),
    Choice(&'static Words),
    List,
    Regex,
    /// Regular expressions with commas between them.
    Patterns,
}

/// Sets the key at a dotted path.
pub(super) fn set(map: &mut Map<String, Value>, path: &str, value: impl Into<Value>) {
    match path.split_once('.') {
        None => drop(map.insert(path.to_owned(), value.into())),
        Some((key, rest)) => {
            if let Value::Object(inner) = map.entry(key).or_insert_with(|| Map::new().into()) {
                set(inner, rest, value);
            }
        }
    }
}

/// A slip in a property whose name has one of these could show what was meant to be hidden.
const HIDING_WORDS: [&str; 15] = [
    "column",
    "include",
    "exclude",
    "whitelist",
    "blacklist",
    "mask",
    "hash",
    "truncate",
    "transform",
    "predicate",
    "negate",
    "skip",
    "fields",
    "select",
    "ssl",
];

pub(super) fn may_hide(name: &str) -> bool {
    HIDING_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word))
}

impl Connector<'_> {
    /// For a property under `prefix` that is not in `table`. Debezium passes over it, and so does the import, unless it
    /// may be a slip in one that hides data.
    pub fn note_unknown(&mut self, prefix: &str, name: &str, table: &Table) {
        if self.errors.len().max(self.notes.len()) >= MAX_REMARKS {
            self.fail::<()>(name, "is one of too many unknown properties; this may be no connector");
            return;
        }
        let own = name.strip_prefix(prefix).unwrap_or(name);
        let meant = nearest(own, table.iter().map(|(name, _)| *name));

        let question = meant.map(|meant| format!("; did you mean `{}{meant}`?", shown(prefix)));
        let is_comment =
            own.starts_with(['#', '/']) || own.trim_start_matches('_').to_ascii_lowercase().starts_with("comment");
        if is_comment {
            self.notes.push(format!("{} is taken for a comment", shown(name)));
        } else if may_hide(own) || meant.is_some_and(may_hide) {
            let advice =
                question.unwrap_or_else(|| "; it may be meant to hide something: correct it, or remove it".into());
            self.fail::<()>(name, &format!("unknown property{advice}"));
        } else {
            self.notes.push(format!("{} is unknown, and is left out{}", shown(name), question.unwrap_or_default()));
        }
    }

    /// The same for whatever is still left under `prefix`.
    pub fn note_rest(&mut self, prefix: &str, table: &Table) {
        for name in self.names_under(prefix) {
            self.properties.remove(&name);
            self.note_unknown(prefix, &name, table);
        }
    }

    pub fn rename_old_properties(&mut self, table: &Table) {
        for (old, class) in table {
            let Class::Renamed(new) = class else { continue };
            let Some(property) = self.take_template(old) else { continue };
            if self.properties.get(*new).is_some_and(|value| !value.trim().is_empty()) {
                self.ignore(old, "its newer name is given too");
            } else {
                self.properties.insert((*new).to_owned(), property.value);
            }
        }
    }

    /// Takes every property of `table` that is left under `prefix`.
    pub fn apply(&mut self, prefix: &str, table: &Table, output: &mut Map<String, Value>) {
        for (suffix, class) in table {
            let name = format!("{prefix}{suffix}");
            let is_given = self.properties.contains_key(&name);
            let taken =
                if matches!(class, Class::Unsupported(_)) { self.take(&name) } else { self.take_template(&name) };
            match (taken, *class) {
                (None, Class::Carried(key, Kind::Prefix)) if is_given => set(output, key, ""),
                (None, _) => {}
                (Some(property), Class::Carried(key, kind)) => {
                    if let Some(value) = self.convert(&property, kind) {
                        set(output, key, value);
                    }
                }
                (Some(_), Class::Obsolete(reason)) => self.ignore(&name, reason),
                (Some(_), Class::Combined | Class::Renamed(_)) => self.ignore(&name, "it had no effect here"),
                (Some(property), Class::Unsupported(same)) if same.iter().any(|value| property.is(value)) => {}
                (Some(_), Class::Unsupported([])) => drop(self.unsupported::<()>(&name, "remove it to go without")),
                (Some(_), Class::Unsupported([default, ..])) => {
                    self.unsupported::<()>(&name, &format!("logweir behaves as with `{default}`"));
                }
            }
        }
    }

    /// `None` if the value is our default, or wrong.
    pub fn convert(&mut self, property: &Property, kind: Kind) -> Option<Value> {
        let text = property.value.as_str();
        match kind {
            Kind::Replacement if !property.has_reference() => Some(literal(text).into()),
            Kind::Text | Kind::Prefix | Kind::Replacement => Some(self.template(property, text, literal).into()),
            Kind::Flag(_) if property.has_reference() => {
                let template = self.template(property, text, literal);
                let name = template.trim_matches(['$', '{', '}']).split(':').next().unwrap_or_default();
                self.stand_ins.insert(name.to_owned(), "true".to_owned());
                Some(template.into())
            }
            Kind::Flag(default) => self.flag(property).filter(|flag| *flag != default).map(Value::from),
            Kind::Choice(words) if property.has_reference() => self.variable_choice(property, words),
            Kind::Choice(words) => self.choice(property, words).filter(|word| !word.is_empty()).map(Value::from),
            Kind::List => Some(property.entries().map(|entry| self.template(property, entry, literal)).collect()),
            Kind::Regex => self.regex(property, text),
            Kind::Patterns => {
                if property.has_reference() {
                    let advice = "a variable holds one regular expression, so join several with `|`, not with commas";
                    self.notes.push(format!("{}: {advice}", shown(&property.name)));
                }
                split_patterns(text).iter().map(|pattern| self.regex(property, pattern)).collect()
            }
        }
    }

    pub fn flag(&mut self, property: &Property) -> Option<bool> {
        self.choice(property, &[("true", "true"), ("false", "")]).map(|word| !word.is_empty())
    }

    pub fn take_flag(&mut self, name: &str) -> Option<bool> {
        self.take(name).and_then(|property| self.flag(&property))
    }

    pub fn choice(&mut self, property: &Property, words: &'static Words) -> Option<&'static str> {
        if let Some((_, ours)) = words.iter().find(|(theirs, _)| property.is(theirs)) {
            return Some(ours);
        }

        let theirs: Vec<_> = words.iter().map(|(theirs, _)| *theirs).collect();
        let advice = match nearest(&property.value, theirs.iter().copied()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("logweir takes {}", theirs.join(", ")),
        };
        self.fail(&property.name, &format!("`{}` is not supported; {advice}", quotable(&property.value)))
    }

    pub fn number(&mut self, property: &Property) -> Option<i64> {
        property.value.parse().ok().or_else(|| self.fail(&property.name, "expected a whole number"))
    }

    pub fn regex(&mut self, property: &Property, text: &str) -> Option<Value> {
        if !property.has_reference() && Pattern::try_from(text.to_owned()).is_err() {
            return self.fail(&property.name, &format!("`{}` is not a regular expression", quotable(text)));
        }
        Some(self.template(property, text, literal).into())
    }

    /// A mode that is a variable. If it is not set yet it stays one, and then takes our words.
    fn variable_choice(&mut self, property: &Property, words: &'static Words) -> Option<Value> {
        let ours: Vec<_> = words.iter().map(|(_, ours)| *ours).filter(|word| !word.is_empty()).collect();
        match (self.substitute(property).1, ours.first()) {
            (Some(variable), Some(first)) => {
                let changed = words.iter().filter(|(theirs, ours)| theirs != ours);
                let changed = changed.map(|(theirs, ours)| {
                    format!("`{}` for `{theirs}`", if ours.is_empty() { "nothing" } else { ours })
                });
                let changed = changed.collect::<Vec<_>>().join(", ");
                self.warnings
                    .extend((!changed.is_empty()).then(|| format!("{variable} takes logweir's words now: {changed}")));
                self.stand_ins.insert(variable, (*first).to_owned());
                Some(self.template(property, &property.value, literal).into())
            }
            _ => {
                let property = self.resolved(property.clone())?;
                self.choice(&property, words).filter(|word| !word.is_empty()).map(Value::from)
            }
        }
    }
}

/// As Debezium splits its lists: at every comma that no backslash escapes.
fn split_patterns(text: &str) -> Vec<String> {
    let mut is_escaped = false;
    let is_separator = |c: char| {
        let was_escaped = is_escaped;
        is_escaped = c == '\\' && !was_escaped;
        c == ',' && !was_escaped
    };
    text.split(is_separator).map(|entry| entry.trim().replace("\\,", ",")).filter(|entry| !entry.is_empty()).collect()
}
