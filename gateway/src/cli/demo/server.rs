//! A throwaway MySQL or MariaDB server. It reads no option file, and keeps all that it has in one folder.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use mysql_async::{Conn, OptsBuilder};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tokio::time::{Instant, sleep};

const PROGRAMS: [&str; 2] = ["mariadbd", "mysqld"];
/// Debian puts servers here, and leaves it out of an ordinary user's `PATH`.
const SYSTEM_FOLDER: &str = "/usr/sbin";
const START_MAX: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(100);
/// Small, and quick to start.
const OPTIONS: [&str; 6] = [
    "--innodb-buffer-pool-size=64M",
    "--innodb-flush-method=nosync",
    "--innodb-use-native-aio=OFF",
    "--performance-schema=OFF",
    "--character-set-server=utf8mb4",
    "--skip-name-resolve",
];
const SERVING: [&str; 4] = ["--bind-address=127.0.0.1", "--server-id=1", "--log-bin=binlog", "--binlog-format=ROW"];
const MYSQL_SERVING: [&str; 3] = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--loose-mysqlx=OFF"];

/// A process and its children, which end when this is dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be another's.
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}

pub(super) struct Server {
    pub socket: PathBuf,
    _process: Process,
}

pub(super) fn find() -> anyhow::Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([SYSTEM_FOLDER.into()]);
    folders.flat_map(|folder| PROGRAMS.map(|name| folder.join(name))).find(|program| program.is_file()).context(
        "the demo needs a MySQL or MariaDB server to start: install one (on Debian, mariadb-server-core and \
         mariadb-client-core add no service), or name its mysqld with --server",
    )
}

impl Server {
    /// Returns the server, and root's connection to it.
    pub async fn start(program: &Path, folder: &Path, port: u16) -> anyhow::Result<(Self, Conn)> {
        let version = Command::new(program).arg("--version").output();
        let version =
            version.with_context(|| format!("cannot run {}; --server takes the path of mysqld", program.display()))?;
        let is_mariadb = String::from_utf8_lossy(&version.stdout).contains("MariaDB");
        let (launcher, deadline) = (Launcher { folder }, Instant::now() + START_MAX);

        let mut initialising = match is_mariadb {
            true => {
                launcher.spawn(&installer(program), &["--auth-root-authentication-method=normal", "--skip-test-db"])?
            }
            false => launcher.spawn(program, &["--initialize-insecure", "--skip-log-bin"])?,
        };
        while !launcher.has_ended(&mut initialising, deadline)? {
            sleep(POLL).await;
        }

        let socket = folder.join("socket");
        let address = [format!("--port={port}"), format!("--socket={}", socket.display())];
        let own = address.iter().map(String::as_str).chain(MYSQL_SERVING.into_iter().filter(|_| !is_mariadb));
        let mut process = launcher.spawn(program, &own.chain(SERVING).collect::<Vec<_>>())?;
        let root = OptsBuilder::default().user(Some("root")).socket(Some(socket.to_string_lossy()));
        loop {
            if let Ok(root) = Conn::new(root.clone()).await {
                return Ok((Self { socket, _process: process }, root));
            }
            ensure!(!launcher.has_ended(&mut process, deadline)?, "the database server has ended:\n{}", launcher.log());
            sleep(POLL).await;
        }
    }
}

/// MariaDB fills a data folder with a script, which is in `bin` even where the server is in `sbin`.
fn installer(server: &Path) -> PathBuf {
    const NAME: &str = "mariadb-install-db";
    let beside = server.canonicalize().ok().and_then(|server| Some(server.parent()?.with_file_name("bin").join(NAME)));
    beside.filter(|script| script.is_file()).unwrap_or_else(|| NAME.into())
}

struct Launcher<'a> {
    folder: &'a Path,
}

impl Launcher<'_> {
    fn spawn(&self, program: &Path, options: &[&str]) -> anyhow::Result<Process> {
        let log = File::create(self.folder.join("server.log"))?;
        let mut data = OsString::from("--datadir=");
        data.push(self.folder.join("database"));
        let mut command = Command::new(program);
        command
            .arg("--no-defaults")
            .arg(data)
            .args(OPTIONS)
            .args(options)
            .args(geteuid().is_root().then_some("--user=root"));
        // In a group of its own, so that Ctrl-C reaches only the demo, which ends things in order.
        command.process_group(0).env("TMPDIR", self.folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        command.spawn().map(Process).with_context(|| format!("cannot run {}", program.display()))
    }

    /// Fails if the process did, or if it takes too long.
    fn has_ended(&self, process: &mut Process, deadline: Instant) -> anyhow::Result<bool> {
        match process.0.try_wait()? {
            Some(status) if status.success() => Ok(true),
            None if Instant::now() < deadline => Ok(false),
            Some(_) | None => bail!("the database server did not start:\n{}", self.log()),
        }
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.join("server.log")).unwrap_or_default()).into_owned()
    }
}
