//! Copies what each partition lacks.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ids::{Epoch, Offset};
use indicatif::ProgressBar;
use tiered_storage::{Block, Copier, Journal, Offsets, Partition};
use wire::client::Fetched;

use super::plan::ImportedTopic;
use crate::cli::broker::Broker;
use crate::cli::progress;
use crate::render::produced::Columns;
use crate::services::source::Imported;

/// At most this much work is lost to a kill.
const COMMIT_INTERVAL: Duration = Duration::from_secs(30);

/// Refuses to join records to an earlier run's that they do not follow.
pub(super) fn check(
    journal: &Journal,
    old: &Broker,
    now: &Imported,
    topics: &[ImportedTopic],
    drops_trimmed: bool,
) -> anyhow::Result<()> {
    let broker = &old.name;
    let is_same = Imported::of(journal).is_none_or(|earlier| earlier.cluster_id == now.cluster_id);
    ensure!(is_same, "{broker} is of another cluster than the one that an earlier run read; import into a new bucket");
    let dropped = journal.topics().into_iter().find(|had| !topics.iter().any(|it| *it.topic.name == **had.name()));
    if let Some(topic) = dropped.filter(|topic| old.topic(topic.name()).is_some()) {
        anyhow::bail!(
            "an earlier run copied {}, which this one would leave behind; pass the same --topic",
            topic.name()
        );
    }
    for ImportedTopic { topic, offsets } in topics {
        let Some(stored) = journal.topic(&topic.name) else { continue };
        for (number, partition) in
            (0..stored.partition_count()).filter_map(|number| Some((number, stored.partition(number)?)))
        {
            let (subject, end) = (format!("partition {number} of {}", topic.name), partition.next_offset());
            let there = offsets.get(number as usize).filter(|there| there.end >= end);
            let there = there.with_context(|| {
                format!("{broker} has less of {subject} than an earlier run copied; import into a new bucket")
            })?;
            ensure!(
                there.start <= end || end == partition.start_offset() || drops_trimmed,
                "{broker} has trimmed {subject} up to offset {}, and an earlier run copied it up to {end}. To keep only \
                 what the broker still has, pass --drop-trimmed",
                there.start
            );
        }
    }
    Ok(())
}

/// Returns how many records each topic has gained.
pub(super) async fn run(copier: &mut Copier, old: &Broker, topics: &[ImportedTopic]) -> anyhow::Result<Vec<usize>> {
    let journal = copier.journal();
    let bar = progress::bar(
        "copying",
        topics.iter().flat_map(|it| &it.offsets).map(|it| it.end.saturating_since(it.start) as u64).sum(),
    );
    let mut copying = Copying { copier, old, bar, committed_at: Instant::now() };
    let mut counts = Vec::new();
    for ImportedTopic { topic, offsets } in topics {
        let mut count = 0;
        for (number, offsets) in (0..).zip(offsets) {
            let partition = journal.topic(&topic.name).and_then(|topic| topic.partition(number));
            let partition = partition.with_context(|| format!("{} has not been created", topic.name))?;
            count += copying.partition((&topic.name, number), partition, offsets.clone()).await?;
        }
        counts.push(count);
    }
    Ok(counts)
}

struct Copying<'a> {
    copier: &'a mut Copier,
    old: &'a Broker,
    bar: ProgressBar,
    committed_at: Instant,
}

impl Copying<'_> {
    async fn partition(
        &mut self,
        (topic, number): (&str, u32),
        partition: Partition,
        all: Range<Offset>,
    ) -> anyhow::Result<usize> {
        if partition.next_offset() < all.start {
            self.copier.restart(&partition, all.start).await?;
        }
        let mut rest = self.copier.begin(partition.clone())?..all.end;
        let mut reached = all.start;
        let mut count = 0;
        let mut next = self.old.read(topic, number, &mut rest).await?;
        while let Some(fetched) = next {
            let storing = async {
                if let Some(block) = block_of(&fetched)? {
                    count += block.batch.num_rows();
                    self.copier.push(block).await?;
                }
                if self.committed_at.elapsed() >= COMMIT_INTERVAL {
                    self.copier.end(fetched.next).await?;
                    self.copier.commit().await?;
                    self.copier.begin(partition.clone())?;
                    self.committed_at = Instant::now();
                }
                anyhow::Ok(())
            };
            (next, ()) = tokio::try_join!(self.old.read(topic, number, &mut rest), storing)?;
            self.bar.inc(fetched.next.saturating_since(reached) as u64);
            reached = fetched.next;
        }
        self.bar.inc(all.end.saturating_since(reached) as u64);
        self.copier.end(all.end).await?;
        Ok(count)
    }
}

fn block_of(fetched: &Fetched) -> anyhow::Result<Option<Block>> {
    let offsets: Vec<_> = fetched.records().map(|(offset, _)| offset).collect();
    let (Some(&first), Some(&last)) = (offsets.first(), offsets.last()) else { return Ok(None) };
    let count = offsets.len();
    let has_append_time = fetched.batches.iter().all(|batch| batch.append_time_ms.is_some());
    let records = fetched.records().map(|(_, record)| record);
    let batch = Columns::of(records, count, (0, fetched.size_bytes()), has_append_time)?.finish(0)?;
    let offsets = if first + count as i64 == last + 1 { Offsets::Dense(first) } else { offsets.into_iter().collect() };
    Ok(Some(Block { batch, offsets, leader_epoch: Epoch::default() }))
}
