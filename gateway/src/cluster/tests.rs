//! A service of a new kind, on a single node. Clusters are tested on the binary.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use ids::NodeId;
use parking_lot::Mutex;
use tiered_storage::{Append, Bucket, BucketOptions, Journal, JournalOptions, Writer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{JournalManager, Leaders, Service};

/// It has the journals `notes/<name>`.
#[derive(Default)]
struct Notes {
    wanted: Mutex<Vec<String>>,
    changes: watch::Sender<()>,
    attached: Mutex<Vec<Journal>>,
    led: watch::Sender<BTreeSet<String>>,
}

#[async_trait]
impl Service for Notes {
    fn owns(&self, journal: &str) -> bool {
        journal.starts_with("notes/")
    }

    fn journals(&self) -> Vec<String> {
        self.wanted.lock().clone()
    }

    fn changes(&self) -> Option<watch::Receiver<()>> {
        Some(self.changes.subscribe())
    }

    fn attach(&self, journal: Journal) {
        self.attached.lock().push(journal);
    }

    async fn lead(&self, mut writer: Writer, stop: CancellationToken) -> anyhow::Result<()> {
        writer.append(Append { state: vec![("note".into(), Some("led".into()))], ..Append::default() }).await?;
        writer.committed().await?;
        self.led.send_modify(|led| led.extend([writer.journal().name().to_owned()]));
        stop.cancelled().await;
        Ok(writer.close().await?)
    }
}

#[tokio::test]
async fn a_service_gets_each_of_its_journals_once_whether_it_was_stored_read_early_or_added_later() {
    let folder = tempfile::tempdir().unwrap();
    let options = BucketOptions { cache_dir: None, ..BucketOptions::default() };
    let bucket = Bucket::open(folder.path().to_str().unwrap(), options).await.unwrap();
    for journal in ["notes/old", "unknown"] {
        bucket.open_journal(journal, JournalOptions::default()).await.unwrap().close().await.unwrap();
    }
    let notes = Arc::new(Notes::default());
    let leaders = Leaders::new(NodeId(1));
    let stored = bucket.journals().await.unwrap();
    let manager = JournalManager::new(bucket, stored, JournalOptions::default(), leaders.clone(), vec![notes.clone()]);

    manager.load_stored().await.unwrap();
    manager.load_stored().await.unwrap();
    assert_eq!(Vec::from_iter(notes.attached.lock().iter().map(|journal| journal.leader().epoch.0)), [1]);

    let adding = async {
        let mut led = notes.led.subscribe();
        led.wait_for(|led| led.contains("notes/old")).await.unwrap();
        notes.wanted.lock().push("notes/new".to_owned());
        notes.changes.send_replace(());
        led.wait_for(|led| led.contains("notes/new")).await.unwrap();
    };
    tokio::select! {
        () = adding => {}
        error = manager.run() => panic!("{error}"),
    }
    assert!(leaders.is_here("notes/new") && !leaders.is_here("unknown"));
    manager.resign().await.unwrap();
    let attached = notes.attached.lock();
    assert_eq!(Vec::from_iter(attached.iter().map(Journal::name)), ["notes/old", "notes/new"]);
    assert!(attached.iter().all(|journal| journal.committed_state("note").is_some()));
}
