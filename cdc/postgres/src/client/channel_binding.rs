//! Binds a SCRAM login to the server's certificate, so that nobody in between can pass it on (RFC 5929).

use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS};
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912 as oid;

/// The hash of a certificate by the function of its signature. `None` if that has no single one.
fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    Some(match Certificate::from_der(certificate).ok()?.signature_algorithm().oid {
        oid::MD_5_WITH_RSA_ENCRYPTION
        | oid::SHA_1_WITH_RSA_ENCRYPTION
        | oid::SHA_256_WITH_RSA_ENCRYPTION
        | oid::ECDSA_WITH_SHA_256 => Sha256::digest(certificate).to_vec(),
        oid::SHA_224_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_224 => Sha224::digest(certificate).to_vec(),
        oid::SHA_384_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_384 => Sha384::digest(certificate).to_vec(),
        oid::SHA_512_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_512 => Sha512::digest(certificate).to_vec(),
        _ => return None,
    })
}

/// The mechanism to use, of those that the server has `offered`. `certificate` is `None` without TLS or a wish for binding.
pub(super) fn choose(offered: &[u8], certificate: Option<&[u8]>) -> (&'static str, ChannelBinding) {
    let is_offered = offered.split(|byte| *byte == 0).any(|name| name == SCRAM_SHA_256_PLUS.as_bytes());
    match certificate.and_then(end_point) {
        Some(hash) if is_offered => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
        Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
        None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
    }
}
