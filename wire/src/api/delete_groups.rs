//! DeleteGroups 0–2. Only a group without members is deleted, with its offsets.

use futures::future::join_all;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{ApiKey, DeleteGroupsRequest, DeleteGroupsResponse};

use super::{Answer, Api, Request, distinct, error_code};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Text, Values};
use crate::connection::guard::field;
use crate::net::access::Operation;

pub(super) const API: Api = Api {
    key: ApiKey::DeleteGroups,
    versions: 0..=2,
    layout: &[field("groups_names", Values(&Text))],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DeleteGroupsRequest = request.decode()?;

    let delete = |id: &str| request.group(broker, Operation::Delete, id).map(|shard| (shard.delete(id), shard));
    let outcomes: Vec<_> = distinct(&body.groups_names).map(|id| (id, delete(id))).collect();
    for (id, _) in outcomes.iter().filter(|(_, found)| matches!(found, Ok((Ok(()), _)))) {
        request.principal.log_change(format_args!("deleted the group {:?}", id.as_str()));
    }
    let results = outcomes.into_iter().map(|(id, found)| async move {
        // That a group is not found must be durable too: an earlier attempt may have deleted it.
        let outcome = match found {
            Ok((deleted, shard)) => shard.saved().await.and(deleted),
            Err(error) => Err(error),
        };
        DeletableGroupResult::default().with_group_id(id.clone()).with_error_code(error_code(&outcome))
    });
    request.respond(&DeleteGroupsResponse::default().with_results(join_all(results).await))
}
