use super::{Rig, backfill};
use crate::{SnapshotMode, SourceState};

fn with_rows(ids: &[&str]) -> Rig {
    let rig = Rig::new();
    ids.iter().for_each(|id| rig.database.set(id, "old"));
    rig
}

#[tokio::test(start_paused = true)]
async fn a_chunk_that_the_log_has_overtaken_neither_undoes_an_update_nor_revives_a_row() {
    let mut rig = with_rows(&["a", "b", "c"]);
    rig.database.edit(|script| script.chunks_left = Some(0));
    rig.start().await;
    rig.database.set("a", "new");
    rig.database.delete("b");
    assert_eq!(rig.state().await, SourceState::Snapshotting);

    rig.database.edit(|script| script.chunks_left = None);
    assert_eq!(rig.records().await, ["Update a new", "Delete b", "Tombstone b", "Read c old"]);
    assert_eq!(rig.state().await, SourceState::Streaming);
}

#[tokio::test(start_paused = true)]
async fn a_chunk_waits_until_the_stream_has_passed_all_that_it_has_seen() {
    let mut rig = with_rows(&["a", "b"]);
    rig.options.reading.snapshot = SnapshotMode::Never;
    rig.start().await;
    rig.database.edit(|script| script.sent_max = Some(2));
    rig.database.set("a", "newer");
    rig.database.set("a", "newest");
    rig.command(backfill()).await.unwrap();
    assert!(rig.records().await.is_empty());

    rig.database.edit(|script| script.sent_max = None);
    assert_eq!(rig.records().await, ["Update a newer", "Update a newest", "Read b old"]);
}

#[tokio::test(start_paused = true)]
async fn a_killed_snapshot_goes_on_and_gives_each_row_once() {
    let mut rig = with_rows(&["a", "b", "c", "d", "e"]);
    rig.options.reading.snapshots.chunk_rows = 1;
    rig.database.edit(|script| script.chunks_left = Some(3));
    rig.start().await;
    rig.database.set("d", "new");
    assert_eq!(rig.records().await, ["Read a old", "Read b old", "Update d new"]);

    rig.kill().await;
    rig.database.edit(|script| script.chunks_left = None);
    rig.start().await;
    assert_eq!(rig.records().await, ["Read a old", "Read b old", "Update d new", "Read c old", "Read e old"]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_takes_only_a_snapshot_then_leaves_the_log_alone() {
    let mut rig = with_rows(&["a"]);
    rig.options.reading.snapshot = SnapshotMode::InitialOnly;
    rig.start().await;
    rig.database.set("a", "new");
    assert_eq!(rig.state().await, SourceState::Paused);
    assert_eq!(rig.records().await, ["Read a old"]);
}
