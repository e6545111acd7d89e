//! A bucket in memory, processes on it, and small batches.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt64Array};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::faulty::Faulty;
use super::schedules::Simulation;
use crate::index::recovery::recover;
use crate::layout::paths::JournalPaths;
use crate::store::Store;
use crate::verify::verify_store;
use crate::{
    Append, Bucket, BucketOptions, JournalOptions, NewTopic, Partition, Platform, Read, Report, Result, Writer,
};

pub const JOURNAL: &str = "sources/shop";
pub const TOPIC: &str = "shop.orders";
pub const NEVER: Duration = Duration::from_secs(1 << 20);

pub struct Rig {
    pub objects: Arc<InMemory>,
    pub bucket: BucketOptions,
    pub journal: JournalOptions,
    /// Whether a lease must be renewed, as on a remote store. If not, nothing keeps two processes apart.
    pub remote: bool,
    pub simulation: Option<Simulation>,
}

pub struct Process {
    pub writer: Writer,
    pub store: Arc<Faulty>,
}

impl Rig {
    /// Nothing is committed or converted unless the test asks for it.
    pub fn new() -> Self {
        let bucket = BucketOptions { cache_dir: None, lease: Duration::from_millis(200), ..BucketOptions::default() };
        let journal = JournalOptions { commit_interval: NEVER, parquet_after: NEVER, ..JournalOptions::default() };
        Self { objects: Arc::default(), bucket, journal, remote: false, simulation: None }
    }

    /// Segments are converted as soon as they are committed.
    pub fn converting() -> Self {
        let mut rig = Self::new();
        rig.journal.parquet_after = Duration::ZERO;
        rig
    }

    /// A new process's connection to the store.
    pub fn connect(&self) -> Arc<Faulty> {
        Faulty::new(Arc::clone(&self.objects), self.simulation.clone())
    }

    fn store_on(&self, objects: Arc<dyn ObjectStore>) -> Store {
        let platform = self.simulation.as_ref().map_or_else(Platform::default, Simulation::platform);
        Store::new(objects, "memory".to_owned(), platform)
    }

    pub async fn bucket_on(&self, store: &Arc<Faulty>) -> Result<Bucket> {
        Bucket::on(self.store_on(Arc::clone(store) as _), self.remote, &self.bucket).await
    }

    pub async fn open_on(&self, store: &Arc<Faulty>) -> Result<Writer> {
        self.bucket_on(store).await?.open_journal(JOURNAL, self.journal.clone()).await
    }

    pub async fn try_start(&self) -> Result<Process> {
        let store = self.connect();
        Ok(Process { writer: self.open_on(&store).await?, store })
    }

    pub async fn start(&self) -> Process {
        self.try_start().await.unwrap()
    }

    /// The first process: it is bound to `primary` and has committed the topic.
    pub async fn first(&self) -> Process {
        let mut process = self.start().await;
        process.writer.bind("primary").await.unwrap();
        process.create(TOPIC, 1).await;
        process
    }

    /// The objects whose paths end so, in order.
    pub async fn paths(&self, ending: &str) -> Vec<Path> {
        let objects: Vec<_> = self.objects.list(None).try_collect().await.unwrap();
        objects.into_iter().map(|object| object.location).filter(|path| path.as_ref().ends_with(ending)).collect()
    }

    pub async fn verify(&self) -> Report {
        verify_store(&self.store_on(Arc::clone(&self.objects) as _)).await.unwrap()
    }

    /// Waits until all of the journal's records are in Parquet, and the bucket holds no other file.
    pub async fn converted(&self) -> Report {
        let store = self.store_on(Arc::clone(&self.objects) as _);
        let paths = JournalPaths::new(JOURNAL).unwrap();
        eventually("conversion", async || recover(&store, &paths).await.unwrap().0.holders.is_empty()).await;
        let mut report = Report::default();
        eventually("collection", async || {
            report = self.verify().await;
            report.unlisted.is_empty()
        })
        .await;
        assert_eq!(report.problems, []);
        report
    }

    pub async fn alter(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.objects.get(path).await.unwrap().bytes().await.unwrap().to_vec();
        change(&mut bytes);
        self.objects.put(path, bytes.into()).await.unwrap();
    }
}

impl Process {
    pub async fn create(&mut self, topic: &str, partitions: u32) {
        let topics = vec![NewTopic { name: topic.to_owned(), partitions, ..NewTopic::default() }];
        self.writer.append(Append { topics, ..Append::default() }).await.unwrap();
        self.commit().await;
    }

    pub async fn append(&mut self, changes: Range<u64>) {
        self.writer.append(append(changes)).await.unwrap();
    }

    pub async fn append_batch(&mut self, batch: RecordBatch) {
        self.writer.append(Append { batches: vec![(TOPIC.into(), 0, batch)], ..Append::default() }).await.unwrap();
        self.commit().await;
    }

    pub async fn commit(&self) {
        self.writer.committed().await.unwrap();
    }

    pub fn partition(&self) -> Partition {
        self.writer.journal().topic(TOPIC).unwrap().partition(0).unwrap()
    }

    pub async fn served(&self) -> Vec<(i64, u64)> {
        served(&self.partition()).await.unwrap()
    }
}

/// One row for each change, which is its sequence and, in seconds, its timestamp.
pub fn batch(changes: Range<u64>) -> RecordBatch {
    timed_batch(changes.map(|change| (change, change as i64 * 1_000_000)))
}

pub fn timed_batch(rows: impl IntoIterator<Item = (u64, i64)>) -> RecordBatch {
    let (changes, timestamps): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let text = changes.iter().map(|change| format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&change.to_le_bytes())));
    let columns: [(&str, ArrayRef); 3] = [
        ("timestamp", Arc::new(TimestampMicrosecondArray::from(timestamps).with_timezone("UTC"))),
        ("text", Arc::new(StringArray::from_iter_values(text))),
        ("sequence", Arc::new(UInt64Array::from(changes.clone()))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// The changes, with the last as the checkpoint.
pub fn append(changes: Range<u64>) -> Append {
    let state = vec![("position".to_owned(), Some(Bytes::from(changes.end.to_string())))];
    Append { batches: vec![(TOPIC.into(), 0, batch(changes))], state, ..Append::default() }
}

pub fn changes(batch: &RecordBatch) -> Vec<u64> {
    batch.column_by_name("sequence").unwrap().as_primitive::<UInt64Type>().values().to_vec()
}

/// What a consumer gets from the start: each offset with its change.
pub async fn served(partition: &Partition) -> Result<Vec<(i64, u64)>> {
    let (mut records, mut offset) = (Vec::new(), partition.start_offset());
    while let Read::Block(block) = partition.read(offset).await? {
        let rows = changes(&block.batch).into_iter().enumerate().skip(block.row_at(offset));
        records.extend(rows.map(|(row, change)| (block.offset(row).0, change)));
        offset = block.last_offset() + 1;
    }
    Ok(records)
}

/// Changes whose offsets are their numbers.
pub fn dense(changes: Range<u64>) -> Vec<(i64, u64)> {
    changes.map(|change| (change as i64, change)).collect()
}

/// Waits for something that background work brings about.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    assert!(tokio::time::timeout(Duration::from_secs(120), polling).await.is_ok(), "never happened: {what}");
}
