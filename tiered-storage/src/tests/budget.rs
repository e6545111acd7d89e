//! The memory that the tails of one node share.

use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use ids::Offset;

use super::faulty::{Fault, Faulty};
use super::rig::{Process, Rig, TOPIC, append, batch, dense, eventually};
use crate::block::memory_bytes;
use crate::bucket::budget::{IDLE_TAIL_BYTES, TAIL_MAX_AGE, TAIL_MIN_BYTES};
use crate::{Append, Bucket};

const BUDGET_BYTES: u64 = 4 << 20;
/// About 60 KiB.
const ROWS_PER_APPEND: u64 = 1000;

/// One process with many journals.
struct Host {
    rig: Rig,
    store: Arc<Faulty>,
    bucket: Bucket,
}

impl Host {
    async fn new() -> Self {
        let mut rig = Rig::new();
        rig.bucket.tail_budget_bytes = BUDGET_BYTES;
        rig.journal.tail_max_bytes = BUDGET_BYTES / 2;
        let store = rig.connect();
        let bucket = rig.bucket_on(&store).await.unwrap();
        Self { rig, store, bucket }
    }

    async fn journal(&self, name: &str) -> Process {
        let writer = self.bucket.open_journal(name, self.rig.journal.clone()).await.unwrap();
        let mut process = Process { writer, store: Arc::clone(&self.store) };
        process.create(TOPIC, 1).await;
        process
    }
}

fn next_rows(process: &Process) -> Append {
    let first = process.partition().next_offset().0 as u64;
    append(first..first + ROWS_PER_APPEND)
}

async fn write(process: &mut Process, appends: u64) {
    for _ in 0..appends {
        process.writer.append(next_rows(process)).await.unwrap();
    }
}

/// Appends until the journal would wait for a commit, and returns the size of its tail.
fn fill(process: &mut Process) -> u64 {
    while process.writer.append(next_rows(process)).now_or_never().is_some() {}
    tail_bytes(process)
}

fn tail_bytes(process: &Process) -> u64 {
    process.writer.journal().status().tail_bytes
}

#[tokio::test]
async fn one_busy_journal_has_its_whole_tail_and_many_keep_to_the_budget() {
    let host = Host::new().await;
    let mut journals = vec![host.journal("alone").await];
    assert!(fill(&mut journals[0]) > BUDGET_BYTES / 2 * 9 / 10);
    journals[0].commit().await;

    for number in 0..7 {
        journals.push(host.journal(&format!("busy-{number}")).await);
    }
    for _ in 0..20 {
        for journal in &mut journals {
            write(journal, 1).await;
            assert!(host.bucket.usage().tail_bytes <= BUDGET_BYTES + TAIL_MIN_BYTES);
        }
    }
    assert!(host.bucket.usage().tail_bytes > BUDGET_BYTES / 2);
    assert_eq!(host.bucket.usage().tail_bytes, journals.iter().map(tail_bytes).sum::<u64>());
    assert_eq!(journals[7].served().await, dense(0..20 * ROWS_PER_APPEND));
}

#[tokio::test]
async fn journals_whose_commits_fail_or_that_wait_behind_a_decision_or_hold_a_huge_row_stop_no_other() {
    let host = Host::new().await;
    let mut stalled = Vec::new();
    for number in 0..8 {
        stalled.push(host.journal(&format!("stalled-{number}")).await);
    }
    let mut healthy = host.journal("healthy").await;
    host.store.set(Fault::RefusesPutsTo("stalled-"));
    let huge = batch(0..100_000);
    assert!(memory_bytes(&huge) > BUDGET_BYTES);
    stalled[0].writer.append(Append { batches: vec![(TOPIC.into(), 0, huge)], ..Append::default() }).await.unwrap();
    stalled[1].writer.append(Append { decision: true, ..append(0..1) }).await.unwrap();

    let sizes: Vec<_> = stalled[1..].iter_mut().map(fill).collect();
    assert!(sizes[1] > 2 * TAIL_MIN_BYTES, "the huge row counts as one full tail: {sizes:?}");
    assert!(sizes.iter().all(|size| *size > TAIL_MIN_BYTES / 2), "{sizes:?}");
    assert!(sizes.iter().sum::<u64>() <= BUDGET_BYTES / 2 + 7 * TAIL_MIN_BYTES, "{sizes:?}");
    write(&mut healthy, 20).await;
    healthy.commit().await;
    assert_eq!(healthy.served().await, dense(0..20 * ROWS_PER_APPEND));

    host.store.set(Fault::None);
    for journal in &stalled {
        journal.commit().await;
    }
    let usage = host.bucket.usage();
    assert!(usage.tail_uncommitted_bytes == 0 && usage.tail_bytes <= BUDGET_BYTES, "{usage:?}");
}

#[tokio::test]
async fn a_quiet_journal_is_served_from_memory_while_busy_ones_fill_the_budget() {
    let host = Host::new().await;
    let mut quiet = host.journal("quiet").await;
    write(&mut quiet, 2).await;
    quiet.commit().await;
    let mut busy = Vec::new();
    for number in 0..6 {
        let mut journal = host.journal(&format!("busy-{number}")).await;
        write(&mut journal, 20).await;
        busy.push(journal);
    }
    assert!(busy[0].partition().is_history(Offset(0)));

    host.store.set(Fault::Down);
    assert_eq!(quiet.served().await, dense(0..2 * ROWS_PER_APPEND));
}

#[tokio::test]
async fn committed_rows_leave_memory_once_they_are_old_unless_the_store_fails_and_a_dropped_journal_holds_none() {
    let host = Host::new().await;
    let budget = &host.bucket.inner.tail_budget;
    let mut journal = host.journal("idle").await;
    let written_from = Instant::now();
    write(&mut journal, 10).await;
    journal.commit().await;
    let full_bytes = tail_bytes(&journal);
    budget.expire(written_from + TAIL_MAX_AGE / 2);
    assert_eq!(tail_bytes(&journal), full_bytes);

    host.store.set(Fault::Down);
    write(&mut journal, 1).await;
    let committed = journal.writer.committed();
    eventually("the stall", async || journal.writer.journal().status().stalled.is_some()).await;
    budget.expire(Instant::now() + TAIL_MAX_AGE);
    assert!(tail_bytes(&journal) > full_bytes);

    host.store.set(Fault::None);
    committed.await.unwrap();
    budget.expire(Instant::now() + TAIL_MAX_AGE);
    assert!(host.bucket.usage().tail_bytes <= IDLE_TAIL_BYTES);
    assert_eq!(journal.served().await, dense(0..11 * ROWS_PER_APPEND));

    write(&mut journal, 3).await;
    drop(journal);
    eventually("its memory is given back", async || host.bucket.usage().tail_bytes == 0).await;
}

#[tokio::test]
async fn a_followers_tail_shares_the_budget_with_the_journals_that_its_node_leads() {
    let mut rig = Rig::new().clustered();
    rig.bucket.tail_budget_bytes = BUDGET_BYTES;
    rig.journal.reserve = u32::MAX;
    let (_one, mut leader, two, _link) = rig.pair().await;
    let bucket = two.journal().bucket().clone();
    let writer = bucket.open_journal("own", rig.journal.clone()).await.unwrap();
    let mut own = Process { writer, store: Arc::clone(&two.store) };
    own.create(TOPIC, 1).await;

    leader.store.set(Fault::PutsFrozen);
    let followed_bytes = fill(&mut leader);
    two.confirmed().await;
    assert_eq!(bucket.usage().tail_uncommitted_bytes, two.journal().status().tail_bytes);
    assert!(followed_bytes > BUDGET_BYTES / 3 && fill(&mut own) < BUDGET_BYTES / 3);

    leader.store.set(Fault::None);
    leader.commit().await;
    two.confirmed().await;
    write(&mut own, 50).await;
    write(&mut leader, 30).await;
    leader.commit().await;
    two.confirmed().await;
    assert!(bucket.usage().tail_bytes <= BUDGET_BYTES);
    assert!(two.partition().is_history(Offset(0)));

    bucket.inner.tail_budget.expire(Instant::now() + TAIL_MAX_AGE);
    assert!(two.journal().status().tail_bytes <= IDLE_TAIL_BYTES);
    assert_eq!(two.served().await, leader.served().await);
}
