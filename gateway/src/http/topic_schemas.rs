//! The versions that a topic's columns have gone through. They are read off its records, so they are what was served.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use change::{Column, ColumnType};
use events::format::{Converter, VisibleSchema};
use serde::{Deserialize, Serialize};
use tiered_storage::Read;
use utoipa::{IntoParams, ToSchema};
use wire::Operation;

use super::error::internal;
use super::{ApiError, Caller, Node, topics};
use crate::render::RenderedRecord;

/// Each costs a read of history.
const VERSIONS_MAX: usize = 200;

#[derive(PartialEq, Serialize, ToSchema)]
pub(super) struct TopicSchema {
    #[schema(required)]
    table: Option<String>,
    #[schema(value_type = String)]
    format: Converter,
    /// Whether an old row holds only what identifies it.
    partial_before: bool,
    columns: Vec<TopicColumn>,
}

#[derive(PartialEq, Serialize, ToSchema)]
struct TopicColumn {
    name: String,
    #[serde(rename = "type")]
    declared_type: String,
    nullable: bool,
    key: bool,
}

impl TopicSchema {
    pub fn of(visible: &VisibleSchema) -> Self {
        let describe = |(column, is_key): (&Column, bool)| TopicColumn {
            name: column.name.clone(),
            declared_type: declared_type(column),
            nullable: column.nullable,
            key: is_key,
        };
        let columns = visible.columns().map(describe).collect();
        let partial_before = visible.has_partial_before();
        Self { table: visible.table(), format: visible.format(), partial_before, columns }
    }
}

fn declared_type(Column { type_name, kind, length, scale, .. }: &Column) -> String {
    let arguments: Vec<_> = match kind {
        ColumnType::Enum { labels } | ColumnType::Set { labels } => {
            labels.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect()
        }
        _ => length.iter().chain(length.and(scale.as_ref())).map(u32::to_string).collect(),
    };
    let (base, sign) = type_name.split_at(type_name.find(" UNSIGNED").unwrap_or(type_name.len()));
    if arguments.is_empty() { type_name.clone() } else { format!("{base}({}){sign}", arguments.join(",")) }
}

#[derive(Serialize, ToSchema)]
struct TopicSchemaVersion {
    /// Of the first record that has it.
    offset: i64,
    timestamp_ms: i64,
    #[schema(required)]
    position: Option<String>,
    #[serde(flatten)]
    schema: TopicSchema,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct SchemasQuery {
    /// By default, the one with the most records.
    partition: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct TopicSchemas {
    partition: u32,
    schemas: Vec<TopicSchemaVersion>,
}

/// The versions of a topic's columns.
///
/// Needs `read` on the topic.
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/schemas",
    params(SchemasQuery),
    responses((status = 200, body = TopicSchemas)),
)]
pub(super) async fn topic_schemas(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    query: Result<Query<SchemasQuery>, QueryRejection>,
) -> Result<Json<TopicSchemas>, ApiError> {
    let topic = topics::find(&node, &caller, Operation::Read, &name)?;
    let fullest =
        || topics::partitions(&topic).min_by_key(|(_, each)| each.stored().start_offset() - each.stored().served_end());
    let number = query?.partition.or_else(|| Some(fullest()?.0)).unwrap_or(0);
    let partition = topics::partition(&topic, number)?;
    let has_columns = node.sources.find_topic(topic.stored().name()).is_some();
    let copied_end = partition.stored().copied_end();
    let mut versions = Vec::<TopicSchemaVersion>::new();
    for start in
        partition.stored().schema_starts(VERSIONS_MAX).into_iter().filter(|start| has_columns && *start >= copied_end)
    {
        let Read::Block(block) = partition.read(start).await? else { continue };
        let visible = VisibleSchema::of(block.batch.schema_ref()).map_err(internal)?;
        let row = block.row_at(start);
        let schema = TopicSchema::of(&visible);
        // Tables that share a topic take turns, and a change may be to something that the topic does not show.
        let last = versions.iter().rfind(|version| version.schema.table == schema.table);
        if last.is_none_or(|last| last.schema != schema) {
            let timestamp_ms = RenderedRecord::at(&block.batch, row, &node.renderers).map_err(internal)?.timestamp_ms;
            let position = visible.bind(&block.batch).map_err(internal)?.position(row).map(str::to_owned);
            versions.push(TopicSchemaVersion { offset: block.offset(row).0, timestamp_ms, position, schema });
        }
    }
    Ok(Json(TopicSchemas { partition: number, schemas: versions }))
}
