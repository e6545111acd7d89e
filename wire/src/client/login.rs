//! The client's side of SASL.

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::Result;
use super::connection::Connection;
use crate::net::login::{Hash, ScramClient};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    ScramSha512,
    ScramSha256,
    Plain,
    /// The password is a token.
    OAuthBearer,
}

impl Mechanism {
    /// Those for a password, the best first.
    const ALL: [Self; 3] = [Self::ScramSha512, Self::ScramSha256, Self::Plain];

    fn name(self) -> &'static str {
        match self {
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::Plain => "PLAIN",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

/// Not `Debug`, for its password.
#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
    /// Without one, the best that the broker offers. `PLAIN` is then used only over TLS.
    pub mechanism: Option<Mechanism>,
}

impl Login {
    /// Once the broker has refused the first choice.
    pub(super) fn choose(&self, offered: &[String], has_tls: bool) -> std::result::Result<Mechanism, String> {
        match Mechanism::ALL.into_iter().find(|known| offered.iter().any(|name| name == known.name())) {
            _ if offered.is_empty() => Err("it has no users; leave the user out".to_owned()),
            Some(Mechanism::Plain) if !has_tls && self.mechanism.is_none() => {
                Err("it takes only PLAIN, which sends the password in clear; use TLS, or name that mechanism"
                    .to_owned())
            }
            Some(best) if self.mechanism.is_none() => Ok(best),
            _ => Err(format!("it offers only {}", offered.join(", "))),
        }
    }
}

/// `None` once it is logged in, and the mechanisms that the broker offers if this is not among them.
pub(super) async fn log_in(
    connection: &mut Connection,
    login: &Login,
    mechanism: Mechanism,
) -> Result<Option<Vec<String>>> {
    let answer = connection.call(&SaslHandshakeRequest::default().with_mechanism(mechanism.name().into())).await?;
    if answer.error_code != 0 {
        return Ok(Some(answer.mechanisms.iter().map(ToString::to_string).collect()));
    }
    let Login { user, password, .. } = login;
    let hash = match mechanism {
        Mechanism::Plain => return authenticate(connection, format!("\0{user}\0{password}")).await.map(|_| None),
        Mechanism::OAuthBearer => {
            return authenticate(connection, format!("n,,\x01auth=Bearer {password}\x01\x01")).await.map(|_| None);
        }
        Mechanism::ScramSha256 => Hash::Sha256,
        Mechanism::ScramSha512 => Hash::Sha512,
    };
    let scram = ScramClient::new(hash, user);
    let challenge = authenticate(connection, scram.first_message()).await?;
    let Some((proof, expected)) = scram.final_messages(password, &challenge) else {
        return Err(connection.refusal("its challenge is malformed".to_owned()));
    };
    match authenticate(connection, proof).await? == expected {
        true => Ok(None),
        false => Err(connection.refusal("it does not know the user's password".to_owned())),
    }
}

async fn authenticate(connection: &mut Connection, message: String) -> Result<Bytes> {
    let reply = connection.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
    match reply.error_code {
        0 => Ok(reply.auth_bytes),
        _ => Err(connection.refusal(reply.error_message.unwrap_or_default().to_string())),
    }
}
