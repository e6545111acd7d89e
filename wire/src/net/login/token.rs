//! Logins by a bearer token. Its issuer vouches for its claims, and those choose the user.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::{Map, Value};
use tokio::time::sleep_until;
use tracing::warn;

use super::{LoginError, REFUSAL_DELAY, Users};
use crate::clock;
use crate::net::principal::Principal;

/// A connection logs in again after this long, whenever its token expires.
const LOGIN_MAX: Duration = Duration::from_secs(24 * 3600);
const SUBJECT_MAX_CHARS: usize = 255;

pub type Claims = Map<String, Value>;

pub trait TokenIssuer: Send + Sync {
    /// The claims of a token that it has signed for this service. The error says why it is not one.
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Claims, &'static str>>;
}

/// A name with dots may also be a path. A list has each of its items, and `scope` each of its words.
fn has_claim(claims: &Claims, name: &str, wanted: &str) -> bool {
    let nested = || {
        let (first, rest) = name.split_once('.')?;
        rest.split('.').try_fold(claims.get(first)?, |value, key| value.get(key))
    };
    let is_wanted = |value: &Value| match value {
        Value::String(text) if matches!(name, "scope" | "scp") => text.split(' ').any(|word| word == wanted),
        Value::String(text) => text == wanted,
        Value::Bool(_) | Value::Number(_) => wanted.parse::<Value>().is_ok_and(|wanted| wanted == *value),
        Value::Null | Value::Array(_) | Value::Object(_) => false,
    };
    claims.get(name).or_else(nested).is_some_and(|claim| match claim {
        Value::Array(items) => items.iter().any(is_wanted),
        single => is_wanted(single),
    })
}

fn subject_of(claims: &Claims) -> String {
    claims.get("sub").and_then(Value::as_str).unwrap_or_default().chars().take(SUBJECT_MAX_CHARS).collect()
}

impl Users {
    pub fn takes_tokens(&self) -> bool {
        self.issuer.is_some()
    }

    /// Tokens cannot be guessed, so failures are not counted: one stale client would lock out its neighbours.
    pub async fn log_in_by_token(&self, peer: IpAddr, token: &str) -> Result<Arc<Principal>, LoginError> {
        let refuse_at = clock::now() + REFUSAL_DELAY;
        let claims = match &self.issuer {
            Some(issuer) => issuer.verify(token).await,
            None => Err("the configuration has no `oidc`"),
        };
        let outcome = claims.as_ref().map_err(|why| *why).and_then(|claims| self.user_of(claims, peer));
        if let Err(why) = outcome {
            warn!(%peer, subject = claims.ok().as_ref().map(subject_of), "refused a token: {why}");
            sleep_until(refuse_at).await;
        }
        outcome.map_err(LoginError::Token)
    }

    fn user_of(&self, claims: &Claims, peer: IpAddr) -> Result<Arc<Principal>, &'static str> {
        let expires = claims.get("exp").and_then(Value::as_f64).ok_or("it never expires")?;
        let left = (expires - clock::unix_ms() as f64 / 1000.0).min(LOGIN_MAX.as_secs_f64());
        let left = Duration::try_from_secs_f64(left).map_err(|_| "it has expired")?;
        let directory = self.directory.read();
        let mut users = directory.claimed.iter().map(|account| &account.user);
        let user = users.find(|user| user.claims.iter().all(|(name, wanted)| has_claim(claims, name, wanted)));
        let mut principal =
            user.ok_or("no user has its claims; add them to one under `users`")?.principal.at(Some(peer));
        principal.token = Some((subject_of(claims), clock::now() + left));
        Ok(Arc::new(principal))
    }
}

#[test]
fn a_claim_is_found_whole_in_lists_scopes_and_paths() {
    let claims = serde_json::json!({
        "sub": "ann smith", "groups": ["ops", "dev"], "scope": "read write", "realm": {"roles": ["admin"]},
        "https://example.com/team": "billing", "verified": true,
    });
    let has = |(name, wanted)| has_claim(claims.as_object().unwrap(), name, wanted);
    let found = [
        ("groups", "ops"),
        ("scope", "write"),
        ("realm.roles", "admin"),
        ("https://example.com/team", "billing"),
        ("verified", "true"),
    ];
    assert!(found.into_iter().all(has));
    assert!(
        ![("sub", "ann"), ("groups", "op"), ("scope", "rea"), ("realm", "admin"), ("other", "")].into_iter().any(has)
    );
}
