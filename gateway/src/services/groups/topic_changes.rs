//! Keeps groups' offsets in step with a topic that is deleted or grows. Every node has some of the groups.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use wire::Groups;

use crate::cluster::{Leaders, Rpc, RpcHandlers};

/// Tells a node that a topic was deleted.
#[derive(Serialize, Deserialize)]
pub struct ForgetTopic {
    pub name: String,
}

impl Rpc for ForgetTopic {
    const METHOD: &str = "forget-topic";
    type Response = ();
}

/// Tells a node that topics are about to get these partitions. It answers whether its groups have stored that.
#[derive(Clone, Serialize, Deserialize)]
pub struct StartPartitions {
    pub topics: Vec<String>,
    pub partitions: Range<i32>,
}

impl Rpc for StartPartitions {
    const METHOD: &str = "start-partitions";
    type Response = bool;
}

pub(super) fn add_handlers(groups: &Groups, handlers: &mut RpcHandlers) {
    handlers.add(groups.clone(), |groups, request: ForgetTopic| async move { request.here(&groups).await });
    handlers.add(groups.clone(), |groups, request: StartPartitions| async move { request.here(&groups).await });
}

impl ForgetTopic {
    pub async fn everywhere(&self, groups: &Groups, leaders: &Leaders) {
        tokio::join!(self.here(groups), leaders.ask_others(self));
    }

    async fn here(&self, groups: &Groups) {
        groups.forget_topics(&[self.name.as_str()].into()).await;
    }
}

impl StartPartitions {
    pub async fn everywhere(&self, groups: &Groups, leaders: &Leaders) -> bool {
        let (here, others) = tokio::join!(self.here(groups), leaders.ask_others(self));
        here && !others.contains(&false)
    }

    async fn here(&self, groups: &Groups) -> bool {
        for topic in &self.topics {
            if groups.start_in(topic, self.partitions.clone()).await.is_err() {
                return false;
            }
        }
        true
    }
}
