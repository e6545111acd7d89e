//! The record in the bucket of who may create each topic.
//!
//! It is one sequence of entries, each created only if absent. So whoever adds an entry has read all before it, and of
//! two that claim a name at once, on any nodes, one sees the other's claim.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use ids::Epoch;
use serde::{Deserialize, Serialize};
use tiered_storage::{Result, Versions};
use uuid::Uuid;

/// An entry repeats all claims after this many others, or after one for every [`CLAIMS_PER_ENTRY`] claims if that is more.
/// That bounds what a node reads when it starts, and adds only a constant to the cost of an entry.
const ENTRIES_MIN: u64 = 64;
const CLAIMS_PER_ENTRY: u64 = 32;
const CONCURRENT_READS: usize = 16;

/// A claim is never withdrawn. It lapses by itself once its topic is gone, or can no longer come to be.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    /// By the writer of this epoch of a source's journal.
    Source { journal: String, epoch: Epoch },
    /// By the first write to a topic that existed at this commit of its journal.
    Clients { journal: String, topic: Uuid, commit: u64 },
    /// For this version of the configuration, which is yet to be stored.
    View { version: u64 },
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The number of the last entry that has all the claims of its time.
    whole: u64,
    claims: Vec<(Claim, Vec<String>)>,
}

pub(super) struct Claims {
    stored: Versions,
    /// Of the last entry that was read.
    number: u64,
    whole: u64,
    by_name: HashMap<String, Claim>,
}

impl Claims {
    pub fn new(stored: Versions) -> Self {
        Self { stored, number: 0, whole: 0, by_name: HashMap::new() }
    }

    pub fn get(&self, name: &str) -> Option<&Claim> {
        self.by_name.get(name)
    }

    pub async fn refresh(&mut self) -> Result<()> {
        let Some((newest, last)) = self.stored.newer::<Entry>(self.number).await? else { return Ok(()) };
        let stored = self.stored.clone();
        let first = last.whole.max(self.number + 1);
        let reads = stream::iter(first..newest).map(|number| stored.read::<Entry>(number));
        let earlier: Vec<_> = reads.buffered(CONCURRENT_READS).try_collect().await?;
        for (number, entry) in (first..).zip(earlier.into_iter().chain([last])) {
            self.apply(number, entry);
        }
        Ok(())
    }

    /// False if another entry came first. `holds` says whether an earlier claim is still worth keeping.
    pub async fn add(&mut self, names: &[&str], claim: &Claim, holds: impl Fn(&str, &Claim) -> bool) -> Result<bool> {
        let number = self.number + 1;
        let mut entry = Entry { whole: self.whole, claims: Vec::new() };
        if number - self.whole > ENTRIES_MIN.max(self.by_name.len() as u64 / CLAIMS_PER_ENTRY) {
            let mut by_claim = HashMap::<_, Vec<_>>::new();
            for (name, claim) in self.by_name.iter().filter(|(name, claim)| holds(name, claim)) {
                by_claim.entry(claim.clone()).or_default().push(name.clone());
            }
            entry = Entry { whole: number, claims: by_claim.into_iter().collect() };
        }
        entry.claims.push((claim.clone(), names.iter().map(|&name| name.to_owned()).collect()));
        let is_added = self.stored.add(number, &entry).await?;
        if is_added {
            self.apply(number, entry);
        }
        Ok(is_added)
    }

    fn apply(&mut self, number: u64, entry: Entry) {
        if entry.whole == number {
            self.by_name.clear();
        }
        self.number = number;
        self.whole = entry.whole;
        for (claim, names) in entry.claims {
            self.by_name.extend(names.into_iter().map(|name| (name, claim.clone())));
        }
    }
}

#[cfg(test)]
mod tests {
    use tiered_storage::{Bucket, BucketOptions, Series};

    use super::*;

    #[tokio::test]
    async fn every_reader_has_the_same_claims_however_far_behind_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let bucket = Bucket::open(folder.path().to_str().unwrap(), BucketOptions::default()).await.unwrap();
        let [mut writer, mut behind, mut new] = [(); 3].map(|()| Claims::new(bucket.versions(Series::TopicNames)));
        for version in 1..=ENTRIES_MIN + 10 {
            let name = format!("topic{version}");
            assert!(writer.add(&[&name], &Claim::View { version }, |name, _| name != "topic2").await.unwrap());
            if version == 3 {
                behind.refresh().await.unwrap();
            }
        }
        assert!(!behind.add(&["late"], &Claim::View { version: 0 }, |_, _| true).await.unwrap());

        for reader in [&mut behind, &mut new] {
            reader.refresh().await.unwrap();
            assert_eq!(reader.by_name, writer.by_name);
        }
        assert_eq!((writer.get("topic1"), writer.get("topic2")), (Some(&Claim::View { version: 1 }), None));
        assert_eq!(writer.by_name.len() as u64, ENTRIES_MIN + 9);
    }
}
