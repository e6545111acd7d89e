//! Where objects live, relative to the bucket's root.

use ids::{Epoch, NodeId};
use object_store::path::Path;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use uuid::Uuid;

use crate::block::Extent;
use crate::{Error, Result};

pub(crate) const MARKER: &str = "logweir.bucket";
pub(crate) const JOURNALS: &str = "journals";
pub(crate) const TOPICS: &str = "topics";
pub(crate) const LOCK: &str = "logweir.lock";
const CONFIGURATION: &str = "config";
const IDENTITY: &str = "identity";
const DEPLOYMENT: &str = "deployment";
const TOPIC_NAMES: &str = "names";
const VIEW_LAYOUTS: &str = "layouts";
const NODES: &str = "nodes";
const TAKEOVERS: &str = "takeovers";
const ADMINISTERED: &str = "admin";
/// The folders that hold a [`Series`].
pub(crate) const SERIES_FOLDERS: [&str; 8] =
    [CONFIGURATION, ADMINISTERED, IDENTITY, DEPLOYMENT, TOPIC_NAMES, VIEW_LAYOUTS, NODES, TAKEOVERS];

/// A record that is kept as numbered versions.
#[derive(Debug, Clone, Copy)]
pub enum Series {
    Configuration,
    /// What Kafka's admin clients have set.
    Administered,
    /// The bucket's id and secret. It has one version.
    Identity,
    /// The node or the cluster that the bucket belongs to.
    Deployment,
    /// Who may create each topic.
    TopicNames,
    /// The partitions of the views over many shards.
    ViewLayouts,

    /// The configuration file that a node of a cluster last had.
    NodeFile(NodeId),
    /// Empty versions, each of which says that some journal has a new writer.
    Takeovers,
}

pub(crate) const VERSION_EXTENSION: &str = "version";

/// What file systems allow in one name.
const NAME_MAX_BYTES: usize = 255;
/// Everything but the characters of a Kafka topic's name.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');

fn escape(name: &str) -> String {
    match name {
        "." | ".." => name.replace('.', "%2E"),
        _ => utf8_percent_encode(name, ESCAPED).to_string(),
    }
}

fn folder(parent: &str, name: &str, escaped: &str) -> Result<Path> {
    if escaped.is_empty() || escaped.len() > NAME_MAX_BYTES {
        return Err(Error::refused(format!("the name {name:?} must have 1 to {NAME_MAX_BYTES} bytes once escaped")));
    }
    Path::parse(format!("{parent}/{escaped}")).map_err(Error::refused)
}

pub(crate) fn partition_folder(topic: &str, partition: usize) -> Result<Path> {
    Ok(folder(TOPICS, topic, &escape(topic))?.join(format!("partition={partition}")))
}

/// The name of the journal in a folder under [`JOURNALS`].
pub(crate) fn journal_name(folder: &Path) -> Option<String> {
    Some(percent_decode_str(&folder.filename()?.replace('=', "/")).decode_utf8().ok()?.into_owned())
}

/// What a Parquet file's name says about who made it: `<first offset>-<last offset>-<topic id>-<epoch>-<random>`.
pub(crate) struct FileName {
    pub topic_id: Uuid,
    pub epoch: Epoch,
}

impl FileName {
    /// With a `random` number, no two files get the same name, so a late put or delete cannot touch another file.
    pub fn unique(&self, extent: &Extent, random: u32) -> String {
        let topic = self.topic_id.simple();
        format!("{:020}-{:020}-{topic}-{}-{random:08x}.parquet", extent.first, extent.end - 1, self.epoch)
    }

    /// `None` for a file that no journal made.
    pub fn parse(name: &str) -> Option<Self> {
        let [_, _, topic, epoch, random] = name.strip_suffix(".parquet")?.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        u32::from_str_radix(random, 16).ok()?;
        Some(Self { topic_id: topic.parse().ok()?, epoch: Epoch(epoch.parse().ok()?) })
    }
}

/// A folder of objects named by number.
#[derive(Debug, Clone)]
pub(crate) struct Numbered {
    pub folder: Path,
    extension: &'static str,
}

impl Numbered {
    pub fn versions(series: Series) -> Self {
        let folder = match series {
            Series::Configuration => Path::from(CONFIGURATION),
            Series::Identity => Path::from(IDENTITY),
            Series::Administered => Path::from(ADMINISTERED),
            Series::Deployment => Path::from(DEPLOYMENT),
            Series::TopicNames => Path::from(TOPIC_NAMES),
            Series::ViewLayouts => Path::from(VIEW_LAYOUTS),
            Series::Takeovers => Path::from(TAKEOVERS),
            Series::NodeFile(node) => Path::from(NODES).join(node.to_string()),
        };
        Self { folder, extension: VERSION_EXTENSION }
    }

    pub fn path(&self, number: u64) -> Path {
        self.folder.clone().join(format!("{number:020}.{}", self.extension))
    }

    /// `None` for an object that is not ours.
    pub fn number(&self, path: &Path) -> Option<u64> {
        let number = path.filename()?.split_once('.')?.0.parse().ok()?;
        (self.path(number) == *path).then_some(number)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct JournalPaths {
    pub name: String,
    pub commits: Numbered,
    pub snapshots: Numbered,
}

impl JournalPaths {
    /// A journal is one folder, so that one listing finds them all: `sources/shop` is in `journals/sources=shop`.
    pub fn new(name: &str) -> Result<Self> {
        let root = folder(JOURNALS, name, &name.split('/').map(escape).collect::<Vec<_>>().join("="))?;
        Ok(Self {
            name: name.to_owned(),
            commits: Numbered { folder: root.clone().join("commits"), extension: "commit" },
            snapshots: Numbered { folder: root.join("index"), extension: "index" },
        })
    }
}
