//! Signed JSON Web Tokens (RFC 7519), and the public keys that check them (RFC 7517).
//!
//! It is ours because the crates for it bring a second library of cryptography. The signatures are `ring`'s. A token never
//! chooses its kind of key, and has no say in where keys come from.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use wire::Claims;

/// One entry of a key set. Its numbers are in base64.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Key {
    kid: Option<String>,
    kty: String,
    #[serde(rename = "use")]
    purpose: Option<String>,
    alg: Option<String>,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    /// Extensions that a reader must understand.
    crit: Option<Vec<String>>,
}

/// One whose signature is yet to be checked.
pub struct Token<'a> {
    header: Header,
    claims: Claims,
    signed: &'a str,
    signature: Vec<u8>,
}

fn bytes(encoded: &str) -> Option<Vec<u8>> {
    BASE64.decode(encoded.trim_end_matches('=')).ok()
}

fn json<T: DeserializeOwned>(encoded: &str) -> Option<T> {
    serde_json::from_slice(&bytes(encoded)?).ok()
}

impl<'a> Token<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (signed, signature) = text.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let header = json(header).filter(|header: &Header| header.crit.is_none())?;
        Some(Self { header, claims: json(claims)?, signed, signature: bytes(signature)? })
    }

    /// They count only once it [is signed](Self::is_signed_by).
    pub fn into_claims(self) -> Claims {
        self.claims
    }

    pub fn is_signed_by(&self, key: &Key) -> bool {
        let is_meant = (self.header.kid.is_none() || self.header.kid == key.kid)
            && key.purpose.as_deref().is_none_or(|purpose| purpose == "sig")
            && key.alg.as_ref().is_none_or(|alg| *alg == self.header.alg);
        is_meant && self.check(key).is_some()
    }

    fn check(&self, key: &Key) -> Option<()> {
        let message = self.signed.as_bytes();
        let by_rsa = |parameters| {
            let mut n = bytes(&key.n)?;
            // Some issuers write it with a sign.
            n.drain(..n.iter().take_while(|byte| **byte == 0).count());
            RsaPublicKeyComponents { n, e: bytes(&key.e)? }.verify(parameters, message, &self.signature).ok()
        };
        let by = |algorithm: &'static dyn VerificationAlgorithm, public: Vec<u8>| {
            UnparsedPublicKey::new(algorithm, public).verify(message, &self.signature).ok()
        };
        let point = || Some([vec![4], bytes(&key.x)?, bytes(&key.y)?].concat());
        match (key.kty.as_str(), key.crv.as_str(), self.header.alg.as_str()) {
            ("RSA", _, "RS256") => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            ("RSA", _, "RS384") => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            ("RSA", _, "RS512") => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            ("RSA", _, "PS256") => by_rsa(&signature::RSA_PSS_2048_8192_SHA256),
            ("RSA", _, "PS384") => by_rsa(&signature::RSA_PSS_2048_8192_SHA384),
            ("RSA", _, "PS512") => by_rsa(&signature::RSA_PSS_2048_8192_SHA512),
            ("EC", "P-256", "ES256") => by(&signature::ECDSA_P256_SHA256_FIXED, point()?),
            ("EC", "P-384", "ES384") => by(&signature::ECDSA_P384_SHA384_FIXED, point()?),
            ("OKP", "Ed25519", "EdDSA" | "Ed25519") => by(&signature::ED25519, bytes(&key.x)?),
            _ => None,
        }
    }
}
