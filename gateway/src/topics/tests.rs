//! The catalog over real journals.

use ids::{Epoch, NodeId};
use tempfile::TempDir;
use tiered_storage::{Alteration, Append, Bucket, BucketOptions, JournalOptions, NewTopic, Writer};

use super::{Claim, ClaimError, Owner, TopicCatalog};
use crate::cluster::Leaders;
use crate::config::ViewConfig;
use crate::registry::Registry;
use crate::views::{Floors, view_id};

async fn bucket() -> (TempDir, Bucket) {
    let folder = tempfile::tempdir().unwrap();
    let options = BucketOptions { cache_dir: None, ..BucketOptions::default() };
    let bucket = Bucket::open(folder.path().to_str().unwrap(), options).await.unwrap();
    (folder, bucket)
}

fn catalog(bucket: &Bucket) -> TopicCatalog {
    TopicCatalog::new(Registry::new(Leaders::new(NodeId(1))), Some(bucket))
}

async fn open(bucket: &Bucket, journal: &str, catalog: &TopicCatalog) -> Writer {
    let writer = bucket.open_journal(journal, JournalOptions::default()).await.unwrap();
    catalog.add_journal(&writer.journal());
    writer
}

async fn create(writer: &mut Writer, name: &str) -> uuid::Uuid {
    let topic = NewTopic { name: name.into(), partitions: 1, ..NewTopic::default() };
    writer.append(Append { topics: vec![topic], ..Append::default() }).await.unwrap();
    writer.committed().await.unwrap();
    writer.topic(name).unwrap().id()
}

fn view(name: &str, from: &str) -> ViewConfig {
    ViewConfig {
        name: name.to_owned(),
        from: from.to_owned(),
        shards: None,
        options: Default::default(),
        delay: None,
        conflate: None,
        compacted_by: Vec::new(),
    }
}

#[tokio::test]
async fn a_topic_is_found_by_name_and_id_from_its_commit_until_its_deletion_on_the_leader_and_on_a_follower() {
    let (_folder, bucket) = bucket().await;
    let (here, elsewhere) = (catalog(&bucket), catalog(&bucket));
    let mut writer = open(&bucket, "produced", &here).await;
    let early = create(&mut writer, "early").await;
    let follower = bucket.follow_journal("produced", JournalOptions::default()).await.unwrap();
    elsewhere.add_journal(&follower.journal());
    let removals = [here.removals(), elsewhere.removals()];
    assert_eq!(elsewhere.readable_by_id(early).unwrap().name(), "early");

    let late = create(&mut writer, "late").await;
    writer.alter("early", Alteration::Delete, Vec::new()).unwrap();
    let again = create(&mut writer, "early").await;
    follower.refresh().await.unwrap();

    for (catalog, removals) in [here, elsewhere].iter().zip(removals) {
        assert_eq!(Vec::from_iter(catalog.all().iter().map(|topic| topic.id())), [again, late]);
        assert_eq!(catalog.readable_by_id(late).unwrap().name(), "late");
        assert!(catalog.readable_by_id(early).is_none());
        assert!(removals.has_changed().unwrap());
    }
}

#[tokio::test]
async fn a_view_declared_before_its_base_is_found_by_id_and_hides_an_empty_produced_topic() {
    let (_folder, bucket) = bucket().await;
    let catalog = catalog(&bucket);
    let mut produced = open(&bucket, "produced", &catalog).await;
    let mut source = open(&bucket, "sources/logs", &catalog).await;
    let empty = create(&mut produced, "errors").await;
    create(&mut produced, "logs").await;
    catalog.start_views(&[view("errors", "logs")], &Floors::default());
    assert_eq!(catalog.readable("errors").unwrap().id(), empty);

    let base = create(&mut source, "logs").await;
    assert_eq!(catalog.readable("logs").unwrap().id(), base);
    assert_eq!(catalog.readable_by_id(view_id(base, "errors")).unwrap().name(), "errors");
    assert!(catalog.readable_by_id(empty).is_none());
    assert_eq!(catalog.all().len(), 2);
}

#[tokio::test]
async fn a_name_that_one_node_has_claimed_is_refused_to_another_owner_on_another_node() {
    let (_folder, bucket) = bucket().await;
    let (here, elsewhere) = (catalog(&bucket), catalog(&bucket));
    let of_source = || Claim::Source { journal: "sources/shop".to_owned(), epoch: Epoch(1) };
    here.claim(&["a"], of_source()).await.unwrap();

    let refusal = elsewhere.claim(&["b", "a"], Claim::View { version: 1 }).await.unwrap_err();
    assert!(matches!(&refusal, ClaimError::Taken(conflict) if conflict.claimant == Owner::View));
    assert_eq!(refusal.to_string(), "the topic a belongs to the source shop");
    elsewhere.claim(&["a", "b"], of_source()).await.unwrap();
}
