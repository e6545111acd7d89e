//! Rendering over a real journal. What clients make of it is tested on the binary.

use std::sync::Arc;

use change::{ChangeBuilder, Column, ColumnType, Content, Origin, TableName, TableSchema};
use events::format::dialect::{self, Dialect};
use events::route::Router;
use futures::FutureExt;
use ids::{NodeId, Offset};
use mysql::dialect::{BinlogOrigin, Flavor};
use rand::prelude::*;
use tempfile::TempDir;
use tiered_storage::{Append, Bucket, BucketOptions, JournalOptions, NewTopic, Writer};
use wire::{Backend, Batch, Partition};

use super::BrokerBackend;
use crate::cluster::Leaders;
use crate::registry::Registry;
use crate::render::RenderScheduler;
use crate::topics::TopicCatalog;

const TOPIC: &str = "shop.app.t";

struct Served {
    writer: Writer,
    builder: ChangeBuilder,
    router: Router,
    partition: Arc<dyn Partition>,
    _folder: TempDir,
}

impl Served {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = BucketOptions { cache_dir: None, ..BucketOptions::default() };
        let bucket = Bucket::open(folder.path().to_str().unwrap(), options).await.unwrap();
        let mut writer = bucket.open_journal("sources/shop", JournalOptions::default()).await.unwrap();
        let catalog = TopicCatalog::new(Registry::new(Leaders::new(NodeId(1))), None);
        catalog.add_journal(&writer.journal());
        let topics = BrokerBackend::new(catalog, Arc::new(RenderScheduler::new(None, 24 << 20)));
        let topic = NewTopic { name: TOPIC.into(), partitions: 1, ..NewTopic::default() };
        writer.append(Append { topics: vec![topic], ..Append::default() }).await.unwrap();
        writer.committed().await.unwrap();

        dialect::register(&Flavor::Mariadb);
        let table = TableSchema {
            engine: Flavor::Mariadb.engine(),
            content: Content::Rows,
            database: String::new(),
            partial_before: false,
            source: "shop".into(),
            name: TableName::new("app", "t"),
            id: None,
            columns: vec![Column::new("text", ColumnType::Text, "TEXT")],
            key: Vec::new(),
            plain: None,
            documents: None,
        };
        Self {
            writer,
            builder: ChangeBuilder::new(&table, true).unwrap(),
            router: Router::new("shop", &Default::default(), &Default::default()).unwrap(),
            partition: topics.topic(TOPIC).unwrap().partition(0).unwrap(),
            _folder: folder,
        }
    }

    async fn append(&mut self, rows: i64) {
        for _ in 0..rows {
            self.builder.after.columns()[0].push_bytes(&[b'x'; 300]);
            self.builder.after.end_row();
            self.builder.insert(&Origin::<BinlogOrigin>::default());
        }
        let routed = self.router.route(self.builder.finish().unwrap()).unwrap();
        let batches = routed.into_iter().map(|(topic, batch)| (topic, 0, batch)).collect();
        self.writer.append(Append { batches, ..Append::default() }).await.unwrap();
    }
}

async fn consume(partition: Arc<dyn Partition>, mut offset: Offset, end: Offset) -> Vec<Batch> {
    let mut batches = Vec::new();
    while offset < end {
        let batch = partition.read(offset).await.unwrap();
        assert!((batch.first_offset()..batch.next_offset()).contains(&offset));
        offset = batch.next_offset();
        batches.push(batch);
    }
    batches
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn consumers_from_anywhere_get_small_batches_with_no_hole_and_a_later_one_renders_nothing() {
    let rng = &mut StdRng::seed_from_u64(1);
    let blocks: Vec<i64> = (0..40).map(|_| *[1, 1, 1, 7, 100, 3000].choose(rng).unwrap()).collect();
    let end = blocks.iter().sum();
    let mut served = Served::new().await;
    let starts = [0, 0].into_iter().chain((0..6).map(|_| rng.random_range(0..end)));
    let mut consumers = Vec::new();
    for (rows, start) in blocks.chunks(5).zip(starts) {
        for rows in rows {
            served.append(*rows).await;
        }
        let start = Offset(start % served.partition.high_watermark().unwrap().unwrap().0);
        consumers.push(tokio::spawn(consume(served.partition.clone(), start, Offset(end))));
    }
    for consumer in consumers {
        assert!(consumer.await.unwrap().iter().all(|batch| batch.size_bytes() < 128 << 10));
    }
    let from_the_cache =
        tokio::task::unconstrained(consume(served.partition.clone(), Offset(0), Offset(end))).now_or_never();
    assert!(from_the_cache.is_some());
}

#[tokio::test]
async fn a_new_row_is_rendered_with_no_thread_hop() {
    let mut served = Served::new().await;
    served.append(1).await;
    served.partition.read(Offset(0)).await.unwrap();
    served.append(1).await;
    assert_eq!(served.partition.read(Offset(1)).now_or_never().unwrap().unwrap().next_offset(), Offset(2));
}

#[tokio::test]
async fn a_backlog_of_single_rows_is_joined_into_one_batch_that_is_rendered_though_its_fetch_has_gone() {
    let mut served = Served::new().await;
    for _ in 0..100 {
        served.append(1).await;
    }
    let batch = loop {
        match served.partition.read(Offset(0)).now_or_never() {
            Some(batch) => break batch.unwrap(),
            None => tokio::task::yield_now().await,
        }
    };
    assert_eq!((batch.first_offset(), batch.next_offset()), (Offset(0), Offset(100)));
}
