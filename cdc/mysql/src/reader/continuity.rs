//! Finds a host whose log continues the checkpoint, and says what is missing where none does.

use std::time::{Duration, Instant};

use capture::{Host, SourceError};
use mysql_async::Conn;

use super::checkpoint::Checkpoint;
use super::fork_probe::{ProbeReader, Verdict};
use crate::Options;
use crate::dialect::Flavor;
use crate::position::{FilePosition, MysqlGtids, Resume};
use crate::server::{Endpoint, Server, log_files, mariadb_gtids, mariadb_state, mysql_gtids, require_settings, scalar};

/// How long a writable server may lack the same served transactions before it is taken not to be getting them.
const LACK_GRACE: Duration = Duration::from_secs(3);

/// What is remembered from one connection to the next.
#[derive(Default)]
pub(super) struct Hosts {
    /// The index of the host that worked last, which is tried first.
    current: usize,
    lacking: Vec<(Host, String, Instant)>,
    last_damage: std::sync::Arc<parking_lot::Mutex<Option<crate::position::FilePosition>>>,
}

impl Hosts {
    pub async fn connect(
        &mut self,
        options: &Options,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<(Server, Conn), SourceError> {
        let hosts = &options.url.hosts;
        let mut errors = Vec::new();
        for (index, host) in hosts.iter().enumerate().cycle().skip(self.current).take(hosts.len()) {
            match self.try_host(options, host, checkpoint).await {
                Ok(found) => {
                    self.current = index;
                    self.lacking.clear();
                    return Ok(found);
                }
                Err(error) => errors.push(error),
            }
        }
        let causes = errors.iter().map(|error| error.problem().cause.as_str()).collect::<Vec<_>>().join("; ");
        // A host that is still catching up may yet serve, whatever the others lack.
        let final_error = errors.iter().find(|error| !matches!(error, SourceError::Environment(_)));
        let hopeful = self.lacking.iter().any(|(_, _, since)| since.elapsed() < LACK_GRACE);
        Err(match final_error.filter(|_| !hopeful) {
            Some(error) => error.clone(),
            None => SourceError::environment(causes, errors.last().map_or("", |error| &error.problem().remedy)),
        })
    }

    async fn try_host(
        &mut self,
        options: &Options,
        host: &Host,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<(Server, Conn), SourceError> {
        let (endpoint, mut conn) = Endpoint::open(options, host).await?;
        let mut server = Server::inspect(endpoint, &mut conn).await?;
        server.last_damage = self.last_damage.clone();

        require_settings(&server, &mut conn, options).await?;
        if let Some(checkpoint) = checkpoint {
            let is_replica = !["OFF", "0"].contains(&server.variable("read_only"));
            let is_same = checkpoint.server == server.identity();
            match require_continuity(&server, &mut conn, options, checkpoint).await {
                Ok(None) => {}
                Ok(Some(lack)) => {
                    // Another server may be the wrong one. What it lacks is seen again at each connection.
                    let verdict = if is_same { SourceError::fork } else { SourceError::gap };
                    return Err(self.judge_lack(host, verdict(&options.source.name, lack), is_replica));
                }
                // The primary may be back soon.
                Err(SourceError::Gap(problem) | SourceError::Fork(problem))
                    if is_replica && options.url.hosts.len() > 1 =>
                {
                    return Err(SourceError::Environment(problem));
                }
                Err(error) => return Err(error),
            }
        }
        Ok((server, conn))
    }

    /// Returns `gap` once it is taken to be final.
    fn judge_lack(&mut self, host: &Host, gap: SourceError, is_replica: bool) -> SourceError {
        let lack = gap.problem().cause.clone();
        let since = self.lacking.iter().find(|(other, same, _)| other == host && *same == lack).map(|seen| seen.2);
        self.lacking.retain(|(other, _, _)| other != host);
        self.lacking.push((host.clone(), lack.clone(), since.unwrap_or_else(Instant::now)));
        if !is_replica && since.is_some_and(|since| since.elapsed() >= LACK_GRACE) {
            return gap;
        }
        SourceError::environment(lack, format!("wait for it to catch up. If it never will, {}", gap.problem().remedy))
    }
}

/// A purged or forked log is an error. Served transactions that the server lacks are returned, since it may get them.
pub(super) async fn require_continuity(
    server: &Server,
    conn: &mut Conn,
    options: &Options,
    checkpoint: &Checkpoint,
) -> Result<Option<String>, SourceError> {
    let host = &server.endpoint.host;
    let gap = |cause: String| Err(SourceError::gap(&options.source.name, cause));
    let same_server = checkpoint.server == server.identity();
    let files = log_files(conn).await?;
    let mut served = checkpoint.resume.clone();
    for probe in checkpoint.open.iter().map(|partial| &partial.probe).filter(|probe| probe.gtid.is_some()) {
        served.advance(probe.gtid.as_ref(), &FilePosition::default());
    }
    let (lacked, purged) = match (&checkpoint.resume, &served, server.flavor) {
        (Resume::Mysql(_), _, Flavor::Mysql) if !server.has_gtids() => {
            let cause = format!("gtid_mode is no longer ON on {host}");
            return Err(SourceError::environment(
                cause,
                "switch it on again, or rebind the source to a file and offset",
            ));
        }
        (Resume::Mysql(read), Resume::Mysql(served), Flavor::Mysql) => {
            let lacked = served.without(&committing(conn).await?).without(&mysql_gtids(conn, "gtid_executed").await?);
            let purged = mysql_gtids(conn, "gtid_purged").await?.without(read);
            let named = |set: MysqlGtids| (!set.is_empty()).then(|| set.to_string());
            (named(lacked), named(purged))
        }
        (Resume::Mariadb(read), Resume::Mariadb(served), Flavor::Mariadb) => {
            let oldest = FilePosition::new(files.first().map_or("", |file| &file.file), FilePosition::FIRST_OFFSET);
            let purged = mariadb_gtids(conn, &oldest).await?.ahead_of(read);
            (served.missing_from(&mariadb_state(conn).await?), purged)
        }
        (Resume::File(next), _, Flavor::Mysql) if same_server => {
            if !files.iter().any(|file| file.file == next.file && file.offset >= next.offset) {
                if files.first().is_some_and(|oldest| oldest.file_number() > next.file_number()) {
                    return gap(format!("the binlog of {host} no longer has {next}: it was purged"));
                }
                return Err(forked(server, options, format!("its binlog no longer has {next}")));
            }
            (None, None)
        }
        _ => return gap(format!("{host} is not the server on which the source stands at {}", checkpoint.resume)),
    };
    if let Some(lacked) = lacked {
        return Ok(Some(format!("{host} lacks the transactions {lacked}, which the source has already read")));
    }
    if let Some(purged) = purged {
        return gap(format!("{host} has purged the transactions {purged} from its binlog before they were read"));
    }
    require_same_history(ProbeReader { server, conn, options }, checkpoint, same_server.then_some(&files[..])).await?;
    Ok(None)
}

/// `own_files` are the server's, if it is the checkpoint's.
async fn require_same_history(
    mut probe_reader: ProbeReader<'_>,
    checkpoint: &Checkpoint,
    own_files: Option<&[FilePosition]>,
) -> Result<(), SourceError> {
    let server = probe_reader.server;
    let options = probe_reader.options;
    // Elsewhere an old GTID may well name an empty transaction that an operator put in its stead.
    let earlier = checkpoint.earlier.iter().filter(|_| own_files.is_some());
    let open = checkpoint.open.iter().map(|partial| &partial.probe);
    let mut is_proved = false;
    for probe in checkpoint.last.iter().chain(open).chain(earlier).collect::<Vec<_>>() {
        let verdict = probe_reader.judge(probe, own_files, matches!(checkpoint.resume, Resume::Mysql(_))).await?;
        if verdict == Verdict::Replaced {
            return Err(forked(
                server,
                options,
                format!("its transaction {} is not the one that was read", probe.name),
            ));
        }
        is_proved |= verdict == Verdict::Same;
    }
    if let Some(read) = checkpoint.file.as_ref().filter(|_| !is_proved)
        && probe_reader.file(&read.name).await?.is_some_and(|found| found != *read)
    {
        return Err(forked(server, options, format!("its file {} is not the one that was read", read.name)));
    }
    Ok(())
}

fn forked(server: &Server, options: &Options, sign: String) -> SourceError {
    let cause = format!("the history of {} has forked: {sign}, so it was reset or restored", server.endpoint.host);
    SourceError::fork(&options.source.name, cause)
}

/// GTIDs that are logged, and so may have been read, but are not yet executed.
async fn committing(conn: &mut Conn) -> Result<MysqlGtids, SourceError> {
    let owned = scalar::<String>(conn, "SELECT @@GLOBAL.gtid_owned").await?.unwrap_or_default();
    let without_thread = |item: &str| item.split('#').next().unwrap_or_default().to_owned();
    let groups = owned.split(',').map(|group| group.split(':').map(without_thread).collect::<Vec<_>>().join(":"));
    Ok(MysqlGtids::parse(&groups.collect::<Vec<_>>().join(",")).unwrap_or_default())
}
