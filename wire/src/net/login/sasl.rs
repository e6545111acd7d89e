//! The server's side of a SASL exchange, whichever way its messages travel.

use std::net::IpAddr;
use std::sync::Arc;

use super::scram::{Challenge, Hash};
use super::{LoginError, Users};
use crate::net::access::Principal;

pub(crate) const MECHANISMS: [(&str, Exchange); 3] = [
    ("PLAIN", Exchange::Plain),
    ("SCRAM-SHA-256", Exchange::ScramFirst(Hash::Sha256)),
    ("SCRAM-SHA-512", Exchange::ScramFirst(Hash::Sha512)),
];

/// The message that the server waits for.
pub(crate) enum Exchange {
    Plain,
    ScramFirst(Hash),
    ScramFinal(Challenge),
}

pub(crate) enum Step {
    Continue(Exchange),
    Done(Arc<Principal>),
}

impl Exchange {
    /// Returns the server's reply, and what follows it.
    pub async fn step(self, users: &Users, peer: IpAddr, message: &[u8]) -> Result<(String, Step), LoginError> {
        let message = str::from_utf8(message).map_err(|_| LoginError::Malformed)?;
        match self {
            Self::Plain => match message.splitn(3, '\0').collect::<Vec<_>>()[..] {
                [acting_as, name, password] if acting_as.is_empty() || acting_as == name => {
                    Ok((String::new(), Step::Done(users.log_in(peer, name, password.as_bytes()).await?)))
                }
                _ => Err(LoginError::Malformed),
            },
            Self::ScramFirst(hash) => {
                let challenge = Challenge::new(hash, &users.key, message).ok_or(LoginError::Malformed)?;
                Ok((challenge.server_first.clone(), Step::Continue(Self::ScramFinal(challenge))))
            }
            Self::ScramFinal(challenge) => {
                let (principal, reply) = challenge.verify(users, peer, message).await?;
                Ok((reply, Step::Done(principal)))
            }
        }
    }
}
