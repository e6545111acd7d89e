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
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use super::{Account, LoginError, Users};
use crate::net::access::Principal;
use crate::random;

/// Kafka's default, and the least that its clients accept.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// What Kafka allows.
const ITERATIONS_ACCEPTED: RangeInclusive<u32> = 4096..=16384;

#[derive(Clone, Copy)]
pub(crate) enum Hash {
    Sha256,
    Sha512,
}

pub(super) struct Keys {
    client: hmac::Tag,
    stored: hmac::Key,
    server: hmac::Key,
}

impl Keys {
    fn derive(hash: Hash, password: &str, salt: &[u8], iterations: NonZeroU32) -> Self {
        let (stretch, mac) = match hash {
            Hash::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            Hash::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(stretch, iterations, salt, password.as_bytes(), &mut salted);
        let salted = hmac::Key::new(mac, &salted);
        let client = hmac::sign(&salted, b"Client Key");
        Self {
            client,
            stored: hmac::Key::new(mac, digest::digest(mac.digest_algorithm(), client.as_ref()).as_ref()),
            server: hmac::Key::new(mac, hmac::sign(&salted, b"Server Key").as_ref()),
        }
    }

    fn proof(&self, transcript: &str) -> Vec<u8> {
        let signature = hmac::sign(&self.stored, transcript.as_bytes());
        self.client.as_ref().iter().zip(signature.as_ref()).map(|(key, signature)| key ^ signature).collect()
    }

    fn server_final(&self, transcript: &str) -> String {
        format!("v={}", BASE64.encode(hmac::sign(&self.server, transcript.as_bytes())))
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
    salt: hmac::Tag,
    nonce: String,
    /// What the client must repeat of its first message.
    binding: String,
    client_first: String,
    pub(super) server_first: String,
}

impl Challenge {
    /// The salt depends on the name and not on whether a user has it.
    pub(super) fn new(hash: Hash, salt_key: &hmac::Key, message: &str) -> Option<Self> {
        let (flag, rest) = message.split_once(',')?;
        let (acting_as, client_first) = rest.split_once(',')?;
        let [name, client_nonce] = attributes(client_first, ["n=", "r="])?;
        if !matches!(flag, "n" | "y") || !(acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name)) {
            return None;
        }
        let name = name.replace("=2C", ",").replace("=3D", "=");
        let salt = hmac::sign(salt_key, format!("salt {} {name}", hash as u8).as_bytes());
        let nonce = format!("{client_nonce}{}", fresh_nonce());
        Some(Self {
            server_first: format!("r={nonce},s={},i={ITERATIONS}", BASE64.encode(salt)),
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
        let check = |account: &Account, password: &str| {
            let derive = || Keys::derive(self.hash, password, self.salt.as_ref(), ITERATIONS);
            let keys = account.scram_keys.get(self.hash as usize)?.get_or_init(derive);
            bool::from(keys.proof(&transcript).ct_eq(&proof)).then(|| keys.server_final(&transcript))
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
        let keys = Keys::derive(self.hash, password, &BASE64.decode(salt).ok()?, NonZeroU32::new(iterations)?);
        let unproven = format!("c={},r={nonce}", BASE64.encode("n,,"));
        let transcript = format!("{},{server_first},{unproven}", self.client_first);
        Some((format!("{unproven},p={}", BASE64.encode(keys.proof(&transcript))), keys.server_final(&transcript)))
    }
}
