//! Which values of a configuration are secret.
//!
//! Invariant: a value is stored as it was written only if decoding has given it to a type that is not a secret.
//! Decoding marks each value of the tree with the type that took it, and a value with no mark counts as a secret. So a
//! new key cannot be forgotten, and neither a failure nor a type that is decoded indirectly can make one leak.

use std::sync::atomic::{AtomicU8, Ordering};

use change::{Secret, SecretUrl};

/// From the least secret to the most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Secrecy {
    Plain = 1,
    /// Only its password is secret.
    Url,
    Whole,
}

impl Secrecy {
    /// For the name that a newtype gives its deserializer.
    pub fn of_type(name: &str) -> Option<Self> {
        match name {
            Secret::SERDE_NAME => Some(Self::Whole),
            SecretUrl::SERDE_NAME => Some(Self::Url),
            _ => None,
        }
    }
}

/// The most secret of the types that have taken a value. It is atomic only because the tree is shared.
#[derive(Default)]
pub(super) struct SecrecyMark(AtomicU8);

impl SecrecyMark {
    pub fn raise_to(&self, secrecy: Secrecy) {
        self.0.fetch_max(secrecy as u8, Ordering::Relaxed);
    }

    pub fn get(&self) -> Secrecy {
        let mark = self.0.load(Ordering::Relaxed);
        [Secrecy::Plain, Secrecy::Url].into_iter().find(|secrecy| *secrecy as u8 == mark).unwrap_or(Secrecy::Whole)
    }
}

impl Clone for SecrecyMark {
    fn clone(&self) -> Self {
        Self(self.0.load(Ordering::Relaxed).into())
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde::de::DeserializeOwned;

    use super::super::{Document, yaml};
    use super::*;

    /// The document of a source with these keys, once `T` has tried to decode them.
    fn stored<T: DeserializeOwned>(keys: &str) -> Document {
        let root = yaml::parse(&format!("sources: {{s: {{{keys}}}}}"), &|_| Ok("x".to_owned()), None).unwrap();
        let _ = T::deserialize(root.get("sources").unwrap().get("s").unwrap());
        Document::of(&root, &|place, _| place.to_owned())
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct NewConnector {
        region: String,
        port: u16,
        api_keys: Vec<Secret>,
        proxy: Option<SecretUrl>,
    }

    #[test]
    fn a_key_that_no_list_knows_is_withheld_by_its_type() {
        let keys = "region: eu, api_keys: [hunter2, '${KEY}'], proxy: 'socks://ann:hunter3@proxy:1080'";
        let document = stored::<NewConnector>(keys);
        let expected = r#"sources:
  s:
    region: eu
    api_keys:
      - "${withheld:sources.s.api_keys.0}"
      - "${KEY}"
    proxy: "socks://ann:${withheld:sources.s.proxy.password}@proxy:1080"
"#;
        assert_eq!(document.text, expected);
        assert_eq!(Vec::from_iter(document.withheld.values().map(Secret::reveal)), ["hunter2", "hunter3"]);
    }

    #[test]
    fn a_value_whose_type_was_not_seen_is_withheld() {
        #[derive(Deserialize)]
        struct Flattened {
            #[serde(flatten)]
            _inner: NewConnector,
        }
        for document in [
            stored::<NewConnector>("port: none, api_keys: hunter2"),
            stored::<NewConnector>("ignored: hunter2"),
            stored::<Flattened>("api_keys: [hunter2]"),
        ] {
            assert!(!document.text.contains("hunter2"), "{}", document.text);
        }
    }

    #[test]
    fn a_path_has_no_password_but_a_slash_too_many_does_not_show_one() {
        assert!(stored::<NewConnector>("proxy: 'file:///logs/12:00.log'").withheld.is_empty());
        assert!(!stored::<NewConnector>("proxy: 'socks:///ann:hunter2@proxy'").text.contains("hunter2"));
    }
}
