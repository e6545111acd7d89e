//! ListGroups 0–5. It filters by state and by type. Clients ask every broker, and each lists its own groups.

use std::collections::HashSet;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ApiKey, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Answer, Api, Request, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Text, Values};
use crate::connection::guard::field;
use crate::group::Summary;
use crate::net::access::{Operation, Resource};

pub(super) const API: Api = Api {
    key: ApiKey::ListGroups,
    versions: 0..=5,
    layout: &[field("states_filter", Values(&Text)).since(4), field("types_filter", Values(&Text)).since(5)],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: ListGroupsRequest = request.decode()?;
    let (has_state, has_type) = (filter(&body.states_filter), filter(&body.types_filter));
    let sees_all = request.may(Operation::Describe, Resource::Cluster);
    let mut groups = Vec::new();
    let mut add = |id: &str, group: Summary| {
        let is_visible = sees_all || request.may(Operation::Describe, Resource::Group(id));
        if is_visible && has_state(group.state) && has_type(group.group_type) {
            groups.push(
                ListedGroup::default()
                    .with_group_id(text(id).into())
                    .with_protocol_type(text(group.protocol_type))
                    .with_group_state(group.state.into())
                    .with_group_type(group.group_type.into()),
            );
        }
    };
    broker.groups.open_shards().iter().for_each(|shard| shard.list(&mut add));
    request.respond(&ListGroupsResponse::default().with_groups(groups))
}

/// An empty filter lets everything through.
fn filter(names: &[StrBytes]) -> impl Fn(&str) -> bool {
    let names: HashSet<_> = names.iter().map(|name| name.to_ascii_lowercase()).collect();
    move |name| names.is_empty() || names.contains(&name.to_ascii_lowercase())
}
