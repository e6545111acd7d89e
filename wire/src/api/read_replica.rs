//! Sends a consumer to another broker, in answer to its fetch.

use ids::{NodeId, Offset};
use kafka_protocol::messages::fetch_request::FetchPartition;
use uuid::Uuid;

use super::Request;
use crate::backend::Partition;
use crate::broker::Broker;
use crate::cluster::{Brokers, Reachable};

/// The first version of Fetch whose response can name a replica.
const FIRST_VERSION: i16 = 11;
/// A client that sends this version also acts on the leader epochs in Metadata.
const FIRST_VERSION_OF_NEWER_CLIENTS: i16 = 12;

pub(super) struct ReadReplicas<'a> {
    broker: &'a Broker,
    request: &'a Request,
    rack: &'a str,
    brokers: Brokers,
}

impl<'a> ReadReplicas<'a> {
    /// `None` if this client cannot be sent anywhere.
    pub fn new(broker: &'a Broker, request: &'a Request, rack: &'a str) -> Option<Self> {
        let is_possible = broker.cluster.is_some() && request.version >= FIRST_VERSION;
        is_possible.then(|| Self { broker, request, rack, brokers: broker.brokers(&request.session.endpoint) })
    }

    pub fn prefer(&self, topic: Uuid, wanted: &FetchPartition, partition: &dyn Partition) -> Option<NodeId> {
        let (here, key) = (self.broker.node.id, (topic, wanted.partition));
        let (offset, end) = (Offset(wanted.fetch_offset), partition.high_watermark().ok()??);
        if !(partition.start_offset()..=end).contains(&offset) {
            return None;
        }
        let (leads, followers) = (partition.leadership().node == Some(here), partition.followers());
        // An older client was spread when it was told that this broker leads, but its rack was not known then.
        let is_older = self.request.version < FIRST_VERSION_OF_NEWER_CLIENTS && wanted.current_leader_epoch < 0;
        let is_astray = wanted.current_leader_epoch < 0 && !self.brokers.holder(Some(here))?.is_in(self.rack);
        let is_candidate = |broker: &&Reachable| {
            let is_near = is_astray && broker.is_in(self.rack);
            if leads { broker.id == here || followers.contains(&broker.id) && (is_near || !is_older) } else { is_near }
        };
        let selector = &self.request.session.replica_selector;
        let candidates = self.brokers.all.iter().filter(is_candidate);
        let chosen =
            selector.choose(&self.broker.round_robin, key, self.rack, candidates).filter(|it| it.id != here)?;
        selector.claim_redirect(key, offset, offset == end, chosen.is_in(self.rack)).then_some(chosen.id)
    }
}
