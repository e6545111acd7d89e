//! The names that a client's certificate vouches for.

use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

/// The object identifier 2.5.4.3.
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];

/// The subject's common names, then the alternative names that are hosts or URIs.
pub(crate) fn of(certificate: &CertificateDer<'_>) -> Vec<String> {
    let Ok(certificate) = EndEntityCert::try_from(certificate) else { return Vec::new() };
    let attributes = values(certificate.subject()).flat_map(values);
    let common_names = attributes.filter_map(|attribute| {
        let mut parts = values(attribute);
        (parts.next()? == COMMON_NAME).then(|| str::from_utf8(parts.next()?).ok())?
    });
    common_names.chain(certificate.valid_dns_names()).chain(certificate.valid_uri_names()).map(str::to_owned).collect()
}

/// The contents of consecutive DER values, which `webpki` leaves unparsed in a subject.
fn values(mut der: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = match der {
            [_, length @ ..=0x7f, rest @ ..] | [_, 0x81, length, rest @ ..] => (u16::from(*length), rest),
            [_, 0x82, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
            _ => return None,
        };
        let (value, rest) = rest.split_at_checked(length.into())?;
        der = rest;
        Some(value)
    })
}
