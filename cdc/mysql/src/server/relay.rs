//! TLS in the driver's place, for the certificates that the mysql client takes and the driver refuses.
//!
//! The driver's checks cannot be replaced. So it gets a socket in a private folder, and this carries its bytes over TLS.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use capture::Host;
use mysql_async::{Conn, Error, Opts, OptsBuilder};
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::{UnixListener, UnixStream};
use tokio_rustls::TlsConnector;

const BUFFER_BYTES: usize = 64 << 10;
/// `CLIENT_SSL`, in the second byte of a login's flags.
const WANTS_TLS: u8 = 0x08;
/// The request for TLS is the start of the login.
const TLS_REQUEST_BYTES: usize = 32;
const OK: u8 = 0;
const REFUSED: u8 = 0xff;
/// The server had the password in its cache, and its verdict follows.
const FAST_LOGIN: [u8; 2] = [1, 3];

pub(super) async fn connect(opts: Opts, host: &Host, tls: Arc<ClientConfig>) -> Result<Conn, Error> {
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path)?;
    let relaying = async {
        let (mut driver, _) = listener.accept().await?;
        let mut server = log_in(&mut driver, host, tls).await?;
        // It ends when either side closes, and the driver meets the same end.
        tokio::spawn(async move {
            copy_bidirectional_with_sizes(&mut driver, &mut server, BUFFER_BYTES, BUFFER_BYTES).await
        });
        Ok::<_, Error>(())
    };
    let opts = OptsBuilder::from_opts(opts).socket(Some(path.to_string_lossy()));
    Ok(tokio::try_join!(Conn::new(opts), relaying)?.0)
}

/// The request for TLS takes a packet's number, so until the server's verdict its numbers are one ahead of the driver's.
async fn log_in(
    driver: &mut UnixStream,
    host: &Host,
    tls: Arc<ClientConfig>,
) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
    let mut tcp = host.connect().await?;
    let (number, greeting) = read(&mut tcp).await?;
    write(driver, number, &greeting).await?;
    let (number, mut login) = read(driver).await?;
    let request = login.first_chunk_mut::<TLS_REQUEST_BYTES>().ok_or(io::ErrorKind::InvalidInput)?;
    request[1] |= WANTS_TLS;
    write(&mut tcp, number, request).await?;
    let mut server = TlsConnector::from(tls).connect(host.server_name()?, tcp).await?;
    write(&mut server, number.wrapping_add(1), &login).await?;
    loop {
        let (number, packet) = read(&mut server).await?;
        write(driver, number.wrapping_sub(1), &packet).await?;
        if matches!(packet.first(), Some(&(OK | REFUSED))) {
            return Ok(server);
        }
        if packet != FAST_LOGIN {
            let (number, answer) = read(driver).await?;
            write(&mut server, number.wrapping_add(1), &answer).await?;
        }
    }
}

async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let header = from.read_u32_le().await?;
    let mut packet = vec![0; header as usize & 0xff_ffff];
    from.read_exact(&mut packet).await?;
    Ok(((header >> 24) as u8, packet))
}

async fn write(to: &mut (impl AsyncWrite + Unpin), number: u8, packet: &[u8]) -> io::Result<()> {
    let header = packet.len() as u32 | u32::from(number) << 24;
    to.write_all(&[&header.to_le_bytes(), packet].concat()).await?;
    to.flush().await
}
