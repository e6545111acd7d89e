//! The managed services, where settings are not changed with SQL, and the binlog is kept by rules of their own.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use super::{Server, cell};
use crate::dialect::Flavor;

const RDS_RETENTION: &str = "binlog retention hours";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provider {
    /// The user runs the server.
    None(Flavor),
    Rds,
    Aurora,
    CloudSql,
    Azure,
}

/// How long a server keeps its binlog.
pub(super) enum Retention {
    Seconds(u64),
    /// For ever, or by a rule that no variable shows.
    Long,
    /// The user may not ask.
    Hidden,
}

impl Provider {
    pub fn of(server: &Server) -> Self {
        let version = server.variable("version");
        if !server.variable("aurora_version").is_empty() {
            Self::Aurora
        } else if server.variable("basedir").contains("/rdsdbbin") {
            Self::Rds
        } else if version.contains("-google") {
            Self::CloudSql
        } else if version.contains("-azure") || server.endpoint.host.name.ends_with(".database.azure.com") {
            Self::Azure
        } else {
            Self::None(server.flavor)
        }
    }

    pub fn setting(self, name: &str, value: &str) -> String {
        match self {
            Self::None(Flavor::Mariadb) => {
                format!("SET GLOBAL {name} = {value}, and the same in the server's configuration file")
            }
            Self::None(_) => format!("SET PERSIST {name} = {value}"),
            Self::Rds => format!("set {name} to {value} in the instance's DB parameter group"),
            Self::Aurora => format!("set {name} to {value} in the DB cluster parameter group"),
            Self::CloudSql => format!("set the database flag {name} to {value}"),
            Self::Azure => format!("set the server parameter {name} to {value}"),
        }
    }

    pub fn binlog(self) -> String {
        match self {
            Self::None(_) | Self::Azure => {
                "add `log_bin` to the server's configuration file, in place of any `skip-log-bin`, and restart it"
                    .to_owned()
            }
            Self::Rds => "turn automated backups on, with a retention of a day or more".to_owned(),
            Self::Aurora => format!("{}, and reboot the writer", self.setting("binlog_format", "'ROW'")),
            Self::CloudSql => "turn point-in-time recovery on".to_owned(),
        }
    }

    pub fn gtids(self) -> String {
        match self {
            Self::None(_) => "add `gtid_mode = ON` and `enforce_gtid_consistency = ON` to the server's configuration \
                              file, and restart it"
                .to_owned(),
            Self::Rds | Self::Aurora => {
                format!("{}, and reboot", self.setting("enforce_gtid_consistency and gtid-mode", "ON"))
            }
            Self::CloudSql | Self::Azure => self.setting("enforce_gtid_consistency, and then gtid_mode,", "ON"),
        }
    }

    pub async fn retention(self, server: &Server, conn: &mut Conn) -> Retention {
        match (self, server.variable("binlog_expire_logs_seconds").parse()) {
            (Self::Rds | Self::Aurora, _) => {
                let Ok(rows) = conn.query::<Row, _>("CALL mysql.rds_show_configuration()").await else {
                    return Retention::Hidden;
                };
                let row = rows.iter().find(|row| cell::<String>(row, 0).as_deref() == Some(RDS_RETENTION));
                Retention::Seconds(row.and_then(|row| cell::<u64>(row, 1)).unwrap_or(0).saturating_mul(3600))
            }
            (Self::Azure, Ok(seconds)) | (_, Ok(seconds @ 1..)) => Retention::Seconds(seconds),
            _ => Retention::Long,
        }
    }

    /// How to keep the binlog for a week.
    pub fn longer_retention(self) -> String {
        match self {
            Self::Rds | Self::Aurora => format!("CALL mysql.rds_set_configuration('{RDS_RETENTION}', 168)"),
            _ => self.setting("binlog_expire_logs_seconds", "604800"),
        }
    }
}
