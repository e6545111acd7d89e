//! The versions that a topic's columns have gone through. They are read off its records, so they are what was served.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use change::{Column, ColumnType};
use events::format::{Converter, VisibleSchema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tiered_storage::Read;
use wire::Operation;

use super::{ApiError, Caller, Node, broken, topics};
use crate::render::RenderedRecord;

/// Each costs a read of history.
const VERSIONS_MAX: usize = 200;

#[derive(PartialEq, Serialize)]
pub(super) struct Schema {
    table: Option<String>,
    format: Converter,
    partial_before: bool,
    columns: Vec<Value>,
}

impl Schema {
    pub fn of(outline: &VisibleSchema) -> Self {
        let describe = |(column, is_key): (&Column, bool)| json!({ "name": column.name, "type": declared_type(column), "nullable": column.nullable, "key": is_key });
        let (columns, partial_before) = (outline.columns().map(describe).collect(), outline.has_partial_before());
        Self { table: outline.table(), format: outline.format(), partial_before, columns }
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

#[derive(Serialize)]
struct Version {
    /// Of the first record that has it.
    offset: i64,
    timestamp_ms: i64,
    position: Option<String>,
    #[serde(flatten)]
    schema: Schema,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    /// By default, the one with the most records.
    partition: Option<u32>,
}

pub(super) async fn show(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(name): Path<String>,
    wanted: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<Value>, ApiError> {
    let topic = topics::find(&node, &caller, Operation::Read, &name)?;
    let fullest =
        || topics::partitions(&topic).min_by_key(|(_, each)| each.stored().start_offset() - each.stored().served_end());
    let number = wanted?.partition.or_else(|| Some(fullest()?.0)).unwrap_or(0);
    let partition = topics::partition(&topic, number)?;
    let has_columns = node.sources.find_topic(topic.stored().name()).is_some();
    let mut versions = Vec::<Version>::new();
    for start in partition.stored().schema_starts(VERSIONS_MAX).into_iter().filter(|_| has_columns) {
        let Read::Block(block) = partition.read(start).await? else { continue };
        let (outline, row) = (VisibleSchema::of(block.batch.schema_ref()).map_err(broken)?, block.row_at(start));
        let schema = Schema::of(&outline);
        // Tables that share a topic take turns, and a change may be to something that the topic does not show.
        let last = versions.iter().rfind(|version| version.schema.table == schema.table);
        if last.is_none_or(|last| last.schema != schema) {
            let timestamp_ms =
                RenderedRecord::at(&block.batch, row, &node.watched.renderers).map_err(broken)?.timestamp_ms;
            let position = outline.bind(&block.batch).map_err(broken)?.position(row).map(str::to_owned);
            versions.push(Version { offset: block.offset(row), timestamp_ms, position, schema });
        }
    }
    Ok(Json(json!({ "partition": number, "schemas": versions })))
}
