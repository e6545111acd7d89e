//! Accepts connections within the limits, and carries out their TLS handshakes.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{debug, error, warn};

use crate::net::limits::Limits;
use crate::net::tls::ServerTls;

/// Accepting fails for as long as the process has no file descriptor left.
const ACCEPT_RETRY: Duration = Duration::from_millis(250);

pub struct Listener<C> {
    pub socket: TcpListener,
    pub tls: Option<Arc<ServerTls>>,
    /// Handed to each of its connections.
    pub context: C,
}

/// A connection's bytes, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Accepted {
    pub stream: Box<dyn Stream>,
    pub peer: SocketAddr,
    /// The names in the client's certificate, if it showed one that is trusted.
    pub certified_names: Vec<String>,
}

/// Runs `converse` in `connections` for each client, for as long as it is polled. The limits span all `listeners`.
pub async fn accept<C, F>(
    listeners: &[Listener<C>],
    limits: &Limits,
    connections: &mut JoinSet<()>,
    converse: impl Fn(C, Accepted) -> F + Clone + Send + 'static,
) where
    C: Clone + Send + Sync + 'static,
    F: Future<Output = ()> + Send,
{
    let counts = ConnectionCounts::default();
    while !listeners.is_empty() {
        let next = listeners.iter().map(|listener| Box::pin(async move { (listener, listener.socket.accept().await) }));
        let ((listener, accepted), ..) = select_all(next).await;
        while let Some(ended) = connections.try_join_next() {
            if let Err(error) = ended {
                error!(%error, "a connection failed");
            }
        }
        let (socket, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                warn!(%error, "cannot accept a connection; check the limit on open files (ulimit -n)");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let counted = match counts.take(peer.ip(), connections.len(), limits) {
            Ok(counted) => counted,
            Err(key) => {
                warn!(%peer, "refused a connection: `limits.{key}` is reached; close idle clients, or raise it");
                continue;
            }
        };
        let (tls, context, converse) = (listener.tls.clone(), listener.context.clone(), converse.clone());
        let opening = timeout(limits.login, open(socket, peer, tls));
        connections.spawn(async move {
            let _counted = counted;
            match opening.await {
                Ok(Ok(accepted)) => converse(context, accepted).await,
                Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    warn!(%peer, "a TLS handshake failed: {error}; check that the client uses TLS, and the certificates");
                }
                Ok(Err(error)) => debug!(%peer, %error, "lost a new connection"),
                Err(_) => debug!(%peer, "a TLS handshake ran out of time"),
            }
        });
    }
}

async fn open(socket: TcpStream, peer: SocketAddr, tls: Option<Arc<ServerTls>>) -> io::Result<Accepted> {
    socket.set_nodelay(true)?;
    let (stream, certified_names) = match tls {
        Some(tls) => tls.accept(socket).await?,
        None => (Box::new(socket) as Box<dyn Stream>, Vec::new()),
    };
    Ok(Accepted { stream, peer, certified_names })
}

/// The open connections of each address.
#[derive(Clone, Default)]
struct ConnectionCounts(Arc<Mutex<HashMap<IpAddr, usize>>>);

struct CountedConnection(ConnectionCounts, IpAddr);

impl ConnectionCounts {
    /// Fails with the name of the limit that is reached.
    fn take(&self, address: IpAddr, open: usize, limits: &Limits) -> Result<CountedConnection, &'static str> {
        if open >= limits.connections {
            return Err("connections");
        }
        let mut counts = self.0.lock();
        let count = counts.entry(address).or_default();
        if *count >= limits.connections_per_address {
            return Err("connections_per_address");
        }
        *count += 1;
        Ok(CountedConnection(self.clone(), address))
    }
}

impl Drop for CountedConnection {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        if let Some(count) = counts.remove(&self.1).filter(|count| *count > 1) {
            counts.insert(self.1, count - 1);
        }
    }
}
