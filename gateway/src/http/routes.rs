//! Every route. A handler's `#[utoipa::path]` gives both its place in the router and its description.

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use serde_json::Value;

use super::error::{ErrorBody, not_found};
use super::openapi::{self, Api, api};
use super::registry::{MEDIA_TYPE, REQUEST_MAX_BYTES, RegistryErrorBody, schemas, settings, subjects};
use super::{
    Node, audits, config, console, forward, groups, metrics, node, offsets, positions, records, reset, sinks, sources,
    sync, teardown, topic_changes, topic_schemas, topics, views,
};

fn admin_api() -> Api {
    api! {
        error: ErrorBody,
        "node": [
            node::alive, node::ready, metrics::metrics, console::console, console::console_file, node::show_node,
            node::show_cluster, node::openapi
        ],
        "configuration": [config::show_configuration, config::apply, config::configuration_schema],
        "sources": [
            sources::list_sources, sources::show_source, sources::command_source, audits::start_audit,
            audits::show_audit, teardown::tear_down_source,
            node::list_unopened_journals
        ],
        "topics": [
            views::list_views, topics::list_topics, topics::show_topic, offsets::find_offsets,
            positions::find_position, records::read_records, topic_schemas::topic_schemas,
            topic_changes::grow_topic, topic_changes::delete_topic
        ],
        "sinks": [sinks::list_sinks, sinks::retry_sink],
        "groups": [groups::list_groups, groups::show_group, reset::reset_group, sync::show_places, sync::apply_places, sync::list_syncs]
    }
}

fn registry_api() -> Api {
    api! {
        error: RegistryErrorBody,
        "registry": [
            schemas::list_contexts, schemas::list_schemas, schemas::list_schema_types, schemas::show_schema,
            schemas::show_schema_text, schemas::subjects_of_schema, schemas::versions_of_schema,
            schemas::show_schema_by_guid,
            subjects::list_subjects, subjects::look_up_schema, subjects::delete_subject, subjects::list_versions,
            subjects::register_schema, subjects::show_version, subjects::delete_version, subjects::show_version_text,
            subjects::list_referrers, subjects::test_subject, subjects::test_version,
            settings::show_global_level, settings::set_global_level, settings::reset_global_level,
            settings::show_subject_level, settings::set_subject_level, settings::reset_subject_level,
            settings::show_global_mode, settings::set_global_mode, settings::reset_global_mode,
            settings::show_subject_mode, settings::set_subject_mode, settings::reset_subject_mode
        ]
    }
}

pub(super) fn router(node: &Arc<Node>) -> Router {
    let admin = admin_api()
        .router()
        .route_layer(DefaultBodyLimit::max(forward::BODY_MAX_BYTES))
        .route_layer(from_fn_with_state(node.clone(), forward::by_route));
    let registry = registry_api()
        .router()
        .route_layer(DefaultBodyLimit::max(REQUEST_MAX_BYTES))
        .route_layer(map_response(async |response: Response| ([(CONTENT_TYPE, MEDIA_TYPE)], response)))
        .route_layer(from_fn_with_state(node.clone(), forward::to_registry));
    admin.merge(registry).fallback(async || not_found("there is no such route".into())).with_state(node.clone())
}

/// The OpenAPI description of all that [`router`] serves.
pub(super) fn description() -> Value {
    openapi::describe(admin_api(), registry_api())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_generated_openapi_description_is_the_one_in_the_docs() {
        crate::config::assert_published("openapi.json", &super::description());
    }
}
