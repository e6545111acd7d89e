//! What this node answers when another calls it.

use std::sync::Arc;

use bytes::Bytes;

use super::leaders::{Call, Leads};
use super::names::Name;
use super::ownership::Ownership;
use super::peer::Handler;
use super::reach::{self, ProbeBucket};
use super::versions::{self, Stored};
use crate::broker::{ChangeTopic, ForgetTopic};
use crate::http::{Forwarded, Routes};
use crate::registry::RegisterCaptured;

pub fn handler(ownership: Ownership, routes: Routes) -> Handler {
    Arc::new(move |method, body| {
        let (ownership, routes) = (ownership.clone(), routes.clone());
        // No JSON is empty, so the caller of a method that this release lacks takes it for no answer.
        Box::pin(async move { dispatch(&ownership, &routes, &method, &body).await.unwrap_or_default() })
    })
}

async fn dispatch(ownership: &Ownership, routes: &Routes, method: &str, body: &[u8]) -> Option<Bytes> {
    let duties = &ownership.duties;
    match method {
        Forwarded::METHOD => answer(body, |call| routes.answer_peer(call)).await,
        ChangeTopic::METHOD => answer(body, |call| duties.produced.change_for_peer(call)).await,
        ForgetTopic::METHOD => answer(body, |call| duties.produced.forget_for_peer(call, &duties.groups.groups)).await,
        RegisterCaptured::METHOD => answer(body, |call| duties.registry.register_here(call)).await,
        Stored::METHOD => answer(body, |call| versions::take_up(&duties.live, &duties.sources, call)).await,
        ProbeBucket::METHOD => answer(body, |ProbeBucket| reach::reaches(&ownership.bucket)).await,
        Leads::METHOD => {
            answer(body, async |Leads(name)| Name::parse(&name).is_some_and(|name| ownership.leaders.is_here(&name)))
                .await
        }
        _ => None,
    }
}

async fn answer<C: Call, F: Future<Output = C::Answer>>(body: &[u8], work: impl FnOnce(C) -> F) -> Option<Bytes> {
    let call = serde_json::from_slice(body).ok()?;
    serde_json::to_vec(&work(call).await).ok().map(Bytes::from)
}
