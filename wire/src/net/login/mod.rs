//! Users, and how a client proves to be one.
//!
//! A client cannot tell an unknown user from a wrong password: both get a salt, count against the same limits, and
//! are refused in the same words at the same time after the attempt.

mod failures;
mod sasl;
mod scram;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::RwLock;
use ring::hmac;
use tokio::time::sleep_until;
use tracing::warn;

use self::failures::Failures;
pub(crate) use self::sasl::{Exchange, MECHANISMS, Step};
pub(crate) use self::scram::{Hash, ScramClient};
use crate::net::access::Principal;
use crate::{clock, random};

/// Kafka's default. It hides the time that checking took, and slows guessing.
const REFUSAL_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the user or the password is wrong")]
    Wrong,
    #[error("too many logins have failed; wait a minute")]
    TooMany,
    #[error("the login's message is malformed or out of turn")]
    Malformed,
}

#[derive(Clone)]
pub struct User {
    pub principal: Arc<Principal>,
    pub password: Option<String>,
    /// The name in a client's certificate that stands for this user.
    pub certificate: Option<String>,
}

impl PartialEq for User {
    fn eq(&self, other: &Self) -> bool {
        let (own, others) = (&self.principal, &other.principal);
        (own.name(), &own.grants, own.rate()) == (others.name(), &others.grants, others.rate())
            && (&self.password, &self.certificate) == (&other.password, &other.certificate)
    }
}

struct Account {
    user: User,
    /// For each of SCRAM's hashes. They take milliseconds each, so they are derived when first needed.
    scram_keys: [OnceLock<scram::Keys>; 2],
}

impl Account {
    fn new(user: User) -> Arc<Self> {
        let user = User { principal: Arc::new(user.principal.renewed()), ..user };
        Arc::new(Self { user, scram_keys: Default::default() })
    }
}

struct Directory {
    accounts: HashMap<String, Arc<Account>>,
    certified: HashMap<String, Arc<Principal>>,
    /// Everyone, while there are no accounts.
    unrestricted: Arc<Principal>,
}

pub struct Users {
    directory: RwLock<Directory>,
    /// Random. It makes salts, and the digests by which passwords are compared.
    key: hmac::Key,
    failures: Failures,
}

impl Users {
    pub fn new(users: Vec<User>, failed_logins_per_minute: u32) -> Self {
        let (accounts, certified, unrestricted) = (HashMap::new(), HashMap::new(), Arc::new(Principal::unrestricted()));
        let this = Self {
            directory: RwLock::new(Directory { accounts, certified, unrestricted }),
            key: hmac::Key::new(hmac::HMAC_SHA256, &random::bytes::<32>()),
            failures: Failures::new(failed_logins_per_minute),
        };
        this.replace(users);
        this
    }

    /// Closes the connections of the users that are changed or left out. The others notice nothing.
    pub fn replace(&self, users: Vec<User>) {
        let directory = &mut *self.directory.write();
        let mut earlier = std::mem::take(&mut directory.accounts);
        for user in users {
            let name = user.principal.name().to_owned();
            let is_same = earlier.get(&name).is_some_and(|account| account.user == user);
            let kept = if is_same { earlier.remove(&name) } else { None };
            directory.accounts.insert(name, kept.unwrap_or_else(|| Account::new(user)));
        }
        earlier.values().for_each(|account| account.user.principal.revoked.cancel());
        let users = directory.accounts.values().map(|account| &account.user);
        directory.certified =
            users.filter_map(|user| Some((user.certificate.clone()?, user.principal.clone()))).collect();
        if !directory.accounts.is_empty() {
            std::mem::replace(&mut directory.unrestricted, Arc::new(Principal::unrestricted())).revoked.cancel();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.directory.read().accounts.is_empty()
    }

    pub(crate) fn principals(&self) -> Vec<Arc<Principal>> {
        self.directory.read().accounts.values().map(|account| account.user.principal.clone()).collect()
    }

    pub(crate) fn principal(&self, name: &str) -> Option<Arc<Principal>> {
        self.directory.read().accounts.get(name).map(|account| account.user.principal.clone())
    }

    /// Who a client is before it gives a password. With no users, everyone may do everything.
    pub fn recognize(&self, certified_names: &[String]) -> Option<Arc<Principal>> {
        let directory = self.directory.read();
        if directory.accounts.is_empty() {
            return Some(directory.unrestricted.clone());
        }
        certified_names.iter().find_map(|name| directory.certified.get(name)).cloned()
    }

    /// The user that another broker has logged in.
    pub fn vouched_for(&self, name: &str) -> Option<Arc<Principal>> {
        self.recognize(&[]).or_else(|| self.principal(name))
    }

    pub async fn log_in(&self, peer: IpAddr, name: &str, password: &[u8]) -> Result<Arc<Principal>, LoginError> {
        let given = hmac::sign(&self.key, password);
        let check = |_: &Account, known: &str| hmac::verify(&self.key, known.as_bytes(), given.as_ref()).ok();
        self.attempt(peer, name, check).await.map(|(principal, ())| principal)
    }

    /// `check` is given the user's password, and compares in constant time.
    async fn attempt<T>(
        &self,
        peer: IpAddr,
        name: &str,
        check: impl FnOnce(&Account, &str) -> Option<T>,
    ) -> Result<(Arc<Principal>, T), LoginError> {
        let refuse_at = clock::now() + REFUSAL_DELAY;
        let account = self.directory.read().accounts.get(name).cloned();
        let account = account.as_deref();
        let outcome = self.failures.attempt(peer, name, || {
            let user = &account?.user;
            Some((user.principal.clone(), check(account?, user.password.as_ref()?)?))
        });
        if let Err(error) = outcome {
            // An unknown name may be a password that was put in the wrong place.
            warn!(%peer, user = account.map_or("(unknown)", |_| name), "refused a login: {error}");
            sleep_until(refuse_at).await;
        }
        outcome
    }
}
