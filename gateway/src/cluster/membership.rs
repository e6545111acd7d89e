//! A node's life in a cluster: it joins, leads the journals that are placed on it, and hands them over before it leaves.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ids::NodeId;
use tokio::net::TcpListener;

use super::admission::Admission;
use super::coordinator::{Coordinator, Member, MembershipState, Roster};
use super::leaders::{ClusterLink, LeaderWait, OpenJournals};
use super::manager::JournalManager;
use super::peer::Peers;
use super::placement::{active_nodes, place};
use super::rpc::RpcHandlers;
use super::service::ServiceChanges;
use super::store_health;
use crate::config::ClusterConfig;

/// How long a node that starts or leaves waits for every journal to have its leader.
const SETTLE_MAX: Duration = Duration::from_secs(3);

pub struct Membership {
    admission: Admission,
    journals: JournalManager,
    coordinator: Coordinator,
    /// What clients are told, once the node has entered.
    listeners: Vec<(String, u16)>,
}

impl Membership {
    /// Starts to answer the other nodes. Until [`enter`](Self::enter) this one takes no journal, and clients are not
    /// told of it.
    pub fn new(
        admission: Admission,
        config: &ClusterConfig,
        mut me: Member,
        socket: TcpListener,
        mut handlers: RpcHandlers,
        journals: JournalManager,
    ) -> anyhow::Result<Self> {
        let coordinator = admission.coordinator.clone().context("the node has no coordinator")?;
        let listeners = std::mem::take(&mut me.listeners);
        coordinator.update(|member| *member = Member { is_draining: true, ..me.clone() });

        journals.leaders.add_handlers(&mut handlers);
        store_health::add_handlers(&journals.bucket, &mut handlers);
        for service in journals.services.iter() {
            service.clone().add_handlers(&mut handlers);
        }
        let peers = Peers::start(config, socket, &me, coordinator.roster(), handlers.into_handler());
        let peers = peers.context("cannot serve peers")?;
        journals.leaders.connect(ClusterLink { coordinator: coordinator.clone(), peers });
        Ok(Self { admission, journals, coordinator, listeners })
    }

    /// Joins the cluster, and stays in it. Ends only if the node must.
    pub async fn run(&self) -> anyhow::Error {
        let JournalManager { bucket, leaders, .. } = &self.journals;
        tokio::select! {

            () = self.follow_placement() => anyhow!("the coordinator's client has ended"),
            error = self.join() => error,
            error = self.until_id_is_in_use() => error,
            never = store_health::drain_while_cut_off(bucket, leaders, &self.coordinator) => never,
        }
    }

    /// Offers to lead, and waits until the node is a member, or knows that the coordinator is down.
    pub async fn enter(&self) {
        self.coordinator.update(|member| {
            member.listeners.clone_from(&self.listeners);
            member.is_draining = false;
        });
        let is_known = |state: &_| matches!(state, MembershipState::Joined | MembershipState::Unreachable(_));
        drop(self.coordinator.membership().wait_for(is_known).await);
        if self.is_joined() {
            self.until_all_are_led(|_| true).await;
        }
    }

    /// Hands every journal over. Clients are still served meanwhile, and are told of the new leaders.
    pub async fn leave(&self) {
        let me = self.journals.leaders.node_id();
        self.coordinator.update(|member| member.is_draining = true);
        self.journals.close_all().await;
        let has_successors = active_nodes(&self.journals.leaders.roster()).any(|member| member.node_id != me);
        if has_successors && self.is_joined() {
            self.until_all_are_led(|node| node != me).await;
        }
        self.coordinator.leave().await;
    }

    /// Ends when the node does not belong to the bucket, or no longer does.
    async fn join(&self) -> anyhow::Error {
        let binding = match self.admission.complete().await {
            Ok(binding) => binding,
            Err(refusal) => return refusal,
        };
        self.coordinator.join();
        self.admission.keep_checking(&self.coordinator, &binding).await
    }

    fn is_joined(&self) -> bool {
        *self.coordinator.membership().borrow() == MembershipState::Joined
    }

    async fn until_id_is_in_use(&self) -> anyhow::Error {
        drop(self.coordinator.membership().wait_for(|state| *state == MembershipState::IdInUse).await);
        anyhow!("node {}: {}", self.journals.leaders.node_id(), MembershipState::IdInUse)
    }

    async fn until_all_are_led(&self, is_welcome: impl Fn(NodeId) -> bool) {
        let leaders = &self.journals.leaders;
        let is_settled = || {
            let roster = leaders.roster();
            let open = leaders.open_journals().borrow().clone();
            open.keys().all(|name| {
                leaders.leader_of(name).is_some_and(|node| is_welcome(node) && roster.holders.get(name) == Some(&node))
            })
        };
        let wait = LeaderWait::within(SETTLE_MAX);
        while !is_settled() && wait.again().await {}
    }

    /// Tells the other nodes what is pinned to this one, and each journal's task whether to lead.
    async fn follow_placement(&self) {
        let mut roster = self.coordinator.roster();
        let mut open = self.journals.leaders.open_journals().subscribe();
        let mut changes = ServiceChanges::of(&self.journals.services);
        loop {
            let roster_now = roster.borrow_and_update().clone();
            let open_now = open.borrow_and_update().clone();
            self.publish_pins(&open_now);
            self.assign(&roster_now, &open_now);
            let changed = tokio::select! {
                changed = roster.changed() => changed,
                changed = open.changed() => changed,
                () = changes.next() => Ok(()),
            };
            if changed.is_err() {
                return;
            }
        }
    }

    /// A journal that this node cannot open must not be kept from the others.
    fn publish_pins(&self, open: &OpenJournals) {
        let pinned = self.journals.services.iter().flat_map(|service| service.pinned_here());
        let pinned = pinned.filter(|name| open.contains_key(name)).collect();
        self.coordinator.update(|member| member.pinned = pinned);
    }

    fn assign(&self, roster: &Roster, open: &OpenJournals) {
        let me = self.journals.leaders.node_id();
        for service in self.journals.services.iter() {
            let names = open.keys().chain(roster.holders.keys()).map(String::as_str);
            let names: BTreeSet<_> = names.filter(|name| service.owns(name)).collect();
            let placed = place(&names, roster);
            for leadership in names.iter().filter_map(|name| open.get(*name)) {
                let is_free = roster.holders.get(leadership.name()).is_none_or(|holder| *holder == me);
                leadership.set_wanted(is_free && placed.get(leadership.name()) == Some(&me));
            }
        }
    }
}
