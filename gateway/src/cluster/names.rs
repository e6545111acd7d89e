//! The journals of a bucket, by what they hold. A journal's name in the bucket is also that of its lease.

use std::fmt::{self, Display};

/// How many journals a cluster's groups are spread over, and its produced topics. It is part of the stored format.
const CLUSTER_SHARDS: usize = 6;
const SOURCES: &str = "sources/";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Source(String),
    Groups(usize),
    Produced(usize),
    Registry,
}

impl Name {
    /// `None` for a journal that this release does not know.
    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix(SOURCES) {
            Some(source) => Some(Self::Source(source.to_owned())),
            None => Self::own(CLUSTER_SHARDS).find(|name| name.to_string() == text),
        }
    }

    /// The journals that are there whatever the sources.
    pub fn own(shard_count: usize) -> impl Iterator<Item = Self> {
        (0..shard_count).flat_map(|shard| [Self::Groups(shard), Self::Produced(shard)]).chain([Self::Registry])
    }

    /// A single node makes do with one shard, unless a cluster has used its bucket.
    pub fn shard_count(is_clustered: bool, stored: &[Self]) -> usize {
        let is_spread = stored.iter().any(|name| matches!(name, Self::Groups(1..) | Self::Produced(1..)));
        if is_clustered || is_spread { CLUSTER_SHARDS } else { 1 }
    }

    pub fn has_topics(&self) -> bool {
        matches!(self, Self::Source(_) | Self::Produced(_))
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Source(_) => "sources",
            Self::Groups(_) => "groups",
            Self::Produced(_) => "produced",
            Self::Registry => "registry",
        }
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(source) => write!(f, "{SOURCES}{source}"),
            Self::Groups(shard @ 1..) | Self::Produced(shard @ 1..) => write!(f, "{}-{shard}", self.kind()),
            _ => f.write_str(self.kind()),
        }
    }
}
