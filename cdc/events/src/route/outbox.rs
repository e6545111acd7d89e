//! Finds the columns of an outbox table.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use arrow_schema::{ArrowError, DataType};
use change::{TableSchema, layout};

use super::columns::{find_column, require_column};
use super::options::{Outbox, Placement};
use super::pattern::{Rewrite, TopicPattern};
use crate::error::{Error, Result};
use crate::format::spec::{OutboxEvent, RenderSpec};

pub fn topic_rewrite(options: &Outbox) -> Result<Rewrite> {
    let any = TopicPattern::try_from("(?<routedByValue>.*)".to_owned()).map_err(Error::Options)?;
    Rewrite::new(
        options.from.as_ref().unwrap_or(&any),
        options.to.as_deref().unwrap_or("outbox.event.${routedByValue}"),
    )
}

pub fn event(options: &Outbox, table: &TableSchema, spec: &RenderSpec) -> Result<OutboxEvent> {
    let column = |name, option| require_column(table, spec, name, option);
    let payload = column(options.payload_column(), "payload_column")?;
    // A document's is expanded as it is taken out.
    let is_text = table.columns[payload].kind.data_type() == DataType::Utf8 && table.documents.is_none();
    let version = options.version_column.as_deref().map(|name| require_column(table, spec, name, "version_column"));
    let mut event = OutboxEvent {
        key: column(options.key_column(), "key_column")?,
        payload,
        headers: vec![("id".to_owned(), column(options.id_column(table.documents.is_some()), "id_column")?)],
        version: version.transpose()?,
        expand_json: (options.expand_json && is_text).then_some(options.json_nulls),
        tombstone_on_empty: options.tombstone_on_empty,
        ..OutboxEvent::default()
    };
    for extra in &options.extra {
        if options.ignore_missing_extra && find_column(table, spec, &extra.column).is_none() {
            continue;
        }
        let index = require_column(table, spec, &extra.column, "extra")?;
        let named = (extra.name.as_ref().unwrap_or(&extra.column).clone(), index);
        match extra.place {
            Placement::Header => event.headers.push(named),
            Placement::Envelope => event.fields.push(named),
            Placement::Partition => event.partition = Some(index),
        }
    }
    Ok(event)
}

pub fn timestamp_column(options: &Outbox, table: &TableSchema, spec: &RenderSpec) -> Result<Option<usize>> {
    let Some(name) = &options.timestamp_column else { return Ok(None) };
    let column = require_column(table, spec, name, "timestamp_column")?;
    match table.columns[column].kind.data_type() {
        DataType::Timestamp(..) => Ok(Some(column)),
        _ => Err(Error::Options(format!(
            "{}.{name} is not a date with a time: give the route another `timestamp_column`",
            table.name
        ))),
    }
}

/// Stores each event's own time as its `timestamp`, so that records and seeks by time agree. Kafka has no times
/// before the epoch, so those keep the commit time, as nulls do.
pub fn with_event_times(batch: &RecordBatch, column: usize) -> Result<RecordBatch> {
    let instants = |array: Option<&ArrayRef>| {
        let instants = array.and_then(|array| array.as_primitive_opt::<TimestampMicrosecondType>().cloned());
        instants.ok_or_else(|| ArrowError::SchemaError("an outbox's times are missing".to_owned()))
    };
    let events = instants(layout::rows(batch, layout::AFTER)?.values.columns().get(column))?;
    let commits = instants(batch.column_by_name(layout::TIMESTAMP))?;
    let times =
        events.iter().zip(commits.values()).map(|(event, commit)| event.filter(|time| *time >= 0).unwrap_or(*commit));
    let mut columns = batch.columns().to_vec();
    columns[batch.schema_ref().index_of(layout::TIMESTAMP)?] = Arc::new(
        TimestampMicrosecondArray::from_iter_values(times)
            .with_data_type(arrow_array::Array::data_type(&commits).clone()),
    );
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}
