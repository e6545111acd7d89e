//! One version of the configuration as it is stored, and which of a file and the bucket rules.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// How many earlier states of the file are remembered.
const FILES_MAX: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The file, or the command line, that a node was started with.
    #[default]
    File,
    Apply,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub document: String,
    pub origin: Origin,
    /// In RFC 3339.
    pub applied_at: Option<String>,
    pub applied_by: Option<String>,
    /// The digests of the documents that were taken from a node's file, the latest last.
    files: Vec<String>,
}

fn digest(document: &str) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(document.as_bytes()))
}

impl Record {
    /// The next version. `is_the_file` says that the node's own file has this document, whatever its origin.
    pub fn followed_by(&self, document: &str, origin: Origin, user: Option<&str>, is_the_file: bool) -> Self {
        let mut files = self.files.clone();
        if is_the_file {
            let digest = digest(document);
            files.retain(|earlier| *earlier != digest);
            files.push(digest);
            files.drain(..files.len().saturating_sub(FILES_MAX));
        }
        let applied_at = Some(humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        Self { document: document.to_owned(), origin, applied_at, applied_by: user.map(str::to_owned), files }
    }

    /// Whether this document is the last that was taken from a file, so that whatever was applied since is newer.
    pub fn has_taken(&self, document: &str) -> bool {
        self.files.last() == Some(&digest(document))
    }

    /// In a cluster, a node may start with a file that the others have moved on from.
    pub fn has_ever_taken(&self, document: &str) -> bool {
        self.files.contains(&digest(document))
    }

    pub fn says_as(&self, other: &Self) -> bool {
        self.document == other.document && self.files.last() == other.files.last()
    }
}
