//! Requests between nodes, and the handlers that answer them.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::peer::Handler;

/// A request to another node, sent as JSON. Nodes of two releases call each other during an upgrade, so a method's name
/// and fields stay as they are.
pub trait Rpc: Serialize + DeserializeOwned + Sync {
    const METHOD: &str;
    type Response: Serialize + DeserializeOwned + Send;
}

/// `None` if the request is malformed.
type JsonHandler = Box<dyn Fn(&[u8]) -> Option<BoxFuture<'static, Bytes>> + Send + Sync>;

/// What this node answers, by method.
#[derive(Default)]
pub struct RpcHandlers(HashMap<&'static str, JsonHandler>);

impl RpcHandlers {
    /// `handle` gets a clone of `state` with each request.
    pub fn add<S, R, F>(&mut self, state: S, handle: impl Fn(S, R) -> F + Send + Sync + 'static)
    where
        S: Clone + Send + Sync + 'static,
        R: Rpc,
        F: Future<Output = R::Response> + Send + 'static,
    {
        let handler: JsonHandler = Box::new(move |body| {
            let request = serde_json::from_slice(body).ok()?;
            let responding = handle(state.clone(), request);
            Some(Box::pin(async move { Bytes::from(serde_json::to_vec(&responding.await).unwrap_or_default()) }))
        });
        self.0.insert(R::METHOD, handler);
    }

    pub(super) fn into_handler(self) -> Handler {
        Arc::new(move |method, body| {
            let response = self.0.get(method.as_str()).and_then(|handler| handler(&body));
            // No JSON is empty, so the caller of a method that this release lacks takes it for no answer.
            response.unwrap_or_else(|| ready(Bytes::new()).boxed())
        })
    }
}
