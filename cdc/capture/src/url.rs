//! A database's address, which may name several hosts.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use change::Engine;
use percent_encoding::percent_decode_str;
use serde::de::{Deserialize, IntoDeserializer, value};
use url::Url;

use super::{TlsMode, TlsOptions};

const MYSQL_PORT: u16 = 3306;
const POSTGRES_PORT: u16 = 5432;
const FORM: &str = "write it as mysql://user:password@host:3306/database or postgres://..., \
                    with any `/`, `?`, `#` or `%` in the \
                    password percent-encoded";

/// Text that is never printed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

/// `mysql://user:password@host1:3306,host2:3306/database?ssl-mode=required`
#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseUrl {
    /// What the scheme says. MariaDB is told from MySQL by asking the server.
    pub engine: Engine,
    pub user: String,
    pub password: Secret,
    /// In the order in which they are tried.
    pub hosts: Vec<Host>,
    pub database: Option<String>,
    pub tls: TlsOptions,
}

impl FromStr for DatabaseUrl {
    type Err = String;

    /// Errors quote nothing after the scheme: in a mistyped URL, any part may be the password.
    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |what: &str| format!("the database URL has {what}; {FORM}");
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(|| invalid("no scheme"))?;
        let (engine, port) = match scheme.to_ascii_lowercase().as_str() {
            "mysql" | "mariadb" => (Engine::Mysql, MYSQL_PORT),
            "postgres" | "postgresql" => (Engine::Postgres, POSTGRES_PORT),
            _ => return Err(invalid("a scheme other than mysql://, mariadb:// and postgres://")),
        };
        let (credentials, rest) = rest.rsplit_once('@').ok_or_else(|| invalid("no user"))?;
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        let decode = |part| percent_decode_str(part).decode_utf8().map_err(|_| invalid("an escape that is not UTF-8"));
        Ok(Self {
            engine,
            user: decode(user)?.into_owned(),
            password: Secret::new(decode(password)?),
            hosts: hosts
                .split(',')
                .map(|text| host(text, port))
                .collect::<Option<_>>()
                .ok_or_else(|| invalid("a bad host or port"))?,
            database: Some(decode(database.trim_end_matches('/'))?.into_owned()).filter(|name| !name.is_empty()),
            tls: tls_parameters(query)?,
        })
    }
}

fn host(text: &str, default_port: u16) -> Option<Host> {
    let url = Url::parse(&format!("mysql://{}", text.trim())).ok()?;
    let name = url.host_str()?.trim_matches(['[', ']']).to_owned();
    (!name.is_empty()).then(|| Host { name, port: url.port().unwrap_or(default_port) })
}

fn tls_parameters(query: &str) -> Result<TlsOptions, String> {
    let mut tls = TlsOptions::default();
    for (name, text) in url::form_urlencoded::parse(query.as_bytes()) {
        match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "sslmode" => {
                let word = text.to_ascii_lowercase().replace('_', "-");
                let mode: Result<_, value::Error> = TlsMode::deserialize(word.into_deserializer());
                let modes = "disabled, preferred, required, verify-ca or verify-identity";
                tls.mode = Some(mode.map_err(|_| format!("the database URL's ssl-mode must be {modes}"))?);
            }
            "sslca" | "sslrootcert" => tls.ca = Some(PathBuf::from(&*text)),
            "sslcert" => tls.cert = Some(PathBuf::from(&*text)),
            "sslkey" => tls.key = Some(PathBuf::from(&*text)),
            _ => return Err("the database URL takes only the parameters ssl-mode, ssl-ca, ssl-cert and ssl-key".into()),
        }
    }
    Ok(tls)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_hosts_and_an_awkward_password_are_read() {
        let url: DatabaseUrl = "MySQL://cdc:p@ss/w%3Fd@a,[::1]:3307/my%20app?ssl-mode=VERIFY_CA".parse().unwrap();
        assert_eq!(url.password.reveal(), "p@ss/w?d");
        assert_eq!(url.hosts.iter().map(Host::to_string).collect::<Vec<_>>(), ["a:3306", "[::1]:3307"]);
        assert_eq!((url.database.as_deref(), url.tls.mode), (Some("my app"), Some(TlsMode::VerifyCa)));
        assert!(!format!("{url:?}").contains("p@ss"));
    }

    #[test]
    fn a_bad_url_never_shows_its_password() {
        for text in ["cdc:hunter2@db", "mysql://cdc:hunter2", "mysql://cdc:hunter2@db:x/app", "mysql://u@d?hunter2=1"] {
            assert!(!text.parse::<DatabaseUrl>().unwrap_err().contains("hunter2"));
        }
    }
}
