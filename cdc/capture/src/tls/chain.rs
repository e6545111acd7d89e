//! Follows a certificate up to a self-signed one that the user trusts, by OpenSSL's rules for a server.
//!
//! It takes version 1, and a server's certificate that is an authority. It refuses every constraint that it does not check.

use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};
use webpki::RawPublicKeyEntity;
use x509_cert::Certificate;
use x509_cert::certificate::Version;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{AnyRef, Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};

const AUTHORITIES_MAX: usize = 8;

type Algorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];

/// `sent` are the server's further certificates.
pub(super) fn is_trusted(
    leaf: &Certificate,
    sent: &[Certificate],
    trusted: &[Certificate],
    now: UnixTime,
    algorithms: Algorithms,
) -> bool {
    let may_sign = |usage: KeyUsage| usage.digital_signature() || usage.key_encipherment() || usage.key_agreement();
    let mut current = Some(leaf).filter(|leaf| is_usable(leaf, now) && allows(leaf, may_sign));
    for authorities_below in 0..AUTHORITIES_MAX {
        let Some(certificate) = current else { break };
        if is_self_issued(certificate) && trusted.contains(certificate) {
            return true;
        }
        current = trusted.iter().chain(sent.iter().take(AUTHORITIES_MAX)).find(|issuer| {
            issuer.tbs_certificate().subject() == certificate.tbs_certificate().issuer()
                && is_usable(issuer, now)
                && is_authority(issuer, authorities_below)
                && has_signed(issuer, certificate, algorithms).unwrap_or(false)
        });
    }
    false
}

fn is_self_issued(certificate: &Certificate) -> bool {
    certificate.tbs_certificate().subject() == certificate.tbs_certificate().issuer()
}

/// True without the extension, and false if it cannot be read.
fn allows<'a, T: Decode<'a> + AssociatedOid>(certificate: &'a Certificate, test: impl FnOnce(T) -> bool) -> bool {
    certificate.tbs_certificate().get_extension().is_ok_and(|found| found.is_none_or(|(_, extension)| test(extension)))
}

fn is_usable(certificate: &Certificate, now: UnixTime) -> bool {
    let content = certificate.tbs_certificate();
    let [from, until] = [content.validity().not_before, content.validity().not_after];
    let checked = [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
    let mut extensions = content.extensions().into_iter().flatten();
    (from.to_unix_duration().as_secs()..=until.to_unix_duration().as_secs()).contains(&now.as_secs())
        && extensions.all(|it| checked.contains(&it.extn_id) || !it.critical && it.extn_id != NameConstraints::OID)
        && allows(certificate, |usage: ExtendedKeyUsage| usage.0.contains(&ID_KP_SERVER_AUTH))
}

fn is_authority(certificate: &Certificate, authorities_below: usize) -> bool {
    let content = certificate.tbs_certificate();
    let is_declared = content.get_extension::<BasicConstraints>().ok().flatten().is_some_and(|(_, constraints)| {
        constraints.ca && constraints.path_len_constraint.is_none_or(|most| authorities_below <= most.into())
    });
    let is_old_root = content.version() == Version::V1 && is_self_issued(certificate);
    (is_declared || is_old_root) && allows(certificate, |usage: KeyUsage| usage.key_cert_sign())
}

/// `None` if either cannot be read.
fn has_signed(issuer: &Certificate, certificate: &Certificate, algorithms: Algorithms) -> Option<bool> {
    let key = SubjectPublicKeyInfoDer::from(issuer.tbs_certificate().subject_public_key_info().to_der().ok()?);
    let key = RawPublicKeyEntity::try_from(&key).ok()?;
    let content = certificate.tbs_certificate().to_der().ok()?;
    let signature = certificate.signature().as_bytes()?;
    let named = certificate.signature_algorithm().to_der().ok()?;
    let named = AnyRef::from_der(&named).ok()?;
    let mut candidates = algorithms.iter().filter(|algorithm| algorithm.signature_alg_id().as_ref() == named.value());
    Some(candidates.any(|algorithm| key.verify_signature(*algorithm, &content, signature).is_ok()))
}
