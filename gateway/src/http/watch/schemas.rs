//! The versions that a topic's columns have gone through. They are read off its records, so they are what was served.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use cdc::change::Column;
use cdc::format::{Converter, Outline};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tiered_storage::Read;
use wire::Operation;

use super::{Caller, Node, Refusal, broken, topics};
use crate::broker::Served;

/// Each costs a read of history.
const VERSIONS_MAX: usize = 200;

#[derive(PartialEq, Serialize)]
pub(super) struct Schema {
    table: Option<String>,
    format: Converter,
    columns: Vec<Value>,
}

impl Schema {
    pub fn of(outline: &Outline) -> Self {
        let describe = |(column, is_key): (&Column, bool)| {
            let Column { name, type_name, length, scale, nullable, .. } = column;
            let (base, rest) =
                type_name.strip_suffix(" UNSIGNED").map_or((&**type_name, ""), |base| (base, " UNSIGNED"));
            let declared = match (length, scale) {
                (Some(length), Some(scale)) => format!("{base}({length},{scale}){rest}"),
                (Some(length), None) => format!("{base}({length}){rest}"),
                (None, _) => type_name.clone(),
            };
            json!({ "name": name, "type": declared, "nullable": nullable, "key": is_key })
        };
        Self { table: outline.table(), format: outline.format(), columns: outline.columns().map(describe).collect() }
    }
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
) -> Result<Json<Value>, Refusal> {
    let topic = topics::find(&node, &caller, Operation::Read, &name)?;
    let fullest =
        || topics::partitions(&topic).min_by_key(|(_, each)| each.stored().start_offset() - each.stored().served_end());
    let number = wanted?.partition.or_else(|| Some(fullest()?.0)).unwrap_or(0);
    let partition = topics::partition(&topic, number)?;
    let has_columns = node.sources.find_topic(topic.stored().name()).is_some();
    let mut versions = Vec::<Version>::new();
    for start in partition.stored().schema_starts(VERSIONS_MAX).into_iter().filter(|_| has_columns) {
        let Read::Block(block) = partition.read(start).await? else { continue };
        let (outline, row) = (Outline::of(block.batch.schema_ref()).map_err(broken)?, block.row_at(start));
        let schema = Schema::of(&outline);
        // Tables that share a topic take turns, and a change may be to something that the topic does not show.
        let last = versions.iter().rfind(|version| version.schema.table == schema.table);
        if last.is_none_or(|last| last.schema != schema) {
            let timestamp_ms = Served::at(&block.batch, row, &node.watched.renderers).map_err(broken)?.timestamp_ms;
            let position = outline.bind(&block.batch).map_err(broken)?.position(row).map(str::to_owned);
            versions.push(Version { offset: block.offset(row), timestamp_ms, position, schema });
        }
    }
    Ok(Json(json!({ "partition": number, "schemas": versions })))
}
