//! Whether a certificate's common name stands for a host. It does only where no alternative name of the host's kind is given.

use rustls::pki_types::ServerName;
use x509_cert::Certificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

/// What the database's own client takes a common name for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommonName {
    HostName,
    HostNameOrAddress,
}

impl CommonName {
    pub(super) fn stands_for(self, certificate: &Certificate, host: &ServerName<'_>) -> bool {
        let content = certificate.tbs_certificate();
        let is_address = matches!(host, ServerName::IpAddress(_));
        let Ok(alternatives) = content.get_extension::<SubjectAltName>() else { return false };
        let has_alternative = alternatives.iter().flat_map(|(_, names)| &names.0).any(|name| match name {
            GeneralName::IpAddress(_) => is_address,
            GeneralName::DnsName(_) => !is_address,
            _ => false,
        });
        let name = content.subject().iter().find(|attribute| attribute.oid == COMMON_NAME);
        let Some(name) = name.and_then(|name| str::from_utf8(name.value.value()).ok()) else { return false };
        let host = host.to_str();
        match name.strip_prefix("*.") {
            _ if has_alternative || is_address && self == Self::HostName => false,
            Some(domain) => {
                !is_address && host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
            }
            None => name.eq_ignore_ascii_case(&host),
        }
    }
}
