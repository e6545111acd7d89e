//! Who is at the other end of a connection.
//!
//! A connection may log in again as the same user (KIP-368), and a failed login ends it. Until it has a principal, and while it logs in, it
//! is served only the APIs that logging in needs.

use std::net::IpAddr;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::fetch::replica_selector::ReplicaSelector;
use crate::fetch::share_session::ShareSession;
use crate::net::login::{Exchange, LoginError, Step, Users};
use crate::net::principal::Principal;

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
    pub share: Mutex<Option<ShareSession>>,
    /// When a write was last refused because its transaction's coordinator did not answer.
    pub refused_at: Mutex<Option<Instant>>,
    state: Mutex<State>,
}

enum State {
    /// No login has begun. A certificate or the listener may have given a principal all the same.
    Fresh(Option<Arc<Principal>>),
    /// After version 0 of the handshake, the messages are bare: they come in frames of their own, not in requests.
    LoggingIn {
        exchange: Box<Exchange>,
        is_bare: bool,
        /// Who it was, if it logs in again.
        former: Option<Arc<Principal>>,
    },
    LoggedIn(Arc<Principal>),
    Refused,
}

impl Session {
    pub fn new(users: &Users, endpoint: Arc<Endpoint>, peer: IpAddr, certified_names: &[String]) -> Self {
        let anonymous = || users.vouched_for(Some(peer), endpoint.anonymous.as_ref()?);
        let principal = users.recognize(peer, certified_names).or_else(anonymous);
        Self {
            peer,
            endpoint,
            replica_selector: ReplicaSelector::default(),
            share: Mutex::default(),
            refused_at: Mutex::default(),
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
        let former = match std::mem::replace(&mut *state, State::Refused) {
            State::Fresh(_) => None,
            State::LoggedIn(former) if !is_bare => Some(former),
            State::LoggedIn(_) | State::LoggingIn { .. } | State::Refused => {
                return Err(ResponseError::IllegalSaslState);
            }
        };
        let offered = users.mechanisms().find(|(name, _)| *name == mechanism);
        let (_, exchange) = offered.ok_or(ResponseError::UnsupportedSaslMechanism)?;
        *state = State::LoggingIn { exchange: Box::new(exchange), is_bare, former };
        Ok(())
    }

    /// Takes the client's next message, and returns the reply.
    pub async fn continue_login(&self, users: &Users, message: &[u8]) -> Result<String, LoginError> {
        let state = std::mem::replace(&mut *self.state.lock(), State::Refused);
        let State::LoggingIn { exchange, is_bare, former } = state else { return Err(LoginError::Malformed) };
        let (reply, step) = exchange.step(users, self.peer, message).await?;
        *self.state.lock() = match step {
            Step::Continue(exchange) => State::LoggingIn { exchange: Box::new(exchange), is_bare, former },
            Step::Done(principal) if former.is_some_and(|former| former.name() != principal.name()) => {
                return Err(LoginError::OtherUser);
            }
            Step::Done(principal) => State::LoggedIn(principal),
        };
        Ok(reply)
    }
}
