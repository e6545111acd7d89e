//! DescribeCluster 0–2. As in Kafka it needs no permission, since Metadata tells the same. There are no controllers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{ApiKey, DescribeClusterRequest, DescribeClusterResponse};

use super::{Answer, Api, Request, broker_id, text};
use crate::broker::Broker;
use crate::connection::guard::{I8, field};
use crate::net::access::Resource;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) const API: Api = Api {
    key: ApiKey::DescribeCluster,
    versions: 0..=2,
    layout: &[
        field("include_cluster_authorized_operations", I8),
        field("endpoint_type", I8).since(1),
        field("include_fenced_brokers", I8).since(2),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let body: DescribeClusterRequest = request.decode()?;
    let mut response = DescribeClusterResponse::default();
    if body.endpoint_type != BROKERS {
        let error = match body.endpoint_type {
            CONTROLLERS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        let message = "logweir has only brokers: use bootstrap.servers";
        return request.respond(&response.with_error_code(error.code()).with_error_message(Some(message.into())));
    }
    if body.include_cluster_authorized_operations {
        response.cluster_authorized_operations = request.principal.operations(Resource::Cluster);
    }
    let brokers = broker.brokers(&request.session.endpoint);
    response.brokers.extend(brokers.all.iter().map(|each| {
        DescribeClusterBroker::default()
            .with_broker_id(each.id.0.into())
            .with_host(text(&each.host))
            .with_port(each.port.into())
            .with_rack(each.rack.as_deref().map(text))
    }));
    let response = response.with_cluster_id(text(&broker.node.cluster_id));
    request.respond(&response.with_controller_id(broker_id(brokers.controller())))
}
