//! SCRAM (RFC 5802) as Kafka has it: without channel binding, and with passwords taken as their UTF-8 bytes.
//!
//! It is ours because the RFC has passwords normalised, which Kafka does not do, and because an unknown user must get
//! a salt and a refusal just as a known one does. The hashes are `ring`'s.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use bytes::Bytes;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::{Account, LoginError, Users};
use crate::net::principal::Principal;
use crate::random;

/// Kafka's default, and the least that its clients accept.
pub(crate) const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// What Kafka allows.
const ITERATIONS_ACCEPTED: RangeInclusive<u32> = 4096..=16384;
const SALT_MAX_BYTES: usize = 1024;
const CLIENT_KEY: &str = "Client Key";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// Its mechanism's code in Kafka's protocol.
    pub fn code(self) -> i8 {
        self as i8 + 1
    }

    fn algorithm(self) -> hmac::Algorithm {
        if self == Self::Sha256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA512 }
    }

    fn sign(self, key: &[u8], message: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), message.as_bytes()).as_ref().to_vec()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), bytes).as_ref().to_vec()
    }

    fn salted(self, password: &[u8], salt: &[u8], iterations: NonZeroU32) -> Vec<u8> {
        let stretch = if self == Self::Sha256 { pbkdf2::PBKDF2_HMAC_SHA256 } else { pbkdf2::PBKDF2_HMAC_SHA512 };
        let mut salted = vec![0; self.algorithm().digest_algorithm().output_len()];
        pbkdf2::derive(stretch, iterations, salt, password, &mut salted);
        salted
    }
}

/// What a server keeps of a password. Nobody can log in with it. The field names are part of the stored format.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Credential {
    pub hash: Hash,
    pub iterations: NonZeroU32,
    salt: Bytes,
    stored_key: Bytes,
    server_key: Bytes,
}

impl Credential {
    /// From what an admin client sends. The error says what is wrong with that.
    pub fn sent(hash: Hash, iterations: i32, salt: &[u8], salted: &[u8]) -> Result<Self, &'static str> {
        let iterations = iterations.try_into().ok().filter(|count| ITERATIONS_ACCEPTED.contains(count));
        let iterations = iterations.and_then(NonZeroU32::new).ok_or("The iterations must be from 4096 to 16384.")?;
        if !(1..=SALT_MAX_BYTES).contains(&salt.len()) || salted.len() != hash.digest(&[]).len() {
            return Err("The salt must have 1 to 1,024 bytes, and the salted password as many as its hash.");
        }
        Ok(Self::of_salted(hash, iterations, salt, salted))
    }

    fn of_salted(hash: Hash, iterations: NonZeroU32, salt: &[u8], salted: &[u8]) -> Self {
        let stored_key = hash.digest(&hash.sign(salted, CLIENT_KEY)).into();
        Self {
            hash,
            iterations,
            salt: Bytes::copy_from_slice(salt),
            stored_key,
            server_key: hash.sign(salted, "Server Key").into(),
        }
    }

    fn derive(hash: Hash, password: &[u8], salt: &[u8], iterations: NonZeroU32) -> Self {
        Self::of_salted(hash, iterations, salt, &hash.salted(password, salt, iterations))
    }

    pub(super) fn is_of(&self, password: &[u8]) -> bool {
        Self::derive(self.hash, password, &self.salt, self.iterations).stored_key.ct_eq(&self.stored_key).into()
    }

    /// Turns the client's key into its proof, and back.
    fn mask(&self, bytes: &[u8], transcript: &str) -> Vec<u8> {
        bytes.iter().zip(self.hash.sign(&self.stored_key, transcript)).map(|(byte, mask)| byte ^ mask).collect()
    }

    fn is_proved_by(&self, proof: &[u8], transcript: &str) -> bool {
        proof.len() == self.stored_key.len()
            && bool::from(self.hash.digest(&self.mask(proof, transcript)).ct_eq(&self.stored_key))
    }

    fn server_final(&self, transcript: &str) -> String {
        format!("v={}", BASE64.encode(self.hash.sign(&self.server_key, transcript)))
    }
}

fn fresh_nonce() -> String {
    format!("{:032x}", u128::from_le_bytes(random::bytes()))
}

/// The values of a message's first attributes, which must have these prefixes. Extensions may follow them.
fn attributes<'a, const N: usize>(message: &'a str, prefixes: [&str; N]) -> Option<[&'a str; N]> {
    let values = message.split(',').zip(prefixes).map(|(attribute, prefix)| attribute.strip_prefix(prefix));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// The server's side, between the client's two messages.
pub(crate) struct Challenge {
    hash: Hash,
    name: String,
    salt: Bytes,
    nonce: String,
    /// What the client must repeat of its first message.
    binding: String,
    client_first: String,
    pub(super) server_first: String,
}

impl Challenge {
    /// Unless a credential is stored, the salt depends on the name and not on whether a user has it.
    pub(super) fn new(hash: Hash, users: &Users, message: &str) -> Option<Self> {
        let (flag, rest) = message.split_once(',')?;
        let (acting_as, client_first) = rest.split_once(',')?;
        let [name, client_nonce] = attributes(client_first, ["n=", "r="])?;
        if !matches!(flag, "n" | "y") || !(acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name)) {
            return None;
        }
        let name = name.replace("=2C", ",").replace("=3D", "=");
        let known = users.directory.read().account(&name).and_then(|account| account.credential(hash).cloned());
        let (salt, iterations) = known.map(|known| (known.salt, known.iterations)).unwrap_or_else(|| {
            let salt = hmac::sign(&users.key, format!("salt {} {name}", hash as u8).as_bytes());
            (Bytes::copy_from_slice(salt.as_ref()), ITERATIONS)
        });
        let nonce = format!("{client_nonce}{}", fresh_nonce());
        Some(Self {
            server_first: format!("r={nonce},s={},i={iterations}", BASE64.encode(&salt)),
            binding: BASE64.encode(format!("{flag},{acting_as},")),
            client_first: client_first.to_owned(),
            hash,
            name,
            salt,
            nonce,
        })
    }

    /// Checks the client's last message, and returns the server's.
    pub(super) async fn verify(
        self,
        users: &Users,
        peer: IpAddr,
        message: &str,
    ) -> Result<(Arc<Principal>, String), LoginError> {
        let (transcript, proof) = self.read_final(message).ok_or(LoginError::Malformed)?;
        let check = |account: &Account| {
            if let Some(password) = &account.user.password {
                let derive = || Credential::derive(self.hash, password.as_bytes(), &self.salt, ITERATIONS);
                account.credentials[self.hash as usize].get_or_init(derive);
            }
            let credential = account.credential(self.hash)?;
            credential.is_proved_by(&proof, &transcript).then(|| credential.server_final(&transcript))
        };
        users.attempt(peer, &self.name, check).await
    }

    fn read_final(&self, message: &str) -> Option<(String, Vec<u8>)> {
        let (unproven, proof) = message.rsplit_once(",p=")?;
        let [binding, nonce] = attributes(unproven, ["c=", "r="])?;
        // Before 2.6.1, librdkafka puts its own nonce in front once more. Kafka allows that too.
        if binding != self.binding || !nonce.ends_with(&self.nonce) {
            return None;
        }
        Some((format!("{},{},{unproven}", self.client_first, self.server_first), BASE64.decode(proof).ok()?))
    }
}

/// The client's side.
pub(crate) struct ScramClient {
    hash: Hash,
    nonce: String,
    client_first: String,
}

impl ScramClient {
    pub fn new(hash: Hash, name: &str) -> Self {
        let nonce = fresh_nonce();
        Self { client_first: format!("n={},r={nonce}", name.replace('=', "=3D").replace(',', "=2C")), nonce, hash }
    }

    pub fn first_message(&self) -> String {
        format!("n,,{}", self.client_first)
    }

    /// The client's last message, and the reply by which the server shows that it knows the password too.
    pub fn final_messages(&self, password: &str, server_first: &[u8]) -> Option<(String, String)> {
        let server_first = str::from_utf8(server_first).ok()?;
        let [nonce, salt, iterations] = attributes(server_first, ["r=", "s=", "i="])?;
        let iterations = iterations.parse().ok().filter(|count| ITERATIONS_ACCEPTED.contains(count))?;
        nonce.strip_prefix(&self.nonce)?;
        let (salt, iterations) = (BASE64.decode(salt).ok()?, NonZeroU32::new(iterations)?);
        let salted = self.hash.salted(password.as_bytes(), &salt, iterations);
        let credential = Credential::of_salted(self.hash, iterations, &salt, &salted);
        let unproven = format!("c={},r={nonce}", BASE64.encode("n,,"));
        let transcript = format!("{},{server_first},{unproven}", self.client_first);
        let proof = credential.mask(&self.hash.sign(&salted, CLIENT_KEY), &transcript);
        Some((format!("{unproven},p={}", BASE64.encode(proof)), credential.server_final(&transcript)))
    }
}
