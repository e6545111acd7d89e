//! Whose a slot and a publication are.
//!
//! Invariant: a source drops, moves or reads a slot only if its journal says that it created or adopted that slot, and
//! the slot is not past the journal's position. Only this journal tells the slot its positions, so one that is further
//! on has another reader, such as the deployment of whose bucket this is a copy. Names are committed before anything is
//! created under them, so a crash leaves nothing that the journal does not know.

mod check;
mod holder;
mod identities;
mod marks;
mod owned_objects;
mod plan;
mod remains;
mod teardown;
#[cfg(test)]
mod tests;

use capture::{Problem, SourceError, shell_word};
pub(crate) use check::check_ownership;
pub(super) use holder::take_over;
pub(super) use identities::FullIdentities;
pub(super) use marks::{claim_publications, create_publications};
pub(super) use owned_objects::{OwnedObjects, SlotOrigin, SlotOwnership, as_stored};
pub(super) use plan::Plan;
pub(crate) use remains::{show_remains, watch_remains};
pub(super) use teardown::{release, tear_down};

use crate::Options;

/// `way_out` is tried first. A new snapshot is always another.
fn refusal(options: &Options, cause: String, way_out: &str) -> SourceError {
    let source = shell_word(&options.source.name);
    let remedy = format!("{way_out}. `logweir source resnapshot {source}` starts from a new snapshot, under new names");
    SourceError::Refused(Problem::new(cause, remedy))
}
