//! The TLS modes, on rustls.

use std::path::Path;
use std::sync::Arc;

use capture::{SourceError, TlsMode, TlsOptions};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// Checks as much of a certificate as the mode asks. The handshake's signatures are checked in every mode.
#[derive(Debug)]
struct Verifier(TlsMode, Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match (self.0, self.1.verify_server_cert(certificate, intermediates, name, ocsp, now)) {
            // The name is checked after the chain.
            (
                TlsMode::VerifyCa,
                Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })),
            )
            | (TlsMode::Preferred | TlsMode::Required, _) => Ok(ServerCertVerified::assertion()),
            (_, verdict) => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.1.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.1.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_verify_schemes()
    }
}

fn unusable(what: impl std::fmt::Display, error: impl std::fmt::Display) -> SourceError {
    SourceError::environment(format!("{what} cannot be used: {error}"), "give PEM files in the `tls` settings")
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, SourceError> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unusable(path.display(), error))
}

pub(super) fn config(mode: TlsMode, options: &TlsOptions) -> Result<ClientConfig, SourceError> {
    let mut roots = RootCertStore::empty();
    match &options.ca {
        Some(path) => drop(roots.add_parsable_certificates(certificates(path)?)),
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    let no_provider = || unusable("TLS", "the process has no cryptography provider");
    let provider = rustls::crypto::CryptoProvider::get_default().ok_or_else(no_provider)?;
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build();
    let verifier = Arc::new(Verifier(mode, verifier.map_err(|error| unusable("`tls.ca`", error))?));
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|error| unusable("TLS", error))?.dangerous().with_custom_certificate_verifier(verifier);
    let (Some(cert), Some(key)) = (&options.cert, &options.key) else { return Ok(builder.with_no_client_auth()) };
    // The parser's message can quote a line of the file.
    let key = PrivateKeyDer::from_pem_file(key).map_err(|_| unusable(key.display(), "it holds no readable key"))?;
    builder.with_client_auth_cert(certificates(cert)?, key).map_err(|error| unusable(cert.display(), error))
}
