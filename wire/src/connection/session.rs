//! Who is at the other end of a connection.
//!
//! A connection logs in at most once, and a failed login ends it. Until it has a principal, and while it logs in, it
//! is served only the APIs that logging in needs.

use std::net::IpAddr;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;

use crate::fetch::replica_selector::ReplicaSelector;
use crate::net::access::Principal;
use crate::net::login::{Exchange, LoginError, MECHANISMS, Step, Users};

/// What sets one listener apart from the others.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// Its place among the listeners. Its clients are sent to the same one of other brokers.
    pub index: usize,
    /// With `port`, where its clients are told to connect.
    pub host: String,
    pub port: u16,
    /// The user that a client counts as if it does not log in.
    pub anonymous: Option<String>,
}

pub(crate) struct Session {
    pub peer: IpAddr,
    pub endpoint: Arc<Endpoint>,
    pub replica_selector: ReplicaSelector,
    state: Mutex<State>,
}

enum State {
    /// No login has begun. A certificate or the listener may have given a principal all the same.
    Fresh(Option<Arc<Principal>>),
    /// After version 0 of the handshake, the messages are bare: they come in frames of their own, not in requests.
    LoggingIn {
        exchange: Box<Exchange>,
        is_bare: bool,
    },
    LoggedIn(Arc<Principal>),
    Refused,
}

impl Session {
    pub fn new(users: &Users, endpoint: Arc<Endpoint>, peer: IpAddr, certified_names: &[String]) -> Self {
        let principal = users.recognize(certified_names).or_else(|| users.principal(endpoint.anonymous.as_ref()?));
        Self {
            peer,
            endpoint,
            replica_selector: ReplicaSelector::default(),
            state: Mutex::new(State::Fresh(principal)),
        }
    }

    pub fn principal(&self) -> Option<Arc<Principal>> {
        match &*self.state.lock() {
            State::Fresh(principal) => principal.clone(),
            State::LoggedIn(principal) => Some(principal.clone()),
            State::LoggingIn { .. } | State::Refused => None,
        }
    }

    pub fn expects_bare_message(&self) -> bool {
        matches!(*self.state.lock(), State::LoggingIn { is_bare: true, .. })
    }

    pub fn is_refused(&self) -> bool {
        matches!(*self.state.lock(), State::Refused)
    }

    pub fn begin_login(&self, users: &Users, mechanism: &str, is_bare: bool) -> Result<(), ResponseError> {
        let mut state = self.state.lock();
        if !matches!(std::mem::replace(&mut *state, State::Refused), State::Fresh(_)) {
            return Err(ResponseError::IllegalSaslState);
        }
        let offered = MECHANISMS.into_iter().find(|(name, _)| *name == mechanism && !users.is_empty());
        let (_, exchange) = offered.ok_or(ResponseError::UnsupportedSaslMechanism)?;
        *state = State::LoggingIn { exchange: Box::new(exchange), is_bare };
        Ok(())
    }

    /// Takes the client's next message, and returns the reply.
    pub async fn continue_login(&self, users: &Users, message: &[u8]) -> Result<String, LoginError> {
        let state = std::mem::replace(&mut *self.state.lock(), State::Refused);
        let State::LoggingIn { exchange, is_bare } = state else { return Err(LoginError::Malformed) };
        let (reply, step) = exchange.step(users, self.peer, message).await?;
        *self.state.lock() = match step {
            Step::Continue(exchange) => State::LoggingIn { exchange: Box::new(exchange), is_bare },
            Step::Done(principal) => State::LoggedIn(principal),
        };
        Ok(reply)
    }
}
