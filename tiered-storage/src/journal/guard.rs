//! Who may change a journal's partitions in this process. That passes from the replica to a writer and back.

use std::sync::Arc;

use super::{Shared, Term};
use crate::index::Index;
use crate::{Error, Result};

/// It ends when its writer is dropped, having stopped.
/// It keeps a second writer of the journal out of this process, where a folder's lock would not.
pub(super) struct WriterGuard {
    shared: Arc<Shared>,
    follows_afterwards: bool,
}

impl WriterGuard {
    pub fn take(shared: &Arc<Shared>, follows_afterwards: bool) -> Result<Self> {
        let name = &shared.paths.name;
        if !shared.bucket.inner.writing.lock().insert(name.clone()) {
            return Err(Error::refused(format!("{name} already has a writer in this process")));
        }
        Ok(Self { shared: Arc::clone(shared), follows_afterwards })
    }

    /// Gives the partitions to the writer whose seal is the last commit of `index`.
    pub fn begin(&self, term: &Arc<Term>, index: Index) -> Result<()> {
        let shared = &self.shared;
        let mut replica = shared.replica.lock();
        if shared.index.read().number > index.number {
            return Err(Error::Fenced { journal: shared.paths.name.clone() });
        }
        replica.replace(shared, index)?;
        *shared.retention.write() = Arc::clone(&term.options.retention);
        *shared.term.write() = Some(Arc::clone(term));
        Ok(())
    }
}

impl Drop for WriterGuard {
    fn drop(&mut self) {
        let shared = &self.shared;
        let mut replica = shared.replica.lock();
        if self.follows_afterwards && shared.term.write().take().is_some() {
            replica.resume(shared);
            shared.note_history(None, None);
        }
        shared.bucket.inner.writing.lock().remove(&shared.paths.name);
    }
}
