//! The journals that this node has failed to open.

use std::collections::BTreeMap;

use parking_lot::Mutex;

#[derive(Default)]
pub struct Unopened(Mutex<BTreeMap<String, String>>);

impl Unopened {
    /// Each with the error of its last try.
    pub fn all(&self) -> BTreeMap<String, String> {
        self.0.lock().clone()
    }

    pub fn error(&self, journal: &str) -> Option<String> {
        self.0.lock().get(journal).cloned()
    }

    pub fn any(&self, matches: impl Fn(&str) -> bool) -> bool {
        self.0.lock().keys().any(|journal| matches(journal))
    }

    pub(super) fn note(&self, journal: &str, error: &tiered_storage::Error) {
        if self.0.lock().insert(journal.to_owned(), error.to_string()).is_none() {
            tracing::error!(journal, "cannot open the journal, and will retry: {error}");
        }
    }

    pub(super) fn clear(&self, journal: &str) {
        if self.0.lock().remove(journal).is_some() {
            tracing::info!(journal, "the journal is open");
        }
    }
}
