//! Work that one broker asks of another, or of itself: transactions and share groups span journals with different leaders.

mod share;
mod transactions;

use std::time::Duration;

use ids::NodeId;
use kafka_protocol::ResponseError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use self::share::Release;
pub(crate) use self::share::{Acknowledge, Acknowledgements, Acquire, SharedPartition};
use crate::broker::Broker;
use crate::clock;
use crate::cluster::PeerCall;
use crate::transaction::Enlistment;

/// Longer than any call waits by itself.
const CALL_MAX: Duration = Duration::from_secs(12);
/// How long a call waits for its coordinator to be found, before the client is told to retry.
const COORDINATOR_WAIT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Nodes of two releases call each other during an upgrade, so a method's name and fields stay as they are.
pub(crate) trait Call: Serialize + DeserializeOwned + Sync {
    const METHOD: &str;
    type Reply: Serialize + DeserializeOwned + Send;

    fn answer(&self, broker: &Broker) -> impl Future<Output = Result<Self::Reply, ResponseError>> + Send;
}

pub(crate) fn error_of(code: i16) -> ResponseError {
    ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError)
}

impl Broker {
    /// `None` for a call that this release lacks.
    pub async fn answer_peer(&self, PeerCall { method, body }: PeerCall) -> Option<Value> {
        match method.as_str() {
            Enlistment::METHOD => self.answer_as::<Enlistment>(body).await,
            transactions::Finish::METHOD => self.answer_as::<transactions::Finish>(body).await,
            transactions::Review::METHOD => self.answer_as::<transactions::Review>(body).await,
            Acquire::METHOD => self.answer_as::<Acquire>(body).await,
            Acknowledge::METHOD => self.answer_as::<Acknowledge>(body).await,
            Release::METHOD => self.answer_as::<Release>(body).await,
            _ => None,
        }
    }

    async fn answer_as<C: Call>(&self, body: Value) -> Option<Value> {
        let call: C = serde_json::from_value(body).ok()?;
        serde_json::to_value(call.answer(self).await.map_err(|error| error.code())).ok()
    }

    /// `node` matters only in a cluster.
    async fn ask<C: Call>(&self, node: Option<NodeId>, call: &C) -> Result<C::Reply, ResponseError> {
        let asking = async {
            let Some(cluster) = self.cluster.as_ref().filter(|_| node != Some(self.node.id)) else {
                return Some(call.answer(self).await);
            };
            let call = PeerCall { method: C::METHOD.to_owned(), body: serde_json::to_value(call).ok()? };
            let reply: Result<C::Reply, i16> = serde_json::from_value(cluster.call(node?, call).await?).ok()?;
            Some(reply.map_err(error_of))
        };
        timeout(CALL_MAX, asking).await.ok().flatten().unwrap_or(Err(ResponseError::CoordinatorNotAvailable))
    }

    /// Calls the coordinator of a group or of a transactional id.
    pub(crate) async fn ask_coordinator<C: Call>(&self, name: &str, call: &C) -> Result<C::Reply, ResponseError> {
        let deadline = clock::now() + COORDINATOR_WAIT;
        loop {
            match self.ask(self.cluster.as_ref().and_then(|cluster| cluster.coordinator(name)), call).await {
                Err(ResponseError::NotCoordinator | ResponseError::CoordinatorNotAvailable)
                    if clock::now() < deadline =>
                {
                    sleep(RETRY_PAUSE).await;
                }
                // The client has not asked this broker as that coordinator.
                Err(ResponseError::NotCoordinator) => return Err(ResponseError::CoordinatorNotAvailable),
                outcome => return outcome,
            }
        }
    }
}
