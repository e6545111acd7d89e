//! Logs in with SCRAM, or with the connection's certificate.

use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bson::spec::BinarySubtype;
use bson::{Binary, cstr, rawdoc};
use capture::{DatabaseUrl, SourceError};
use md5::{Digest, Md5};
use ring::{digest, hmac, pbkdf2};

use super::connection::{Connection, Reply};
use super::error::Error;
use crate::elements::Value;
use crate::url::{AUTH_MECHANISM, AUTH_SOURCE, SCRAM_SHA_1, SCRAM_SHA_256, X509};

/// With fewer, a false server could guess the password from the proof. With more, it could stall the node.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1_000_000;

pub(super) async fn log_in(connection: &mut Connection, url: &DatabaseUrl) -> Result<(), SourceError> {
    if url.parameter(AUTH_MECHANISM) == Some(X509) {
        let mut command = rawdoc! {"authenticate": 1, "mechanism": X509};
        if !url.user.is_empty() {
            command.append(cstr!("user"), url.user.as_str());
        }
        connection.command("$external", command).await?;
    } else if !url.user.is_empty() {
        let (database, has_sha_256) = find_user(connection, url).await?;
        let usual = if has_sha_256 { SCRAM_SHA_256 } else { SCRAM_SHA_1 };
        scram(connection, url, database, url.parameter(AUTH_MECHANISM).unwrap_or(usual)).await?;
    }
    Ok(())
}

/// The user's database, and whether it can use SHA-256. Drivers take the URL's, but a reader's login is often in `admin`.
async fn find_user<'a>(connection: &mut Connection, url: &'a DatabaseUrl) -> Result<(&'a str, bool), Error> {
    let databases: Vec<_> = match url.parameter(AUTH_SOURCE) {
        Some(named) => vec![named],
        None => url.database.as_deref().into_iter().chain(["admin"]).collect(),
    };
    for database in &databases {
        let command = rawdoc! {"hello": 1, "saslSupportedMechs": format!("{database}.{}", url.user)};
        if let Some(mechanisms) = connection.command("admin", command).await?.get("saslSupportedMechs") {
            return Ok((database, mechanisms.items().any(|mechanism| mechanism.text() == Some(SCRAM_SHA_256))));
        }
    }
    Ok((databases.first().copied().unwrap_or_default(), true))
}

fn payload(text: &str) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes: text.into() }
}

fn message(reply: &Reply) -> &str {
    reply.get("payload").and_then(|payload| str::from_utf8(payload.binary()?).ok()).unwrap_or_default()
}

fn attribute<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    message.split(',').find_map(|attribute| attribute.strip_prefix(name))
}

async fn scram(
    connection: &mut Connection,
    url: &DatabaseUrl,
    database: &str,
    mechanism: &str,
) -> Result<(), SourceError> {
    let unproved =
        || SourceError::environment("the server did not prove that it knows the password", "check the URL's hosts");
    let (derivation, algorithm, password) = match mechanism {
        SCRAM_SHA_1 => {
            let mut hash = Vec::new();
            events::format::datum::hex(
                &Md5::digest(format!("{}:mongo:{}", url.user, url.password.reveal())),
                &mut hash,
            );
            (pbkdf2::PBKDF2_HMAC_SHA1, hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, hash)
        }
        _ => {
            let prepared = stringprep::saslprep(url.password.reveal()).unwrap_or(url.password.reveal().into());
            (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256, prepared.as_bytes().to_vec())
        }
    };
    let own_nonce = STANDARD.encode(rand::random::<[u8; 24]>());
    let first = format!("n={},r={own_nonce}", url.user.replace('=', "=3D").replace(',', "=2C"));
    let opening = format!("n,,{first}");
    let start = rawdoc! {"saslStart": 1, "mechanism": mechanism, "payload": payload(&opening), "options": {"skipEmptyExchange": true}};
    let challenge = connection.command(database, start).await?;

    let asked = message(&challenge);
    let nonce = attribute(asked, "r=").filter(|nonce| nonce.starts_with(&own_nonce)).ok_or_else(unproved)?;
    let salt = attribute(asked, "s=").and_then(|salt| STANDARD.decode(salt).ok()).ok_or_else(unproved)?;
    let iterations =
        attribute(asked, "i=").and_then(|count| count.parse().ok()).filter(|count| ITERATIONS.contains(count));
    let iterations = iterations.and_then(NonZeroU32::new).ok_or_else(unproved)?;
    let mut salted = vec![0; algorithm.digest_algorithm().output_len()];
    pbkdf2::derive(derivation, iterations, &salt, &password, &mut salted);

    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(algorithm, key), text.as_bytes());
    let answer = format!("c=biws,r={nonce}");
    let transcript = format!("{first},{asked},{answer}");
    let client_key = sign(&salted, "Client Key");
    let signature = sign(digest::digest(algorithm.digest_algorithm(), client_key.as_ref()).as_ref(), &transcript);
    let proof: Vec<u8> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, mask)| key ^ mask).collect();
    let answer = format!("{answer},p={}", STANDARD.encode(proof));
    let conversation = challenge.get("conversationId").and_then(Value::integer).unwrap_or_default() as i32;
    let proceed = rawdoc! {"saslContinue": 1, "conversationId": conversation, "payload": payload(&answer)};
    let outcome = connection.command(database, proceed).await?;

    let proof =
        attribute(message(&outcome), "v=").and_then(|proof| STANDARD.decode(proof).ok()).ok_or_else(unproved)?;
    let server_key = hmac::Key::new(algorithm, sign(&salted, "Server Key").as_ref());
    hmac::verify(&server_key, transcript.as_bytes(), &proof).map_err(|_| unproved())
}
