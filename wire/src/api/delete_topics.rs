//! DeleteTopics 0–6. The offsets that groups have committed in a topic go with it.

use std::collections::BTreeSet;

use bytes::BufMut;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{ApiKey, DeleteTopicsRequest, DeleteTopicsResponse};

use super::topic_changes::commit;
use super::{Answer, Api, Request, put_string, text};
use crate::broker::Broker;
use crate::connection::guard::Kind::{Structs, Text, Values};
use crate::connection::guard::{I32, UUID, field};
use crate::net::access::Operation;
use crate::produce::{Commits, Mode, TopicChange, TopicError};

pub(super) const API: Api = Api {
    key: ApiKey::DeleteTopics,
    versions: 0..=6,
    layout: &[
        field("topics", Structs(&[field("name", Text), field("topic_id", UUID)])).since(6),
        field("topic_names", Values(&Text)).until(5),
        field("timeout_ms", I32),
    ],
    handle: |broker, request| Box::pin(handle(broker, request)),
};

async fn handle(broker: &Broker, request: Request) -> Answer {
    let DeleteTopicsRequest { mut topics, topic_names, timeout_ms, .. } = request.decode()?;
    topics.extend(topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name))));
    let mut outcomes = Vec::with_capacity(topics.len());
    let mut commits = Commits::default();
    for topic in &mut topics {
        outcomes.push(delete(broker, &request, topic, &mut commits).await);
    }
    let deleted = topics.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
    let deleted: BTreeSet<_> = deleted.filter_map(|(topic, _)| Some(topic.name.as_ref()?.as_str())).collect();
    if !deleted.is_empty() {
        broker.groups.forget_topics(&deleted).await;
    }
    commit(commits, timeout_ms, &mut outcomes).await;
    let results = topics.into_iter().zip(outcomes).map(|(topic, outcome)| {
        let (code, message) = TopicError::fields(&outcome);
        let result = DeletableTopicResult::default().with_name(topic.name).with_topic_id(topic.topic_id);
        result.with_error_code(code).with_error_message(message)
    });
    if request.version >= 1 {
        return request.respond(&DeleteTopicsResponse::default().with_responses(results.collect()));
    }
    let mut writer = request.writer();
    writer.fields.put_i32(results.len() as i32);
    for result in results {
        put_string(&mut writer.fields, result.name.as_ref().map(|name| name.as_str()));
        writer.fields.put_i16(result.error_code);
    }
    writer.finish(None)
}

/// Fills in the name or the id that the request left out.
async fn delete(
    broker: &Broker,
    request: &Request,
    asked: &mut DeleteTopicState,
    commits: &mut Commits,
) -> Result<(), TopicError> {
    let topic = match &asked.name {
        Some(name) if asked.topic_id.is_nil() => request.topic(broker, Operation::Delete, name)?,
        _ => request.topic_by_id(broker, Operation::Delete, asked.topic_id)?,
    };
    (asked.name, asked.topic_id) = (Some(text(topic.name()).into()), topic.id());
    request.change_topic(broker, topic.name(), TopicChange::Delete, Mode::Apply, commits).await
}
