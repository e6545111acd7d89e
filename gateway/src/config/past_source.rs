//! The settings that a removed source had, from the versions of the configuration that the bucket keeps.

use capture::AnyOptions;
use serde::Deserialize;
use tiered_storage::Versions;

use super::{SourceConfig, variables, yaml};

/// How far back a source is looked for.
const VERSIONS_MAX: usize = 1_000;
/// Takes the place of a secret that was written out, which the bucket lacks, or of a variable that is no longer set.
/// No URL escapes any of its characters.
const LOST: &str = "logweirlostvalue";

#[derive(Clone)]
pub struct PastSource {
    pub options: AnyOptions,
    /// False if its password, or another part of its URL, is lost.
    pub can_log_in: bool,
}

#[derive(Deserialize)]
struct Version {
    document: String,
}

impl PastSource {
    /// `None` if no version has the source, or too little is left of its URL to tell its kind.
    pub async fn find(versions: &Versions, name: &str) -> tiered_storage::Result<Option<Self>> {
        let newest = versions.newer::<Version>(0).await?.map_or(0, |(number, _)| number);
        for number in (1..=newest).rev().take(VERSIONS_MAX) {
            let Version { document } = versions.read(number).await?;
            let root = yaml::parse(&document, &variables::look_up, Some(LOST)).ok();
            if let Some(keys) = root.as_ref().and_then(|root| root.get("sources")?.get(name)) {
                return Ok(Self::of(keys, name));
            }
        }
        Ok(None)
    }

    /// The options with which a command reaches the server: the past ones, at the URL of `given` if there is that.
    pub fn reach(past: Option<Self>, given: Option<AnyOptions>) -> Option<AnyOptions> {
        match (past, given) {
            (Some(past), Some(given)) => Some(past.options.with_url_of(&given)),
            (None, Some(given)) => Some(given),
            (past, None) => past.filter(|past| past.can_log_in).map(|past| past.options),
        }
    }

    fn of(keys: &yaml::Node, name: &str) -> Option<Self> {
        let options = SourceConfig::build(keys, name, &std::env::temp_dir()).ok()?.options;
        let is_lost = |key| keys.get(key).and_then(yaml::Node::text).is_some_and(|text| text.contains(LOST));
        Some(Self { options, can_log_in: !is_lost("url") && !is_lost("password") })
    }
}
