//! A node's life in a cluster: it joins, leads the journals that are placed on it, and hands them over before it leaves.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;

use super::admission::Admission;
use super::coordinator::{Coordinator, Member, Roster, Standing};
use super::leaders::{Link, Seats, Tries};
use super::names::Name;
use super::ownership::Ownership;
use super::peer::{Handler, Peers};
use super::placement::place;
use super::{reach, versions};
use crate::config::ClusterConfig;

/// How long a node that starts or leaves waits for every journal to have its leader.
const SETTLE_MAX: Duration = Duration::from_secs(3);

pub struct Membership {
    admission: Admission,
    ownership: Ownership,
    coordinator: Coordinator,
    me: Member,
}

impl Membership {
    /// Until [`enter`](Self::enter) the node takes no journal, and clients are not told of it.
    pub fn join(
        admission: Admission,
        config: &ClusterConfig,
        me: Member,
        socket: TcpListener,
        handler: Handler,
        ownership: Ownership,
    ) -> anyhow::Result<Self> {
        let coordinator = admission.coordinator.clone().context("the node has no coordinator")?;
        coordinator.update(|member| *member = Member { is_draining: true, listeners: Vec::new(), ..me.clone() });
        if admission.is_complete() {
            coordinator.join();
        }
        let peers = Peers::start(config, socket, &me, coordinator.roster(), handler).context("cannot serve peers")?;
        ownership.leaders.connect(Link { coordinator: coordinator.clone(), peers });
        Ok(Self { admission, ownership, coordinator, me })
    }

    /// Offers to lead, and waits until the node is a member, or knows that the coordinator is down.
    pub async fn enter(&self) {
        self.coordinator.update(|member| member.clone_from(&self.me));
        let mut standing = self.coordinator.standing();
        drop(standing.wait_for(|standing| matches!(standing, Standing::Joined | Standing::Unreachable(_))).await);
        if matches!(*standing.borrow(), Standing::Joined) {
            self.until_all_are_led(|_| true).await;
        }
    }

    /// Ends only if the node must.
    pub async fn run(&self) -> anyhow::Error {
        let Ownership { bucket, leaders, duties, .. } = &self.ownership;
        let mut standing = self.coordinator.standing();
        let refused = async {
            drop(standing.wait_for(|standing| matches!(standing, Standing::IdInUse)).await);
            anyhow!("node {}: {}", leaders.node_id(), *standing.borrow())
        };
        tokio::select! {
            error = refused => error,
            error = self.admission.keep(&self.coordinator) => error,
            () = self.steer() => anyhow!("the coordinator's client has ended"),
            never = versions::keep_in_step(&duties.live, leaders) => never,
            never = reach::drain_while_cut(bucket, leaders, &self.coordinator) => never,
        }
    }

    /// Hands every journal over. Clients are still served meanwhile, and are told of the new leaders.
    pub async fn leave(&self) {
        let me = self.ownership.leaders.node_id();
        self.coordinator.update(|member| member.is_draining = true);
        self.ownership.close_all().await;
        let has_successors = takers(&self.ownership.leaders.roster()).iter().any(|node| *node != me);
        if has_successors && matches!(*self.coordinator.standing().borrow(), Standing::Joined) {
            self.until_all_are_led(|node| node != me).await;
        }
        self.coordinator.leave().await;
    }

    async fn until_all_are_led(&self, is_welcome: impl Fn(i32) -> bool) {
        let (leaders, tries) = (&self.ownership.leaders, Tries::within(SETTLE_MAX));
        let is_settled = || {
            let (roster, seats) = (leaders.roster(), leaders.seats().borrow().clone());
            let is_led = |name: &Name| {
                leaders.leader_of(name).is_some_and(|node| is_welcome(node) && holder(&roster, name) == Some(node))
            };
            seats.keys().all(is_led)
        };
        while !is_settled() && tries.again().await {}
    }

    /// Tells each journal's task whether to lead.
    async fn steer(&self) {
        let leaders = &self.ownership.leaders;
        let (mut roster, mut seats) = (self.coordinator.roster(), leaders.seats().subscribe());
        loop {
            let (roster_now, seats_now) = (roster.borrow_and_update().clone(), seats.borrow_and_update().clone());
            assign(leaders.node_id(), &roster_now, &seats_now);
            let changed = tokio::select! {
                changed = roster.changed() => changed,
                changed = seats.changed() => changed,
            };
            if changed.is_err() {
                return;
            }
        }
    }
}

fn takers(roster: &Roster) -> BTreeSet<i32> {
    roster.members.values().filter(|member| !member.is_draining).map(|member| member.node_id).collect()
}

fn holder(roster: &Roster, name: &Name) -> Option<i32> {
    roster.holders.get(&name.to_string()).copied()
}

fn assign(me: i32, roster: &Roster, seats: &Seats) {
    let held = roster.holders.keys().filter_map(|name| Name::parse(name));
    let names: BTreeSet<_> = seats.keys().cloned().chain(held).collect();
    let placed = place(&names, &takers(roster), |name| holder(roster, name));
    for (name, seat) in seats {
        let is_wanted = placed.get(name) == Some(&me) && holder(roster, name).is_none_or(|holder| holder == me);
        seat.is_wanted.send_if_modified(|was| std::mem::replace(was, is_wanted) != is_wanted);
    }
}
