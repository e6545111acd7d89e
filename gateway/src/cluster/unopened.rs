//! The journals that this node has failed to open.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::names::Name;

#[derive(Default)]
pub struct Unopened(Mutex<BTreeMap<Name, String>>);

impl Unopened {
    /// Each with the error of its last try.
    pub fn all(&self) -> BTreeMap<Name, String> {
        self.0.lock().clone()
    }

    pub fn error(&self, name: &Name) -> Option<String> {
        self.0.lock().get(name).cloned()
    }

    /// Whether a topic may exist that this node does not know of.
    pub fn may_have_topics(&self) -> bool {
        self.0.lock().keys().any(Name::has_topics)
    }

    pub(super) fn note(&self, name: &Name, error: &tiered_storage::Error) {
        if self.0.lock().insert(name.clone(), error.to_string()).is_none() {
            tracing::error!(journal = name.to_string(), "cannot open the journal, and will retry: {error}");
        }
    }

    pub(super) fn clear(&self, name: &Name) {
        if self.0.lock().remove(name).is_some() {
            tracing::info!(journal = name.to_string(), "the journal is open");
        }
    }
}
