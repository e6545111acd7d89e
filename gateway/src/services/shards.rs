//! The journals of a service whose work is spread over several, so that the nodes of a cluster share it.

/// How many journals a cluster spreads the work over. It is part of the stored format.
const CLUSTER_SHARDS: usize = 6;

/// The journals `<kind>`, `<kind>-1`, `<kind>-2` and so on. There is at least one.
pub struct ShardNames(Vec<String>);

pub fn journal_name(kind: &str, shard: usize) -> String {
    if shard == 0 { kind.to_owned() } else { format!("{kind}-{shard}") }
}

impl ShardNames {
    /// A single node makes do with one shard, unless `stored` shows that a cluster has used its bucket.
    pub fn new(kind: &str, is_clustered: bool, stored: &[String]) -> Self {
        let mut names: Vec<_> = (0..CLUSTER_SHARDS).map(|shard| journal_name(kind, shard)).collect();
        let is_spread = names.iter().skip(1).any(|name| stored.contains(name));
        if !is_clustered && !is_spread {
            names.truncate(1);
        }
        Self(names)
    }

    pub fn all(&self) -> &[String] {
        &self.0
    }

    pub fn shard_of(&self, journal: &str) -> Option<usize> {
        self.0.iter().position(|name| name == journal)
    }
}
