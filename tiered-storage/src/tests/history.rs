//! Conversion to Parquet, merging, collection, and reading through the caches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::builder::{Int32Builder, ListBuilder};
use arrow_array::*;
use arrow_buffer::{NullBuffer, i256};
use arrow_schema::{Field, Metadata, Schema};
use futures::future::join_all;
use ids::{Offset, Sequence};
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::faulty::Fault;
use super::rig::{NEVER, Process, Rig, batch, dense, eventually, served};
use crate::{Append, Error, Read};

/// Three rows of every type that a source makes, with their extremes, in a struct that is null in the last row.
fn all_types() -> RecordBatch {
    let mut list = ListBuilder::new(Int32Builder::new());
    list.extend([Some(vec![Some(1), None]), Some(vec![]), None]);
    let digits_65 = i256::from_string(&"9".repeat(65)).unwrap();
    let digits_38 = 10_i128.pow(38) - 1;
    let values: Vec<ArrayRef> = vec![
        Arc::new(BooleanArray::from(vec![Some(true), None, None])),
        Arc::new(Int8Array::from(vec![i8::MIN, i8::MAX, 0])),
        Arc::new(UInt16Array::from(vec![0, u16::MAX, 0])),
        Arc::new(UInt32Array::from(vec![0, u32::MAX, 0])),
        Arc::new(UInt64Array::from(vec![0, u64::MAX, 0])),
        Arc::new(Float32Array::from(vec![-0.0, f32::MIN_POSITIVE, 0.0])),
        Arc::new(Float64Array::from(vec![f64::NAN, f64::MAX, 0.0])),
        Arc::new(Decimal128Array::from(vec![-9, 9, 0]).with_precision_and_scale(1, 1).unwrap()),
        Arc::new(Decimal128Array::from(vec![-digits_38, digits_38, 0]).with_precision_and_scale(38, 0).unwrap()),
        Arc::new(
            Decimal256Array::from(vec![-digits_65, digits_65, i256::ZERO]).with_precision_and_scale(65, 30).unwrap(),
        ),
        Arc::new(StringArray::from(vec!["", "caf\u{e9} \0", ""])),
        Arc::new(BinaryArray::from(vec![&b"\xff\0"[..], b"", b""])),
        Arc::new(Date32Array::from(vec![-719_528, 2_932_896, 0])),
        Arc::new(TimestampMicrosecondArray::from(vec![i64::MIN, i64::MAX, 0])),
        Arc::new(TimestampMicrosecondArray::from(vec![1, 2, 0]).with_timezone("+00:00")),
        Arc::new(DurationMicrosecondArray::from(vec![-3_020_399_000_000, 1, 0])),
        Arc::new(list.finish()),
    ];
    let field = |(at, values): (usize, &ArrayRef)| {
        let field = Field::new(format!("c.{at} \"q\""), values.data_type().clone(), values.null_count() > 0);
        field.with_metadata(Metadata::default().with("declared", at.to_string()))
    };
    let present = Some(NullBuffer::from(vec![true, true, false]));
    let after = StructArray::new(values.iter().enumerate().map(field).collect(), values, present.clone());
    let (base, mut columns, _) = batch(0..3).into_parts();
    let mut fields = base.fields().to_vec();
    for (name, column) in [("after", after), ("before", StructArray::new_empty_fields(3, present))] {
        fields.push(Arc::new(Field::new(name, column.data_type().clone(), true)));
        columns.push(Arc::new(column));
    }
    let schema = Schema::new_with_metadata(fields, Metadata::default().with("table", "{\"name\": \"t\u{e4}\"}"));
    RecordBatch::try_new(Arc::new(schema), columns).unwrap()
}

async fn batch_at(process: &Process, offset: i64) -> RecordBatch {
    let Ok(Read::Block(block)) = process.partition().read(Offset(offset)).await else { panic!("no block at {offset}") };
    block.batch
}

/// A new process on one file of several row groups, which holds 250,000 changes.
async fn on_one_file(configure: impl FnOnce(&mut Rig)) -> (Rig, Process) {
    let mut rig = Rig::converting();
    let mut first = rig.first().await;
    first.append(0..250_000).await;
    first.commit().await;
    assert_eq!(rig.converted().await.parquet_files, 1);
    first.writer.close().await.unwrap();
    configure(&mut rig);
    let process = rig.start().await;
    process.store.counts.lock().gets.clear();
    (rig, process)
}

fn parquet_reads(process: &Process) -> Vec<u64> {
    let gets = std::mem::take(&mut process.store.counts.lock().gets);
    gets.into_iter().filter(|(path, _)| path.extension() == Some("parquet")).map(|(_, bytes)| bytes).collect()
}

/// Reads from the start to the end, and returns how many records that gave.
async fn replay(process: &Process) -> i64 {
    let (partition, mut offset) = (process.partition(), Offset::ZERO);
    while let Read::Block(block) = partition.read(offset).await.unwrap() {
        assert_eq!(block.first_offset(), offset);
        offset += block.batch.num_rows() as i64;
    }
    offset.0
}

#[tokio::test]
async fn every_type_and_all_metadata_are_the_same_from_a_segment_and_from_parquet() {
    let mut rig = Rig::new();
    let mut first = rig.first().await;
    first.append_batch(all_types()).await;
    first.append_batch(batch(3..5)).await;
    first.writer.close().await.unwrap();
    let second = rig.start().await;
    assert_eq!((batch_at(&second, 0).await, batch_at(&second, 3).await), (all_types(), batch(3..5)));
    drop(second);

    rig.journal.parquet_after = Duration::ZERO;
    let third = rig.start().await;
    assert_eq!(rig.converted().await.parquet_files, 2, "one schema a file");
    assert_eq!((batch_at(&third, 0).await, batch_at(&third, 3).await), (all_types(), batch(3..5)));
}

#[tokio::test]
async fn segments_are_converted_at_the_size_bound_and_their_commits_deleted() {
    let mut rig = Rig::new();
    rig.journal.parquet_after_bytes = 1000;
    let mut process = rig.first().await;
    process.append(0..100).await;
    process.commit().await;
    let holder = rig.paths(".commit").await.pop().unwrap();
    eventually("the commit is deleted", async || !rig.paths(".commit").await.contains(&holder)).await;
    let files = rig.paths(".parquet").await;
    assert!(files.len() == 1 && files[0].as_ref().starts_with("topics/shop.orders/partition=0/"), "{files:?}");
    drop(process);
    assert_eq!(rig.start().await.served().await, dense(0..100));
}

#[tokio::test]
async fn many_partitions_share_commits_and_the_reads_that_convert_them() {
    let mut rig = Rig::new();
    let mut first = rig.first().await;
    first.create("wide", 50).await;
    let puts = first.store.counts.lock().puts_begun;
    for change in 0..4 {
        let batches = (0..50).map(|partition| ("wide".into(), partition, batch(change..change + 1))).collect();
        first.writer.append(Append { batches, ..Append::default() }).await.unwrap();
        first.commit().await;
    }
    assert_eq!(first.store.counts.lock().puts_begun - puts, 4);
    drop(first);

    rig.journal.parquet_after = Duration::from_millis(100);
    let second = rig.start().await;
    let report = rig.converted().await;
    assert_eq!((report.parquet_files, report.records), (50, 200));
    assert!(second.store.counts.lock().gets.len() < 20);
}

#[tokio::test]
async fn small_files_are_merged_under_a_reader_that_misses_nothing() {
    let mut rig = Rig::converting();
    (rig.journal.tail_max_bytes, rig.bucket.memory_cache_max_bytes) = (0, 0);
    let mut process = rig.first().await;
    for change in 0..30 {
        process.append(change..change + 1).await;
        process.commit().await;
        assert_eq!(process.served().await, dense(0..change + 1));
        assert_eq!(rig.converted().await.records, change + 1);
    }
    eventually("few files are left", async || rig.paths(".parquet").await.len() < 4).await;
}

#[tokio::test]
async fn history_of_many_commits_leaves_few_objects_and_a_stalled_writer_cannot_reuse_their_numbers() {
    let rig = Rig::converting();
    let mut stalled = rig.first().await;
    stalled.store.set(Fault::PutsFrozen);
    stalled.append(900..901).await;
    let commit = stalled.writer.committed();

    let mut successor = rig.start().await;
    successor.writer.pass_horizon();
    for change in 0..600 {
        successor.append(change..change + 1).await;
        successor.commit().await;
    }
    rig.converted().await;
    successor.writer.close().await.unwrap();
    assert!(rig.paths(".commit").await.len() < 20 && rig.paths(".index").await.len() == 1);

    stalled.store.set(Fault::None);
    assert!(matches!(commit.await, Err(Error::Fenced { .. })));
    assert_eq!(rig.start().await.served().await, dense(0..600));
}

#[tokio::test]
async fn a_lost_or_damaged_snapshot_is_an_error_and_not_a_shorter_journal() {
    let (rig, process) = on_one_file(|_| {}).await;
    drop(process);
    let snapshot = rig.paths(".index").await.pop().unwrap();
    rig.alter(&snapshot, |bytes| bytes[30] ^= 1).await;
    assert!(matches!(rig.try_start().await, Err(Error::Damaged { object, .. }) if object == snapshot.as_ref()));
    rig.objects.delete(&snapshot).await.unwrap();
    assert!(matches!(rig.try_start().await, Err(Error::Missing { .. })));
}

#[tokio::test]
async fn orphans_are_collected_but_not_a_successors_files_or_a_users() {
    let rig = Rig::converting();
    let mut first = rig.first().await;
    first.append(0..1).await;
    first.commit().await;
    rig.converted().await;
    drop(first);
    let file = rig.paths(".parquet").await.remove(0);
    let (stem, _) = file.as_ref().rsplit_once("-1-").unwrap();
    let [orphan, successors, users] =
        ["-1-0.parquet", "-9-0.parquet", "-copy.parquet"].map(|end| Path::from(format!("{stem}{end}")));
    for path in [&orphan, &successors, &users] {
        rig.objects.copy(&file, path).await.unwrap();
    }
    let _second = rig.start().await;
    eventually("the orphan is gone", async || !rig.paths(".parquet").await.contains(&orphan)).await;
    assert_eq!(rig.paths(".parquet").await, [file, successors, users]);
}

#[tokio::test]
async fn a_seek_reads_one_footer_and_one_row_group() {
    let (_rig, process) = on_one_file(|rig| rig.bucket.memory_cache_max_bytes = 0).await;
    let partition = process.partition();
    assert_eq!(partition.offset_for_sequence(Sequence(200_000)).await.unwrap().unwrap().offset, Offset(200_000));
    assert_eq!(parquet_reads(&process).len(), 2);
    assert_eq!(partition.offset_for_timestamp(10_000_001).await.unwrap().unwrap().offset, Offset(11));
    assert_eq!(parquet_reads(&process).len(), 1);
    batch_at(&process, 125_000).await;
    assert_eq!(parquet_reads(&process).len(), 1);
}

#[tokio::test]
async fn twenty_consumers_together_read_the_file_once() {
    let (rig, process) = on_one_file(|_| {}).await;
    assert_eq!(join_all((0..20).map(|_| replay(&process))).await, [250_000; 20]);
    let size = rig.objects.head(&rig.paths(".parquet").await[0]).await.unwrap().size;
    assert_eq!(parquet_reads(&process).iter().sum::<u64>(), size);
}

#[tokio::test]
async fn reads_of_history_keep_to_their_rate() {
    const RATE: u64 = 8 << 20;
    let (_rig, process) = on_one_file(|rig| rig.bucket.read_max_bytes_per_second = RATE).await;
    let started = Instant::now();
    replay(&process).await;
    let reads = parquet_reads(&process);
    let paid_for = reads.iter().sum::<u64>() - reads.iter().max().unwrap();
    assert!(started.elapsed().as_secs_f64() >= paid_for as f64 / RATE as f64);
}

#[tokio::test]
async fn the_disk_cache_saves_reads_keeps_its_bound_and_may_be_damaged_or_unwritable() {
    let cache = tempfile::tempdir().unwrap();
    let (mut rig, process) = on_one_file(|rig| {
        (rig.remote, rig.bucket.memory_cache_max_bytes) = (true, 0);
        rig.bucket.cache_dir = Some(cache.path().to_owned());
    })
    .await;
    replay(&process).await;
    parquet_reads(&process);
    replay(&process).await;
    assert!(parquet_reads(&process).is_empty());
    process.writer.close().await.unwrap();

    let folder = cache.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let cached = || folder.read_dir().unwrap().map(Result::unwrap);
    cached().for_each(|file| std::fs::write(file.path(), "garbage").unwrap());
    rig.bucket.disk_cache_max_bytes = 2 << 20;
    let process = rig.start().await;
    assert_eq!(replay(&process).await, 250_000);
    assert!(cached().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 2 << 20);
    process.writer.close().await.unwrap();

    rig.bucket.cache_dir = cached().next().map(|file| file.path());
    assert_eq!(replay(&rig.start().await).await, 250_000);
}

#[tokio::test]
async fn a_parquet_file_altered_or_cut_anywhere_is_named_by_readers_and_by_verify() {
    let mut rig = Rig::converting();
    let mut process = rig.first().await;
    process.append(0..50).await;
    process.commit().await;
    rig.converted().await;
    drop(process);
    rig.journal.parquet_after = NEVER;
    let path = rig.paths(".parquet").await.remove(0);
    let sound = rig.objects.get(&path).await.unwrap().bytes().await.unwrap();
    let names_it = |error: &Error| matches!(error, Error::Damaged { object, .. } if object == path.as_ref());

    for (at, cut) in (0..sound.len()).step_by(199).flat_map(|at| [(at, false), (at, true)]) {
        rig.alter(&path, |bytes| if cut { bytes.truncate(at) } else { bytes[at] ^= 1 }).await;
        let process = rig.start().await;
        assert!(names_it(&served(&process.partition()).await.unwrap_err()), "byte {at}");
        assert!(process.writer.journal().status().history_error.is_some());
        assert!(matches!(&rig.verify().await.problems[..], [problem] if names_it(problem)));
        rig.objects.put(&path, sound.clone().into()).await.unwrap();
    }
    rig.objects.delete(&path).await.unwrap();
    assert_eq!(rig.verify().await.problems, [Error::Missing { object: path.to_string() }]);
}

#[tokio::test]
async fn a_damaged_segment_holds_up_only_its_own_partition() {
    let mut rig = Rig::new();
    let mut first = rig.first().await;
    first.create("other", 1).await;
    first.append_batch(batch(0..10)).await;
    rig.alter(&rig.paths(".commit").await.pop().unwrap(), |bytes| *bytes.last_mut().unwrap() ^= 1).await;
    first.writer.append(Append { batches: vec![("other".into(), 0, batch(0..5))], ..Append::default() }).await.unwrap();
    first.writer.close().await.unwrap();

    rig.journal.parquet_after = Duration::ZERO;
    let journal = rig.start().await;
    eventually("the damage is reported", async || journal.writer.journal().status().history_error.is_some()).await;
    let report = rig.verify().await;
    assert_eq!((report.parquet_files, report.records, report.problems.len()), (1, 5, 1));
}
