//! Users, and how a client proves to be one.
//!
//! A client cannot tell an unknown user from a wrong password: both get a salt, count against the same limits, and
//! are refused in the same words at the same time after the attempt.

mod failures;
mod sasl;
mod scram;
#[cfg(test)]
mod tests;
mod token;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::RwLock;
use ring::hmac;
use subtle::ConstantTimeEq;
use tokio::time::sleep_until;
use tracing::warn;

use self::failures::Failures;
pub(crate) use self::sasl::{Exchange, Step};
pub(crate) use self::scram::{Credential, Hash, ITERATIONS, ScramClient};
pub use self::token::{Claims, TokenIssuer};
use super::acl::Acl;
use super::principal::{Principal, StoredRules};
use crate::{clock, random};

const NAME_MAX_BYTES: usize = 255;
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
    #[error("the token is refused: {0}")]
    Token(&'static str),
    #[error("a connection can log in again only as the same user")]
    OtherUser,
}

/// The error says what a name must be.
pub fn check_user_name(name: &str) -> Result<(), String> {
    // HTTP's Basic scheme ends a name at its first colon.
    let is_legal = (1..=NAME_MAX_BYTES).contains(&name.len()) && !name.contains(|c: char| c.is_control() || c == ':');
    if is_legal { Ok(()) } else { Err(format!("a user's name has 1 to {NAME_MAX_BYTES} bytes, and no colon")) }
}

/// One that the configuration declares.
#[derive(Clone)]
pub struct User {
    pub principal: Arc<Principal>,
    pub password: Option<String>,
    /// The name in a client's certificate that stands for this user.
    pub certificate: Option<String>,
    /// A token that has all of these claims, each with this value, stands for this user.
    pub claims: Vec<(String, String)>,
}

impl PartialEq for User {
    fn eq(&self, other: &Self) -> bool {
        let (own, others) = (&self.principal, &other.principal);
        (own.name(), &own.grants, own.rate()) == (others.name(), &others.grants, others.rate())
            && (&self.password, &self.certificate, &self.claims) == (&other.password, &other.certificate, &other.claims)
    }
}

struct Account {
    user: User,
    /// For each of SCRAM's hashes. From a password they take milliseconds each, so they are derived when first needed.
    credentials: [OnceLock<Credential>; 2],
    /// Of the password, once that is known, under [`Users::key`].
    digest: OnceLock<hmac::Tag>,
}

impl Account {
    fn credential(&self, hash: Hash) -> Option<&Credential> {
        self.credentials[hash as usize].get()
    }
}

#[derive(Default)]
struct Directory {
    declared: HashMap<String, Arc<Account>>,
    /// Those that admin clients have made. A declared one hides another of its name.
    stored: HashMap<String, Arc<Account>>,
    certified: HashMap<String, Arc<Principal>>,
    /// Those that have claims, in the order of the configuration.
    claimed: Vec<Arc<Account>>,
    /// Everyone, while none is declared.
    unrestricted: Option<Principal>,
}

impl Directory {
    fn account(&self, name: &str) -> Option<&Arc<Account>> {
        self.declared.get(name).or_else(|| self.stored.get(name))
    }
}

pub struct Users {
    directory: RwLock<Directory>,
    rules: StoredRules,
    /// Random. It makes salts, and the digests by which passwords are compared.
    key: hmac::Key,
    failures: Failures,
    issuer: Option<Arc<dyn TokenIssuer>>,
}

impl Users {
    pub fn new(users: Vec<User>, failed_logins_per_minute: u32) -> Self {
        let this = Self {
            directory: RwLock::default(),
            rules: StoredRules::default(),
            key: hmac::Key::new(hmac::HMAC_SHA256, &random::bytes::<32>()),
            failures: Failures::new(failed_logins_per_minute),
            issuer: None,
        };
        this.replace(users);
        this
    }

    pub fn trusting(self, issuer: Option<Arc<dyn TokenIssuer>>) -> Self {
        Self { issuer, ..self }
    }

    /// Closes the connections of the users that are changed or left out. The others notice nothing.
    pub fn replace(&self, users: Vec<User>) {
        let directory = &mut *self.directory.write();
        let mut earlier = std::mem::take(&mut directory.declared);
        directory.claimed.clear();
        for user in users {
            let name = user.principal.name().to_owned();
            let is_same = earlier.get(&name).is_some_and(|account| account.user == user);
            let kept = if is_same { earlier.remove(&name) } else { None };
            let account = kept.unwrap_or_else(|| self.declared_account(user));
            if let Some(hidden) = directory.stored.get_mut(&name) {
                hidden.user.principal.revoked.cancel();
                *hidden = self.stored_account(&name, hidden.credentials.iter().filter_map(OnceLock::get), None);
            }
            directory.claimed.extend(Some(account.clone()).filter(|account| !account.user.claims.is_empty()));
            directory.declared.insert(name, account);
        }
        earlier.values().for_each(|account| account.user.principal.revoked.cancel());
        let users = directory.declared.values().map(|account| &account.user);
        directory.certified =
            users.filter_map(|user| Some((user.certificate.clone()?, user.principal.clone()))).collect();
        if directory.declared.is_empty() {
            directory.unrestricted.get_or_insert_with(Principal::unrestricted);
        } else if let Some(unrestricted) = directory.unrestricted.take() {
            unrestricted.revoked.cancel();
        }
    }

    /// ACLs apply at once. A user's connections are closed if it loses a credential that it had.
    pub(crate) fn replace_stored(&self, acls: &BTreeSet<Acl>, credentials: &BTreeMap<String, Vec<Credential>>) {
        self.rules.replace(acls.iter());
        let directory = &mut *self.directory.write();
        let mut earlier = std::mem::take(&mut directory.stored);
        for (name, credentials) in credentials {
            let keeps_all = |old: &Arc<Account>| {
                old.credentials.iter().filter_map(OnceLock::get).all(|it| credentials.contains(it))
            };
            let kept = if earlier.get(name).is_some_and(keeps_all) { earlier.remove(name) } else { None };
            let principal = kept.map(|kept| kept.user.principal.clone());
            directory.stored.insert(name.clone(), self.stored_account(name, credentials.iter(), principal));
        }
        earlier.values().for_each(|account| account.user.principal.revoked.cancel());
    }

    fn declared_account(&self, user: User) -> Arc<Account> {
        let digest = user.password.as_ref().map(|password| hmac::sign(&self.key, password.as_bytes()));
        let user = User { principal: Arc::new(user.principal.renewed(&self.rules)), ..user };
        Arc::new(Account {
            user,
            credentials: Default::default(),
            digest: digest.map(OnceLock::from).unwrap_or_default(),
        })
    }

    fn stored_account<'a>(
        &self,
        name: &str,
        credentials: impl Iterator<Item = &'a Credential>,
        principal: Option<Arc<Principal>>,
    ) -> Arc<Account> {
        let new = || Arc::new(Principal::new(name.to_owned(), Vec::new(), None).renewed(&self.rules));
        let user =
            User { principal: principal.unwrap_or_else(new), password: None, certificate: None, claims: Vec::new() };
        let mut account = Account { user, credentials: Default::default(), digest: OnceLock::new() };
        credentials.for_each(|credential| account.credentials[credential.hash as usize] = credential.clone().into());
        Arc::new(account)
    }

    /// Whether the configuration declares none. Everyone may then do everything.
    pub fn is_empty(&self) -> bool {
        self.directory.read().declared.is_empty()
    }

    pub(crate) fn declared(&self) -> Vec<User> {
        self.directory.read().declared.values().map(|account| account.user.clone()).collect()
    }

    pub(crate) fn is_declared(&self, name: &str) -> bool {
        self.directory.read().declared.contains_key(name)
    }

    /// Who a client is before it gives a password.
    pub fn recognize(&self, peer: IpAddr, certified_names: &[String]) -> Option<Arc<Principal>> {
        let directory = self.directory.read();
        let certified = || certified_names.iter().find_map(|name| directory.certified.get(name)).map(Arc::as_ref);
        Some(Arc::new(directory.unrestricted.as_ref().or_else(certified)?.at(Some(peer))))
    }

    /// The user that another broker has logged in, or that a listener takes its clients for.
    pub fn vouched_for(&self, peer: Option<IpAddr>, name: &str) -> Option<Arc<Principal>> {
        let directory = self.directory.read();
        let named = || Some(directory.account(name)?.user.principal.as_ref());
        Some(Arc::new(directory.unrestricted.as_ref().or_else(named)?.at(peer)))
    }

    pub async fn log_in(&self, peer: IpAddr, name: &str, password: &[u8]) -> Result<Arc<Principal>, LoginError> {
        let given = hmac::sign(&self.key, password);
        let check = |account: &Account| {
            if account.digest.get().is_some_and(|known| known.as_ref().ct_eq(given.as_ref()).into()) {
                return Some(());
            }
            let mut stored =
                account.credentials.iter().filter_map(OnceLock::get).filter(|_| account.user.password.is_none());
            stored.any(|credential| credential.is_of(password)).then(|| _ = account.digest.set(given))
        };
        self.attempt(peer, name, check).await.map(|(principal, ())| principal)
    }

    /// `check` compares in constant time.
    async fn attempt<T>(
        &self,
        peer: IpAddr,
        name: &str,
        check: impl FnOnce(&Account) -> Option<T>,
    ) -> Result<(Arc<Principal>, T), LoginError> {
        let refuse_at = clock::now() + REFUSAL_DELAY;
        let account = self.directory.read().account(name).cloned();
        let account = account.as_deref();
        let outcome = self.failures.attempt(peer, name, || {
            let checked = check(account?)?;
            Some((Arc::new(account?.user.principal.at(Some(peer))), checked))
        });
        if let Err(error) = outcome {
            // An unknown name may be a password that was put in the wrong place.
            warn!(%peer, user = account.map_or("(unknown)", |_| name), "refused a login: {error}");
            sleep_until(refuse_at).await;
        }
        outcome
    }
}
