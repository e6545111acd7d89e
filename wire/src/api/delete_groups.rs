//! DeleteGroups 0–2. Only a group without members is deleted, with its offsets.

use std::collections::HashSet;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{ApiKey, DeleteGroupsRequest, DeleteGroupsResponse};

use super::{Answer, Api, Request, error_code};
use crate::access::{Operation, Resource};
use crate::broker::Broker;
use crate::guard::Kind::{Text, Values};
use crate::guard::field;

pub(super) const API: Api = Api {
    key: ApiKey::DeleteGroups,
    versions: 0..=2,
    layout: &[field("groups_names", Values(&Text))],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DeleteGroupsRequest = request.decode()?;
    let mut seen = HashSet::new();
    let delete =
        |id: &str| request.authorize(Operation::Delete, Resource::Group(id)).map(|()| broker.groups.delete(id));
    let outcomes: Vec<_> = body.groups_names.iter().filter(|id| seen.insert(*id)).map(|id| (id, delete(id))).collect();
    let saved = broker.groups.saved().await;
    let results = outcomes.into_iter().map(|(id, allowed)| {
        // That a group is not found must be durable too: an earlier attempt may have deleted it.
        let outcome = allowed.and_then(|deleted| saved.and(deleted));
        DeletableGroupResult::default().with_group_id(id.clone()).with_error_code(error_code(&outcome))
    });
    request.respond(&DeleteGroupsResponse::default().with_results(results.collect()))
}
