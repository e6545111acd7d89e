//! The names that a client's certificate vouches for.
//!
//! The certificate is taken apart by `webpki`, which has verified it, so that none is let in and then found nameless by
//! a stricter parser. `webpki` leaves the subject unparsed, and `x509-cert` reads that.

use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Reader, SliceReader};
use x509_cert::name::RelativeDistinguishedName;

/// The subject's common names, then the alternative names that are hosts or URIs.
pub(crate) fn of(certificate: &CertificateDer<'_>) -> Vec<String> {
    let Ok(certificate) = EndEntityCert::try_from(certificate) else { return Vec::new() };
    let mut names = common_names(certificate.subject());
    names.extend(certificate.valid_dns_names().chain(certificate.valid_uri_names()).map(str::to_owned));
    names
}

/// `subject` is the parts of a distinguished name, one after another. One that cannot be read is passed over.
fn common_names(subject: &[u8]) -> Vec<String> {
    let mut names = Vec::new();
    let Ok(mut reader) = SliceReader::new(subject) else { return names };
    while let Ok(encoded) = reader.tlv_bytes() {
        let Ok(part) = RelativeDistinguishedName::from_der(encoded) else { continue };
        let values = part.iter().filter(|attribute| attribute.oid == COMMON_NAME).map(|it| it.value.value());
        names.extend(values.filter_map(|value| str::from_utf8(value).ok()).map(str::to_owned));
    }
    names
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use x509_cert::der::Encode;
    use x509_cert::name::Name;

    use super::*;

    fn subject(text: &str) -> Vec<u8> {
        text.parse::<Name>().unwrap().iter_rdn().flat_map(|part| part.to_der().unwrap()).collect()
    }

    #[test]
    fn only_common_names_are_names_wherever_they_stand() {
        assert_eq!(common_names(&subject(r"CN=zoë,O=CN\=root,OU=a+CN=ann")), ["ann", "zoë"]);
    }

    #[test]
    fn a_damaged_subject_yields_no_name_that_it_does_not_spell_out() {
        let mut random = StdRng::seed_from_u64(1);
        let whole = subject("CN=ann,OU=a+CN=bob,O=shop");
        for _ in 0..5_000 {
            let mut bytes = whole.clone();
            bytes[random.random_range(0..whole.len())] = random.random();
            bytes.truncate(random.random_range(0..2 * whole.len()));
            for name in common_names(&bytes) {
                assert!(String::from_utf8_lossy(&bytes).contains(&name), "{bytes:?}");
            }
        }
    }
}
