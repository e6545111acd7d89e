//! Binds the addresses that clients connect to.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tracing::{debug, warn};
use wire::{Endpoint, Limits, Listener, ServerTls, TlsFiles};

use crate::cluster::coordinator::Member;
use crate::cluster::host_and_port;
use crate::config::Config;

/// After a restart every client connects at once. The system may allow fewer.
const BACKLOG: u32 = 4096;

/// The open files that clients may not take from the store, the databases and the other nodes, unless that is over half.
const FILES_RESERVED: usize = 1024;

pub struct Listeners {
    pub kafka: Vec<Listener<Arc<Endpoint>>>,
    pub admin: Listener<()>,
    /// In a cluster: where the other nodes connect, and what they are told of this one.
    pub peer: Option<(TcpListener, Member)>,
    pub kafka_limits: Limits,
    pub admin_limits: Limits,
    /// The addresses, for the log.
    pub summary: String,
}

impl Listeners {
    pub fn bind(config: &Config) -> anyhow::Result<Self> {
        raise_open_files_limit();
        let [kafka_limits, admin_limits] = limits_within_open_files(&config.limits);

        let mut kafka = Vec::new();
        let mut addresses = Vec::new();
        for listener in &config.listeners {
            let Listener { socket, tls, .. } = bind(config, listener.listen, &listener.tls, "--listen")?;
            let local = socket.local_addr()?;
            if local.ip().is_unspecified() && listener.advertise.is_none() {
                warn!("clients are told to connect to {local}, which works only on this machine: set `advertise`");
            }
            let (host, port) = listener.advertise.clone().unwrap_or_else(|| (local.ip().to_string(), local.port()));
            let endpoint = Endpoint { index: kafka.len(), host, port, anonymous: listener.anonymous.clone() };
            kafka.push(Listener { socket, tls, context: Arc::new(endpoint) });
            addresses.push(local.to_string());
        }
        let admin = bind(config, config.admin, &config.admin_tls, "--admin")?;
        let summary = format!("Kafka clients on {}, and HTTP on {}", addresses.join(", "), admin.socket.local_addr()?);
        let peer = bind_peer(config, &kafka, admin.socket.local_addr()?)?;
        Ok(Self { kafka, admin, peer, kafka_limits, admin_limits, summary })
    }
}

fn bind_peer(
    config: &Config,
    kafka: &[Listener<Arc<Endpoint>>],
    admin: SocketAddr,
) -> anyhow::Result<Option<(TcpListener, Member)>> {
    let Some((cluster, address)) = config.cluster.as_ref().zip(config.peer_listen()) else { return Ok(None) };
    let socket = listen(address)
        .with_context(|| format!("cannot listen on {address} (choose another with `cluster.listen`)"))?;
    let listeners: Vec<_> = kafka.iter().map(|each| (each.context.host.clone(), each.context.port)).collect();
    // A socket on every address of the machine is reached at the host that clients are told.
    let reachable = |bound: SocketAddr| match listeners.first().filter(|_| bound.ip().is_unspecified()) {
        Some((host, _)) => host_and_port(host, bound.port()),
        None => bound.to_string(),
    };
    let peer = match &cluster.advertise {
        Some((host, port)) => host_and_port(host, *port),
        None => reachable(socket.local_addr()?),
    };
    let member = Member {
        node_id: config.node_id,
        admin: reachable(admin),
        listeners,
        peer,
        rack: cluster.rack.clone(),
        token: Member::new_token(),
        ..Member::default()
    };
    Ok(Some((socket, member)))
}

fn bind(config: &Config, address: SocketAddr, tls: &Option<TlsFiles>, flag: &str) -> anyhow::Result<Listener<()>> {
    if tls.is_none() && !address.ip().is_loopback() && !config.users.0.is_empty() {
        warn!("{address} has no TLS, so passwords and records can be read on the network");
    }
    let tls = tls.clone().map(ServerTls::load).transpose().with_context(|| format!("no TLS on {address}"))?;
    let socket = listen(address).with_context(|| format!("cannot listen on {address} (choose another with {flag})"))?;
    Ok(Listener { socket, tls: tls.map(Arc::new), context: () })
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The usual soft limit, 1,024, is far below `limits.connections`.
fn raise_open_files_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        debug!(%error, "cannot raise the limit on open files");
    }
}

/// For Kafka's listeners and for HTTP, so that idle clients leave files for commits, and for each other.
fn limits_within_open_files(limits: &Limits) -> [Limits; 2] {
    let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok()).unwrap_or(usize::MAX);
    let for_clients = files - FILES_RESERVED.min(files / 2);
    let for_http = limits.connections.min(for_clients / 8);
    let for_kafka = limits.connections.min(for_clients - for_http);
    if for_kafka < limits.connections {
        warn!("the process may open only {files} files, so it takes {for_kafka} Kafka connections; raise `ulimit -Hn`");
    }
    [for_kafka, for_http].map(|connections| Limits { connections, ..limits.clone() })
}
