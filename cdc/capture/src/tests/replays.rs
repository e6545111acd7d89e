use super::{Rig, backfill, skip};
use crate::{Command, Operation, Recovery, SnapshotMode, SourceError, SourceOptions};

const SERVED: [&str; 2] = ["Create a 1", "Create b 1"];
const AFTER_A_JUMP: [&str; 3] = ["JUMP", "Create a 1", "Create b 1"];

/// A source whose two records were served, and then lost with its process.
async fn killed() -> Rig {
    let mut rig = Rig::new().with_two_served().await;
    rig.kill().await;
    assert!(rig.records().await.is_empty());
    rig
}

/// The same, restarted, with the server yet to send the second.
async fn replaying() -> Rig {
    let mut rig = killed().await;
    rig.database.edit(|script| script.sent_max = Some(1));
    rig.start().await;
    assert!(!rig.journal.is_settled());
    rig
}

#[tokio::test(start_paused = true)]
async fn a_replay_gives_what_was_served_and_a_backfill_waits_for_the_horizon() {
    let rig = replaying().await;
    rig.command(backfill()).await.unwrap();
    assert_eq!(rig.records().await, ["Create a 1"]);

    rig.database.edit(|script| script.sent_max = None);
    assert_eq!(rig.records().await[..2], SERVED);
    assert!(rig.journal.is_settled());
}

#[tokio::test(start_paused = true)]
async fn a_halt_waits_for_the_horizon() {
    let rig = replaying().await;
    rig.halt.cancel();
    assert!(!rig.has_ended().await);
    rig.database.edit(|script| script.sent_max = None);
    assert!(rig.has_ended().await);
    assert_eq!(rig.records().await, SERVED);
}

#[tokio::test(start_paused = true)]
async fn a_command_before_the_horizon_makes_the_offsets_jump() {
    for command in [skip("log:2"), Command::Jump] {
        let rig = replaying().await;
        rig.command(command).await.unwrap();
        assert_eq!(rig.records().await, ["Create a 1", "JUMP"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_before_the_horizon_makes_the_offsets_jump_and_an_outage_does_not() {
    let mut rig = killed().await;
    rig.database.edit(|script| script.failures.push_back(SourceError::environment("down", "wait")));
    rig.start().await;
    assert!(rig.records().await.is_empty() && !rig.journal.is_settled());

    rig.database.edit(|script| script.purged = 1);
    rig.command(Command::Retry).await.unwrap();
    assert_eq!(rig.records().await, ["JUMP"]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_of_the_server_makes_the_offsets_jump_after_a_kill() {
    let mut rig = killed().await;
    rig.database.edit(|script| script.restarts += 1);
    rig.start().await;
    assert_eq!(rig.records().await, AFTER_A_JUMP);
}

#[tokio::test(start_paused = true)]
async fn only_options_that_affect_records_make_the_offsets_jump_after_a_kill() {
    type Edit = fn(&mut SourceOptions);
    let cases: [(Edit, &[&str]); 5] = [
        (|options| options.records.tombstones = false, &AFTER_A_JUMP),
        (|options| options.records.skip_operations = vec![Operation::Truncate], &AFTER_A_JUMP),
        (|options| options.reading.snapshot = SnapshotMode::InitialOnly, &["JUMP"]),
        (|options| options.reading.snapshot = SnapshotMode::Never, &SERVED),
        (|options| options.reading.tls.ca = Some("ca.pem".into()), &SERVED),
    ];
    for (edit, expected) in cases {
        let mut rig = killed().await;
        edit(&mut rig.options);
        rig.start().await;
        assert_eq!(rig.records().await, expected, "{:?}", rig.options);
    }
}

#[tokio::test(start_paused = true)]
async fn other_options_after_a_halt_need_no_jump() {
    let mut rig = Rig::new().with_two_served().await;
    rig.stop().await;
    rig.options.records.tombstones = false;
    rig.start().await;
    rig.database.delete("a");
    assert_eq!(rig.records().await, ["Create a 1", "Create b 1", "Delete a"]);
}

#[tokio::test(start_paused = true)]
async fn a_log_that_does_not_replay_has_each_step_committed_and_never_jumps() {
    let mut rig = Rig { replays: false, ..Rig::new() }.with_two_served().await;
    rig.kill().await;
    assert_eq!(rig.records().await, SERVED);

    // Each of these would make a replaying source jump.
    rig.options.records.tombstones = false;
    rig.database.set("c", "1");
    rig.database.edit(|script| script.failures.push_back(SourceError::data("bad", "skip it")));
    rig.start().await;
    rig.kill().await;
    rig.is_paused = true;
    rig.start().await;
    assert!(rig.journal.is_settled());
    rig.command(skip("log:9")).await.unwrap();
    rig.kill().await;
    rig.is_paused = false;
    rig.start().await;
    assert_eq!(rig.records().await, ["Create a 1", "Create b 1", "Create c 1"]);
}

#[tokio::test(start_paused = true)]
async fn the_state_names_its_connector() {
    let rig = Rig::new();
    let kind = rig.database.options::<true>(rig.options.clone()).kind();
    assert!(!kind.wrote(&rig.journal.state()));
    let rig = rig.with_two_served().await;
    assert!(kind.wrote(&rig.journal.lock().committed.state));
}
