//! TLS to a database, which accepts the certificates that its own client does.
//!
//! Those clients use OpenSSL, and servers are set up to suit them. rustls asks for more: version 3, a certificate that is not
//! its own authority, and names in an extension. So what it refuses gets a second look from [`chain`] and [`common_name`].

mod chain;
mod common_name;

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use webpki::RawPublicKeyEntity;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

pub use self::common_name::CommonName;
use crate::{SourceError, TlsMode, TlsOptions};

/// Checks as much of a certificate as the mode asks. The handshake's signatures are checked in every mode.
#[derive(Debug)]
struct Verifier {
    mode: TlsMode,
    roots: RootCertStore,
    /// Those of `tls.ca`. Public authorities issue nothing that needs a second look.
    own_authorities: Vec<Certificate>,
    common_name: CommonName,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if matches!(self.mode, TlsMode::Preferred | TlsMode::Required) {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = || ParsedCertificate::try_from(certificate);
        let trusted = parsed().and_then(|parsed| {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)
        });
        let named = match self.mode {
            TlsMode::VerifyCa => Ok(()),
            _ => parsed().and_then(|parsed| verify_server_name(&parsed, host)),
        };
        let is_named = named.is_ok();
        let Err(refusal) = trusted.and(named) else { return Ok(ServerCertVerified::assertion()) };
        let Ok(leaf) = Certificate::from_der(certificate) else { return Err(refusal) };
        let sent: Vec<_> = intermediates.iter().filter_map(|sent| Certificate::from_der(sent).ok()).collect();
        match chain::is_trusted(&leaf, &sent, &self.own_authorities, now, self.algorithms.all) {
            true if is_named || self.common_name.stands_for(&leaf, host) => Ok(ServerCertVerified::assertion()),
            true => Err(CertificateError::NotValidForName.into()),
            false if parsed().is_err() => Err(CertificateError::UnknownIssuer.into()),
            false => Err(refusal),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    ParsedCertificate::try_from(certificate).map(|parsed| parsed.subject_public_key_info()).or_else(|refusal| {
        let key =
            Certificate::from_der(certificate).and_then(|it| it.tbs_certificate().subject_public_key_info().to_der());
        key.map(Into::into).map_err(|_| refusal)
    })
}

fn unusable(what: impl std::fmt::Display, error: impl std::fmt::Display) -> SourceError {
    SourceError::environment(format!("{what} cannot be used: {error}"), "give PEM files in the `tls` settings")
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, SourceError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let found = found.map_err(|error| unusable(path.display(), error))?;
    if found.is_empty() { Err(unusable(path.display(), "it holds no certificate")) } else { Ok(found) }
}

pub fn client_config(
    mode: TlsMode,
    options: &TlsOptions,
    common_name: CommonName,
) -> Result<ClientConfig, SourceError> {
    let mut roots = RootCertStore::empty();
    let mut own_authorities = Vec::new();
    match &options.ca {
        Some(_) if options.trusts_system() => {
            _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
        }
        Some(path) => {
            let given = certificates(path)?;
            own_authorities.extend(given.iter().filter_map(|given| Certificate::from_der(given).ok()));
            roots.add_parsable_certificates(given);
        }
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    let no_provider = || unusable("TLS", "the process has no cryptography provider");
    let provider = CryptoProvider::get_default().ok_or_else(no_provider)?;
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Arc::new(Verifier { mode, roots, own_authorities, common_name, algorithms });
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|error| unusable("TLS", error))?.dangerous().with_custom_certificate_verifier(verifier);
    let (Some(cert), Some(key_file)) = (&options.cert, &options.key) else { return Ok(builder.with_no_client_auth()) };
    // The parser's message can quote a line of the file.
    let key =
        PrivateKeyDer::from_pem_file(key_file).ok().and_then(|key| provider.key_provider.load_private_key(key).ok());
    let key = key.ok_or_else(|| unusable(key_file.display(), "it holds no readable key"))?;
    let identity = CertifiedKey::new(certificates(cert)?, key);
    if let Err(mismatch @ Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) = identity.keys_match() {
        return Err(unusable(cert.display(), mismatch));
    }
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}
