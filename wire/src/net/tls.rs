//! TLS for listeners. The files are read again as clients connect, so a renewed certificate needs no restart and
//! closes no connection. While they are unusable, as between the writes of a certificate and its key, the last good
//! ones stay in use.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::clock;
use crate::net::certificate_names;
use crate::net::listener::Stream;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// Several times a system's whole bundle of authorities.
const FILE_MAX_BYTES: u64 = 4 << 20;

/// No variant holds any of a file's content, which may be a key.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("{0} is not a PEM file of certificates; convert it with `openssl x509`")]
    Certificate(PathBuf),
    #[error("{0} is not a PEM file of an unencrypted private key; convert it with `openssl pkey`")]
    Key(PathBuf),
    #[error("the certificate and its key cannot be used: {0}; check that they belong together")]
    Unusable(#[from] rustls::Error),
}

/// A file of certificates or of a key.
#[derive(PartialEq)]
pub struct PemFile {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl PemFile {
    pub fn read(path: &Path) -> Result<Self, TlsError> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(FILE_MAX_BYTES).read_to_end(&mut bytes));
        read.map_err(|error| TlsError::Read(path.into(), error))?;
        Ok(Self { path: path.into(), bytes })
    }

    fn text(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes)
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let all = CertificateDer::pem_slice_iter(self.text()).collect::<Result<Vec<_>, _>>();
        all.ok().filter(|all| !all.is_empty()).ok_or_else(|| TlsError::Certificate(self.path.clone()))
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        PrivateKeyDer::from_pem_slice(self.text()).map_err(|_| TlsError::Key(self.path.clone()))
    }

    pub fn authorities(&self) -> Result<RootCertStore, TlsError> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|_| TlsError::Certificate(self.path.clone()))?;
        }
        Ok(roots)
    }
}

#[expect(deprecated, reason = "the other provider needs more than a C compiler to build on some platforms")]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// The authorities of clients' certificates. Without it none is asked for.
    pub client_ca: Option<PathBuf>,
    pub is_client_cert_optional: bool,
}

#[derive(PartialEq)]
struct Contents {
    cert: PemFile,
    key: PemFile,
    client_ca: Option<PemFile>,
}

impl TlsFiles {
    fn read(&self) -> Result<Contents, TlsError> {
        let client_ca = self.client_ca.as_deref().map(PemFile::read).transpose()?;
        Ok(Contents { cert: PemFile::read(&self.cert)?, key: PemFile::read(&self.key)?, client_ca })
    }

    fn acceptor(&self, contents: &Contents) -> Result<TlsAcceptor, TlsError> {
        let provider = Arc::new(crypto_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match &contents.client_ca {
            None => builder.with_no_client_auth(),
            Some(file) => {
                let verifier = WebPkiClientVerifier::builder_with_provider(file.authorities()?.into(), provider);
                let verifier = if self.is_client_cert_optional { verifier.allow_unauthenticated() } else { verifier };
                let verifier = verifier.build().map_err(|_| TlsError::Certificate(file.path.clone()))?;
                builder.with_client_cert_verifier(verifier)
            }
        };
        Ok(Arc::new(builder.with_single_cert(contents.cert.certificates()?, contents.key.key()?)?).into())
    }
}

pub struct ServerTls {
    files: TlsFiles,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    acceptor: TlsAcceptor,
    /// As last read, whether usable or not, so that each change is logged once.
    contents: Option<Contents>,
    read_at: Instant,
}

impl ServerTls {
    pub fn load(files: TlsFiles) -> Result<Self, TlsError> {
        let contents = files.read()?;
        let loaded = Loaded { acceptor: files.acceptor(&contents)?, contents: Some(contents), read_at: clock::now() };
        Ok(Self { files, loaded: Mutex::new(loaded) })
    }

    /// Also gives the names in the client's certificate.
    pub(crate) async fn accept(self: Arc<Self>, socket: TcpStream) -> io::Result<(Box<dyn Stream>, Vec<String>)> {
        if self.claim_reload() {
            let tls = self.clone();
            tokio::task::spawn_blocking(move || tls.reload()).await?;
        }
        let acceptor = self.loaded.lock().acceptor.clone();
        let stream = acceptor.accept(socket).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let names = certificate.map(certificate_names::of).unwrap_or_default();
        Ok((Box::new(stream), names))
    }

    fn claim_reload(&self) -> bool {
        let mut loaded = self.loaded.lock();
        let is_due = clock::since(loaded.read_at) >= RELOAD_INTERVAL;
        if is_due {
            loaded.read_at = clock::now();
        }
        is_due
    }

    fn reload(&self) {
        let read = self.files.read();
        let mut loaded = self.loaded.lock();
        if read.as_ref().ok() == loaded.contents.as_ref() {
            return;
        }
        loaded.contents = None;
        match read.and_then(|contents| self.files.acceptor(loaded.contents.insert(contents))) {
            Ok(acceptor) => {
                loaded.acceptor = acceptor;
                info!("reloaded the certificate {}", self.files.cert.display());
            }
            Err(error) => warn!("the last good certificate stays in use: {error}"),
        }
    }
}
