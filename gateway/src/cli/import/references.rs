//! A property's text as a value of the configuration: references to config providers become variables, and any other
//! `${` is escaped.

use super::connector::{Connector, Property, shown};

const MAX_PROVIDED: usize = 1_000;
/// Within other text only these are taken for providers, so that a password with braces in it stays as it is.
const PROVIDERS: [&str; 8] = ["env", "file", "dir", "directory", "secrets", "configmaps", "vault", "secretsmanager"];

/// Whether Connect would have replaced some of this text before the connector saw it.
pub(super) fn has_reference(text: &str) -> bool {
    next_reference(text, true).is_some()
}

/// Text in which nothing is a variable.
pub(super) fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// Splits at the first `${provider:…}`, and leaves out its brackets. A value that is all one `${NAME}` was left for
/// `envsubst`, and counts too.
fn next_reference(text: &str, is_whole: bool) -> Option<(&str, &str, &str)> {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let mut start = 0;
    for piece in text.split_inclusive('}') {
        if let Some((before, inside)) = piece.strip_suffix('}').and_then(|piece| piece.rsplit_once("${")) {
            let is_alone = is_whole && before.is_empty() && piece.len() == text.len();
            let is_reference = match inside.split_once(':') {
                Some((provider, _)) => PROVIDERS.contains(&provider) || (is_alone && is_word(provider)),
                None => is_alone && is_variable(inside) && inside == inside.to_ascii_uppercase(),
            };
            if is_reference {
                return Some((text.get(..start + before.len())?, inside, text.get(start + piece.len()..)?));
            }
        }
        start += piece.len();
    }
    None
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Connector {
    /// `text` is all or part of the property's value. `escape` is applied to whatever is not a reference.
    pub fn template(&mut self, property: &Property, text: &str, escape: fn(&str) -> String) -> String {
        let (mut template, mut rest) = (String::new(), text);
        while let Some((before, reference, after)) = next_reference(rest, rest.len() == text.len()) {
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
        let stem = shown(&property.name).to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let is_taken = self.variables.values().any(|name| *name == stem);
        let name = if is_taken { format!("{stem}_{}", self.variables.len() + 1) } else { stem };
        let property = shown(&property.name);
        self.notes.push(format!("{property} came from a config provider: set the environment variable {name} to it"));
        self.variables.insert(reference.to_owned(), name.clone());
        name
    }
}
