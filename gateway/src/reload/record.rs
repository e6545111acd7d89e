//! One version of the configuration as it is stored, and which of a file and the bucket rules.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tiered_storage::{Bucket, Result, Series, Versions};
use utoipa::ToSchema;

use crate::config::Config;
use crate::views::Floors;

/// How many earlier states of the file are remembered.
const FILES_MAX: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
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
    pub floors: Floors,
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
        let applied_by = user.map(str::to_owned);
        Self { document: document.to_owned(), origin, applied_at, applied_by, floors: self.floors.clone(), files }
    }

    /// Whether this document is the last that was taken from a file, so that whatever was applied since is newer.
    pub fn has_taken(&self, document: &str) -> bool {
        self.files.last() == Some(&digest(document))
    }

    /// Whether a node that starts with this document makes it the next version. `own_files` are its [`NodeFile`]s.
    ///
    /// In a cluster, a file that was taken before is either one that the others have moved on from, or one that was put
    /// back. It was put back if this node has had a later one.
    pub async fn gives_way_to(&self, document: &str, local: &Config, own_files: &Versions) -> Result<bool> {
        if !local.has_live_keys() || self.has_taken(document) {
            return Ok(false);
        }
        let place_of = |wanted: &str| self.files.iter().position(|file| file == wanted);
        let Some(place) = place_of(&digest(document)).filter(|_| local.cluster.is_some()) else { return Ok(true) };
        let last = own_files.newer::<NodeFile>(0).await?;
        Ok(last.is_some_and(|(_, last)| place_of(&last.digest) > Some(place)))
    }

    pub fn says_as(&self, other: &Self) -> bool {
        self.document == other.document && self.files.last() == other.files.last()
    }
}

/// The document that a node of a cluster has had in its file.
#[derive(Serialize, Deserialize)]
pub(super) struct NodeFile {
    digest: String,
}

impl NodeFile {
    pub async fn note(document: &str, local: &Config, bucket: &Bucket) -> Result<()> {
        if local.cluster.is_none() || !local.has_live_keys() || bucket.deployment() == 0 {
            return Ok(());
        }
        let (file, own_files) = (Self { digest: digest(document) }, bucket.versions(Series::NodeFile(local.node_id)));
        match own_files.newer::<Self>(0).await? {
            Some((_, last)) if last.digest == file.digest => Ok(()),
            last => own_files.add(last.map_or(0, |(number, _)| number) + 1, &file).await.map(drop),
        }
    }
}
