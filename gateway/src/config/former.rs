//! The settings that a removed source had, from the versions of the configuration that the bucket keeps.

use capture::{DatabaseUrl, Secret, SourceOptions};
use serde::Deserialize;
use tiered_storage::Versions;

use super::{SourceKeys, variables, yaml};

/// How far back a source is looked for.
const VERSIONS_MAX: usize = 1_000;
/// Takes the place of a secret that was written out, which the bucket lacks, or of a variable that is no longer set.
const LOST: &str = "logweir-lost-value";

#[derive(Clone)]
pub struct Former {
    pub options: SourceOptions,
    /// False if its password is lost.
    pub can_log_in: bool,
}

#[derive(Deserialize)]
struct Version {
    document: String,
}

impl Former {
    /// `None` if no version has the source, or its URL is lost.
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

    /// The options with which a command reaches the server: the former ones, at `url` if that is given.
    pub fn reach(former: Option<Self>, name: &str, url: Option<DatabaseUrl>) -> Option<SourceOptions> {
        match (former, url) {
            (Some(Self { options, .. }), Some(url)) => Some(SourceOptions { url, ..options }),
            (None, Some(url)) => Some(SourceOptions::new(name.to_owned(), url)),
            (former, None) => former.filter(|former| former.can_log_in).map(|former| former.options),
        }
    }

    fn of(keys: &yaml::Node, name: &str) -> Option<Self> {
        let mut options = SourceKeys::deserialize(keys).ok()?.build(name, &std::env::temp_dir()).ok()?.options;
        let url = &mut options.url;
        let can_log_in = !url.password.reveal().contains(LOST);
        if !can_log_in {
            url.password = Secret::default();
        }
        let hosts = url.hosts.iter().map(|host| &host.name);
        let is_whole = hosts.chain([&url.user]).chain(&url.database).all(|part| !part.contains(LOST));
        is_whole.then_some(Self { options, can_log_in })
    }
}
