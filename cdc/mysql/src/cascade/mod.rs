//! The foreign keys whose work InnoDB does not log: which tables they join, and how their values are matched.
//!
//! Each table at the child end of such a key is in the row store, with one link for each key: a hash of its values under
//! their collation. A parent's old values give the same link, and so its children.

mod form;
mod graph;
mod weights;

pub(crate) use form::{Form, Link};
pub(crate) use graph::{Edge, Graph, Node, Tables};
pub(crate) use weights::Weights;
