//! Finds the member of a replica set, or the router of a sharded cluster, that a source reads.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bson::{cstr, rawdoc};
use capture::tls::{CommonName, client_config};
use capture::{DatabaseUrl, Host, Problem, SourceError, TlsMode};
use tokio_rustls::rustls::ClientConfig;

use super::connection::{Connection, Reply};
use super::error::Error;
use super::{login, seed_list};
use crate::Options;
use crate::cluster_time::ClusterTime;
use crate::elements::Value;
use crate::url::{DIRECT_CONNECTION, PORT, READ_PREFERENCE, REPLICA_SET};

/// That of MongoDB 7.0, from which on an update says how its paths are meant.
const WIRE_VERSION_MIN: i64 = 21;
/// A replica set has at most 50 members.
const HOSTS_MAX: usize = 128;

/// What a server says of itself.
pub struct Hello(Reply);

impl Hello {
    pub async fn ask(connection: &mut Connection) -> Result<Self, Error> {
        connection.command("admin", rawdoc! {"hello": 1}).await.map(Self)
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.text()
    }

    fn is(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(Value::is_true)
    }

    pub fn is_router(&self) -> bool {
        self.text("msg") == Some("isdbgrid")
    }

    /// Whether it takes writes. A router does.
    pub fn is_primary(&self) -> bool {
        self.is("isWritablePrimary") || self.is("ismaster")
    }

    pub fn is_secondary(&self) -> bool {
        self.is("secondary")
    }

    /// It differs after a restart.
    pub fn process(&self) -> &[u8] {
        self.0.at(&["topologyVersion", "processId"]).map(|id| id.bytes).unwrap_or_default()
    }

    /// That of its last write. A router knows the latest that a shard has told it of.
    pub fn time(&self) -> Result<ClusterTime, Error> {
        let time = self.0.at(&["lastWrite", "opTime", "ts"]).or_else(|| self.0.at(&["$clusterTime", "clusterTime"]));
        time.and_then(Value::time).ok_or(Error::Malformed)
    }

    /// The primary comes first.
    fn members(&self) -> impl Iterator<Item = Host> {
        let listed = ["hosts", "passives"].into_iter().filter_map(|name| self.0.get(name)).flat_map(Value::items);
        self.0.get("primary").into_iter().chain(listed).filter_map(|member| Host::parse(member.text()?, PORT))
    }
}

/// The host that was chosen, and all that it takes to connect to it again.
#[derive(Clone)]
pub struct Server {
    pub host: Host,
    pub is_sharded: bool,
    pub is_primary: bool,
    url: Arc<DatabaseUrl>,
    tls: Option<Arc<ClientConfig>>,
    client_name: String,
}

impl Server {
    pub async fn find(options: &Options) -> Result<(Self, Connection), SourceError> {
        let url = Arc::new(seed_list::resolved(&options.url).await?);
        let (tls, may_go_without) = tls_of(options)?;
        let is_direct = url.parameter(DIRECT_CONNECTION) == Some("true");
        let preference = url.parameter(READ_PREFERENCE).unwrap_or(if is_direct { "nearest" } else { "primary" });
        let mut hosts = VecDeque::from(url.hosts.clone());
        let mut tried = Vec::new();
        let mut second_best = None;
        let mut problems = Vec::new();
        while let Some(host) = hosts.pop_front().filter(|_| tried.len() < HOSTS_MAX) {
            if tried.contains(&host) {
                continue;
            }
            tried.push(host.clone());
            let client_name = options.source.client_name.clone();
            let mut server =
                Self { host, is_sharded: false, is_primary: false, url: url.clone(), tls: tls.clone(), client_name };
            let mut greeted = server.greet().await;
            if may_go_without && matches!(greeted, Err(Error::Tls(_))) {
                server.tls = None;
                greeted = server.greet().await;
            }
            let judged =
                greeted.map_err(SourceError::from).and_then(|greeted| server.judge(&greeted.1).map(|()| greeted));
            let (connection, hello) = match judged {
                Ok(greeted) => greeted,
                Err(error) => {
                    problems.push(Problem::new(
                        format!("{}: {}", server.host, error.problem().cause),
                        &error.problem().remedy,
                    ));
                    continue;
                }
            };
            hosts.extend(hello.members().filter(|_| !is_direct));
            (server.is_sharded, server.is_primary) = (hello.is_router(), hello.is_primary());
            match (preference, hello.is_primary(), hello.is_secondary()) {
                _ if server.is_sharded => return server.logged_in(connection).await,
                ("primary" | "primaryPreferred" | "nearest", true, _)
                | ("secondary" | "secondaryPreferred" | "nearest", _, true) => {
                    return server.logged_in(connection).await;
                }
                ("secondaryPreferred", true, _) | ("primaryPreferred", _, true) => {
                    _ = second_best.get_or_insert((server, connection))
                }
                _ => {
                    let wanted = if preference == "secondary" { "a secondary" } else { "the primary" };
                    problems.push(Problem::new(format!("{} is not {wanted}", server.host), "wait for the election"));
                }
            }
        }
        match second_best {
            Some((server, connection)) => server.logged_in(connection).await,
            None => Err(none_found(problems)),
        }
    }

    pub async fn connect(&self) -> Result<Connection, SourceError> {
        let (connection, _) = self.greet().await?;
        Ok(self.clone().logged_in(connection).await?.1)
    }

    /// Whether it still has the role for which it was chosen. One that has lost it may be cut off from the others.
    pub fn is_as_chosen(&self, hello: &Hello) -> bool {
        hello.is_primary() || !self.is_primary && hello.is_secondary()
    }

    async fn greet(&self) -> Result<(Connection, Hello), Error> {
        let greeting = async {
            let mut connection = Connection::open(&self.host, self.tls.as_ref()).await?;
            let mut command = rawdoc! {"isMaster": 1, "helloOk": true};
            let client = rawdoc! {
                "application": {"name": self.client_name.as_str()},
                "driver": {"name": "logweir", "version": env!("CARGO_PKG_VERSION")},
                "os": {"type": std::env::consts::OS},
            };
            command.append(cstr!("client"), client);
            let hello = Hello(connection.command("admin", command).await?);
            Ok((connection, hello))
        };
        tokio::time::timeout(self.url.connect_timeout, greeting).await.map_err(io::Error::from)?
    }

    fn judge(&self, hello: &Hello) -> Result<(), SourceError> {
        let (cause, remedy) = match (hello.text("setName"), self.url.parameter(REPLICA_SET)) {
            _ if hello.0.get("maxWireVersion").and_then(Value::integer) < Some(WIRE_VERSION_MIN) => {
                ("the server is older than MongoDB 7.0".to_owned(), "upgrade it")
            }
            (None, _) if hello.is("isreplicaset") => {
                ("its replica set is not initiated".to_owned(), "run `rs.initiate()`")
            }
            (None, _) if !hello.is_router() => (
                "it is a standalone server, which has no change streams".to_owned(),
                "start it with `--replSet rs0`, and run `rs.initiate()`",
            ),
            (Some(own), Some(wanted)) if own != wanted => {
                (format!("it is of the replica set {own}, and not of {wanted}"), "correct the URL")
            }
            _ => return Ok(()),
        };
        Err(SourceError::environment(cause, remedy))
    }

    async fn logged_in(self, mut connection: Connection) -> Result<(Self, Connection), SourceError> {
        login::log_in(&mut connection, &self.url).await?;
        // A member that has stepped down goes on serving the read that it has begun.
        let mode =
            if self.is_sharded { self.url.parameter(READ_PREFERENCE).unwrap_or("primary") } else { "primaryPreferred" };
        mode.clone_into(&mut connection.read_preference);
        Ok((self, connection))
    }
}

/// With whether a server without TLS is taken too. The protocol cannot ask, so unless something is set, there is none.
fn tls_of(options: &Options) -> Result<(Option<Arc<ClientConfig>>, bool), SourceError> {
    let (mode, files) = options.effective_tls()?;
    if mode == TlsMode::Disabled || mode == TlsMode::Preferred && files.mode.is_none() && files.cert.is_none() {
        return Ok((None, false));
    }
    Ok((Some(Arc::new(client_config(mode, &files, CommonName::HostNameOrAddress)?)), mode == TlsMode::Preferred))
}

fn none_found(problems: Vec<Problem>) -> SourceError {
    let mut remedies = Vec::new();
    for problem in &problems {
        if !remedies.contains(&problem.remedy.as_str()) {
            remedies.push(&problem.remedy);
        }
    }
    let causes: Vec<_> = problems.iter().map(|problem| problem.cause.as_str()).collect();
    SourceError::environment(causes.join("; "), remedies.join("; or "))
}
