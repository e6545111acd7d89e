//! A property's text as a value of the configuration: references to config providers become variables, and any other
//! `${` is escaped.

use super::connector::{Connector, Property, shown};

const MAX_PROVIDED: usize = 1_000;
/// Within other text only these are taken for providers, so that a password with braces in it stays as it is.
const PROVIDERS: [&str; 8] = ["env", "file", "dir", "directory", "secrets", "configmaps", "vault", "secretsmanager"];
/// A login can have any character, and a replacement names its groups in braces.
const WITH_OWN_BRACES: [&str; 3] = ["password", "user", "replacement"];

impl Property {
    /// Whether Connect, or `envsubst` before it, would have replaced some of its value.
    pub fn has_reference(&self) -> bool {
        self.next_reference(&self.value).is_some()
    }

    /// Splits `text`, which is all or part of the value, at the first reference, and leaves out its brackets.
    fn next_reference<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str, &'a str)> {
        let has_own_braces = WITH_OWN_BRACES.iter().any(|word| self.name.ends_with(word));
        let is_capitals = |name: &str| is_variable(name) && name == name.to_ascii_uppercase();
        if let Some(name) =
            text.strip_prefix('$').filter(|name| is_capitals(name) && (name.contains('_') || !has_own_braces))
        {
            return Some(("", name, ""));
        }
        let mut start = 0;
        for piece in text.split_inclusive('}') {
            if let Some((before, inside)) = piece.strip_suffix('}').and_then(|piece| piece.rsplit_once("${")) {
                let is_alone = before.is_empty() && piece.len() == self.value.len();
                let is_reference = match inside.split_once(':') {
                    Some((provider, _)) => {
                        PROVIDERS.contains(&provider) || is_variable(provider) && (is_alone || !has_own_braces)
                    }
                    None if has_own_braces => is_capitals(inside) && (is_alone || inside.contains('_')),
                    None => is_variable(inside),
                };
                if is_reference {
                    return Some((text.get(..start + before.len())?, inside, text.get(start + piece.len()..)?));
                }
            }
            start += piece.len();
        }
        None
    }
}

/// Text in which nothing is a variable.
pub(super) fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Connector<'_> {
    /// With its references replaced, for a value that decides the shape of the output.
    pub fn resolved(&mut self, property: Property) -> Option<Property> {
        let (value, unset) = self.substitute(&property);
        if let Some(name) = unset {
            return self
                .fail(&property.name, &format!("the import needs this value; set the environment variable {name}"));
        }
        if property.has_reference() {
            self.notes.push(format!("{}: its variable is replaced by today's value", shown(&property.name)));
        }
        Some(Property { value: value.trim().to_owned(), ..property }).filter(|property| !property.value.is_empty())
    }

    /// The value as far as the environment has its variables, and the first that it lacks.
    pub fn substitute(&mut self, property: &Property) -> (String, Option<String>) {
        let (mut value, mut rest) = (String::new(), property.value.as_str());
        while let Some((before, reference, after)) = property.next_reference(rest) {
            let variable = self.variable(property, reference);
            let (name, default) = variable.split_once(":-").map_or((&*variable, None), |(name, it)| (name, Some(it)));
            match (self.environment)(name).filter(|found| !found.is_empty()).or(default.map(str::to_owned)) {
                Some(found) => value.extend([before, &found]),
                None => return (value, Some(name.to_owned())),
            }
            rest = after;
        }
        (value + rest, None)
    }

    /// `text` is all or part of the property's value. `escape` is applied to whatever is not a reference.
    pub fn template(&mut self, property: &Property, text: &str, escape: fn(&str) -> String) -> String {
        let (mut template, mut rest) = (String::new(), text);
        while let Some((before, reference, after)) = property.next_reference(rest) {
            template.push_str(&escape(before));
            if template.ends_with('$') {
                self.fail::<()>(&property.name, "has `$` just before a reference; put the `$` in the referenced value");
            }
            template.push_str(&format!("${{{}}}", self.variable(property, reference)));
            rest = after;
        }
        template + &escape(rest)
    }

    fn variable(&mut self, property: &Property, reference: &str) -> String {
        let (provider, key) = reference.split_once(':').unwrap_or(("env", reference));
        let key = key.trim_start_matches(':');
        if provider == "env" && is_variable(key.split_once(":-").map_or(key, |(name, _)| name)) {
            return key.to_owned();
        }
        if key.starts_with('-') && is_variable(provider) {
            return reference.to_owned();
        }
        if let Some(name) = self.variables.get(reference) {
            return name.clone();
        }
        if self.variables.len() >= MAX_PROVIDED {
            let problem = format!("the connector has more than {MAX_PROVIDED} references to config providers");
            return self.fail(&property.name, &problem).unwrap_or_default();
        }
        // Named after the property, since a provider's own key, such as `user`, may be set for another purpose.
        let stem = format!("{}{}", self.variable_prefix, shown(&property.name))
            .to_ascii_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let is_taken = self.variables.values().any(|name| *name == stem);
        let name = if is_taken { format!("{stem}_{}", self.variables.len() + 1) } else { stem };
        let property = shown(&property.name);
        self.notes.push(format!("{property} came from a config provider: set the environment variable {name} to it"));
        self.variables.insert(reference.to_owned(), name.clone());
        name
    }
}
