//! Which node may read a source whose log is on one machine. Another node may have files of the same names, so it never
//! reads in that one's place.

use std::sync::Arc;

use capture::Problem;
use ids::NodeId;

use crate::config::{Config, SourceConfig};
use crate::services::source::Role;

/// The node that reads a source, if this one must not. Fails if a cluster is not told which that is.
pub fn other_reader(source: &SourceConfig, config: &Config) -> Result<Option<NodeId>, Problem> {
    if config.cluster.is_none() || !source.options.kind().is_pinned {
        return Ok(None);
    }
    let unnamed = || {
        let remedy = format!("give it the id of the node that has its log, as in `node: {}`", config.node_id);
        Problem::new("only one node of a cluster can read it, and none is named", remedy)
    };
    let node = source.node.ok_or_else(unnamed)?;
    Ok((node != config.node_id).then_some(node))
}

/// The warning of a check that is left out.
pub fn not_checked_here(node: NodeId) -> Problem {
    Problem::new(format!("it is pinned to node {node}, so its log is not checked here"), "run `logweir check` there")
}

pub(super) fn role_of(source: SourceConfig, config: &Config) -> Role {
    match other_reader(&source, config) {
        Ok(None) => Role::Capture(Arc::new(source)),
        Ok(Some(node)) => Role::Standby { config: Arc::new(source), node },
        // A version that a single node stored, before a cluster took its bucket over.
        Err(problem) => Role::Blocked(problem),
    }
}
