//! The managed services, where settings are not changed with SQL.

use crate::client::{Client, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provider {
    /// The user runs the server.
    None,
    Rds,
    Aurora,
    CloudSql,
    Azure,
    Neon,
    Supabase,
}

impl Provider {
    /// Each service has a role of its own for its customers' admins.
    pub async fn find(client: &mut Client) -> Result<Self, Error> {
        const SQL: &str = "SELECT rolname FROM pg_roles WHERE rolname IN \
            ('rds_superuser', 'cloudsqlsuperuser', 'azure_pg_admin', 'neon_superuser', 'supabase_admin') \
            UNION SELECT proname FROM pg_proc WHERE proname = 'aurora_version'";
        let signs: Vec<_> = client.query(SQL, &[]).await?.into_iter().flatten().flatten().collect();
        // A dump from Supabase brings its roles to other services, so it comes last.
        let providers = [
            ("aurora_version", Self::Aurora),
            ("rds_superuser", Self::Rds),
            ("cloudsqlsuperuser", Self::CloudSql),
            ("azure_pg_admin", Self::Azure),
            ("neon_superuser", Self::Neon),
            ("supabase_admin", Self::Supabase),
        ];
        let found = providers.into_iter().find(|(sign, _)| signs.iter().any(|seen| seen == sign));
        Ok(found.map_or(Self::None, |(_, provider)| provider))
    }

    /// How to change a setting of the server. `to` is the value, or describes it.
    pub fn setting(self, name: &str, to: &str) -> String {
        match self {
            Self::None => format!("ALTER SYSTEM SET {name} to {to}"),
            Self::Rds => format!("set {name} to {to} in the instance's DB parameter group"),
            Self::Aurora => format!("set {name} to {to} in the DB cluster parameter group"),
            Self::CloudSql => format!("set the database flag {name} to {to}"),
            Self::Azure => format!("set the server parameter {name} to {to}"),
            Self::Neon => format!("ask Neon's support to set {name} to {to}"),
            Self::Supabase => format!("set {name} to {to} with `supabase postgres-config update`"),
        }
    }

    pub fn logical_decoding(self) -> String {
        let step = match self {
            Self::None => "ALTER SYSTEM SET wal_level = logical".to_owned(),
            Self::Rds | Self::Aurora => self.setting("rds.logical_replication", "1"),
            Self::CloudSql => self.setting("cloudsql.logical_decoding", "on"),
            Self::Azure | Self::Supabase => self.setting("wal_level", "logical"),
            Self::Neon => return "enable logical replication in the project's settings".to_owned(),
        };
        format!("{step}, and restart the server")
    }

    /// How to let a role, which is quoted, read the log.
    pub fn replication(self, role: &str) -> String {
        match self {
            Self::Rds | Self::Aurora => format!("GRANT rds_replication TO {role}"),
            Self::Neon => "use a role that was created in Neon's console or API, which alone may replicate".to_owned(),
            Self::None | Self::CloudSql | Self::Azure | Self::Supabase => format!("ALTER ROLE {role} REPLICATION"),
        }
    }
}
