use std::time::Duration;

use super::scripted::Transaction;
use super::{AGES, Rig, skip};
use crate::{Command, Problem, SnapshotMode, SourceError, SourceState};

fn outage(attempts: usize) -> impl Iterator<Item = SourceError> {
    std::iter::repeat_n(SourceError::environment("the server is down", "start it"), attempts)
}

fn refusal() -> SourceError {
    SourceError::Refused(Problem::new("another reader has the slot", "stop it"))
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_retried_at_doubling_intervals_up_to_a_limit() {
    let mut rig = Rig::new();
    rig.database.edit(|script| script.failures.extend(outage(9)));
    rig.start().await;
    assert_eq!(rig.state().await, SourceState::Retrying);
    assert!(rig.error().contains("the server is down"));

    tokio::time::sleep(AGES).await;
    assert_eq!((rig.state().await, rig.handle.status().error), (SourceState::Streaming, None));
    let attempts = rig.database.script().attempts.clone();
    assert_eq!(attempts.len(), 10);
    for (pair, least_ms) in attempts.windows(2).zip([100, 200, 400, 800, 1600, 2500, 2500, 2500, 2500]) {
        let pause_ms = (pair[1] - pair[0]).as_millis();
        assert!((least_ms..=2 * least_ms + 1).contains(&pause_ms), "{pause_ms} ms in place of {least_ms}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_connects_without_waiting_for_the_backoff() {
    let mut rig = Rig::new();
    rig.database.edit(|script| script.failures.extend(outage(1)));
    rig.start().await;
    rig.command(Command::Retry).await.unwrap();
    assert_eq!(rig.state().await, SourceState::Streaming);
}

#[tokio::test(start_paused = true)]
async fn bad_data_stops_the_source_with_all_before_it_committed_until_it_is_skipped() {
    let rig = Rig::new().with_two_served().await;
    rig.database.edit(|script| script.log.push(Transaction::Unreadable));
    rig.database.set("c", "1");
    tokio::time::sleep(AGES).await;
    assert_eq!((rig.state().await, rig.attempts()), (SourceState::Failed, 1));
    assert!(rig.error().contains("logweir source skip shop log:3"), "{}", rig.error());
    assert_eq!(rig.journal.lock().committed.records, ["Create a 1", "Create b 1"]);

    rig.command(skip("log:3")).await.unwrap();
    assert_eq!(rig.records().await, ["Create a 1", "Create b 1", "Create c 1"]);
    assert_eq!(rig.handle.status().interventions.last().unwrap().what, "skipped the transaction log:3");
}

#[tokio::test(start_paused = true)]
async fn a_fork_is_remembered_through_a_kill_and_only_a_new_beginning_ends_it() {
    let mut rig = Rig::new().with_two_served().await;
    rig.stop().await;
    rig.database.edit(|script| script.failures.push_back(SourceError::fork("shop", "the log has forked")));
    rig.start().await;
    rig.kill().await;
    rig.start().await;
    assert_eq!((rig.state().await, rig.attempts()), (SourceState::Failed, 2));
    assert!(rig.command(Command::Retry).await.unwrap_err().contains("the log has forked"));

    rig.command(Command::Resnapshot).await.unwrap();
    assert_eq!(rig.records().await, ["Create a 1", "Create b 1", "Read a 1", "Read b 1", "SWEEP"]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_remembered_until_a_retry() {
    let mut rig = Rig::new();
    rig.database.edit(|script| script.failures.push_back(refusal()));
    rig.start().await;
    rig.kill().await;
    rig.start().await;
    assert_eq!((rig.state().await, rig.attempts()), (SourceState::Failed, 1));
    let state = rig.journal.lock().committed.state.clone();
    let findings = rig.database.options::<true>(rig.options.clone()).check_history(&|| state.clone()).await;
    assert_eq!(findings[0].problem.cause, "another reader has the slot");

    rig.command(Command::Retry).await.unwrap();
    assert_eq!(rig.state().await, SourceState::Streaming);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_ends_when_the_source_claims_something_else() {
    let mut rig = Rig::new();
    rig.database.edit(|script| script.failures.push_back(refusal()));
    rig.start().await;
    rig.stop().await;
    rig.options.reading.start = Some("log:0".to_owned());
    rig.start().await;
    assert_eq!(rig.state().await, SourceState::Streaming);
}

#[tokio::test(start_paused = true)]
async fn a_gap_stops_the_source_unless_it_may_take_a_snapshot_by_itself() {
    let mut rig = Rig::new().with_two_served().await;
    rig.stop().await;
    rig.database.delete("a");
    rig.database.edit(|script| script.purged = 3);
    rig.start().await;
    assert!(rig.error().contains("logweir source resnapshot shop"));

    rig.stop().await;
    rig.options.reading.snapshot = SnapshotMode::WhenNeeded;
    rig.start().await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(rig.records().await, ["Create a 1", "Create b 1", "Read b 1", "SWEEP"]);
    assert!(rig.handle.status().interventions[0].what.contains("because the log was purged"));
}

#[tokio::test(start_paused = true)]
async fn a_journal_that_takes_no_more_ends_the_run() {
    let rig = Rig::new().with_two_served().await;
    rig.journal.lock().is_fenced = true;
    rig.database.set("c", "1");
    assert!(rig.has_ended().await);
    assert_eq!((rig.state().await, rig.attempts()), (SourceState::Failed, 1));
}
