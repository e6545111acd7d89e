//! The loop that accepts connections, and serves each until it ends.

pub(crate) mod requests;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::broker::Broker;
use crate::connection::frame::ConnectionError;
use crate::connection::session::{Endpoint, Session};
use crate::net::listener::{self, Accepted, Listener};

/// How long a broker that has left its cluster still names the others. Clients reconnect within a second.
const FAREWELL: Duration = Duration::from_secs(3);

impl Broker {
    /// Serves until `shutdown`. On return every connection is closed.
    ///
    /// Clients refresh their list of brokers only every few minutes, so some may know of none that stays. A closed
    /// connection makes them ask again, and this broker is there a little longer to answer.
    pub async fn serve(self: Arc<Self>, listeners: Vec<Listener<Arc<Endpoint>>>, shutdown: CancellationToken) {
        let broker = self;
        let mut connections = JoinSet::new();
        let shared = broker.clone();
        let converse = move |endpoint, accepted| shared.clone().converse(endpoint, accepted);
        tokio::select! {
                    biased;
                    () = shutdown.cancelled() => {}
                    () = broker.groups.keep_time() => {}
        () = broker.keep_transactions() => {}
                    () = listener::accept(&listeners, &broker.limits, &mut connections, converse.clone()) => {}
                }
        if broker.traffic.connections() > 0 && broker.has_serving_peers() {
            broker.leave();
            connections.shutdown().await;
            let _ = timeout(FAREWELL, listener::accept(&listeners, &broker.limits, &mut connections, converse)).await;
        }
        drop(listeners);
        connections.shutdown().await;
    }

    async fn converse(self: Arc<Self>, endpoint: Arc<Endpoint>, Accepted { stream, peer, certified_names }: Accepted) {
        let session = Arc::new(Session::new(&self.users, endpoint, peer.ip(), &certified_names));
        let _connected = self.traffic.connect();
        let (reader, writer) = tokio::io::split(stream);
        let served = requests::serve(&self, reader, writer, session.clone());
        match served.await {
            // A refused login is logged where it is refused.
            Ok(()) | Err(ConnectionError::Login(_)) => {}
            Err(ConnectionError::Io(error)) => debug!(%peer, %error, "lost a Kafka connection"),
            Err(cause) => warn!(%peer, "closed a Kafka connection: {cause}"),
        }
        let share = session.share.lock().take();
        if let Some(share) = share {
            self.end_share_session(share).await;
        }
    }
}
