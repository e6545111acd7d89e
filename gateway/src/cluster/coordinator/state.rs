//! What a node knows without asking: its session, the leases that it claims, and a copy of the coordinator's records.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use tokio::sync::watch;

use super::Roster;
use super::backend::{Change, Error, Record, Revision, Session, Subject};

#[derive(Default)]
pub(super) struct State {
    /// With its deadline.
    session: Option<(Session, Instant)>,
    claims: BTreeMap<String, LeaseClaim>,
    records: BTreeMap<String, Seen>,
    /// That of `records`.
    revision: Revision,
    /// Whether a change to `records` would be heard of.
    is_watching: bool,
}

/// Lasts as long as its `Lease`.
struct LeaseClaim {
    session: Session,
    /// The revision that acquired it, once that is known.
    acquired: Option<Revision>,
    /// `None` once the lease is lost.
    deadline: Option<Deadline>,
}

struct Deadline(watch::Sender<Instant>);

impl Drop for Deadline {
    fn drop(&mut self) {
        self.0.send_modify(|deadline| *deadline = tokio::time::Instant::now().into_std().min(*deadline));
    }
}

struct Seen {
    record: Record,
    revision: Revision,
    since: tokio::time::Instant,
}

impl State {
    pub fn extend_session(&mut self, session: Session, until: Instant) {
        self.session = Some((session, until));
        for Deadline(deadline) in self.claims.values().filter_map(|claim| claim.deadline.as_ref()) {
            deadline.send_replace(until);
        }
    }

    pub fn end_session(&mut self) -> Option<Session> {
        self.claims.clear();
        self.session.take().map(|(session, _)| session)
    }

    /// `None` if the name is claimed already.
    pub fn claim(&mut self, name: &str) -> Result<Option<(Session, watch::Receiver<Instant>)>, Error> {
        let (session, until) = self.session.ok_or(Error::NotJoined)?;
        if self.claims.contains_key(name) {
            return Ok(None);
        }
        let (deadline, receiver) = watch::channel(until);
        self.claims.insert(name.to_owned(), LeaseClaim { session, acquired: None, deadline: Some(Deadline(deadline)) });
        Ok(Some((session, receiver)))
    }

    pub fn confirm(&mut self, name: &str, session: Session, revision: Revision) -> Result<(), Error> {
        let claim = self.claims.get_mut(name).filter(|claim| claim.session == session);
        claim.ok_or(Error::NotJoined)?.acquired = Some(revision);
        Ok(())
    }

    pub fn unclaim(&mut self, name: &str, session: Session) {
        if self.claims.get(name).is_some_and(|claim| claim.session == session) {
            self.claims.remove(name);
        }
    }

    /// After an outage every member gets a whole lease anew, since it could not renew either.
    pub fn replace(&mut self, all: Vec<Change>, revision: Revision, is_after_outage: bool) {
        let keys: HashSet<_> = all.iter().map(|change| &change.key).collect();
        self.records.retain(|key, _| !is_after_outage && keys.contains(key));
        self.revision = revision;
        self.is_watching = true;
        self.apply(all);
    }

    pub fn apply(&mut self, changes: Vec<Change>) {
        for Change { key, revision, record } in changes {
            self.revision = self.revision.max(revision);
            match record {
                None => drop(self.records.remove(&key)),
                Some(_) if self.records.get(&key).is_some_and(|seen| seen.revision == revision) => {}
                Some(record) => {
                    self.records.insert(key, Seen { record, revision, since: tokio::time::Instant::now() });
                }
            }
        }
        self.lose_removed_leases();
    }

    pub fn stop_watching(&mut self) {
        self.is_watching = false;
    }

    /// An operator can delete a lease from under its holder.
    fn lose_removed_leases(&mut self) {
        let held: HashSet<_> = leases(&self.records).map(|(_, name, seen)| (name, seen.record.session)).collect();
        for (name, claim) in &mut self.claims {
            if claim.acquired.is_some_and(|at| at <= self.revision) && !held.contains(&(name, claim.session)) {
                claim.deadline = None;
            }
        }
    }

    pub fn roster(&self) -> Roster {
        let mut roster = Roster::default();
        let mut sessions = HashSet::new();
        for Seen { record, .. } in self.records.values() {
            if let Subject::Member(member) = &record.subject {
                roster.members.insert(record.node_id, member.clone());
                sessions.insert(record.session);
            }
        }
        let held = leases(&self.records).filter(|(_, _, seen)| sessions.contains(&seen.record.session));
        roster.holders = held.map(|(_, name, seen)| (name.clone(), seen.record.node_id)).collect();
        roster
    }

    /// The leases that the coordinator has as this node's, which no longer claims them.
    pub fn unclaimed(&self) -> Vec<(String, Revision)> {
        let own = leases(&self.records).filter(|(_, _, seen)| self.is_own(seen));
        own.filter(|(_, name, _)| !self.claims.contains_key(*name))
            .map(|(key, _, seen)| (key.clone(), seen.revision))
            .collect()
    }

    /// The other members whose records this node has seen stay the same for their whole lease.
    pub fn silent(&self) -> Vec<(String, Revision)> {
        let is_silent = |seen: &Seen| {
            matches!(seen.record.subject, Subject::Member(_)) && seen.since.elapsed() > seen.record.lease()
        };
        let silent = self.records.iter().filter(|(_, seen)| self.is_watching && is_silent(seen) && !self.is_own(seen));
        silent.map(|(key, seen)| (key.clone(), seen.revision)).collect()
    }

    fn is_own(&self, seen: &Seen) -> bool {
        self.session.is_some_and(|(session, _)| session == seen.record.session)
    }
}

/// Each lease's key, name and record.
fn leases(records: &BTreeMap<String, Seen>) -> impl Iterator<Item = (&String, &String, &Seen)> {
    records.iter().filter_map(|(key, seen)| match &seen.record.subject {
        Subject::Lease(name) => Some((key, name, seen)),
        Subject::Member(_) => None,
    })
}
