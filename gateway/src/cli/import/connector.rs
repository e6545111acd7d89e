//! A connector's properties, from which each part of the import takes its own, and what there is to say about them.
//!
//! Nothing said here holds a property's value, unless that is one of a fixed set of words or a class's name.

use std::collections::BTreeMap;

use crate::config::quotable;

/// More than a real connector can have, so that a file of another kind is refused quickly and briefly.
pub(super) const MAX_REMARKS: usize = 200;

#[derive(Clone)]
pub(super) struct Property {
    pub name: String,
    pub value: String,
}

impl Property {
    pub fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    /// The entries of a comma-separated list.
    pub fn entries(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|entry| !entry.is_empty())
    }

    /// A Java class's name without its package.
    pub fn class(&self) -> &str {
        self.value.rsplit('.').next().unwrap_or_default()
    }
}

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) struct Connector<'a> {
    pub environment: Environment<'a>,
    /// Those that nothing has taken yet.
    pub properties: BTreeMap<String, String>,
    /// Written for Debezium 1, some of whose defaults differ.
    pub is_version_1: bool,
    /// As `format.connector` names it.
    pub engine: &'static str,
    /// From a config provider's reference to the variable that stands for it.
    pub variables: BTreeMap<String, String>,
    /// Keeps those variables apart from other connectors'.
    pub variable_prefix: String,
    /// A valid value for each variable that takes one of a few words.
    pub stand_ins: BTreeMap<String, String>,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    /// From a reason to the properties that no longer apply for it.
    pub ignored: BTreeMap<&'static str, Vec<String>>,
}

impl<'a> Connector<'a> {
    pub fn new(properties: BTreeMap<String, String>, environment: Environment<'a>) -> Self {
        Self {
            environment,
            properties,
            is_version_1: false,
            engine: "",
            variables: BTreeMap::new(),
            variable_prefix: String::new(),
            stand_ins: BTreeMap::new(),
            errors: Vec::new(),
            warnings: Vec::new(),
            notes: Vec::new(),
            ignored: BTreeMap::new(),
        }
    }

    pub fn is_postgres(&self) -> bool {
        self.engine == "postgres"
    }

    pub fn is_mongodb(&self) -> bool {
        self.engine == "mongodb"
    }

    /// With its references. As in Connect, a value is trimmed, and an empty one is no value.
    pub fn take_template(&mut self, name: &str) -> Option<Property> {
        let value = self.properties.remove(name)?.trim().to_owned();
        (!value.is_empty()).then(|| Property { name: name.to_owned(), value })
    }

    pub fn require_template(&mut self, name: &str) -> Option<Property> {
        self.take_template(name).or_else(|| self.fail(name, "is missing"))
    }

    /// With its references replaced.
    pub fn take(&mut self, name: &str) -> Option<Property> {
        self.take_template(name).and_then(|property| self.resolved(property))
    }

    pub fn require(&mut self, name: &str) -> Option<Property> {
        self.require_template(name).and_then(|property| self.resolved(property))
    }

    /// The names that start with `prefix`.
    pub fn names_under(&self, prefix: &str) -> Vec<String> {
        let names = self.properties.range(prefix.to_owned()..).map(|(name, _)| name);
        names.take_while(|name| name.starts_with(prefix)).cloned().collect()
    }

    /// Takes the settings of something that is refused as a whole, so that they are not each reported too.
    pub fn discard_under(&mut self, prefix: &str) {
        for name in self.names_under(prefix) {
            self.properties.remove(&name);
        }
    }

    pub fn fail<T>(&mut self, name: &str, problem: &str) -> Option<T> {
        if self.errors.len() < MAX_REMARKS {
            self.errors.push(format!("{}: {problem}", shown(name)));
        }
        None
    }

    pub fn unsupported<T>(&mut self, name: &str, detail: &str) -> Option<T> {
        self.fail(name, &format!("would change the events, and is not supported; {detail}"))
    }

    pub fn ignore(&mut self, name: &str, reason: &'static str) {
        self.ignored.entry(reason).or_default().push(shown(name));
    }
}

/// A property's name as it may be printed: a hash's salt is part of it.
pub(super) fn shown(name: &str) -> String {
    match name.to_ascii_lowercase().find("salt").and_then(|at| name.get(..at)) {
        Some(start) => format!("{}salt.<salt>", quotable(start)),
        None => quotable(name),
    }
}
