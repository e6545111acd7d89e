//! Topics that are deleted, grow and are trimmed.

use ids::Offset;

use super::rig::{Rig, TOPIC, batch, dense, eventually, served};
use crate::{Alteration, Append, Read};

#[tokio::test]
async fn a_topic_made_again_in_the_commit_that_deletes_it_is_empty_and_the_old_files_go() {
    let rig = Rig::converting();
    let mut first = rig.first().await;
    first.append(0..10).await;
    first.commit().await;
    rig.converted().await;
    let old_id = first.writer.topic(TOPIC).unwrap().id();
    first.append(10..20).await;
    first.writer.alter(TOPIC, Alteration::Delete, Vec::new()).unwrap();
    first.create(TOPIC, 1).await;
    assert_ne!(first.writer.journal().topic(TOPIC).unwrap().id(), old_id);
    eventually("the files are gone", async || rig.paths(".parquet").await.is_empty()).await;
    first.append(0..3).await;
    first.writer.close().await.unwrap();

    assert_eq!(rig.start().await.served().await, dense(0..3));
    assert_eq!(rig.verify().await.problems, []);
}

#[tokio::test]
async fn partitions_added_after_a_later_topic_are_converted_and_kept() {
    let rig = Rig::converting();
    let mut first = rig.first().await;
    first.create("later", 1).await;
    first.writer.alter(TOPIC, Alteration::Grow { partitions: 2 }, Vec::new()).unwrap();
    let batches = [(TOPIC, 0), (TOPIC, 1), ("later", 0)].map(|(topic, number)| (topic.into(), number, batch(0..5)));
    first.writer.append(Append { batches: batches.into(), ..Append::default() }).await.unwrap();
    first.commit().await;
    assert_eq!(rig.converted().await.records, 15);
    drop(first);

    let added = rig.start().await.writer.journal().topic(TOPIC).unwrap().partition(1).unwrap();
    assert_eq!(served(&added).await.unwrap(), dense(0..5));
}

#[tokio::test]
async fn a_start_inside_a_file_hides_the_records_before_it_and_the_file_goes_once_it_is_passed() {
    let rig = Rig::converting();
    let trim = |start| Alteration::Trim { partition: 0, start: Offset(start) };
    let mut first = rig.first().await;
    first.append(0..10).await;
    first.commit().await;
    rig.converted().await;
    assert!(first.writer.alter(TOPIC, trim(11), Vec::new()).is_err());
    first.writer.alter(TOPIC, trim(4), Vec::new()).unwrap();
    first.writer.close().await.unwrap();

    let mut second = rig.start().await;
    assert_eq!(second.served().await, dense(4..10));
    assert!(matches!(second.partition().read(Offset(3)).await, Ok(Read::OutOfRange)));
    assert_eq!(second.partition().offset_for_timestamp(0).await.unwrap().unwrap().offset, Offset(4));
    assert_eq!(rig.verify().await.problems, []);
    second.writer.alter(TOPIC, trim(10), Vec::new()).unwrap();
    eventually("the file is gone", async || rig.paths(".parquet").await.is_empty()).await;
    assert_eq!(second.partition().offset_for_timestamp(0).await.unwrap(), None);
}
