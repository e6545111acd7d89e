//! The pipeline: a scripted connector's changes, through routes, into a real journal on a local folder.

#[path = "../../../../cdc/capture/src/tests/scripted.rs"]
mod scripted;

use std::sync::Arc;
use std::time::Duration;

use capture::{Command, SourceOptions, SourceState};
use ids::NodeId;
use tempfile::TempDir;
use tiered_storage::{Bucket, BucketOptions, Journal, JournalOptions, Partition};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::scripted::{Database, PIN, describe};
use super::history::block_from;
use super::{Role, Sources, journal_name};
use crate::cluster::Leaders;
use crate::config::Config;
use crate::registry::Registry;
use crate::topics::TopicCatalog;

const TOPIC: &str = "shop.app.items";
/// How far a jump skips.
const RESERVE: u32 = 1000;
/// Only a test that fails waits this long.
const WAIT_MAX: Duration = Duration::from_secs(60);
const NO_PIN: &str = "columns: {exclude: '.*pin'}";

struct Rig {
    database: Database,
    bucket: Bucket,
    folder: TempDir,
}

/// One process's run of the source.
struct Run {
    sources: Sources,
    journal: Journal,
    stop: CancellationToken,
    task: JoinHandle<anyhow::Result<()>>,
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_MAX, future).await.unwrap()
}

impl Rig {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = BucketOptions { cache_dir: None, ..BucketOptions::default() };
        let bucket = Bucket::open(folder.path().join("bucket").to_str().unwrap(), options).await.unwrap();
        Self { database: Database::default(), bucket, folder }
    }

    /// `keys` are the source's, as in the file. Its connector is replaced by the scripted one.
    fn role<const REPLAYS: bool>(&self, keys: &str) -> Role {
        let text = format!("sources: {{shop: {{url: 'mysql://unused@localhost', {keys}}}}}");
        let mut config = Config::applied(&text, &Default::default()).unwrap().sources.remove(0);
        let source = SourceOptions { spill_dir: self.folder.path().join("spill"), ..(*config.options).clone() };
        config.options = self.database.options::<REPLAYS>(source);
        Role::Capture(Arc::new(config))
    }

    async fn start(&self, keys: &str) -> Run {
        self.start_as(self.role::<true>(keys)).await
    }

    async fn start_as(&self, role: Role) -> Run {
        let registry = Registry::new(Leaders::new(NodeId(1)));
        let sources = Sources::new(TopicCatalog::new(registry.clone(), Some(&self.bucket)), registry);
        sources.configure([("shop".to_owned(), role)].into());
        // Only decisions are committed, so a kill loses all else.
        let options = JournalOptions { commit_interval: WAIT_MAX * 10, reserve: RESERVE, ..JournalOptions::default() };
        let options = sources.journal_options("shop", options);
        let writer = self.bucket.open_journal(&journal_name("shop"), options).await.unwrap();
        let journal = writer.journal();
        sources.serve("shop", journal.clone());
        let stop = CancellationToken::new();
        let task = tokio::spawn(sources.run("shop", writer, stop.clone()));
        Run { sources, journal, stop, task }
    }

    /// A run that has committed the row `a`, and served two more changes that a kill then lost.
    async fn kill_after_three(&self, keys: &str) -> Vec<String> {
        self.database.set("a", "1");
        let run = self.start(keys).await;
        run.records(TOPIC, 1).await;
        self.database.set("b", "1");
        self.database.set("a", "2");
        let served = run.records(TOPIC, 3).await;
        assert_eq!(run.journal.committed_state("checkpoint").unwrap(), "1");
        run.kill().await;
        served
    }
}

impl Run {
    async fn partition(&self, topic: &str, number: u32) -> Partition {
        soon(self.journal.commits().wait_for(|_| self.journal.topic(topic).is_some())).await.unwrap();
        self.journal.topic(topic).unwrap().partition(number).unwrap()
    }

    /// Waits for at least `count` records of the first partition, and gives each as `offset: record`.
    async fn records(&self, topic: &str, count: usize) -> Vec<String> {
        read(&self.partition(topic, 0).await, count).await
    }

    async fn command(&self, command: Command) -> Result<String, String> {
        soon(self.sources.known("shop").unwrap().handle().command(command)).await
    }

    async fn kill(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }

    async fn stop(self) {
        self.stop.cancel();
        soon(self.task).await.unwrap().unwrap();
    }
}

async fn read(partition: &Partition, count: usize) -> Vec<String> {
    let mut records = Vec::new();
    let mut next = partition.start_offset();
    loop {
        let end = partition.served_end();
        while let Some(block) = block_from(partition, next).await.unwrap() {
            let rows = describe(&block.batch).into_iter().enumerate().skip(block.row_at(next));
            records.extend(rows.map(|(row, record)| format!("{}: {record}", block.offset(row))));
            next = block.last_offset() + 1;
        }
        if records.len() >= count {
            return records;
        }
        soon(partition.served_past(end)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_follow_the_snapshot_into_the_routed_topic_from_its_first_offset() {
    let rig = Rig::new().await;
    rig.database.set("a", "1");
    let routed = "routes: [{rename: {from: '.*', to: items}}], topics: {items: {start_offsets: [7]}}";
    let run = rig.start(&format!("{NO_PIN}, {routed}")).await;
    run.records("items", 1).await;
    rig.database.set("a", "2");
    rig.database.delete("a");
    assert_eq!(run.records("items", 4).await, ["7: Read a 1", "8: Update a 2", "9: Delete a", "10: Tombstone a"]);
    assert!(run.journal.topic(TOPIC).is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_after_a_kill_gives_the_same_offsets_whatever_the_options_that_only_connect() {
    let rig = Rig::new().await;
    let served = rig.kill_after_three(NO_PIN).await;
    assert_eq!(served, ["0: Read a 1", "1: Create b 1", "2: Update a 2"]);
    rig.database.set("c", "1");

    let run = rig.start(&format!("{NO_PIN}, snapshots: {{chunk_rows: 5}}, tls: {{mode: required}}")).await;
    let replayed = run.records(TOPIC, 4).await;
    assert_eq!((&replayed[..3], replayed[3].as_str()), (&served[..], "3: Create c 1"));
    assert_eq!(run.journal.status().jumps, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn other_records_or_routes_after_a_kill_come_past_every_offset_that_was_served() {
    for changed in ["tombstones: false", "routes: [{rename: {from: other, to: renamed}}]"] {
        let rig = Rig::new().await;
        rig.kill_after_three(NO_PIN).await;
        let run = rig.start(&format!("{NO_PIN}, {changed}")).await;
        assert_eq!(run.records(TOPIC, 3).await, ["0: Read a 1", "1001: Create b 1", "1002: Update a 2"]);
        assert_eq!(run.journal.status().jumps, 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn options_that_change_while_the_source_runs_cost_no_record_and_no_jump() {
    let rig = Rig::new().await;
    rig.database.set("a", "1");
    rig.database.set("b", "1");
    let run = rig.start(NO_PIN).await;
    run.records(TOPIC, 2).await;
    rig.database.delete("a");
    run.records(TOPIC, 4).await;
    run.sources.configure([("shop".to_owned(), rig.role::<true>(&format!("{NO_PIN}, tombstones: false")))].into());
    soon(run.sources.adopted()).await;
    rig.database.delete("b");
    rig.database.set("c", "1");
    assert_eq!(run.records(TOPIC, 6).await[2..], ["2: Delete a", "3: Tombstone a", "4: Delete b", "5: Create c 1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_does_not_replay_keeps_what_was_served_through_a_kill_without_a_jump() {
    let rig = Rig::new().await;
    rig.database.set("a", "1");
    let run = rig.start_as(rig.role::<false>(NO_PIN)).await;
    run.records(TOPIC, 1).await;
    rig.database.set("b", "1");
    run.records(TOPIC, 2).await;
    run.kill().await;

    rig.database.edit(|script| script.log.fill(scripted::Transaction::Unreadable));
    rig.database.set("c", "1");
    let run = rig.start_as(rig.role::<false>(&format!("{NO_PIN}, tombstones: false"))).await;
    assert_eq!(run.records(TOPIC, 3).await, ["0: Read a 1", "1: Create b 1", "2: Create c 1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hidden_column_is_masked_in_the_snapshot_and_the_log_and_the_cursor_is_sealed() {
    let rig = Rig::new().await;
    ["secret-a", "secret-b", "secret-c"].iter().for_each(|id| rig.database.set(id, "1"));
    rig.database.edit(|script| script.chunks_left = Some(2));
    let run = rig.start("columns: {mask: [{columns: '.*pin', length: 3}]}, snapshots: {chunk_rows: 1}").await;
    run.records(TOPIC, 1).await;
    rig.database.set("z", "1");
    assert_eq!(run.records(TOPIC, 2).await, ["0: Read secret-a 1 ***", "1: Create z 1 ***"]);

    let state = run.journal.committed_states();
    assert!(state.keys().any(|key| capture::snapshot::holds_values(key)));
    for value in state.values().map(|value| String::from_utf8_lossy(value)) {
        assert!(!value.contains(PIN) && !value.contains("secret-"), "{value}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_after_a_gap_deletes_the_keys_that_vanished_and_no_others() {
    let rig = Rig::new().await;
    ["a", "b", "c"].iter().for_each(|id| rig.database.set(id, "1"));
    let run = rig.start(NO_PIN).await;
    run.records(TOPIC, 3).await;
    rig.database.delete("c");
    run.records(TOPIC, 5).await;
    run.stop().await;
    rig.database.delete("a");
    rig.database.set("b", "2");
    rig.database.edit(|script| script.purged = script.log.len());

    let run = rig.start(NO_PIN).await;
    assert!(run.command(Command::Snapshot { table: None, condition: None, deletes: false }).await.is_err());
    assert_eq!(run.sources.known("shop").unwrap().handle().status().state, SourceState::Failed);
    run.command(Command::Resnapshot).await.unwrap();
    run.records(TOPIC, 8).await;
    rig.database.set("d", "1");
    assert_eq!(run.records(TOPIC, 9).await[5..], ["5: Read b 2", "6: Delete a", "7: Tombstone a", "8: Create d 1"]);
}
