//! The server's side of a SASL exchange, whichever way its messages travel.

use std::net::IpAddr;
use std::sync::Arc;

use super::scram::{Challenge, Hash};
use super::{LoginError, Users};
use crate::net::principal::Principal;

impl Users {
    /// Those that are offered now, each with its first message.
    pub(crate) fn mechanisms(&self) -> impl Iterator<Item = (&'static str, Exchange)> + use<> {
        let by_password = [
            ("PLAIN", Exchange::Plain),
            ("SCRAM-SHA-256", Exchange::ScramFirst(Hash::Sha256)),
            ("SCRAM-SHA-512", Exchange::ScramFirst(Hash::Sha512)),
        ];
        let has_users = !self.is_empty();
        by_password
            .into_iter()
            .chain(self.takes_tokens().then_some(("OAUTHBEARER", Exchange::Bearer)))
            .filter(move |_| has_users)
    }
}

/// The token in a message of OAUTHBEARER (RFC 7628). Its extensions say nothing that is trusted, and are ignored.
fn bearer_token(message: &str) -> Option<&str> {
    let mut pairs = message.split('\x01');
    pairs.next().filter(|header| header.starts_with("n,"))?;
    let (scheme, token) = pairs.find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// The message that the server waits for.
pub(crate) enum Exchange {
    Plain,
    ScramFirst(Hash),
    ScramFinal(Challenge),
    Bearer,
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
            Self::Bearer => {
                let token = bearer_token(message).ok_or(LoginError::Malformed)?;
                Ok((String::new(), Step::Done(users.log_in_by_token(peer, token).await?)))
            }
            Self::ScramFirst(hash) => {
                let challenge = Challenge::new(hash, users, message).ok_or(LoginError::Malformed)?;
                Ok((challenge.server_first.clone(), Step::Continue(Self::ScramFinal(challenge))))
            }
            Self::ScramFinal(challenge) => {
                let (principal, reply) = challenge.verify(users, peer, message).await?;
                Ok((reply, Step::Done(principal)))
            }
        }
    }
}
