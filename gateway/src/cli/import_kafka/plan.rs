//! Which of the old topics are the source's.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{bail, ensure};
use change::Pattern;
use change::state::State;
use events::route::{Router, any_matches};
use ids::Offset;
use tiered_storage::{Bucket, NewTopic};
use wire::client::RemoteTopic;
use wire::is_topic_name;

use crate::cli::broker::Broker;
use crate::config::{Config, SourceConfig};
use crate::reload::Survey;
use crate::services::source::journal_name;

pub(super) struct Plan {
    pub topics: Vec<RemoteTopic>,
    pub key_encoding: String,
    pub warnings: Vec<String>,
}

pub(super) struct ImportedTopic {
    pub topic: RemoteTopic,
    /// Of each partition.
    pub offsets: Vec<Range<Offset>>,
}

impl Plan {
    pub async fn of(source: &SourceConfig, old: &Broker, patterns: &[Pattern]) -> anyhow::Result<Self> {
        let name = &source.options.name;
        let survey = Survey::of(source, &State::new()).await?;
        if let Some((table, _)) =
            survey.tables.iter().find(|(_, topic)| topic.is_none()).filter(|_| patterns.is_empty())
        {
            bail!(
                "the routes give {table} no one topic; name the topics of its rows, as with --topic 'outbox\\.event\\..*'"
            );
        }
        let own: BTreeSet<_> =
            survey.tables.iter().filter_map(|(_, topic)| topic.as_ref()).chain(&survey.notice_topics).collect();
        let signals = source.options.reading.signals.topic.as_ref();
        let candidates = old.topics.iter().filter(|topic| Some(&topic.name) != signals).cloned();
        let (mut topics, others): (Vec<_>, Vec<_>) =
            candidates.partition(|topic| own.contains(&topic.name) || any_matches(patterns, &topic.name));
        ensure!(!topics.is_empty(), "{} has none of the topics of {name}, or hides them from this user", old.name);
        topics.sort_by(|a, b| a.name.cmp(&b.name));

        let prefix = format!("{name}.");
        let left_out = others.iter().filter(|topic| topic.name.starts_with(&prefix));
        let mut warnings: Vec<_> = left_out
            .map(|it| format!("{} is of no captured table and is left out; to copy it, pass --topic", it.name))
            .collect();
        for (table, _) in
            survey.tables.iter().filter(|(_, topic)| topic.as_ref().is_some_and(|it| old.topic(it).is_none()))
        {
            warnings
                .push(format!("{table} has no old topic; if it has rows, run `logweir snapshot {name} {table}` later"));
        }
        if source.routes.columns.has_rules() {
            warnings.push(
                "the copied records are as the connector wrote them; the rules under `columns` act on new ones"
                    .to_owned(),
            );
        }
        let key_encoding = Router::new(name, &source.format, &source.routes)?.key_encoding();
        Ok(Self { topics, key_encoding, warnings })
    }
}

impl ImportedTopic {
    pub fn as_new(&self, key_encoding: &str) -> NewTopic {
        NewTopic {
            name: self.topic.name.clone(),
            partitions: self.topic.partition_count(),
            start_offsets: self.offsets.iter().map(|offsets| offsets.start).collect(),
            attributes: key_encoding.to_owned(),
        }
    }

    pub fn warnings(&self, source: &SourceConfig, broker: &str) -> impl Iterator<Item = String> {
        let (name, had) = (&self.topic.name, self.topic.partition_count());
        let trimmed = self.offsets.iter().any(|offsets| offsets.start > Offset::ZERO).then(|| {
            let source = &source.options.name;
            format!(
                "{broker} has trimmed the start of {name}; for every row, run `logweir snapshot {source} TABLE` later"
            )
        });
        let wanted = source.topic(name).partitions;
        let fewer =
            (wanted > had).then(|| format!("{name} keeps its {had} partitions, although the file gives it {wanted}"));
        trimmed.into_iter().chain(fewer)
    }
}

pub(super) async fn check_owners(
    config: &Config,
    bucket: &Bucket,
    source: &str,
    topics: &[ImportedTopic],
) -> anyhow::Result<()> {
    let mut names = topics.iter().map(|it| &it.topic.name);
    if let Some(name) = names.clone().find(|name| config.views.iter().any(|view| view.name == **name)) {
        bail!("{name} is the name of a view; rename that, or narrow --topic");
    }
    for other in bucket.journals().await?.into_iter().filter(|journal| *journal != journal_name(source)) {
        let journal = bucket.follow_journal(&other, config.storage.journal_options()).await?.journal();
        if let Some(name) = names.clone().find(|name| journal.topic(name).is_some()) {
            bail!("the bucket already has a topic {name} that is not of {source}; delete that, or narrow --topic");
        }
    }
    ensure!(names.all(|name| is_topic_name(name)), "the old broker gives a topic a name that Kafka does not allow");
    Ok(())
}
