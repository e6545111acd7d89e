//! The three loops behind a `Coordinator`: one stays a member, one follows the records, one removes what is stale.
//!
//! Nothing here is left to chance (each `select!` is biased, and the maps are ordered), so a simulation repeats from its
//! seed.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};

use super::backend::{Error, Revision, Session};
use super::{MembershipState, Shared};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A refusal lasts until an operator acts, and each wrong password costs etcd a hash.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
const RENEWALS_PER_LEASE: u32 = 5;
/// The share of a lease that its holder counts on. The rest allows for clocks that run at different rates.
pub(super) const TRUSTED_SHARE: f64 = 0.9;
/// A node id whose holder outlasts this many of its leases is in use, and not left over from a crash.
const ID_WAIT_LEASES: u32 = 3;
/// The least time between two listings, should watches keep failing.
const LIST_INTERVAL_MIN: Duration = Duration::from_millis(500);
const REMOVALS_AT_ONCE: usize = 16;

pub(super) async fn run(shared: Arc<Shared>) {
    tokio::join!(stay_member(&shared), follow(&shared), tidy(&shared));
}

async fn stay_member(shared: &Shared) {
    loop {
        let session = join(shared).await;
        renew(shared, session).await;
        // The session has not expired, and is for `leave` to end.
        if shared.stop.is_cancelled() {
            return;
        }
        shared.state.lock().end_session();
        warn!("this node's lease has expired, so it leads nothing until it has joined again");
        set_membership(shared, MembershipState::Joining);
        sleep(RETRY_PAUSE).await;
    }
}

async fn join(shared: &Shared) -> Session {
    // Pauses are counted, not time: this process may be frozen meanwhile.
    let mut waited = Duration::ZERO;
    let mut rival = None;
    loop {
        // A new one each time, or a request that arrives late could revive a session that has ended.
        let session = shared.backend.new_session();
        match shared.backend.join(&shared.member_record(session)).await {
            Ok(None) => return session,
            Ok(Some(holder)) => {
                if rival.replace(holder.session) != Some(holder.session) {
                    info!("waiting for the lease of an earlier node {} to expire", shared.node_id);
                    waited = Duration::ZERO;
                }
                waited += RETRY_PAUSE;
                let is_alive = waited > holder.lease() * ID_WAIT_LEASES;
                set_membership(shared, if is_alive { MembershipState::IdInUse } else { MembershipState::Joining });
            }
            Err(error) => {
                waited = Duration::ZERO;
                set_membership(shared, MembershipState::Unreachable(error.to_string()));
                if matches!(error, Error::Refused(_)) {
                    sleep(REFUSAL_PAUSE).await;
                }
            }
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Returns when the session has ended.
async fn renew(shared: &Shared, session: Session) {
    let mut member = shared.member.subscribe();
    loop {
        let sent = Instant::now();
        let pause = match shared.backend.renew(&shared.member_record(session)).await {
            Ok(false) => return,
            Ok(true) => {
                let mut state = shared.state.lock();
                // `leave` may have ended the session since the answer came.
                if shared.stop.is_cancelled() {
                    return;
                }
                state.extend_session(session, (sent + shared.lease.mul_f64(TRUSTED_SHARE)).into_std());
                drop(state);
                set_membership(shared, MembershipState::Joined);
                shared.lease / RENEWALS_PER_LEASE
            }
            Err(error) => {
                set_membership(shared, MembershipState::Unreachable(error.to_string()));
                RETRY_PAUSE
            }
        };
        tokio::select! {
            biased;
            () = sleep_until(sent + pause) => {}
            _ = member.changed() => {}
        }
    }
}

/// Logs an outage once, however its cause varies.
pub(super) fn set_membership(shared: &Shared, new: MembershipState) {
    shared.membership.send_if_modified(|state| {
        match (&*state, &new) {
            (MembershipState::Unreachable(_), MembershipState::Unreachable(_))
            | (MembershipState::Joined, MembershipState::Joined) => {}
            (_, MembershipState::Unreachable(cause)) => warn!("{cause}; retrying"),
            (_, MembershipState::Joined) => info!("node {} is a member of the cluster", shared.node_id),
            (_, MembershipState::Joining | MembershipState::IdInUse) => {}
        }
        std::mem::replace(state, new) != *state
    });
}

async fn follow(shared: &Shared) {
    let mut is_after_outage = false;
    let mut has_warned = false;
    loop {
        let began = Instant::now();
        let outcome = match shared.backend.list().await {
            Ok((all, revision)) => {
                shared.state.lock().replace(all, revision, std::mem::take(&mut is_after_outage));
                publish(shared);
                watch(shared, revision).await
            }
            Err(error) => {
                is_after_outage = true;
                Err(error)
            }
        };
        shared.state.lock().stop_watching();
        report(outcome, "cannot follow the cluster's members", &mut has_warned);
        sleep_until(began + LIST_INTERVAL_MIN).await;
    }
}

/// Returns when nothing has come for a while, since a quiet connection cannot be told from a broken one.
async fn watch(shared: &Shared, after: Revision) -> Result<(), Error> {
    let mut changes = shared.backend.watch(after).await?;
    while let Ok(Some(batch)) = timeout(shared.lease / 2, changes.next()).await {
        shared.state.lock().apply(batch?);
        publish(shared);
    }
    Ok(())
}

fn publish(shared: &Shared) {
    let roster = Arc::new(shared.state.lock().roster());
    shared.roster.send_if_modified(|known| std::mem::replace(known, roster) != *known);
    shared.untidy.notify_one();
}

async fn tidy(shared: &Shared) {
    let mut has_warned = false;
    loop {
        let mut stale = shared.state.lock().unclaimed();
        if !shared.backend.expires_sessions() {
            stale.extend(shared.state.lock().silent());
        }
        let removals =
            stale.into_iter().map(|(key, revision)| async move { shared.backend.remove(&key, revision).await });
        let mut outcomes = futures::stream::iter(removals).buffer_unordered(REMOVALS_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            report(outcome, "cannot release a lease or remove a dead member", &mut has_warned);
        }
        tokio::select! {
            biased;
            () = shared.untidy.notified() => {}
            () = sleep(RETRY_PAUSE) => {}
        }
    }
}

/// An outage is logged by the renewals. A refusal, such as of one verb, may be seen only here.
fn report(outcome: Result<(), Error>, what: &str, has_warned: &mut bool) {
    match outcome {
        Ok(()) => *has_warned = false,
        Err(error @ Error::Refused(_)) if !std::mem::replace(has_warned, true) => warn!("{what}: {error}"),
        Err(error) => debug!("{what}: {error}"),
    }
}
