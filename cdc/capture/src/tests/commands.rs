use std::time::Duration;

use super::{AGES, Rig, backfill, skip};
use crate::{Command, LookupError, SourceError, SourceState, StoredCommands};

fn rebind(position: &str) -> Command {
    Command::Rebind { position: position.to_owned() }
}

#[tokio::test(start_paused = true)]
async fn a_command_is_durable_once_it_is_answered() {
    let rig = Rig::new().with_two_served().await;
    rig.command(Command::SetAside { table: "items".to_owned() }).await.unwrap();
    let stored = StoredCommands::restore(&rig.journal.lock().committed.state).unwrap();
    assert_eq!(Vec::from_iter(stored.set_aside.iter().map(ToString::to_string)), ["app.items"]);
    assert_eq!(rig.handle.status().set_aside, ["app.items"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_command_changes_nothing() {
    let rig = Rig::new().with_two_served().await;
    let with_condition = Command::Snapshot { table: None, condition: Some("1".to_owned()), deletes: false };
    for command in [rebind("soon"), skip("soon"), Command::SetAside { table: "other".to_owned() }, with_condition] {
        assert!(rig.command(command.clone()).await.is_err(), "{command:?}");
    }
    rig.database.set("c", "1");
    assert_eq!(rig.records().await, ["Create a 1", "Create b 1", "Create c 1"]);
    assert!(rig.handle.status().interventions.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rebind_goes_on_from_its_position_at_later_sequences() {
    let rig = Rig::new().with_two_served().await;
    let first_reading = rig.handle.positions(|index| index.sequence_of("log:2")).unwrap();
    rig.command(rebind("log:1")).await.unwrap();
    assert_eq!(rig.records().await, ["Create a 1", "Create b 1", "Create b 1"]);
    assert!(rig.handle.positions(|index| index.sequence_of("log:2")).unwrap() > first_reading);
    assert_eq!(rig.handle.positions(|index| index.sequence_of("soon")), Err(LookupError::Malformed("log:1")));
}

#[tokio::test(start_paused = true)]
async fn a_paused_source_leaves_its_database_alone_and_keeps_commands_for_later() {
    let mut rig = Rig::new().with_two_served().await;
    rig.stop().await;
    rig.is_paused = true;
    rig.start().await;
    rig.database.set("c", "1");
    rig.database.set("d", "1");
    for command in [backfill(), Command::Retry] {
        assert!(rig.command(command).await.unwrap_err().contains("logweir source resume shop"));
    }
    rig.command(skip("log:3")).await.unwrap();
    tokio::time::sleep(AGES).await;
    assert_eq!((rig.state().await, rig.attempts()), (SourceState::Paused, 1));
    assert!(
        rig.handle.positions(|index| index.sequence_of("log:1")).unwrap()
            < rig.handle.positions(|index| index.sequence_of("log:2")).unwrap()
    );

    rig.stop().await;
    rig.is_paused = false;
    rig.start().await;
    assert_eq!(rig.records().await, ["Create a 1", "Create b 1", "Create d 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_halt_ends_a_source_that_waits_to_retry_or_for_an_operator() {
    for failure in [SourceError::environment("down", "wait"), SourceError::data("bad", "skip it")] {
        let mut rig = Rig::new();
        rig.database.edit(|script| script.failures.push_back(failure));
        rig.start().await;
        rig.halt.cancel();
        assert!(rig.has_ended().await);
        assert_eq!(rig.attempts(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn each_heartbeat_is_committed_and_a_failing_query_is_only_a_warning() {
    let mut rig = Rig::new();
    rig.options.reading.heartbeat = Some(Duration::from_secs(10));
    rig.options.reading.heartbeat_query = Some("anything".to_owned());
    rig.start().await;
    tokio::time::sleep(Duration::from_secs(25)).await;
    assert_eq!(rig.journal.lock().committed.records, ["Create shop"; 3]);
    assert_eq!(rig.handle.status().warnings, ["`heartbeat_query` fails: it runs no statement"]);
    assert_eq!(rig.state().await, SourceState::Streaming);
}
